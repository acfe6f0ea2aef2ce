"""A shared file's bytes as content for Claude. History cannot be rewritten, so sizes are settled here, once.

A small file can take hundreds of megabytes to decode. So the whole process decodes one image and one PDF at a time,
each on a thread kept for that. Other files wait in those threads' queues, where they occupy no thread.
"""

import asyncio
import base64
import io
import re
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

from pipelines.engine import history
from pipelines.tools.results import cut

if TYPE_CHECKING:
    from pypdf import PdfReader

MAX_BYTES = 25_000_000

_TEXT_BYTES = 200_000
_PDF_BYTES = 5_000_000  # it is sent again with every later request, which may hold 32 MB
_PDF_PAGES = 100
_PDF_DRAWING_BYTES = 5_000_000  # extracting text takes time in proportion to the pages' unpacked instructions
_PDF_STREAM_BYTES = 10_000_000  # for one unpacked stream, such as a font
_PDF_PAGE_ITEMS = 500_000  # operators and operands on one page, each of which becomes a Python object

_IMAGE_THREAD = ThreadPoolExecutor(max_workers=1, thread_name_prefix="images")
_PDF_THREAD = ThreadPoolExecutor(max_workers=1, thread_name_prefix="pdfs")

_IMAGE = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0\0\0\0", re.DOTALL)
_WEB_PAGE = re.compile(rb"(?:\xef\xbb\xbf)?\s*<(?:!doctype html|html)", re.IGNORECASE)
_SIGN_IN_TITLE = re.compile(rb"<title>\s*(?:sign in|[^<]{0,100}\bslack)\s*</title>", re.IGNORECASE)


class UnreadableError(Exception):
    """A file that cannot be given to the model. The message is the reason, in plain words."""


def is_sign_in_page(name: str, mimetype: str, size: int | None, content: bytes) -> bool:
    """Slack refuses a download by sending a web page, with status 200. `size` is what Slack gave as the file's."""
    if not _WEB_PAGE.match(content) or len(content) == size:
        return False
    may_be_web_page = size is None or "html" in mimetype or ".htm" in name.lower()
    return not may_be_web_page or _SIGN_IN_TITLE.search(content) is not None


async def read_in_turn(name: str, mimetype: str, content: bytes) -> list[dict[str, Any]]:
    """Run `read` off the event loop, and within the memory budget of the process."""
    if _IMAGE.match(content):
        executor = _IMAGE_THREAD
    elif _is_pdf(mimetype, content):
        executor = _PDF_THREAD
    else:
        executor = None  # text is quick, so the default pool will do
    return await asyncio.get_running_loop().run_in_executor(executor, _read_and_free, name, mimetype, content)


def _read_and_free(name: str, mimetype: str, content: bytes) -> list[dict[str, Any]]:
    try:
        return read(name, mimetype, content)
    except UnreadableError as error:
        # Through their local variables, the tracebacks would keep a half-decoded file in memory beside the next one.
        link: BaseException | None = error
        while link:
            traceback.clear_frames(link.__traceback__)
            link = link.__context__
        raise


def read(name: str, mimetype: str, content: bytes) -> list[dict[str, Any]]:
    """Content blocks that name the file and hold it. This can take seconds, so the server uses `read_in_turn`."""
    if _IMAGE.match(content):
        return [history.text(f"Image {name}:"), _image(content)]
    if _is_pdf(mimetype, content):
        return [_pdf(name, content)]
    if content and mimetype.startswith("image/") and "svg" not in mimetype:
        raise UnreadableError("it is damaged, or not a kind of image that can be read; save it as PNG or JPEG")
    text = _text(content)
    return [history.text(f"File {name}:\n{cut(text, _TEXT_BYTES)}" if text.strip() else f"File {name} is empty.")]


def _is_pdf(mimetype: str, content: bytes) -> bool:
    return content.startswith(b"%PDF-") or (bool(content) and mimetype == "application/pdf")


def _text(content: bytes) -> str:
    reason = "it is not an image, a PDF or UTF-8 text; if it is text, save it as UTF-8 with no NUL characters"
    if b"\0" in content:  # valid in UTF-8, but a sign of UTF-16 or of no text at all
        raise UnreadableError(reason)
    try:
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise UnreadableError(reason) from None


def _image(content: bytes) -> dict[str, Any]:
    from bot.context import images

    try:
        kind, content = images.fit(content)
    except images.TooLargeError as error:
        raise UnreadableError(f"{error}; share a smaller one") from None
    except Exception as error:  # decoders raise errors of many kinds on damaged input
        raise UnreadableError("the image is damaged") from error
    return {"type": "image", "source": _source(f"image/{kind}", content)}


def _pdf(name: str, content: bytes) -> dict[str, Any]:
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
            return _pdf_block(name, content, reader)
    except UnreadableError:
        raise
    except FileNotDecryptedError:
        raise UnreadableError("the PDF needs a password; share a copy without one") from None
    except LimitReachedError:
        raise UnreadableError("the PDF is damaged, or too complex to read") from None
    except Exception as error:  # as for images
        raise UnreadableError("the PDF is damaged") from error


def _pdf_block(name: str, content: bytes, reader: "PdfReader") -> dict[str, Any]:
    """The PDF itself if Claude can take it, and otherwise its text."""
    pages = len(reader.pages)
    if reader.is_encrypted:  # though with no password, or it would not have opened
        obstacle = "is encrypted"
    elif pages > _PDF_PAGES:
        obstacle = f"has over {_PDF_PAGES} pages"
    elif len(content) > _PDF_BYTES:
        obstacle = f"is over {_PDF_BYTES // 1_000_000} MB"
    elif pages:
        return {"type": "document", "title": name[:200] or "PDF", "source": _source("application/pdf", content)}
    else:
        obstacle = "has no pages"
    texts = _page_texts(reader)
    text = "\n\n".join(texts)
    if not text.strip():
        raise UnreadableError(f"the PDF {obstacle} and no text could be taken from it")
    note = f"The PDF {name} {obstacle}, so this is only its text, from pages 1 to {len(texts)} of {pages}:"
    return history.text(f"{note}\n{cut(text, _TEXT_BYTES)}")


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
            if text_bytes > _TEXT_BYTES or drawing_bytes > _PDF_DRAWING_BYTES:
                break
            text = page.extract_text().encode(errors="replace")  # a broken font can give lone surrogates
            texts.append(text.decode())
            text_bytes += len(text)
    return texts


def _source(media_type: str, content: bytes) -> dict[str, str]:
    return {"type": "base64", "media_type": media_type, "data": base64.b64encode(content).decode()}
