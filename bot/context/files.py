"""A file's bytes as Claude can read them: an image or a PDF as a content block, and anything else as text.

A small file can take hundreds of megabytes to decode. So the whole process decodes one image and one PDF at a time,
each on a thread kept for that. Other files wait in those threads' queues, where they occupy no thread.
"""

import asyncio
import base64
import io
import re
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from typing import TYPE_CHECKING

from bot.context.documents import Document, to_text
from bot.context.documents.document import OLE_SIGNATURE, ZIP_SIGNATURE
from bot.context.errors import UnreadableError
from pipelines.tools.base import Json

if TYPE_CHECKING:
    from pypdf import PdfReader

MAX_BYTES = 25_000_000

_PDF_BYTES = 5_000_000  # it is sent again with every later request, which may hold 32 MB
_PDF_PAGES = 100
_PDF_MARGIN = 1024  # bytes that PDF readers allow before the signature, and after the end mark
_PDF_TEXT_BYTES = 10_000_000
_PDF_DRAWING_BYTES = 5_000_000  # extracting text takes time in proportion to the pages' unpacked instructions
_PDF_STREAM_BYTES = 10_000_000  # for one unpacked stream, such as a font
_PDF_PAGE_ITEMS = 500_000  # operators and operands on one page, each of which becomes a Python object

_IMAGE_THREAD = ThreadPoolExecutor(max_workers=1, thread_name_prefix="images")
_PDF_THREAD = ThreadPoolExecutor(max_workers=1, thread_name_prefix="pdfs")

_IMAGE = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0\0\0\0", re.DOTALL)
_WEB_PAGE = re.compile(rb"(?:\xef\xbb\xbf)?\s*<(?:!doctype html|html)", re.IGNORECASE)
_SIGN_IN_TITLE = re.compile(rb"<title>\s*(?:sign in|[^<]{0,100}\bslack)\s*</title>", re.IGNORECASE)


Reading = Json | Document


def is_sign_in_page(name: str, mimetype: str, size: int | None, content: bytes) -> bool:
    """Slack refuses a download by sending a web page, with status 200. `size` is what Slack gave as the file's."""
    if not _WEB_PAGE.match(content) or len(content) == size:
        return False
    may_be_web_page = size is None or "html" in mimetype or ".htm" in name.lower()
    return not may_be_web_page or _SIGN_IN_TITLE.search(content) is not None


def is_image(content: bytes) -> bool:
    return _IMAGE.match(content) is not None


async def read(name: str, mimetype: str, content: bytes) -> Reading:
    """An `UnreadableError` says why the file cannot be read. The work is done off the event loop.

    `mimetype` can only have a file refused. A kept file is read again without one, and must then come out the same.
    """
    if is_image(content):
        return await _in_turn(_IMAGE_THREAD, partial(_image, content))
    if _is_pdf(content):
        return await _in_turn(_PDF_THREAD, partial(_pdf, name, content))
    if content and mimetype == "application/pdf":
        raise UnreadableError("the PDF is damaged")
    if content and mimetype.startswith("image/") and "svg" not in mimetype:
        raise UnreadableError("it is damaged, or not a kind of image that can be read; save it as PNG or JPEG")
    return await to_text(name, content)


async def read_as_text(name: str, content: bytes) -> Document:
    """The same for a file that is to be searched."""
    if is_image(content):
        raise UnreadableError("an image has no text to search")
    if _is_pdf(content):
        document = await _in_turn(_PDF_THREAD, partial(_pdf, name, content, as_text=True))
        assert isinstance(document, Document)
        return document
    return await to_text(name, content)


async def _in_turn(thread: ThreadPoolExecutor, decode: Callable[[], Reading]) -> Reading:
    return await asyncio.get_running_loop().run_in_executor(thread, _decode_and_free, decode)


def _decode_and_free(decode: Callable[[], Reading]) -> Reading:
    try:
        return decode()
    except UnreadableError as error:
        # Through their local variables, the tracebacks would keep a half-decoded file in memory beside the next one.
        link: BaseException | None = error
        while link:
            traceback.clear_frames(link.__traceback__)
            link = link.__context__
        raise


