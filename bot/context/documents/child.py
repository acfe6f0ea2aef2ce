"""The program that reads one workbook or Word file. Its argument is the most memory that it may use, in bytes.

Its input is a line of JSON with the file's name, and then the file. Its output is a line of JSON with the notes or the
error, and then the text.
"""

import io
import json
import os
import resource
import sys
from contextlib import suppress
from zipfile import ZipFile

from bot.context.documents import ods, office_xml, workbook, xls, xlsx
from bot.context.documents.document import NEEDS_PASSWORD, OLE_SIGNATURE, Document, check_size
from bot.context.errors import UnreadableError

_MAX_UNPACKED_BYTES = 300_000_000  # A sheet's XML is about ten times the size of its CSV.
_MAX_UNPACKED_RATIO = 200  # Real files stay well below this, even if every row is the same.
_SMALL_UNPACKED_BYTES = 5_000_000  # This much is harmless at any ratio.
_SUPPORTED = "share it as xlsx, xls, ods, docx, PDF or text"


def read(name: str, content: bytes) -> Document:
    if content.startswith(OLE_SIGNATURE):
        return _read_ole(name, content)
    return _read_zip(name, content)


def _read_ole(name: str, content: bytes) -> Document:
    from olefile import OleFileIO

    # Only the streams at the top count, since a Word file may have a workbook embedded in it, and the reverse.
    streams = OleFileIO(io.BytesIO(content))
    if streams.exists("EncryptedPackage"):
        raise UnreadableError(NEEDS_PASSWORD)
    for stream_name in ("Workbook", "Book"):
        if streams.exists(stream_name):
            return workbook.read(name, content, xls.read_layouts(streams.openstream(stream_name).read()))
    if streams.exists("WordDocument"):
        raise UnreadableError("it is in Word's old .doc format; save it as .docx or PDF")
    raise UnreadableError(f"it is an Office file of a kind that cannot be read; {_SUPPORTED}")


def _read_zip(name: str, content: bytes) -> Document:
    archive = ZipFile(io.BytesIO(content))
    if any(member.flag_bits & 1 for member in archive.infolist()) or ods.is_encrypted(archive):
        raise UnreadableError(NEEDS_PASSWORD)
    if ods.is_spreadsheet(archive):
        _check_unpacked_size(archive, len(content))
        return workbook.read(name, content, ods.read_layouts(archive))
    main_part = office_xml.main_part(archive)
    if main_part is None:
        raise UnreadableError(f"it is a zip archive, but not a spreadsheet or a .docx file; {_SUPPORTED}")
    _check_unpacked_size(archive, len(content))
    if main_part.endswith(".bin"):  # xlsb
        return workbook.read(name, content, layouts=None)
    kind = office_xml.root_name(archive, main_part)
    if kind == "workbook":
        return workbook.read(name, content, xlsx.read_layouts(archive, main_part))
    if kind == "document":
        from bot.context.documents import word

        return word.read(name, content)
    raise UnreadableError(f"it is an Office file of a kind that cannot be read, such as slides; {_SUPPORTED}")


def _check_unpacked_size(archive: ZipFile, size: int) -> None:
    """Refuse at once what would meet the limit on memory or time. Those limits still stop an archive that lies."""
    unpacked = sum(member.file_size for member in archive.infolist())
    allowed = min(_MAX_UNPACKED_BYTES, max(_SMALL_UNPACKED_BYTES, size * _MAX_UNPACKED_RATIO))
    if unpacked > allowed:
        raise UnreadableError(f"it is too large once unpacked, at {unpacked // 1_000_000:,} MB; share a part of it")


def _limit_this_process(memory_bytes: int) -> None:
    os.nice(10)  # The server's runs come first.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # macOS refuses this limit, and so does a system whose own limit is lower.
        resource.setrlimit(resource.RLIMIT_AS, (memory_bytes, memory_bytes))


def _answer(name: str, content: bytes) -> tuple[dict[str, str], bytes]:
    try:
        document = read(name, content)
        text = document.text.encode(errors="replace")
        check_size(len(text))
    except UnreadableError as error:
        return {"error": str(error)}, b""
    except MemoryError:
        os.abort()  # This is how the parts that are written in Rust end, so the server has one case to handle.
    except BaseException:  # Parsers raise errors of many kinds on damaged input, and a panic in Rust is no `Exception`.
        return {"error": "it is damaged or incomplete; open it, save it again and share that copy"}, b""
    return {"model_note": document.model_note, "thread_note": document.thread_note}, text


def main() -> None:
    _limit_this_process(int(sys.argv[1]))
    name = json.loads(sys.stdin.buffer.readline())
    answer, text = _answer(name, sys.stdin.buffer.read())
    sys.stdout.buffer.write(json.dumps(answer).encode() + b"\n")
    sys.stdout.buffer.write(text)


if __name__ == "__main__":
    main()
