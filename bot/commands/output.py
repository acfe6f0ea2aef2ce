"""Printing what people and models wrote, so that it stays text in a terminal and in a spreadsheet."""

import csv
import json
import re
import sys
import unicodedata
from collections.abc import AsyncIterable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Literal
from zoneinfo import ZoneInfo

from bot.views.text import visible

Format = Literal["table", "jsonl", "csv"]
Row = Mapping[str, object]

_MEASURED_ROWS = 500  # a table's columns fit these, so that the rest need not be held
_NOT_ASCII = re.compile(r"[^ -~]")


def line(text: str) -> str:
    return visible(text).replace("\n", "\\n")


def as_json(value: object) -> str:
    """JSON that parses back exactly, in which only the characters that could hide or steer a terminal are escaped."""
    text = json.dumps(value, ensure_ascii=False)
    return _NOT_ASCII.sub(lambda found: found[0] if visible(found[0]) == found[0] else json.dumps(found[0])[1:-1], text)


def moment(at: float, zone: ZoneInfo) -> str:
    return datetime.fromtimestamp(at, zone).isoformat(timespec="seconds")


def warn(text: str) -> None:
    print(line(text), file=sys.stderr)


async def print_rows(rows: AsyncIterable[Row], columns: Sequence[str], format: Format = "table") -> None:
    """Rows are printed as they come. JSON Lines keeps their types, and the other formats show each value as a cell."""
    if format == "jsonl":
        async for row in rows:
            print(as_json({column: row[column] for column in columns}))
    elif format == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(columns)
        async for row in rows:
            writer.writerow(_inert(_cell(row[column])) for column in columns)
    else:
        await _print_table(rows, columns)


async def _print_table(rows: AsyncIterable[Row], columns: Sequence[str]) -> None:
    lines = ([_cell(row[column]) or "-" for column in columns] async for row in rows)
    first = [[column.upper() for column in columns]]
    async for cells in lines:
        first.append(cells)
        if len(first) > _MEASURED_ROWS:
            break
    widths = [max(map(_width, column)) for column in zip(*(cells[:-1] for cells in first), strict=True)]
    for cells in first:
        print(_aligned(cells, widths))
    async for cells in lines:
        print(_aligned(cells, widths))


def _aligned(cells: Sequence[str], widths: Iterable[int]) -> str:
    padded = (cell + " " * (width - _width(cell)) for cell, width in zip(cells, widths, strict=False))
    return "  ".join([*padded, cells[-1]])


def _width(text: str) -> int:
    return len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text)


def _cell(value: object) -> str:
    match value:
        case None:
            return ""
        case dict():
            return as_json(value)
        case list():
            return line(" ".join(value))
        case float():
            return f"{value:.4f}"
    return line(str(value))


def _inert(cell: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, even a quoted one."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