def _is_pdf(content: bytes) -> bool:
    if content.startswith(b"%PDF-"):
        return True
    if content.startswith((ZIP_SIGNATURE, OLE_SIGNATURE)):  # An archive may hold a PDF unpacked.
        return False
    return b"%PDF-" in content[:_PDF_MARGIN] and b"%%EOF" in content[-_PDF_MARGIN:]


def _image(content: bytes) -> Json:
    from bot.context import images

    try:
        kind, content = images.fit(content)
    except images.TooLargeError as error:
        raise UnreadableError(f"{error}; share a smaller one") from None
    except Exception as error:  # decoders raise errors of many kinds on damaged input
        raise UnreadableError("the image is damaged") from error
    return {"type": "image", "source": _source(f"image/{kind}", content)}


def _pdf(name: str, content: bytes, *, as_text: bool = False) -> Reading:
    from pypdf import PdfReader, apply_configuration
    from pypdf.errors import FileNotDecryptedError, LimitReachedError

    limits = apply_configuration(
        array_based_stream_maximum_output_length=_PDF_STREAM_BYTES,
        brotli_maximum_output_length=_PDF_STREAM_BYTES,
        lzw_maximum_output_length=_PDF_STREAM_BYTES,
        run_length_maximum_output_length=_PDF_STREAM_BYTES,
        zlib_maximum_output_length=_PDF_STREAM_BYTES,
        stream_parsing_work_maximum_count=_PDF_PAGE_ITEMS,
    )
    try:
        # Closing the reader frees what it has unpacked, which would otherwise wait for the garbage collector.
        with limits, closing(PdfReader(io.BytesIO(content))) as reader:
            obstacle = "is being searched" if as_text else _obstacle(content, reader)
            if obstacle:
                return _pdf_text(reader, obstacle)
            return {"type": "document", "title": name[:200] or "PDF", "source": _source("application/pdf", content)}
    except UnreadableError:
        raise
    except FileNotDecryptedError:
        raise UnreadableError("the PDF needs a password; share a copy without one") from None
    except LimitReachedError:
        raise UnreadableError("the PDF is damaged, or too complex to read") from None
    except Exception as error:  # as for images
        raise UnreadableError("the PDF is damaged") from error


def _obstacle(content: bytes, reader: "PdfReader") -> str:
    """Why Claude cannot take the PDF itself, if it cannot."""
    if reader.is_encrypted:  # though with no password, or it would not have opened
        return "is encrypted"
    if len(reader.pages) > _PDF_PAGES:
        return f"has over {_PDF_PAGES} pages"
    if len(content) > _PDF_BYTES:
        return f"is over {_PDF_BYTES // 1_000_000} MB"
    return "" if reader.pages else "has no pages"


def _pdf_text(reader: "PdfReader", obstacle: str) -> Document:
    texts = _page_texts(reader)
    if not any(map(str.strip, texts)):
        raise UnreadableError(f"the PDF {obstacle} and no text could be taken from it")
    pages = f"pages 1 to {len(texts):,} of {len(reader.pages):,}"
    is_whole = len(texts) == len(reader.pages)
    return Document(
        text="\n\n".join(f"[Page {number}]\n{text}" for number, text in enumerate(texts, 1)),
        model_note=f"The PDF {obstacle}, so this is only its text, from {pages}.",
        thread_note="" if is_whole else f"Only {pages} could be read.",
    )


def _page_texts(reader: "PdfReader") -> list[str]:
    """The text of as many pages, from the first, as can be used and read in good time."""
    from pypdf.errors import LimitReachedError

    texts = []
    text_bytes = 0
    drawing_bytes = 0
    with suppress(LimitReachedError):  # the pages before one that is too complex are still of use
        for page in reader.pages:
            contents = page.get_contents()
            if contents is not None:
                drawing_bytes += len(contents.get_data())
            if text_bytes > _PDF_TEXT_BYTES or drawing_bytes > _PDF_DRAWING_BYTES:
                break
            text = page.extract_text().encode(errors="replace")  # a broken font can give lone surrogates
            texts.append(text.decode())
            text_bytes += len(text)
    return texts


def _source(media_type: str, content: bytes) -> dict[str, str]:
    return {"type": "base64", "media_type": media_type, "data": base64.b64encode(content).decode()}
