"""Writes a workbook as CSV, sheet by sheet.

Each sheet is written from A1, so a cell keeps its row and column. What CSV cannot say is marked in square brackets in
the text itself, because an agent that searches the text may never see the notes.
"""

import csv
import io
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, time, timedelta
from itertools import product

from python_calamine import CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from bot.context.documents.document import Document, check_size
from bot.context.documents.layout import Layout, cell_name, column_name

_MAX_EMPTY_LINES = 10  # More empty rows than this in a row become one line.
_MAX_EXACT_FLOAT = 2**53

_ABOUT_VALUES = (
    "is a workbook, given as CSV. Each sheet follows a line that starts with '# Sheet:', and begins at cell A1. "
    "A line's number in read_data is not its row's number in the sheet. "
    "Cells hold their stored values, not their display formats: 15% is 0.15, nothing is rounded, and a currency sign "
    "or leading zeros that only a format adds are missing. Dates are year-month-day, and durations are "
    "hours:minutes:seconds or ISO 8601. A date before 1900 or a negative time may come out as a time of day. "
    "A formula gives the result that was last saved. Charts, images and comments are left out."
)
_ABOUT_UNKNOWN_LAYOUT = (
    "In this file's format, hidden rows and columns cannot be told from the others, so they are included unmarked, "
    "and a formula that was never calculated looks empty or 0."
)
_ABOUT_MERGED = "The value of merged cells is given once, and the other cells say which cell has it."
_ABOUT_UNCALCULATED = "Some formulas have no stored value, and are marked. Do not take them for empty cells or for 0."


def read(name: str, content: bytes, layouts: list[Layout] | None) -> Document:
    """`layouts` has one for each sheet, in order. It is None for xlsb, of which only calamine's account is known."""
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    writer = _Writer()
    for index, about in enumerate(book.sheets_metadata):
        if about.typ != SheetTypeEnum.WorkSheet:
            writer.write_heading(about.name, ["a chart, dialog or macro, which is left out"])
            continue
        sheet = book.get_sheet_by_index(index, load_merged_cells=layouts is None)
        layout = Layout(merged=sheet.merged_cell_ranges) if layouts is None else layouts[index]
        writer.write_sheet(sheet, layout, is_hidden=about.visible != SheetVisibleEnum.Visible)
        del sheet  # Otherwise it would stay in memory while the next one is loaded.

    model_notes = [f"{name} {_ABOUT_VALUES}"]
    thread_notes = []
    if layouts is None:
        model_notes.append(_ABOUT_UNKNOWN_LAYOUT)
    if writer.has_merged:
        model_notes.append(_ABOUT_MERGED)
    if writer.hidden:
        *others, last = sorted(writer.hidden, reverse=True)
        hidden = f"hidden {', '.join(others)} and {last}" if others else f"hidden {last}"
        model_notes.append(f"It has {hidden}, which are included and marked. People do not see them in the file.")
        thread_notes.append(f"It has {hidden}, which were read too.")
    if writer.has_uncalculated:
        model_notes.append(_ABOUT_UNCALCULATED)
        thread_notes.append(
            "It has formulas whose results were not saved in it. "
            "To include the results, open it in a spreadsheet program, save it and share it again."
        )
    return Document(writer.text(), " ".join(model_notes), " ".join(thread_notes))


class _Writer:
    """Writes sheets, and remembers what it had to mark in them."""

    def __init__(self) -> None:
        self.hidden: set[str] = set()
        self.has_merged = False
        self.has_uncalculated = False
        self._output = io.StringIO()
        self._csv = csv.writer(self._output, lineterminator="\n")

    def text(self) -> str:
        return self._output.getvalue()

    def write_heading(self, sheet_name: str, remarks: list[str]) -> None:
        if self._output.tell():
            self._output.write("\n")
        words = ["# Sheet:", *sheet_name.splitlines(), *(f"[{remark}]" for remark in remarks)]
        self._output.write(" ".join(words) + "\n")

    def write_sheet(self, sheet: CalamineSheet, layout: Layout, is_hidden: bool) -> None:
        height, width = _size(sheet, layout)
        remarks = []
        if is_hidden:
            self.hidden.add("sheets")
            remarks.append("hidden sheet")
        if hidden_columns := _within(layout.hidden_columns, width):
            self.hidden.add("columns")
            remarks.append("hidden columns: " + " ".join(map(column_name, hidden_columns)))
        if height == 0:
            remarks.append("empty")
        self.write_heading(sheet.name, remarks)
        self.has_merged |= bool(layout.merged)
        self.has_uncalculated |= bool(layout.uncalculated)

        hidden_rows = set(_within(layout.hidden_rows, height))
        next_row = 0
        for row, cells in _filled_rows(sheet, layout):
            self._write_empty_rows(range(next_row, row))
            next_row = row + 1
            if row in hidden_rows:
                self.hidden.add("rows")
                cells += [""] * (width - len(cells)) + ["[hidden row]"]
            self._csv.writerow(cells)
            check_size(self._output.tell())  # This counts characters, so the caller checks the bytes.

    def _write_empty_rows(self, rows: range) -> None:
        if len(rows) > _MAX_EMPTY_LINES:
            self._output.write(f"[rows {rows.start + 1} to {rows.stop} are empty]\n")
        else:
            self._output.write("\n" * len(rows))


