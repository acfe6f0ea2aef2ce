"""Searches a large text with a model's pattern.

RE2 takes time in proportion to the size of the text times the size of the pattern, and a call to it cannot be
interrupted. So the text is searched in windows, which are smaller for a larger pattern, and between any two calls the
search can be ended. RE2 releases the interpreter's lock while it works, so a thread is enough.
"""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import re2

from bot.tools.read_data.lines import MAX_SHOWN_BYTES, Text
from pipelines.tools.base import ToolError, brief

MAX_SECONDS = 10
MAX_PATTERN_SIZE = 10_000  # in RE2's instructions; a word has about ten
WINDOW_WORK = 200_000_000  # bytes times instructions, which takes RE2 about two seconds at worst
CONTEXT_LINES = 2
LONG_LINE = 2_000  # bytes; in a longer line each match is shown by itself
AROUND_MATCH = 200  # bytes


class Match(NamedTuple):
    """Where a match is in the text."""

    start: int
    end: int


def search(
    content: bytes, pattern: str, is_cancelled: Callable[[], bool], *, start: int, column: int, most: int
) -> str:
    """Up to `most` matches from that line and column on, and how many there are in all."""
    text = Text(content)
    position = text.position_of(start, column)
    deadline = time.monotonic() + MAX_SECONDS
    scan = _Scan(text, _compile(pattern), lambda: is_cancelled() or time.monotonic() > deadline)
    listing = _Listing(text, position, start, most)
    for match in scan.matches(position):
        listing.add(match)

    scope = f"from line {start:,} on" if position else "in all"
    in_long_lines = f", with {scan.match_count:,} matches" if scan.match_count > scan.line_count else ""
    notes = [f"Matching lines {scope}: {scan.line_count:,} of {text.line_count:,}{in_long_lines}."]
    if scan.stopped_at is not None:
        line = text.content.count(b"\n", 0, scan.stopped_at) + 1
        notes.append(f"The search ran out of time at line {line:,}, so there may be more. Use a simpler pattern.")
    if scan.has_split_line:
        notes.append(f"A line was searched in parts, so a match of over {scan.window // 2:,} bytes may be missed.")
    footer = [f"[There are more. Search on with {listing.next_page}.]"] if listing.next_page else []
    return "\n".join([" ".join(notes), *listing.rows(), *footer])


def _compile(pattern: str) -> Any:
    options = re2.Options()
    options.never_nl = True
    options.never_capture = True
    options.log_errors = False
    try:
        compiled = re2.compile(b"(?m)" + pattern.encode(), options)
    except re2.error as error:
        reason = brief(error.args[0].decode(errors="replace").replace("(?m)", ""))
        advice = "RE2 has no lookaround or backreferences. To find text as it is, put it between \\Q and \\E."
        raise ToolError(f"The pattern is not valid ({reason}). {advice}") from None
    finally:
        re2.purge()  # Its cache would hold up to a gigabyte.
    if compiled.programsize > MAX_PATTERN_SIZE:
        raise ToolError("The pattern is too large. Use fewer alternatives or shorter repeats.")
    return compiled


class _Scan:
    """Finds the first match in each line, and every match in a long one."""

    def __init__(self, text: Text, compiled: Any, must_stop: Callable[[], bool]) -> None:
        self._text = text
        self._compiled = compiled
        self._must_stop = must_stop
        self.window = WINDOW_WORK // compiled.programsize
        self.line_count = 0
        self.match_count = 0
        self.has_split_line = False
        self.stopped_at: int | None = None

    def matches(self, position: int) -> Iterator[Match]:
        text = self._text
        line_end = -1  # of the line that held the last match
        is_long = False
        while match := self._next_match(position):
            if match.start > line_end:
                line_end = text.line_end(match.start)
                is_long = line_end - text.line_start(match.start) > LONG_LINE
                self.line_count += 1
            self.match_count += 1
            yield match
            has_more = is_long and match.start < match.end < line_end
            position = match.end if has_more else line_end + 1

    def _next_match(self, position: int) -> Match | None:
        text = self._text
        while position <= text.end:
            if self._must_stop():
                self.stopped_at = position
                return None
            window_end = min(position + self.window, text.end)
            if found := self._compiled.search(text.content, position, window_end):
                return Match(*found.span())
            if window_end == text.end:
                return None
            position = self._next_window(position, window_end)
        return None

    def _next_window(self, position: int, window_end: int) -> int:
        """The line that the window ended in is searched again from its start, if a window can hold that much."""
        last_break = self._text.content.rfind(b"\n", position, window_end)
        if last_break >= 0:
            return last_break + 1
        self.has_split_line = True
        return self._text.character_start(position + self.window // 2)


class _Listing:
    """The first matches as rows of text. As in grep, `12:` marks a line that matches and `13-` one beside it."""

    def __init__(self, text: Text, position: int, line: int, most: int) -> None:
        self._text = text
        self._position = position  # up to which lines have been counted
        self._line = line
        self._matches_left = most
        self._room = MAX_SHOWN_BYTES
        self._rows: dict[tuple[int, int], str] = {}  # by line, and by column in a long line
        self.next_page = ""

    def add(self, match: Match) -> None:
        if self.next_page:
            return
        text = self._text
        self._line += text.content.count(b"\n", self._position, match.start)
        self._position = match.start
        start = text.line_start(match.start)
        end = text.line_end(match.start)
        is_long = end - start > LONG_LINE
        column = match.start - start + 1
        rows = self._part_of_line(match, start, end) if is_long else self._with_context(start, end)
        size = sum(len(row.encode()) + 1 for key, row in rows.items() if row != self._rows.get(key))
        if size > self._room or not self._matches_left:
            self.next_page = f"start={self._line}, column={column}" if is_long else f"start={self._line}"
            return
        self._rows |= rows
        self._room -= size
        self._matches_left -= 1

    def rows(self) -> list[str]:
        return [row for _, row in sorted(self._rows.items())]

    def _part_of_line(self, match: Match, line_start: int, line_end: int) -> dict[tuple[int, int], str]:
        start = max(match.start - AROUND_MATCH, line_start)
        end = min(match.end + AROUND_MATCH, match.start + LONG_LINE, line_end)
        column = match.start - line_start + 1
        before = "…" if start > line_start else ""
        after = "…" if end < line_end else ""
        return {(self._line, column): f"{self._line}, column {column}: {before}{self._text.between(start, end)}{after}"}

    def _with_context(self, start: int, end: int) -> dict[tuple[int, int], str]:
        text = self._text
        rows = {(self._line, 0): f"{self._line}: {text.between(start, end)}"}
        line = self._line
        while line > max(self._line - CONTEXT_LINES, 1):
            start = text.line_start(start - 1)
            line -= 1
        while line <= min(self._line + CONTEXT_LINES, text.line_count):
            end = text.line_end(start)
            if line != self._line and (line, 0) not in self._rows:
                shown = text.between(start, min(end, start + AROUND_MATCH))
                rows[line, 0] = f"{line}- {shown}{'…' if end > start + AROUND_MATCH else ''}"
            start = end + 1
            line += 1
        return rows
