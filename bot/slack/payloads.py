"""Checks for what comes from Slack.

A stored input that its worker cannot take would block the thread for good, so ids and times are checked on the way in.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import ParamSpec, TypeVar

from pipelines.tools.base import Json

SLACK_ITSELF = ("USLACKBOT", "USLACK")  # Slackbot and system notices, which Slack describes as people
_ID = re.compile(r"[A-Za-z0-9_.-]{1,100}")
_TS = re.compile(r"[0-9]{1,11}(\.[0-9]{1,9})?")  # `float` would also take "nan", "1e999" and other scripts' digits
_Given = ParamSpec("_Given")
_Parsed = TypeVar("_Parsed")


@dataclass(frozen=True)
class Identity:
    """Who the bot is in Slack."""

    team: str
    enterprise: str
    user: str
    bot: str
    url: str

    def wrote(self, message: Json) -> bool:
        return message.get("bot_id") == self.bot or message.get("user") == self.user


def unless_malformed(parser: Callable[_Given, _Parsed]) -> Callable[_Given, _Parsed | None]:
    """Make a parser return None for a payload of the wrong shape. An error would only have Slack send it again."""

    @wraps(parser)
    def lenient(*args: _Given.args, **kwargs: _Given.kwargs) -> _Parsed | None:
        try:
            return parser(*args, **kwargs)
        except (LookupError, TypeError, ValueError, AttributeError):
            return None

    return lenient


def checked_id(value: str) -> str:
    if not _ID.fullmatch(value):
        raise ValueError(f"{value!r} is not an id")
    return value


def checked_ts(value: str) -> str:
    if not _TS.fullmatch(value):
        raise ValueError(f"{value!r} is not a timestamp")
    return value


def storable(text: str) -> str:
    """JSON can carry half of a surrogate pair, which cannot be stored or sent on. It is replaced."""
    return text.encode(errors="replace").decode()


def bot_name(message: Json) -> str:
    """The name under which a bot posted this message. It is empty if no bot did."""
    profile = message.get("bot_profile") or {}
    return str(message.get("username") or profile.get("name") or message.get("bot_id") or "")
