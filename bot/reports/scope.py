"""Which part of the history a report covers, as a person writes that in flags or in a form."""

import math
import re
import time
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import parse_qs
from zoneinfo import ZoneInfo

from pydantic import TypeAdapter

from bot.config.schema import SECONDS, Seconds
from bot.errors import SetupError
from bot.slack.lengths import clip
from bot.slack.text import visible
from bot.thread.inputs import ThreadId

_CLOCK_SLACK = 3600  # The catalog's times come from Redis's clock, and the logs' times from the replicas' clocks.
_YEAR_9999 = 253_370_764_800  # A later time may have no date in some time zones.
_PERMALINK = re.compile(r"/archives/(?P<channel>\w+)/p(?P<seconds>\d+)(?P<micros>\d{6})\b/?\??(?P<query>[^#\s|>)]*)")


@dataclass(frozen=True)
class Scope:
    """A period in Unix times, of which `until` is no part, and perhaps one channel and one person."""

    since: float = 0
    until: float = math.inf
    channel: str | None = None
    user: str | None = None

    def may_hold(self, thread: ThreadId, last_at_work: float) -> bool:
        """Whether the thread could hold anything in this scope, judged without reading its log."""
        return self.channel in (None, thread.channel) and last_at_work + _CLOCK_SLACK >= self.since


def parse_scope(
    zone: ZoneInfo,
    since: str | None = None,
    until: str | None = None,
    channel: str | None = None,
    user: str | None = None,
    *,
    prefix: str = "--",
) -> Scope:
    """An error names the value that is at fault, with `prefix` before its name."""
    _require_id(f"{prefix}channel", channel, initials="CGD")
    _require_id(f"{prefix}user", user, initials="UWS")
    start = 0 if since is None else parse_time_option(f"{prefix}since", since, zone)
    end = math.inf if until is None else parse_time_option(f"{prefix}until", until, zone)
    if since is not None and start >= end:
        raise SetupError(f"{prefix}since ({since}) is not before {prefix}until ({until}), so the period is empty.")
    return Scope(start, end, channel, user)


def id_parts(name: str) -> tuple[str, ...]:
    """The last parts of a thread's id, from it or a Slack link. A link to a reply names its thread in the query."""
    link = _PERMALINK.search(name)
    if not link:
        return tuple(name.strip().split(":"))
    message_ts = f"{link['seconds']}.{link['micros']}"
    query = parse_qs(link["query"])
    return link["channel"], query.get("thread_ts", [message_ts])[0]


def _require_id(name: str, given: str | None, initials: str) -> None:
    """A name in place of an id would match nothing, which would look like a clean record."""
    if given is not None and not re.fullmatch(f"[{initials}][A-Z0-9]+", given):
        raise SetupError(f'{name} is "{_quoted(given)}": give an id, such as {initials[0]}0123ABCD.')


def parse_time_option(name: str, text: str, zone: ZoneInfo) -> float:
    """A Unix time from an operator's ISO 8601 or age. `bot/tools/times.py` reads the looser forms of a model."""
    try:
        if text.endswith(tuple(SECONDS)):
            at = time.time() - TypeAdapter[float](Seconds).validate_python(text)
        else:
            given = datetime.fromisoformat(text)
            at = given.replace(tzinfo=given.tzinfo or zone).timestamp()
    except ValueError:
        raise SetupError(
            f'{name} is "{_quoted(text)}": write 2026-01-31, 2026-01-31T09:00, or an age such as 7d.'
        ) from None
    return min(max(at, 0), _YEAR_9999)


def _quoted(text: str) -> str:
    return clip(visible(text), 80)
