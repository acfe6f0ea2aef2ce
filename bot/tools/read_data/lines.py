"""Finds and shows the lines of a large text, without splitting it. Lines and columns count from 1, and columns count
bytes of UTF-8.
"""

from pipelines.tools.base import ToolError

MAX_SHOWN_BYTES = 40_000  # so that the result is never cut itself
_BLOCK = 65_536


class Text:
    """A text in UTF-8. A position is an index into its bytes."""

    def __init__(self, content: bytes) -> None:
        self.content = content.replace(b"\r\n", b"\n") if b"\r" in content else content
        self.end = len(self.content) - self.content.endswith(b"\n")  # of the last line
        self.line_count = self.content.count(b"\n", 0, self.end) + 1

    def line_start(self, position: int) -> int:
        return self.content.rfind(b"\n", 0, position) + 1

    def line_end(self, position: int) -> int:
        found = self.content.find(b"\n", position, self.end)
        return self.end if found < 0 else found

    def position_of(self, line: int, column: int) -> int:
        if line > self.line_count:
            raise ToolError(f"There is no line {line:,}. The last is line {self.line_count:,}.")
        position = 0
        breaks_left = line - 1
        while (breaks := self.content.count(b"\n", position, position + _BLOCK)) < breaks_left:
            breaks_left -= breaks
            position += _BLOCK
        for _ in range(breaks_left):
            position = self.content.index(b"\n", position) + 1
        length = self.line_end(position) - position
        if column > max(length, 1):
            raise ToolError(f"There is no column {column:,} in line {line:,}. It has {length:,}.")
        return self.character_start(position + column - 1)

    def character_start(self, position: int) -> int:
        """The nearest position, at or before this one, that does not split a character."""
        while 0 < position < self.end and self.content[position] & 0xC0 == 0x80:
            position -= 1
        return position

    def between(self, start: int, end: int) -> str:
        return self.content[self.character_start(start) : self.character_start(end)].decode(errors="replace")


def page(content: bytes, *, start: int, column: int, most: int) -> str:
    """Up to `most` numbered lines, and how to read on. A line too long for one page is continued on the next."""
    text = Text(content)
    position = text.position_of(start, column)
    rows: list[str] = []
    room = MAX_SHOWN_BYTES
    line = start
    next_page = ""
    while line <= text.line_count and not next_page:
        end = text.line_end(position)
        if len(rows) == most or (rows and end - position > room):
            next_page = f"start={line}"
        elif end - position > room:
            end = text.character_start(position + room)
            rows.append(f"{line}: {text.between(position, end)}")
            next_page = f"start={line}, column={end - text.line_start(position) + 1}"
        else:
            rows.append(f"{line}: {text.between(position, end)}")
            room -= end - position + len(f"{line}: \n")
            position = end + 1
            line += 1

    from_column = f", from column {column:,}" if column > 1 else ""
    heading = f"Lines {start:,} to {start + len(rows) - 1:,} of {text.line_count:,}{from_column}:"
    footer = f"[There is more. Read on with {next_page}.]" if next_page else "[That is the end.]"
    return "\n".join([heading, *rows, footer])
