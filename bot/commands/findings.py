"""What `doctor` has to say about one thing."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from bot.errors import SetupError

NOT_CHECKED = "was not checked"


class Finding(NamedTuple):
    level: Literal["ok", "note", "FAULT"]
    subject: str
    text: str  # of a fault: what is wrong, then how to mend it


def attempt(subject: str, check: Callable[[], str]) -> Finding:
    """`check` says what it found, or raises `SetupError`."""
    try:
        found = check()
    except SetupError as error:
        return Finding("FAULT", subject, str(error))
    return Finding("note" if found.startswith(NOT_CHECKED) else "ok", subject, found)
