"""`touchline audit`: print a row for each tool call."""

import math
import re
import time
from collections.abc import AsyncIterator
from datetime import datetime
from zoneinfo import ZoneInfo

from pydantic import TypeAdapter

from bot.cli.output import Format, Row, line, moment, print_rows, warn
from bot.config.schema import SECONDS, Seconds
from bot.errors import SetupError
from bot.reports.audit import Filter, Trail, audit_threads
from bot.storage.database import Database
from bot.thread.inputs import ThreadId

_DECIDERS = ("approved_by", "edited_by", "denied_by", "answered_by")
_TABLE = ("time", "thread", "run", "asked_by", "agent", "tool", *_DECIDERS, "starts", "status", "arguments")
_EXPORT = (*_TABLE, "proposed", "call", "preview", "note_for_approver")


async def audit(database: Database, zone: ZoneInfo, wanted: Filter, format: Format) -> int:
    """Print the calls, and return the exit code: 1 if any log could not be read."""
    errors = []

    async def rows() -> AsyncIterator[Row]:
        async for audited in audit_threads(database, wanted):
            if audited.error:
                errors.append(f"{audited.error} Its calls are left out.")
            for trail in audited.trails:
                yield audit_row(trail, audited.thread, zone)

    await print_rows(rows(), _TABLE if format == "table" else _EXPORT, format)
    for error in errors:
        warn(error)
    return 1 if errors else 0


def audit_row(trail: Trail, thread: ThreadId, zone: ZoneInfo) -> Row:
    call = trail.call
    return {
        "time": moment(trail.at, zone),
        "thread": str(thread),
        "run": trail.run.root.id,
        "asked_by": trail.asked_by,
        "agent": trail.agent,
        "tool": call.name,
        "approved_by": trail.approved_by,
        "edited_by": trail.edited_by,
        "denied_by": trail.denied_by,
        "answered_by": trail.answered_by,
        "starts": trail.starts,
        "status": trail.status,
        "arguments": call.arguments,
        "proposed": call.proposed if call.edited else None,
        "call": call.id,
        "preview": trail.preview,
        "note_for_approver": trail.agent_note,
    }


def parse_filter(
    zone: ZoneInfo, since: str | None, until: str | None, channel: str | None, user: str | None, tool: str
) -> Filter:
    """The filter that the command's flags describe."""
    _require_id("--channel", channel, initials="CGD")
    _require_id("--user", user, initials="UWS")
    start = 0 if since is None else _parse_time("--since", since, zone)
    end = math.inf if until is None else _parse_time("--until", until, zone)
    return Filter(start, end, channel, user, tool)


def _require_id(flag: str, given: str | None, initials: str) -> None:
    """A name in place of an id would match nothing, which would look like a clean record."""
    if given is not None and not re.fullmatch(f"[{initials}][A-Z0-9]+", given):
        raise SetupError(f'{flag} is "{line(given)}": give an id, such as {initials[0]}0123ABCD.')


def _parse_time(flag: str, text: str, zone: ZoneInfo) -> float:
    try:
        if text.endswith(tuple(SECONDS)):
            return time.time() - TypeAdapter[float](Seconds).validate_python(text)
        given = datetime.fromisoformat(text)
        return given.replace(tzinfo=given.tzinfo or zone).timestamp()
    except ValueError:
        raise SetupError(
            f'{flag} is "{line(text)}": write 2026-01-31, 2026-01-31T09:00, or an age such as 7d.'
        ) from None
