"""Tells text files from binary ones, which any change would corrupt."""

import codecs
import re
from pathlib import PurePosixPath

from pipelines.tools.base import File

# A file of one of these formats can look like text, but it holds lengths or offsets that depend on every byte.
_BINARY_SIGNATURE = re.compile(
    rb"""
      (?:\xef\xbb\xbf)?\s*%(?:PDF-|FDF-|!PS)       # PDF and PostScript
    | PK(?:\x03\x04|\x05\x06)                      # zip, which includes xlsx and docx
    | .{257}ustar[\0 ][\0 0]                       # tar
    | !<arch>\n | 07070[127][0-9A-Fa-f]{70}        # ar and cpio
    | \x89PNG | \xff\xd8\xff | GIF8[79]a | RIFF....(?:WEBP|WAVE|AVI)
    | P[1-6]\s+(?:\#[^\n]*\n\s*)*\d+\s+\d+\s       # Netpbm images
    """,
    re.VERBOSE | re.DOTALL,
)
# Text has no use for these. It does use tabs, line ends, the bell, backspace and the escape that starts a colour.
_CONTROL_BYTE = re.compile(rb"[\x00-\x06\x0e-\x1a\x1c-\x1f]")
_TEXT_SUFFIXES = {".txt", ".log", ".out", ".csv", ".tsv", ".json", ".jsonl", ".md", ".env", ".yaml", ".yml", ".xml"}
# UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


def text_encoding(file: File) -> str | None:
    """An encoding that decodes the file and encodes it back to the same bytes, or None if the file is binary."""
    content = file.content
    suffix = PurePosixPath(file.name).suffix.lower()
    if _BINARY_SIGNATURE.match(content):
        return None
    if suffix == ".pdf" and b"%PDF-" in content[:1024]:  # readers allow other bytes before the signature
        return None
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if content.startswith(mark) and _decodes(content, encoding):
            return None if "\0" in content.decode(encoding) else encoding
    is_utf8 = _decodes(content, "utf-8")
    if is_utf8 and suffix in _TEXT_SUFFIXES:  # a stray control character must not stop a log from being masked
        return "utf-8"
    if _CONTROL_BYTE.search(content):
        return None
    return "utf-8" if is_utf8 else "latin-1"  # Latin-1 keeps every byte, so it serves for any older encoding


def _decodes(content: bytes, encoding: str) -> bool:
    try:
        content.decode(encoding)
    except UnicodeDecodeError:
        return False
    return True
