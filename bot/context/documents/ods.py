"""Takes each sheet's `Layout` from an OpenDocument spreadsheet."""

from itertools import product
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from zipfile import ZipFile

from bot.context.documents.layout import Extent, Layout

_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_LIBREOFFICE = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}"
_MANIFEST = "META-INF/manifest.xml"
_START_BYTES = 100_000  # This much of a part is enough to recognise the file.


def is_spreadsheet(archive: ZipFile) -> bool:
    return _start_of(archive, "mimetype").startswith(b"application/vnd.oasis.opendocument.spreadsheet")


def is_encrypted(archive: ZipFile) -> bool:
    return b":encryption-data" in _start_of(archive, _MANIFEST)


def _start_of(archive: ZipFile, part: str) -> bytes:
    if part not in archive.namelist():
        return b""
    with archive.open(part) as content:
        return content.read(_START_BYTES)


def read_layouts(archive: ZipFile) -> list[Layout]:
    table_tag, column_tag, row_tag = f"{_TABLE}table", f"{_TABLE}table-column", f"{_TABLE}table-row"
    readers: list[_SheetReader] = []
    with archive.open("content.xml") as xml:
        for event, element in ElementTree.iterparse(xml, events=["start", "end"]):
            if event == "start":
                if element.tag == table_tag:
                    readers.append(_SheetReader(element.get(f"{_TABLE}name", "")))
            elif element.tag == column_tag:
                readers[-1].read_columns(element)
            elif element.tag == row_tag:
                readers[-1].read_rows(element)
                element.clear()
    return [reader.layout for reader in readers]


class _SheetReader:
    """Elements have no position in this format, and one can stand for many equal rows, columns or cells."""

    def __init__(self, name: str) -> None:
        self.layout = Layout()
        self._extent = Extent(name)
        self._next_row = 0
        self._next_column = 0

    def read_columns(self, element: Element) -> None:
        columns = _repeated(element, "columns", self._next_column)
        self._next_column = columns.stop
        if _is_hidden(element):
            self.layout.hidden_columns.append(columns)

    def read_rows(self, element: Element) -> None:
        rows = _repeated(element, "rows", self._next_row)
        self._next_row = rows.stop
        if _is_hidden(element):
            self.layout.hidden_rows.append(rows)
        filled = []
        columns = range(0)
        for cell in element:
            columns = _repeated(cell, "columns", columns.stop)
            if f"{_OFFICE}value-type" in cell.attrib or f"{_TABLE}formula" in cell.attrib:
                filled.append((columns, cell))
        if filled:
            first_columns, last_columns = filled[0][0], filled[-1][0]
            self._extent.include((rows[0], first_columns[0]), (rows[-1], last_columns[-1]))
        for columns, cell in filled:
            self._read_cells(rows, columns, cell)

    def _read_cells(self, rows: range, columns: range, cell: Element) -> None:
        height = int(cell.get(f"{_TABLE}number-rows-spanned", 1))
        width = int(cell.get(f"{_TABLE}number-columns-spanned", 1))
        if height > 1 or width > 1:
            for row, column in product(rows, columns):
                self.layout.merged.append(((row, column), (row + height - 1, column + width - 1)))
        formula = cell.get(f"{_TABLE}formula")
        if formula is None:
            return
        # An error is stored as an empty string or as 0, and only the cell's paragraph says which error it is.
        if cell.get(f"{_LIBREOFFICE}value-type") == "error":
            self.layout.exact.update(dict.fromkeys(product(rows, columns), cell.findtext("{*}p") or "#ERROR"))
        # A formula whose result is the empty string has no type either, but it has a paragraph.
        elif f"{_OFFICE}value-type" not in cell.attrib and len(cell) == 0:
            self.layout.uncalculated.update(dict.fromkeys(product(rows, columns), formula.removeprefix("of:")))


def _repeated(element: Element, what: str, first: int) -> range:
    return range(first, first + int(element.get(f"{_TABLE}number-{what}-repeated", 1)))


def _is_hidden(element: Element) -> bool:
    return element.get(f"{_TABLE}visibility") in ("collapse", "filter")
