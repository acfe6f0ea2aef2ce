"""The results of `doctor`'s checks."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from bot.errors import SetupError

Level = Literal["ok", "note", "FAULT"]


class Finding(NamedTuple):
    """One line of `doctor`'s report. The text of a fault says what is wrong, and then how to fix it."""

    level: Level
    subject: str
    text: str


class NotCheckedError(Exception):
    """A check could tell neither that its subject works nor that it is broken."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"was not checked, since {reason}")


def attempt(subject: str, check: Callable[[], str]) -> Finding:
    """Run a check that returns what it found, or raises `SetupError` or `NotCheckedError`."""
    try:
        return Finding("ok", subject, check())
    except NotCheckedError as error:
        return Finding("note", subject, str(error))
    except SetupError as error:
        return Finding("FAULT", subject, str(error))


def count_faults(findings: list[Finding]) -> int:
    return sum(finding.level == "FAULT" for finding in findings)