def _size(sheet: CalamineSheet, layout: Layout) -> tuple[int, int]:
    """The number of rows and of columns from A1 to the last value or formula."""
    positions = [sheet.end or (-1, -1), *layout.uncalculated, *layout.exact]
    return max(row for row, _ in positions) + 1, max(column for _, column in positions) + 1


def _within(spans: list[range], stop: int) -> list[int]:
    return [number for span in spans for number in range(span.start, min(span.stop, stop))]


def _filled_rows(sheet: CalamineSheet, layout: Layout) -> Iterator[tuple[int, list[str]]]:
    """The number and the cells of each row that is not empty, from column A to its last cell that is not empty."""
    height, width = _size(sheet, layout)
    replacements = _replacements(layout)
    merge_marks = _merge_marks(layout, height, width)
    stored_rows = _stored_rows(sheet)
    for row in range(height):
        cells = next(stored_rows, [])
        if row in replacements or row in merge_marks:
            cells += [""] * (width - len(cells))
            for column, text in replacements.get(row, []):
                cells[column] = text
            for column, mark in merge_marks.get(row, []):
                cells[column] = f"{cells[column]} {mark}".lstrip()  # A covered cell can still have a value.
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield row, cells


def _stored_rows(sheet: CalamineSheet) -> Iterator[list[str]]:
    if sheet.start is None:
        return
    margin = [""] * sheet.start[1]  # calamine's rows begin at row 1, but at the first column that has a value.
    for values in sheet.iter_rows(preserve_errors=True):
        if values.count("") == len(values):
            yield []
        else:
            yield margin + [_cell_text(value) for value in values]


def _replacements(layout: Layout) -> dict[int, list[tuple[int, str]]]:
    by_row = defaultdict(list)
    for (row, column), text in layout.exact.items():
        by_row[row].append((column, text))
    for (row, column), formula in layout.uncalculated.items():
        detail = f": {formula}" if formula else ""  # A formula that was filled down is stored only in its first cell.
        by_row[row].append((column, f"[formula with no stored value{detail}]"))
    return by_row


def _merge_marks(layout: Layout, height: int, width: int) -> dict[int, list[tuple[int, str]]]:
    by_row = defaultdict(list)
    for first, (bottom, right) in layout.merged:
        mark = f"[merged with {cell_name(first)}]"
        top, left = first
        for row, column in product(range(top, min(bottom + 1, height)), range(left, min(right + 1, width))):
            if (row, column) != first:
                by_row[row].append((column, mark))
    return by_row


def _cell_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        # A larger number keeps its exponent, since its last digits would be made up.
        return str(int(value)) if value.is_integer() and abs(value) <= _MAX_EXACT_FLOAT else repr(value)
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, datetime | time):
        return _without_trailing_zeros(str(value))
    if isinstance(value, timedelta):
        return _duration_text(value)
    if isinstance(value, CellError):
        return value.value
    return str(value)


def _duration_text(duration: timedelta) -> str:
    sign = "-" if duration < timedelta(0) else ""
    hours, rest = divmod(abs(duration), timedelta(hours=1))
    minutes_and_seconds = str(rest).removeprefix("0:")
    return _without_trailing_zeros(f"{sign}{hours}:{minutes_and_seconds}")


def _without_trailing_zeros(clock: str) -> str:
    return clock.rstrip("0") if "." in clock else clock
