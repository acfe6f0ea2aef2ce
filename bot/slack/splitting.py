"""Splitting long Markdown into parts that each fit one Slack message and read well alone.

The text is first scanned into blocks: paragraphs, headings, fenced code and tables. Blocks are then packed into parts
in order. A block is cut only if no message could hold it, and then each piece repeats its fence or its table's header.
The scan goes line by line, because a full Markdown parse of a long answer would hold up the event loop.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from bot.slack.lengths import chunks, units

MAX_BLOCKS = 40
# Slack takes one table a message, of at most 100 rows (the header is one) and 10,000 characters.
_MAX_TABLE_ROWS = 99
_MAX_TABLE_SIZE = 10_000

_FENCE = re.compile(
    r"""
    (?P<margin> [ \t>]* (?: (?:[-*+]|\d+[.)]) [ ]+ )? )  # indentation and quote marks, and perhaps a list's bullet
    (?P<mark> `{3,}(?=[^`]*$) | ~{3,} )                  # Later backticks on the line would make it a code span.
    (?P<info> .* )                                       # the language
    """,
    re.VERBOSE,
)
_HEADING_OR_RULE = re.compile(
    r"""
    [ \t>]*
    (?: \#{1,6}\s                           # a heading
      | [-*_=] (?:[ ]*[-*_=]){2,} \s*$ )    # a rule such as --- or * * *, or a heading's underline
    """,
    re.VERBOSE,
)
_NESTED_INDENT = re.compile(r" {4,}(?=```|~~~|[-*+] |\d+[.)] )")  # four or more spaces before a fence or a bullet

_Kind = Literal["prose", "heading", "code", "table"]


@dataclass(slots=True)
class _Block:
    kind: _Kind
    lines: list[str] = field(default_factory=list)
    head: str = ""  # a fence's first line, or a table's first two
    tail: str = ""  # a fence's last line


@dataclass(slots=True)
class _Part:
    """The text of one message, as it is being filled."""

    limit: int
    max_blocks: int
    pieces: list[str] = field(default_factory=list)
    size: int = 0
    weight: int = 0
    last_kind: _Kind | None = None

    def room_for(self, kind: _Kind) -> int:
        """How many UTF-16 units of this kind of block would still fit."""
        if self.weight + _block_weight(kind, self.last_kind, self.max_blocks) > self.max_blocks:
            return 0
        return self.limit - self.size

    def add(self, piece: str, kind: _Kind) -> None:
        self.pieces.append(piece)
        self.size += units(piece)
        self.weight += _block_weight(kind, self.last_kind, self.max_blocks)
        self.last_kind = kind


def split(markdown: str, limit: int = 11_000, max_blocks: int = MAX_BLOCKS) -> list[str]:
    """Parts of at most `limit` UTF-16 units, `max_blocks` of Slack's blocks and one table each."""
    parts = [_Part(limit, max_blocks)]
    for block in _scan(markdown):
        room = parts[-1].room_for(block.kind)
        for index, piece in enumerate(_cut_block(block, limit, room)):
            if index > 0 or units(piece) > room:
                parts.append(_Part(limit, max_blocks))
            parts[-1].add(piece, block.kind)

    texts: list[str] = []
    for part in parts:
        text = "".join(part.pieces).strip("\n")
        if text.strip():
            texts.append(_outdent(text) if texts else text)
    return texts


def weight(markdown: str) -> int:
    """About how many blocks Slack expands this Markdown into."""
    total = 0
    previous: _Kind | None = None
    for block in _scan(markdown):
        total += _block_weight(block.kind, previous, MAX_BLOCKS)
        previous = block.kind
    return total


def _block_weight(kind: _Kind, previous: _Kind | None, max_blocks: int) -> int:
    if kind == "table":
        return max_blocks // 2 + 1  # more than half a message, so that two tables never share one
    if kind == "prose" and previous == "prose":
        return 0  # Slack joins consecutive paragraphs into one block.
    return 1


