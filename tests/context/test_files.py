import asyncio
import base64
import io
import random
import subprocess
import sys
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image
from pypdf import PdfWriter
from pypdf.generic import DictionaryObject, NameObject, StreamObject

from bot.context import images
from bot.context.errors import UnreadableError
from bot.context.files import read as read_in_turn
from bot.context.files import read_as_text


def read(name, mimetype, content):
    return asyncio.run(read_in_turn(name, mimetype, content))


def saved(image, kind="png", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def seen(content):
    source = read("picture", "image/png", content)["source"]
    image = Image.open(io.BytesIO(base64.b64decode(source["data"])))
    assert source["media_type"] == image.get_format_mimetype()
    assert len(source["data"]) < 3_000_000
    return image


def pdf(pages=1, words=True, password=None, padding=0):
    writer = PdfWriter()
    for number in range(1, pages + 1):
        page = writer.add_blank_page(200, 200)
        if words:
            font = DictionaryObject({NameObject("/Subtype"): NameObject("/Type1")})
            page["/Resources"][NameObject("/Font")] = DictionaryObject({NameObject("/F1"): font})
            stream = StreamObject()
            stream.set_data(f"BT /F1 12 Tf (Page {number}) Tj ET".encode())
            page.replace_contents(stream)
    if padding:
        writer.add_attachment("padding", bytes(padding))
    if password is not None:
        writer.encrypt(password, "owner")
    buffer = io.BytesIO()
    writer.write(buffer)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "mimetype", "text"), [("a.html", "text/plain", "<!DOCTYPE html>"), ("a.svg", "image/svg+xml", "<svg/>")]
)
def test_markup_that_was_shared_is_text(name, mimetype, text):
    assert read(name, mimetype, text.encode()).text == text


def test_a_small_image_is_untouched_and_typed_by_its_bytes():
    content = saved(Image.new("RGB", (40, 20)), "jpeg")
    block = read("a.txt", "text/plain", content)
    assert block["source"] == {"type": "base64", "media_type": "image/jpeg", "data": base64.b64encode(content).decode()}


@pytest.mark.parametrize(
    ("mode", "kind"), [("RGB", "png"), ("P", "gif"), ("CMYK", "jpeg"), ("1", "bmp"), ("L", "tiff")]
)
def test_edges_are_capped(mode, kind):
    assert seen(saved(Image.new(mode, (3000, 300)), kind)).size == (2000, 200)


def test_a_heavy_image_is_made_light():
    noise = Image.frombytes("RGBA", (1200, 1200), random.Random(1).randbytes(1200 * 1200 * 4))
    assert seen(saved(noise, compress_level=0)).size == (1200, 1200)


def test_sixteen_bit_shades_survive():
    assert seen(saved(Image.new("I;16", (3000, 30), 0x8000))).getpixel((0, 0)) == (128, 128, 128)


def test_a_photo_is_turned_upright():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    assert seen(saved(Image.new("RGB", (40, 20)), "jpeg", exif=exif)).size == (20, 40)


def test_a_decompression_bomb_is_refused():
    with pytest.raises(UnreadableError, match="pixels"):
        seen(saved(Image.new("1", (8000, 8000))))


def test_an_image_whose_decoder_needs_too_much_memory_is_refused():
    with pytest.raises(UnreadableError, match="this kind of WEBP"):
        seen(saved(Image.new("RGB", (5000, 5000)), "webp", lossless=True, method=0))


def test_shrinking_keeps_every_strip_and_a_palettes_transparency():
    image = Image.new("P", (3000, 3000), 1)
    image.putpalette([0, 0, 0, 255, 0, 0])
    image.paste(0, (0, 0, 1500, 3000))
    shrunk = seen(saved(image, transparency=0))
    assert shrunk.crop((0, 0, 990, 2000)).getchannel("A").getcolors() == [(990 * 2000, 0)]
    assert shrunk.crop((1010, 0, 2000, 2000)).getcolors() == [(990 * 2000, (255, 0, 0, 255))]


