"""Takes each sheet's `Layout` from an xlsx file."""

import string
from functools import cache
from typing import IO
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from zipfile import ZipFile

from bot.context.documents.layout import Extent, Layout, Position
from bot.context.documents.office_xml import local_name, related_parts

_TRUE = ("1", "true")
_EXACT_DIGITS = 15  # calamine makes every number a float, which can change a longer one.


def read_layouts(archive: ZipFile, workbook_part: str) -> list[Layout]:
    workbook = ElementTree.fromstring(archive.read(workbook_part))
    namespace = workbook.tag.removesuffix("workbook")
    calculation = workbook.find("{*}calcPr")
    awaits_calculation = calculation is not None and calculation.get("fullCalcOnLoad") in _TRUE
    parts = related_parts(archive, workbook_part, "worksheet")
    layouts = []
    for sheet in workbook.iterfind("{*}sheets/{*}sheet"):
        attributes = {local_name(key): value for key, value in sheet.items()}
        if attributes["id"] not in parts:  # A chart can be a sheet too, but it has no cells.
            layouts.append(Layout())
            continue
        with archive.open(parts[attributes["id"]]) as xml:
            layouts.append(_SheetReader(attributes["name"], namespace, awaits_calculation).read(xml))
    return layouts


class _SheetReader:
    def __init__(self, name: str, namespace: str, awaits_calculation: bool) -> None:
        self._namespace = namespace
        self._awaits_calculation = awaits_calculation
        self._layout = Layout()
        self._extent = Extent(name)

    def read(self, xml: IO[bytes]) -> Layout:
        row_tag, columns_tag, merge_tag = (self._namespace + name for name in ("row", "col", "mergeCell"))
        row = -1
        for _, element in ElementTree.iterparse(xml):
            if element.tag == row_tag:
                row = int(element.attrib["r"]) - 1 if "r" in element.attrib else row + 1
                self._read_row(row, element)
                element.clear()
            elif element.tag == columns_tag and element.get("hidden") in _TRUE:
                self._layout.hidden_columns.append(range(int(element.attrib["min"]) - 1, int(element.attrib["max"])))
            elif element.tag == merge_tag:
                corners = element.attrib["ref"].split(":")
                self._layout.merged.append((_position(corners[0]), _position(corners[-1])))
        return self._layout

    def _read_row(self, row: int, cells: Element) -> None:
        if cells.get("hidden") in _TRUE:
            self._layout.hidden_rows.append(range(row, row + 1))
        value_tag, formula_tag = f"{self._namespace}v", f"{self._namespace}f"
        filled = []
        column = -1
        for cell in cells:
            reference = cell.get("r")
            column = _column_number(reference.rstrip(string.digits)) if reference else column + 1
            if len(cell) == 0:  # It has only a style.
                continue
            filled.append(column)
            value = cell.findtext(value_tag)
            formula = cell.findtext(formula_tag)
            if formula is not None and not self._is_result(cell, value):
                self._layout.uncalculated[row, column] = f"={formula}" if formula else ""
            elif value and len(value) > _EXACT_DIGITS:
                self._keep_long_integer((row, column), cell, value)
        if filled:
            self._extent.include((row, min(filled)), (row, max(filled)))

    def _is_result(self, cell: Element, value: str | None) -> bool:
        """Programs that cannot calculate store nothing for a formula, or store 0 and ask Excel to calculate."""
        if value in ("0", "", None) and self._awaits_calculation:
            return False
        if value is None:
            return cell.get("t") == "inlineStr"
        return value != "" or cell.get("t") == "str"  # A formula's result may be the empty string.

    def _keep_long_integer(self, position: Position, cell: Element, value: str) -> None:
        if cell.get("t", "n") == "n" and value.removeprefix("-").isdigit():
            self._layout.exact[position] = value


def _position(reference: str) -> Position:
    letters = reference.rstrip(string.digits)
    return int(reference.removeprefix(letters)) - 1, _column_number(letters)


@cache
def _column_number(letters: str) -> int:
    number = 0
    for letter in letters.upper():
        number = number * 26 + string.ascii_uppercase.index(letter) + 1
    return number - 1
