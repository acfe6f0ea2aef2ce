"""Takes each sheet's `Layout` from the records of an xls file. Microsoft's [MS-XLS] describes them."""

import struct
from collections.abc import Iterator

from bot.context.documents.document import NEEDS_PASSWORD
from bot.context.documents.layout import Layout
from bot.context.errors import UnreadableError

_FORMULA = 0x0006
_END = 0x000A
_PASSWORD = 0x002F
_COLUMNS = 0x007D
_SHEET = 0x0085
_MERGED_CELLS = 0x00E5
_CALCULATED_BY = 0x01C1
_ROW = 0x0208
_BEGIN = 0x0809

_ROW_IS_HIDDEN = 0x20
_COLUMNS_ARE_HIDDEN = 0x01
_EMPTY_RESULT = b"\x03\0\0\0\0\0\xff\xff"


def read_layouts(stream: bytes) -> list[Layout]:
    sheet_offsets = []
    was_calculated = False
    for kind, data in _records(stream, 0):
        if kind == _PASSWORD:
            raise UnreadableError(NEEDS_PASSWORD)
        if kind == _SHEET:
            sheet_offsets.append(int.from_bytes(data[:4], "little"))
        elif kind == _CALCULATED_BY:
            was_calculated = True
    return [_read_sheet(stream, offset, was_calculated) for offset in sheet_offsets]


def _read_sheet(stream: bytes, offset: int, was_calculated: bool) -> Layout:
    layout = Layout()
    for kind, data in _records(stream, offset):
        if kind == _ROW:
            row, flags = struct.unpack_from("<H10xB", data)
            if flags & _ROW_IS_HIDDEN:
                layout.hidden_rows.append(range(row, row + 1))
        elif kind == _COLUMNS:
            first, last, flags = struct.unpack_from("<HH4xB", data)
            if flags & _COLUMNS_ARE_HIDDEN:
                layout.hidden_columns.append(range(first, last + 1))
        elif kind == _MERGED_CELLS:
            for top, bottom, left, right in struct.iter_unpack("<4H", data[2:]):
                layout.merged.append(((top, left), (bottom, right)))
        elif kind == _FORMULA and not was_calculated:
            row, column, result = struct.unpack_from("<HH2x8s", data)
            if result == _EMPTY_RESULT:
                layout.uncalculated[row, column] = ""
    return layout


def _records(stream: bytes, offset: int) -> Iterator[tuple[int, bytes]]:
    """The kind and data of each record of the workbook or sheet that begins there, without those of its charts."""
    depth = 0
    while offset + 4 <= len(stream):
        kind, size = struct.unpack_from("<HH", stream, offset)
        start = offset + 4
        offset = start + size
        if kind == _BEGIN:
            depth += 1
        elif kind == _END:
            depth -= 1
        if depth <= 0:
            return
        if depth == 1:
            yield kind, stream[start:offset]
