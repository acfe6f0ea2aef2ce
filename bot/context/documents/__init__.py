"""Turns a shared file that is not an image or a PDF into text.

A file's kind is decided by its content, because people and programs often give files the wrong name. Workbooks and Word
files are archives, and a small one can take any amount of memory and time to parse. So `process.py` starts a child
process for each, which runs `child.py`. The server itself never imports the parsers.
"""

from bot.context.documents.document import OLE_SIGNATURE, ZIP_SIGNATURE, Document

__all__ = ["Document", "to_text"]


async def to_text(name: str, content: bytes) -> Document:
    """The file's whole text, or an `UnreadableError`. The name is used only in the notes."""
    # The child process imports this package too, and would start more slowly with these.
    import asyncio

    from bot.context.documents import plain, process

    if content.startswith((ZIP_SIGNATURE, OLE_SIGNATURE)):
        return await process.read(name, content)
    return await asyncio.to_thread(plain.read, name, content)
