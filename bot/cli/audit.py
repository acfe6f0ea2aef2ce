"""`touchline audit`: a row for each tool call, folded from the logs."""

import re
import time
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from fnmatch import fnmatchcase
from zoneinfo import ZoneInfo

from pydantic import TypeAdapter

from bot.cli.data import UnreadableError, for_each, reading
from bot.cli.output import Format, Row, line, moment, print_rows, warn
from bot.config.schema import Seconds
from bot.errors import SetupError
from bot.storage.catalog import Catalog
from bot.storage.database import Database
from bot.storage.threads import ThreadStore
from bot.thread import events as t
from bot.thread.entries import Card
from bot.thread.inputs import ThreadId
from bot.thread.runs import requester
from bot.thread.state import ThreadState
from pipelines import events as e
from pipelines.engine.records import Call, Run, signature
from pipelines.tools.base import Json

_DECIDERS = {
    "approved_by": ("approved", "again"),
    "edited_by": ("edited",),
    "denied_by": ("denied", "withdrawn"),
    "answered_by": ("answered", "happened", "skipped"),
}
_TABLE = ("time", "thread", "run", "asked_by", "agent", "tool", *_DECIDERS, "starts", "status", "arguments")
_EXPORT = (*_TABLE, "proposed", "call")
_OPEN = {"new": "pending", "asking": "waiting", "external": "waiting"}  # the other stages name themselves
_CLOCK_SLACK = 3600  # the catalog's times are Redis's, and the logs' are the replicas'


@dataclass
class Trail:
    """One call, and what the fold does not keep about it."""

    call: Call
    run: Run
    at: float  # when it last started, or else was made
    cards: list[Card] = field(default_factory=list)  # the settled ones
    late: e.Status | None = None

    def deciders(self, column: str) -> list[str]:
        cards = [card for card in self.cards if card.decision in _DECIDERS[column]]
        if column == "approved_by":  # an approval of other arguments is none of this call
            cards = [card for card in cards if signature(self.call.name, card.arguments) == self.call.signature]
        return list(dict.fromkeys(user for card in cards for user in card.by))

    def row(self, thread: ThreadId, zone: ZoneInfo) -> Row:
        call = self.call
        return {
            "time": moment(self.at, zone),
            "thread": str(thread),
            "run": self.run.root.id,
            "asked_by": requester(self.run),
            "agent": call.reply.name,
            "tool": call.name,
            **{column: self.deciders(column) for column in _DECIDERS},
            "starts": 1 if call.member else call.starts,
            "status": self.late or call.status or _OPEN.get(call.stage, call.stage),
            "arguments": call.arguments,
            "proposed": call.proposed if call.edited else None,
            "call": call.id,
        }


@dataclass(frozen=True)
class Filter:
    since: float
    until: float
    channel: str | None
    user: str | None
    tool: str

    @classmethod
    def parse(
        cls, zone: ZoneInfo, since: str | None, until: str | None, channel: str | None, user: str | None, tool: str
    ) -> "Filter":
        """A name would match nothing, which would look like a clean record."""
        for flag, given, initials in (("--channel", channel, "CGD"), ("--user", user, "UWS")):
            if given is not None and not re.fullmatch(f"[{initials}][A-Z0-9]+", given):
                raise SetupError(f'{flag} is "{line(given)}": give an id, such as {initials[0]}0123ABCD.')
        first = 0 if since is None else _time("--since", since, zone)
        return cls(first, float("inf") if until is None else _time("--until", until, zone), channel, user, tool)

    def may_hold(self, thread: ThreadId, last_at_work: float) -> bool:
        return self.channel in (None, thread.channel) and last_at_work + _CLOCK_SLACK >= self.since

    def keeps(self, trail: Trail) -> bool:
        people = (None, requester(trail.run), *(user for card in trail.cards for user in (*card.by, *card.votes)))
        return self.since <= trail.at < self.until and fnmatchcase(trail.call.name, self.tool) and self.user in people


async def audit(database: Database, zone: ZoneInfo, wanted: Filter, format: Format) -> int:
    store, unreadable = ThreadStore(database), []
    threads = [thread for thread, at in await Catalog(database).threads() if wanted.may_hold(thread, at)]

    async def rows_of(thread: ThreadId) -> list[Row]:
        try:
            with reading(thread):
                return [trail.row(thread, zone) for trail in trails(await store.events(thread)) if wanted.keeps(trail)]
        except UnreadableError as error:
            unreadable.append(f"{error} Its calls are left out.")
            return []

    async def rows() -> AsyncIterator[Row]:
        async for found in for_each(threads, rows_of):
            for row in found:
                yield row

    await print_rows(rows(), _TABLE if format == "table" else _EXPORT, format)
    for fault in unreadable:
        warn(fault)
    return 1 if unreadable else 0


def trails(events: Iterable[e.Event]) -> list[Trail]:
    """Every call of a log, in the order in which they were made."""
    state, found = ThreadState(), dict[tuple[str, str], Trail]()
    for event in events:
        known = len(state.run.calls) if state.run else 0
        state.apply(event)
        if not (run := state.run):
            continue
        if isinstance(event, e.ModelReplyEvent):
            _add_server_calls(found, event, state, run)
        for call in run.calls[known:]:
            found[call.reply.id, call.id] = Trail(call, run, event.at)
        match event:
            case e.ToolStartEvent():
                found[event.reply_id, event.tool_call.id].at = event.at
            case t.CardSettled() if about := (card := state.cards.of_run[event.card]).call:
                found[about.reply.id, about.id].cards.append(card)
            case e.LateResultEvent() if (trail := found[event.reply_id, event.call_id]).call.starts == event.attempt:
                trail.late = event.status
    return list(found.values())


def _add_server_calls(
    found: dict[tuple[str, str], Trail], event: e.ModelReplyEvent, state: ThreadState, run: Run
) -> None:
    """Claude's server tools run inside a reply, so the fold has no calls for them."""
    for block in event.content:
        if block["type"] == "server_tool_use":
            name, reply = block["name"], state.replies[event.reply_id]
            call = Call(block["id"], reply, name, name, block["input"], stage="unknown", starts=1)
            found[reply.id, call.id] = Trail(call, run, event.at)
        elif trail := found.get((event.reply_id, block.get("tool_use_id", ""))):
            trail.call.status = "error" if _is_error(block) else "ok"


def _is_error(result: Json) -> bool:
    return isinstance(result.get("content"), dict) and "error_code" in result["content"]


def _time(flag: str, text: str, zone: ZoneInfo) -> float:
    try:
        if text[-1:] in "smhdw":
            return time.time() - TypeAdapter[float](Seconds).validate_python(text)
        given = datetime.fromisoformat(text)
        return given.replace(tzinfo=given.tzinfo or zone).timestamp()
    except ValueError:
        raise SetupError(
            f'{flag} is "{line(text)}": write 2026-01-31, 2026-01-31T09:00, or an age such as 7d.'
        ) from None
