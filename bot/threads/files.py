"""A shared file's bytes as content for Claude. History cannot be rewritten, so sizes are settled here, once."""

import base64
import io
import re
from typing import TYPE_CHECKING, Any

from pipelines import history
from pipelines.tools.results import cut

if TYPE_CHECKING:
    from PIL.Image import Image
    from pypdf import PdfReader

MAX_BYTES = 25_000_000

_TEXT_BYTES = 200_000
_IMAGE_BYTES = 2_000_000
_IMAGE_EDGE = 2_000  # Claude's limit once a request holds more than 20 images
_IMAGE_PIXELS = 50_000_000  # 200 MB when decoded
_PDF_BYTES = 5_000_000  # it is sent again with every later request, which may hold 32 MB
_PDF_PAGES = 100
_PDF_DRAWING_BYTES = 5_000_000  # extracting text takes time in proportion to the pages' unpacked instructions

_IMAGE = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0\0\0\0", re.DOTALL)
_WEB_PAGE = re.compile(rb"(?:\xef\xbb\xbf)?\s*<(?:!doctype html|html)", re.IGNORECASE)


class UnreadableError(Exception):
    """A file that cannot be given to the model. The message is the reason, in plain words."""


def read(name: str, mimetype: str, content: bytes) -> list[dict[str, Any]]:
    """Content blocks that name the file and hold it. This can take seconds, so run it in a thread."""
    if _WEB_PAGE.match(content) and "html" not in mimetype and ".htm" not in name.lower():
        raise UnreadableError("Slack sent a sign-in page in its place; check that the app has the files:read scope")
    if _IMAGE.match(content):
        return [history.text(f"Image {name}:"), _image(content)]
    if content.startswith(b"%PDF-") or (content and mimetype == "application/pdf"):
        return [_pdf(name, content)]
    if content and mimetype.startswith("image/") and "svg" not in mimetype:
        raise UnreadableError("it is damaged, or not a kind of image that can be read; save it as PNG or JPEG")
    text = _text(content)
    return [history.text(f"File {name}:\n{cut(text, _TEXT_BYTES)}" if text.strip() else f"File {name} is empty.")]


def _text(content: bytes) -> str:
    reason = "it is not an image, a PDF or UTF-8 text; if it is text, save it as UTF-8"
    if b"\0" in content:  # valid in UTF-8, but a sign of UTF-16 or of no text at all
        raise UnreadableError(reason)
    try:
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise UnreadableError(reason) from None


def _image(content: bytes) -> dict[str, Any]:
    from PIL import ExifTags, Image, ImageOps

    try:
        image = Image.open(io.BytesIO(content), formats=("PNG", "JPEG", "GIF", "WEBP", "TIFF", "BMP"))
        small = max(image.size) <= _IMAGE_EDGE and len(content) <= _IMAGE_BYTES
        image.draft(None, (_IMAGE_EDGE, _IMAGE_EDGE))  # a JPEG can be decoded at a fraction of its size
        if image.width * image.height > _IMAGE_PIXELS:
            raise Image.DecompressionBombError
        image.load()
        kind = str(image.format).lower()
        upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
        simple = kind in ("png", "jpeg", "gif", "webp") and not getattr(image, "is_animated", False)
        if not (small and upright and simple):
            ImageOps.exif_transpose(image, in_place=True)
            kind, content = _shrink(image, photo=kind in ("jpeg", "mpo"))
    except Image.DecompressionBombError:
        raise UnreadableError(f"the image has over {_IMAGE_PIXELS:,} pixels; share a smaller one") from None
    except Exception as error:  # decoders raise errors of many kinds on damaged input
        raise UnreadableError("the image is damaged") from error
    return {"type": "image", "source": _source(f"image/{kind}", content)}


def _shrink(image: "Image", photo: bool) -> tuple[str, bytes]:
    from PIL import Image

    if image.mode.startswith("I;16"):  # converting would clip nearly every shade to white
        image = image.convert("I").point(lambda shade: shade / 256)
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.thumbnail((_IMAGE_EDGE, _IMAGE_EDGE))
    if not photo and len(png := _encode(image, "png")) <= _IMAGE_BYTES:  # a screenshot's text stays sharp
        return "png", png
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    while len(jpeg := _encode(image, "jpeg")) > _IMAGE_BYTES:
        image.thumbnail((max(image.size) * 3 // 4,) * 2)
    return "jpeg", jpeg


def _encode(image: "Image", kind: str) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind, icc_profile=None, comment=b"")  # metadata would not shrink with the picture
    return buffer.getvalue()


def _pdf(name: str, content: bytes) -> dict[str, Any]:
    from pypdf import PdfReader
    from pypdf.errors import FileNotDecryptedError

    try:
        reader = PdfReader(io.BytesIO(content))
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
    except FileNotDecryptedError:
        raise UnreadableError("the PDF needs a password; share a copy without one") from None
    except Exception as error:  # as for images
        raise UnreadableError("the PDF is damaged") from error
    text = "\n\n".join(texts)
    if not text.strip():
        raise UnreadableError(f"the PDF {obstacle} and no text could be taken from it")
    note = f"The PDF {name} {obstacle}, so this is only its text, from pages 1 to {len(texts)} of {pages}:"
    return history.text(f"{note}\n{cut(text, _TEXT_BYTES)}")


def _page_texts(reader: "PdfReader") -> list[str]:
    """The text of as many pages, from the first, as can be used and read in good time."""
    texts, size, drawing = [], 0, 0
    for page in reader.pages:
        contents = page.get_contents()
        drawing += 0 if contents is None else len(contents.get_data())
        if size > _TEXT_BYTES or drawing > _PDF_DRAWING_BYTES:
            break
        text = page.extract_text().encode(errors="replace")  # a broken font can give lone surrogates
        texts.append(text.decode())
        size += len(text)
    return texts


def _source(media_type: str, content: bytes) -> dict[str, str]:
    return {"type": "base64", "media_type": media_type, "data": base64.b64encode(content).decode()}