def _scan(markdown: str) -> Iterator[_Block]:
    lines = (line + "\n" for line in markdown.strip("\n").split("\n"))
    current = _Block("prose")
    for line in lines:
        if fence := _FENCE.match(line):
            following = _read_code_block(fence, lines)
        elif _ends_with_table_header(current) and _is_table_rule(line):
            header = current.lines.pop()
            following = _Block("table", head=header + line)
        elif _HEADING_OR_RULE.match(line):
            following = _Block("heading", [line])
        elif not _continues(current, line):
            following = _Block("prose", [line])
        elif _is_full_table(current):
            following = _Block("table", [line], head=current.head)
        else:
            current.lines.append(line)
            continue
        if current.lines or current.head:
            yield current
        current = following
    yield current


def _continues(block: _Block, line: str) -> bool:
    """Whether a line that starts no fence, table or heading belongs to the block before it."""
    is_blank = line.isspace()
    match block.kind:
        case "prose":
            paragraph_has_ended = bool(block.lines) and block.lines[-1].isspace()
            return is_blank or not paragraph_has_ended
        case "heading":
            return is_blank
        case "table":
            return not is_blank
        case "code":
            return False


def _ends_with_table_header(block: _Block) -> bool:
    return block.kind == "prose" and bool(block.lines) and "|" in block.lines[-1]


def _is_table_rule(line: str) -> bool:
    """Whether this is the line under a table's header, such as |---|:-:|."""
    return "|" in line and "-" in line and not line.strip("|-:> \t\r\n")


def _is_full_table(block: _Block) -> bool:
    can_repeat_header = len(block.head) < _MAX_TABLE_SIZE // 2
    return block.kind == "table" and len(block.lines) == _MAX_TABLE_ROWS and can_repeat_header


def _read_code_block(opening: re.Match[str], lines: Iterator[str]) -> _Block:
    """Consume lines up to the closing fence, or to the end if there is none."""
    block = _Block("code", head=opening.string)
    for line in lines:
        if _closes(opening, line):
            block.tail = line
            break
        block.lines.append(line)
    return block


def _closes(opening: re.Match[str], line: str) -> bool:
    fence = _FENCE.match(line)
    if not fence or fence["info"].strip():
        return False
    is_long_enough = fence["mark"].startswith(opening["mark"])
    is_indented_as_code = len(fence["margin"]) >= len(opening["margin"]) + 4
    is_in_same_quote = fence["margin"].split() == _inner_margin(opening).split()
    return is_long_enough and is_in_same_quote and not is_indented_as_code


def _inner_margin(opening: re.Match[str]) -> str:
    """What a fence's later lines start with: its quote marks, and spaces in place of a bullet."""
    return re.sub(r"[^>\s]", " ", opening["margin"])


def _cut_block(block: _Block, limit: int, room: int) -> list[str]:
    """The whole block if a message can hold it, or else pieces that each stand alone.

    `room` is what is left of the current message. The first piece fills it, unless that would be a small piece.
    """
    if block.kind == "table":
        limit = min(limit, _MAX_TABLE_SIZE)
    body = "".join(block.lines)
    whole = block.head + body + block.tail
    if units(whole) <= limit:
        return [whole]

    tail = _closing_fence(block)
    overhead = units(block.head + tail) + 1  # A piece that is cut inside a line also gains a newline.
    if overhead > limit // 2 or not body:
        return chunks(whole, limit)  # The head is too large to repeat in every piece.

    first_line_fits = overhead + units(block.lines[0]) <= room
    use_room = first_line_fits and room >= limit // 2
    first_limit = min(room, limit) if use_room else limit
    bodies = chunks(body, limit - overhead, first_limit=first_limit - overhead)
    return [block.head + text.removesuffix("\n") + "\n" + tail for text in bodies]


def _closing_fence(block: _Block) -> str:
    """The line that closes a piece of a code block. Other blocks need none."""
    opening = _FENCE.match(block.head)
    if block.kind != "code" or not opening:
        return ""
    return _inner_margin(opening) + opening["mark"] + "\n"


def _outdent(part: str) -> str:
    """Remove the indentation of a part that starts inside a nested list, which Slack would otherwise draw as code."""
    match = _NESTED_INDENT.match(part)
    if not match:
        return part
    indent = match[0]
    lines = part.split("\n")
    for index, line in enumerate(lines):
        if line.strip() and not line.startswith(indent):
            break
        lines[index] = line.removeprefix(indent)
    return "\n".join(lines)
