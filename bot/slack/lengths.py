"""Measuring literal text and cutting it to fit, without cutting a character in two."""


def units(text: str) -> int:
    """The length in UTF-16 code units, which is how Slack counts. Most emoji take two."""
    if text.isascii():
        return len(text)
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def clip(text: str, limit: int) -> str:
    """The text as one line of at most `limit` characters, ending in an ellipsis if it was cut."""
    line = " ".join(text.split())
    if len(line) <= limit:
        return line
    end = _character_boundary(line, limit - 1)
    return line[:end].rstrip() + "…"


def chunks(text: str, limit: int, *, first_limit: int | None = None) -> list[str]:
    """The text in pieces of at most `limit` UTF-16 units. The first piece may have a limit of its own."""
    pieces = []
    start = 0
    room = limit if first_limit is None else first_limit
    while start < len(text):
        # One character more than can fit is enough to choose the cut, and keeps the work linear.
        length = _piece_length(text[start : start + room + 1], room)
        pieces.append(text[start : start + length])
        start += length
        room = limit
    return pieces


def _piece_length(text: str, room: int) -> int:
    """Where to cut: after the last line that fits, else after a space in the second half, else between characters."""
    fitting = _fitting_prefix(text, room)
    if len(fitting) == len(text):
        return len(text)
    newline = fitting.rfind("\n")
    if newline >= 0:
        return newline + 1
    space = fitting.rfind(" ", len(fitting) // 2)
    if space >= 0:
        return space + 1
    return max(_character_boundary(text, len(fitting)), 1)  # An empty piece would make no progress.


def _fitting_prefix(text: str, room: int) -> str:
    prefix = text[:room]
    while (excess := units(prefix) - room) > 0:
        # A character takes at most two units, so at least this many characters must go.
        surplus = (excess + 1) // 2
        prefix = prefix[:-surplus]
    return prefix


def _character_boundary(text: str, index: int) -> int:
    """The nearest place at or before `index` that is not inside what a reader sees as one character."""
    if index == 0 or text[index - 1 : index + 1].isascii():
        return index

    import wcwidth  # Its tables take 6 MB, and many replicas never have to cut such text.

    start = wcwidth.grapheme_boundary_before(text, index + 1)
    if start == 0:
        return index  # One character fills all the room, so it has to be cut.
    return start
