"""Printing what people and models wrote, so that it stays text in a terminal and in a spreadsheet."""

import csv
import json
import re
import sys
from collections.abc import AsyncIterable, Mapping, Sequence
from datetime import datetime
from typing import Literal
from zoneinfo import ZoneInfo

import structlog
import wcwidth

from bot.slack.text import visible

Format = Literal["table", "jsonl", "csv"]
Row = Mapping[str, object]

# A table's columns are sized to fit this many rows. Later rows are printed as they come, so memory stays bounded.
_MEASURED_ROWS = 500
_NOT_PRINTABLE_ASCII = re.compile(r"[^ -~]")


def line(text: str) -> str:
    """The text on one line, with newlines and hidden characters written as escapes."""
    return visible(text).replace("\n", "\\n")


def as_json(value: object) -> str:
    """JSON that parses back exactly. Beyond ASCII, only characters that could hide or steer a terminal are escaped."""
    text = json.dumps(value, ensure_ascii=False)
    return _NOT_PRINTABLE_ASCII.sub(_escape_if_hidden, text)


def _escape_if_hidden(match: re.Match[str]) -> str:
    character = match[0]
    if visible(character) == character:
        return character
    return json.dumps(character).strip('"')


def moment(at: float, zone: ZoneInfo) -> str:
    """A Unix time in ISO 8601, to the second."""
    return datetime.fromtimestamp(at, zone).isoformat(timespec="seconds")


def warn(text: str) -> None:
    print(line(text), file=sys.stderr)


def silence_logs() -> None:
    """Drop log lines, for a command that reports each failure in its own words."""
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())


async def print_rows(rows: AsyncIterable[Row], columns: Sequence[str], format: Format = "table") -> None:
    """Rows are printed as they come. JSON Lines keeps their types, and the other formats show each value as a cell."""
    if format == "jsonl":
        async for row in rows:
            print(as_json({column: row[column] for column in columns}))
    elif format == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(columns)
        async for row in rows:
            writer.writerow(_without_formula(_cell(row[column])) for column in columns)
    else:
        await _print_table(rows, columns)


async def _print_table(rows: AsyncIterable[Row], columns: Sequence[str]) -> None:
    remaining = ([_cell(row[column]) or "-" for column in columns] async for row in rows)
    header = [column.upper() for column in columns]
    measured = [header]
    async for cells in remaining:
        measured.append(cells)
        if len(measured) > _MEASURED_ROWS:
            break

    widths = [max(map(wcwidth.width, column)) for column in zip(*measured, strict=True)]
    widths[-1] = 0  # The last column is not padded, so that no line ends in spaces.
    for cells in measured:
        _print_aligned(cells, widths)
    async for cells in remaining:
        _print_aligned(cells, widths)


def _print_aligned(cells: Sequence[str], widths: Sequence[int]) -> None:
    padded = [wcwidth.ljust(cell, width) for cell, width in zip(cells, widths, strict=True)]
    print("  ".join(padded))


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


def _without_formula(cell: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, even a quoted one. An apostrophe makes it text."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
