"""`touchline audit`: print a row for each tool call."""

from collections.abc import AsyncIterator
from zoneinfo import ZoneInfo

from bot.cli.output import Format, Row, moment, print_rows, warn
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
