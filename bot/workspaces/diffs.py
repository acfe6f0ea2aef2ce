"""A diff as its approver reads it. Whatever its lines would not show is named in words, or written out."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from bot.slack.text import visible
from pipelines.tools.base import ToolError

MAX_LISTED = 15  # files that have only lines of text
MAX_NOTABLE = 300  # any other files, each of which must be named on the card
_ABSENT = "000000"
_PLAIN = "100644"
_LINK = "120000"
_SUBMODULE = "160000"
_MODES = {_PLAIN: "plain file", "100755": "executable", _LINK: "link", _SUBMODULE: "submodule"}
_NOT_PLAIN_ASCII = re.compile(r"[^\t\n -~]")
_UNDECODABLE = range(0xDC80, 0xDD00)  # where `surrogateescape` puts the bytes that are not UTF-8


class Change(NamedTuple):
    """What a diff does to one file."""

    path: str
    old_mode: str
    new_mode: str
    lines: tuple[int, int] | None  # added and removed; None for a binary file


class Diff(NamedTuple):
    """`summary` is shown on the card in full. `text` is shown as far as it fits, and in a file."""

    summary: str
    text: str


def parse_changes(listing: bytes) -> list[Change]:
    """Read the output of `git diff-tree -r -z --raw --numstat --no-renames`.

    It has two fields for each file, with its modes and its path, and then one for each with its counts of lines.
    """
    fields = listing.decode(errors="surrogateescape").split("\0")[:-1]
    count = len(fields) // 3
    changes = []
    for at in range(count):
        old_mode, new_mode, *_ = fields[2 * at].removeprefix(":").split()
        added, removed, _ = fields[2 * count + at].split("\t", 2)
        lines = None if added == "-" else (int(added), int(removed))
        changes.append(Change(fields[2 * at + 1], old_mode, new_mode, lines))
    return changes


def describe(changes: list[Change], patch: bytes, mask: Callable[[str], str]) -> Diff:
    """Raises a `ToolError` for a diff that a card cannot do justice to."""
    notable = [change for change in changes if _remarks(change)]
    ordinary = [change for change in changes if not _remarks(change)]
    if len(notable) > MAX_NOTABLE:
        raise ToolError(
            f"The diff has {len(notable)} binary files, links and changes of mode, and a card can name "
            f"{MAX_NOTABLE}. Push it in parts."
        )
    if any(change.new_mode == _SUBMODULE for change in changes):
        raise ToolError("The diff adds or moves a submodule, whose files no card could show.")

    lines = [_totals(changes), *map(_line, notable), *map(_line, ordinary[:MAX_LISTED])]
    if len(ordinary) > MAX_LISTED:
        lines.append(f"… and {len(ordinary) - MAX_LISTED:,} more text file(s)")
    original = patch.decode(errors="surrogateescape")
    masked = mask(original)
    lines += _warnings(original, masked)
    return Diff(mask("\n".join(lines)), written_out(masked))


def written_out(text: str) -> str:
    """The text with a mark in place of each character that would draw nothing, or would move others."""
    return _NOT_PLAIN_ASCII.sub(lambda found: _mark(found[0]), text)


def _mark(character: str) -> str:
    if character == "\r":
        return "␍"
    if ord(character) in _UNDECODABLE:
        return f"<0x{ord(character) - 0xDC00:02X}>"
    return character if visible(character) == character else f"<U+{ord(character):04X}>"


def _totals(changes: list[Change]) -> str:
    counts = [change.lines for change in changes if change.lines]
    added = sum(lines[0] for lines in counts)
    removed = sum(lines[1] for lines in counts)
    files = "1 file" if len(changes) == 1 else f"{len(changes):,} files"
    return f"{files}, +{added:,} −{removed:,}"


def _line(change: Change) -> str:
    """The path comes last, so that no name can pose as a remark."""
    if change.old_mode == _ABSENT:
        verb = "added"
    elif change.new_mode == _ABSENT:
        verb = "deleted"
    else:
        verb = "changed"
    counts = [f"+{change.lines[0]:,} −{change.lines[1]:,}"] if change.lines else []
    path = written_out(change.path).replace("\n", "<U+000A>").replace("\t", "<U+0009>")
    remarks = _remarks(change)
    return f"{'⚠' if remarks else '•'} {', '.join([verb, *remarks, *counts])}: {path}"


def _remarks(change: Change) -> list[str]:
    modes = [mode for mode in (change.old_mode, change.new_mode) if mode != _ABSENT]
    remarks = []
    if change.lines is None:
        remarks.append("binary, so its content is not shown")
    if len(set(modes)) == 2:
        remarks.append(f"mode from {_MODES[modes[0]]} to {_MODES[modes[1]]}")
    elif modes[0] in (_LINK, _SUBMODULE) or (change.old_mode == _ABSENT and change.new_mode != _PLAIN):
        remarks.append(_MODES[modes[0]])
    return remarks


def _warnings(original: str, masked: str) -> Iterator[str]:
    if masked != original:
        yield "⚠ The diff holds the value of a secret. It is shown as [secret], but would be pushed as it is."
    added = "".join(line for line in masked.split("\n") if line.startswith("+"))
    if written_out(added) != added:
        yield "⚠ Added lines hold characters that cannot be seen. They are shown as ␍, <U+202E> or <0xFF>."
