"""How much of a preview is kept and shown. `runtime/previews.py` runs them."""

from typing import NamedTuple

from bot.slack.lengths import chunks, clip
from bot.slack.text import visible
from bot.thread.events import Preview

MAX_ON_CARD = 2_000  # characters
MAX_LINES_ON_CARD = 30
DIFF_ROOM = 3  # a diff is what is being approved, so it gets this many times the room
MAX_IN_ROW = 200  # characters, as one line


class Excerpt(NamedTuple):
    """As much of a text as a card or a row shows."""

    text: str
    is_whole: bool


def differ(one: Preview | None, other: Preview | None) -> bool:
    """A failure has no digest, so two failures are equal."""
    if one is None or other is None:
        return one is not other
    return one.digest != other.digest


def whole_text(preview: Preview) -> str:
    return f"{preview.summary}\n\n{preview.text}" if preview.summary else preview.text


def file_name(preview: Preview) -> str:
    """The name of the file in which it follows its card, if it is too long for that."""
    return "changes.diff" if preview.summary else "preview.txt"


def excerpt_of(preview: Preview, *, in_row: bool) -> Excerpt:
    return excerpt(preview.text, in_row=in_row, room=DIFF_ROOM if preview.summary else 1)


def excerpt(text: str, *, in_row: bool, room: int = 1) -> Excerpt:
    # No more than this can be shown, so a huge text costs no more than a long one.
    start = text[: 4 * room * MAX_ON_CARD]
    shown = visible(start.replace("\r\n", "\n").expandtabs(4).rstrip())
    if in_row:
        line = " ".join(shown.split())
        return Excerpt(clip(line, MAX_IN_ROW), is_whole=len(line) <= MAX_IN_ROW and start == text)
    lines = shown.split("\n")[: room * MAX_LINES_ON_CARD]
    fitting = next(iter(chunks("\n".join(lines), room * MAX_ON_CARD)), "")
    return Excerpt(fitting, is_whole=fitting == shown and start == text)
