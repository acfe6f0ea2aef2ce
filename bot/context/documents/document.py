"""What every reader returns, and the limit on its size."""

from dataclasses import dataclass

from bot.context.errors import UnreadableError

MAX_TEXT_BYTES = 25_000_000

ZIP_SIGNATURE = b"PK\x03\x04"  # xlsx, xlsb, ods and docx
OLE_SIGNATURE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"  # xls, doc, and any Office file that has a password

NEEDS_PASSWORD = "it is protected by a password; share a copy without one"


@dataclass(frozen=True)
class Document:
    """A file as text. The notes are plain sentences, and either may be empty."""

    text: str
    model_note: str = ""  # what the model must know to read the text correctly
    thread_note: str = ""  # what the people in the thread must be told, after the file's name


def check_size(text_bytes: int) -> None:
    if text_bytes > MAX_TEXT_BYTES:
        raise UnreadableError(f"it is over {MAX_TEXT_BYTES // 1_000_000} MB as text; share a part of it")
