"""What calamine does not report about a sheet. `xlsx.py`, `xls.py` and `ods.py` take it from the file."""

import re
from dataclasses import dataclass, field

from bot.context.errors import UnreadableError

# calamine keeps 32 bytes for each cell of the rectangle around a sheet's values, even for an empty one.
_MAX_CELLS = 12_000_000
# A refusal is posted in the bot's own words, so a sheet's name must not add lines or formatting to it.
_NOT_PLAIN = re.compile(r"[^\w .,&()+-]")
_MAX_NAME = 31  # characters, as in Excel

Position = tuple[int, int]  # a row and a column, both counted from 0


@dataclass
class Layout:
    """One sheet's hidden parts, its merged cells, and the cells for which calamine would give a wrong value."""

    hidden_rows: list[range] = field(default_factory=list)
    hidden_columns: list[range] = field(default_factory=list)
    merged: list[tuple[Position, Position]] = field(default_factory=list)  # the first and last cell of each
    uncalculated: dict[Position, str] = field(default_factory=dict)  # formulas that have no stored value
    exact: dict[Position, str] = field(default_factory=dict)  # text to use in place of calamine's value


class Extent:
    """The rectangle around a sheet's values. It refuses the file as soon as that is too large to read."""

    def __init__(self, sheet_name: str) -> None:
        self._sheet_name = _NOT_PLAIN.sub("?", sheet_name[:_MAX_NAME])
        self._first: Position | None = None
        self._last: Position = (0, 0)

    def include(self, first: Position, last: Position) -> None:
        top, left = self._first or first
        top, left = min(top, first[0]), min(left, first[1])
        bottom, right = max(self._last[0], last[0]), max(self._last[1], last[1])
        self._first, self._last = (top, left), (bottom, right)
        if (bottom - top + 1) * (right - left + 1) > _MAX_CELLS:
            raise UnreadableError(
                f'it is too large: the sheet "{self._sheet_name}" spans {cell_name(self._first)} to '
                f"{cell_name(self._last)}, which is over {_MAX_CELLS:,} cells; "
                f"if {cell_name(last)} is a stray cell, delete it"
            )


def cell_name(position: Position) -> str:
    row, column = position
    return f"{column_name(column)}{row + 1}"


def column_name(column: int) -> str:
    earlier, last = divmod(column, 26)
    letter = chr(ord("A") + last)
    return column_name(earlier - 1) + letter if earlier else letter