READ_THREE = """
import asyncio, sys
from pathlib import Path
from bot.context.files import read as read_in_turn

async def main():
    content = sys.stdin.buffer.read()
    damaged = content[:-1000]
    reading = [read_in_turn("a.png", "image/png", each) for each in (content, damaged, content, content)]
    results = await asyncio.gather(*reading, return_exceptions=True)
    assert [isinstance(result, dict) for result in results] == [True, False, True, True]

asyncio.run(main())
print(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_large_images_at_once_take_the_memory_of_one():
    content = saved(Image.new("RGBA", (7000, 7000), "lavender"))
    child = subprocess.run([sys.executable, "-c", READ_THREE], input=content, capture_output=True, check=True)
    peak_kb = int(child.stdout)
    assert peak_kb < 400_000


async def test_waiting_images_hold_up_neither_the_default_pool_nor_other_files(monkeypatch):
    go_on = threading.Event()
    monkeypatch.setattr(images, "fit", lambda content: go_on.wait() and ("png", content))
    waiting = asyncio.gather(*(read_in_turn("a.png", "image/png", b"\x89PNG") for _ in range(40)))
    try:
        await asyncio.sleep(0)
        async with asyncio.timeout(20):
            assert await read_in_turn("a.txt", "text/plain", b"words")
            assert await read_in_turn("a.pdf", "application/pdf", pdf())
    finally:
        go_on.set()
        await waiting


@pytest.mark.parametrize("content", [saved(Image.linear_gradient("L"))[:200], b"not a picture"], ids=["cut", "text"])
def test_a_damaged_image_is_refused(content):
    with pytest.raises(UnreadableError, match="damaged"):
        seen(content)


def test_a_log_that_mentions_a_pdfs_signature_is_text():
    assert read("a.log", "text/plain", b"expected %PDF-1.4\n").text == "expected %PDF-1.4\n"


@pytest.mark.parametrize("preamble", [b"", b"\xef\xbb\xbf", b"Warning: no such font\n"])
def test_a_small_pdf_is_passed_whole(preamble):
    content = preamble + pdf()
    block = read("a.pdf", "application/octet-stream", content)
    assert (block["type"], block["title"]) == ("document", "a.pdf")
    assert base64.b64decode(block["source"]["data"]) == content


@pytest.mark.parametrize(
    ("options", "why"),
    [({"pages": 101}, "100 pages"), ({"padding": 5_000_000}, "5 MB"), ({"password": ""}, "encrypted")],
)
def test_a_pdf_that_cannot_be_passed_gives_its_text_and_says_so(options, why):
    document = read("a.pdf", "application/pdf", pdf(**options))
    assert f"{why}, so this is only its text" in document.model_note
    assert document.text.endswith(f"Page {options.get('pages', 1)}")
    assert not document.thread_note


def test_the_thread_is_told_of_pages_that_were_not_read(monkeypatch):
    monkeypatch.setattr("bot.context.files._PDF_DRAWING_BYTES", 100)
    assert read("a.pdf", "application/pdf", pdf(101)).thread_note == "Only pages 1 to 3 of 101 could be read."


async def test_a_small_pdf_gives_its_text_to_be_searched():
    assert (await read_as_text("a.pdf", pdf(2))).text == "[Page 1]\nPage 1\n\n[Page 2]\nPage 2"


@pytest.mark.parametrize(
    ("options", "why"),
    [({"password": "secret"}, "password"), ({"pages": 101, "words": False}, "no text"), ({"pages": 0}, "no pages")],
)
def test_a_pdf_with_nothing_to_read_is_refused(options, why):
    with pytest.raises(UnreadableError, match=why):
        read("a.pdf", "application/pdf", pdf(**options))


SAMPLES = [pdf(), *(saved(Image.linear_gradient("L"), kind) for kind in ("png", "jpeg", "gif", "webp"))]


@settings(derandomize=True, deadline=None, database=None)
@given(st.sampled_from(SAMPLES), st.integers(0, 600), st.binary(max_size=8))
def test_damage_anywhere_gives_content_or_a_reason(sample, at, damage):
    try:
        assert read("a", "", sample[:at] + damage + sample[at + 8 :])
    except UnreadableError as error:
        assert str(error)
