"""Decodes and shrinks one image within a fixed amount of memory. Pillow is heavy, so import this only when needed."""

import io
import math

from PIL import ExifTags, Image, ImageOps, TiffImagePlugin

MAX_PIXELS = 50_000_000  # 200 MB when decoded

_MAX_DECODING_BYTES = 400_000_000
_MAX_SOURCE_EDGE = 100_000  # each row and column has a cost of its own, which matters in a very thin image
_MAX_BYTES = 2_000_000
_MAX_EDGE = 2_000  # Claude's limit once a request holds more than 20 images
_STRIP_PIXELS = 500_000


class TooLargeError(Exception):
    """An image that cannot be decoded within the budget. The message is the reason, in plain words."""


def fit(content: bytes) -> tuple[str, bytes]:
    """The format and the bytes of the image as Claude can take it: upright, still and small."""
    image = _open(content)
    full_size = image.size
    image.draft(None, (_MAX_EDGE, _MAX_EDGE))  # a JPEG can be decoded at a fraction of its size
    _refuse_if_too_large(image, full_size)
    image.load()
    kind = str(image.format).lower()
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    is_small = max(full_size) <= _MAX_EDGE and len(content) <= _MAX_BYTES
    is_accepted = kind in ("png", "jpeg", "gif", "webp") and not getattr(image, "is_animated", False)
    if is_small and is_accepted and orientation == 1:
        return kind, content

    # Each step replaces `image`, which frees the larger one before the next step makes a copy.
    width, height = _fitted_size(image)
    image = _narrow(image, width)
    image = image.resize((width, height))
    image.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(image, in_place=True)
    return _compress(image, is_photo=kind in ("jpeg", "mpo"))


def _open(content: bytes) -> Image.Image:
    try:
        return Image.open(io.BytesIO(content), formats=("PNG", "JPEG", "GIF", "WEBP", "TIFF", "BMP"))
    except Image.DecompressionBombError:
        raise TooLargeError(f"the image has over {MAX_PIXELS:,} pixels") from None


def _refuse_if_too_large(image: Image.Image, full_size: tuple[int, int]) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise TooLargeError(f"the image has over {MAX_PIXELS:,} pixels")
    if max(image.size) > _MAX_SOURCE_EDGE:
        raise TooLargeError(f"the image is over {_MAX_SOURCE_EDGE:,} pixels long")
    if _decoding_bytes(image, full_size) > _MAX_DECODING_BYTES:
        raise TooLargeError(f"the image has too many pixels for this kind of {image.format} file")


def _decoding_bytes(image: Image.Image, full_size: tuple[int, int]) -> int:
    """The most memory that decoding takes, judged from the header. Pillow stores a pixel in up to four bytes."""
    one_copy = 4 * image.width * image.height
    if image.format == "WEBP":  # the decoder has up to three canvases, and Pillow copies the result twice
        return 5 * one_copy
    if image.format == "PNG" and getattr(image, "is_animated", False):  # the frame is kept for drawing the next one
        return 3 * one_copy
    if image.format in ("JPEG", "MPO") and image.info.get("progressive"):
        # The decoder keeps two bytes for every sample of the full image, whatever size is asked for.
        return one_copy + 2 * len(image.getbands()) * math.prod(full_size)
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        is_upright = image.tag_v2.get(ExifTags.Base.Orientation, 1) == 1  # if not, Pillow turns it while loading
        copies = 1 if is_upright else 2
        return copies * one_copy + 8 * _tiff_block_pixels(image)
    return one_copy


def _tiff_block_pixels(image: TiffImagePlugin.TiffImageFile) -> int:
    """The size of the tile or strip that is unpacked at once, which may be the whole image."""
    tags = image.tag_v2
    if image.info.get("compression") == "raw":
        return 0
    if TiffImagePlugin.TILEWIDTH in tags:
        return int(tags[TiffImagePlugin.TILEWIDTH] * tags[TiffImagePlugin.TILELENGTH])
    height = tags[TiffImagePlugin.IMAGELENGTH]
    rows = min(tags.get(TiffImagePlugin.ROWSPERSTRIP, height), height)
    return int(rows * tags[TiffImagePlugin.IMAGEWIDTH])


def _fitted_size(image: Image.Image) -> tuple[int, int]:
    scale = min(1, _MAX_EDGE / max(image.size))
    return max(1, round(image.width * scale)), max(1, round(image.height * scale))


def _narrow(image: Image.Image, width: int) -> Image.Image:
    """The image in RGB or RGBA at a new width. It goes strip by strip, since converting and resizing make copies."""
    mode = "RGBA" if image.has_transparency_data else "RGB"
    narrowed = Image.new(mode, (width, image.height))
    rows = _STRIP_PIXELS // image.width
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        if strip.mode.startswith("I;16"):  # converting would clip nearly every shade to white
            strip = strip.convert("I").point(lambda shade: shade / 256)
        narrowed.paste(strip.convert(mode).resize((width, strip.height)), (0, top))
    return narrowed


def _compress(image: Image.Image, is_photo: bool) -> tuple[str, bytes]:
    if not is_photo:  # as a PNG, a screenshot's text stays sharp
        png = _encode(image, "png")
        if len(png) <= _MAX_BYTES:
            return "png", png
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    while len(jpeg := _encode(image, "jpeg")) > _MAX_BYTES:
        edge = max(image.size) * 3 // 4
        image.thumbnail((edge, edge))
    return "jpeg", jpeg


def _encode(image: Image.Image, kind: str) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind)
    return buffer.getvalue()
