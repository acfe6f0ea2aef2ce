"""Reads a text file."""

from bot.context.documents.document import Document, check_size
from bot.context.errors import UnreadableError

_ASSUMED = "windows-1252"
_ENCODINGS = {"utf-8", "utf-16le", "utf-16be", "utf-32le", "utf-32be", _ASSUMED}


def read(name: str, content: bytes) -> Document:
    from bs4 import UnicodeDammit

    decoded = UnicodeDammit(content, user_encodings=["utf-8", _ASSUMED])
    text = decoded.unicode_markup
    if not text:
        return Document("")
    if "\0" in text:
        raise UnreadableError(
            "it is not text, an image, a PDF, a spreadsheet or a Word file; "
            "if it is text, save it as UTF-8 with no NUL characters"
        )
    # When none of our encodings fits, Beautiful Soup guesses another or replaces characters.
    if decoded.original_encoding not in _ENCODINGS or decoded.contains_replacement_characters:
        raise UnreadableError("it is not text in UTF-8, UTF-16 or Windows-1252; if it is text, save it as UTF-8")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    check_size(len(text.encode()))
    if decoded.original_encoding != _ASSUMED:
        return Document(text)
    assumption = "is not UTF-8, so it was read as Windows-1252."
    return Document(
        text,
        model_note=f"{name} {assumption} Letters and symbols outside ASCII may be wrong.",
        thread_note=f"It {assumption} If letters or symbols look wrong, save it as UTF-8 and share it again.",
    )
