"""The audit: every tool call, with who asked, who decided and what ran, folded from the logs."""

from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from bot.reports.logs import UnreadableLogError, for_each, reading, threads_in
from bot.reports.scope import Scope
from bot.storage.database import Database
from bot.storage.threads import ThreadStore
from bot.thread import events as t
from bot.thread.cards import Card
from bot.thread.inputs import ThreadId
from bot.thread.previews import whole_text
from bot.thread.runs import requester
from bot.thread.state import ThreadState
from pipelines import events as e
from pipelines.engine.records import Call, Run, signature
from pipelines.tools.base import Json

# The status of a call that has no result yet. Any other stage is shown by its own name.
_STATUS_OF_STAGE = {"new": "pending", "asking": "waiting", "external": "waiting"}


@dataclass
class Trail:
    """One call, with the facts about it that the thread's state does not keep."""

    call: Call
    run: Run
    at: float  # when it last started, or else when it was made
    cards: list[Card] = field(default_factory=list)
    late_result: e.LateResultEvent | None = None
    aside: t.AsideCalled | None = None  # if the call was an aside's

    @property
    def asked_by(self) -> str:
        return self.aside.user if self.aside else requester(self.run)

    @property
    def agent(self) -> str:
        return f"{self.aside.agent} (aside)" if self.aside else self.call.reply.name

    @property
    def preview(self) -> str | None:
        """What the call's last card showed."""
        previews = [card.preview for card in self.cards if card.preview]
        if not previews:
            return None
        return whole_text(previews[-1]) if previews[-1].digest else f"The preview failed: {previews[-1].text}"

    @property
    def agent_note(self) -> str | None:
        return next((card.agent_note for card in self.cards if card.agent_note), None)

    @property
    def status(self) -> str:
        if self.late_result:
            return self.late_result.status
        return self.call.status or _STATUS_OF_STAGE.get(self.call.stage, self.call.stage)

    @property
    def starts(self) -> int:
        return 1 if self.call.member else self.call.starts

    @property
    def approved_by(self) -> list[str]:
        """An approval of other arguments, as before an edit, is not an approval of this call."""
        call = self.call
        cards = [card for card in self.cards if signature(call.name, card.arguments) == call.signature]
        return _deciders(cards, "approved", "again")

    @property
    def edited_by(self) -> list[str]:
        return _deciders(self.cards, "edited")

    @property
    def denied_by(self) -> list[str]:
        return _deciders(self.cards, "denied", "withdrawn")

    @property
    def answered_by(self) -> list[str]:
        return _deciders(self.cards, "answered", "happened", "skipped")

    @property
    def people(self) -> set[str]:
        """Whoever asked for the run, or decided or voted on one of the call's cards."""
        return {self.asked_by, *(user for card in self.cards for user in (*card.by, *card.votes))}


@dataclass(frozen=True)
class Filter(Scope):
    """Which calls an audit includes. `tool` is a name or a glob."""

    tool: str = "*"

    def keeps(self, trail: Trail) -> bool:
        if self.user is not None and self.user not in trail.people:
            return False
        return self.since <= trail.at < self.until and fnmatchcase(trail.call.name, self.tool)


@dataclass(frozen=True)
class ThreadAudit:
    """The wanted calls of one thread, or the reason why its log could not be read."""

    thread: ThreadId
    trails: list[Trail]
    error: UnreadableLogError | None = None


async def audit_threads(database: Database, wanted: Filter) -> AsyncIterator[ThreadAudit]:
    """Yield each thread's calls as they are read, so that memory stays bounded."""
    store = ThreadStore(database)
    threads = await threads_in(database, wanted)

    async def read(thread: ThreadId) -> ThreadAudit:
        try:
            with reading(thread):
                events = await store.events(thread)
                return ThreadAudit(thread, [trail for trail in trails(events) if wanted.keeps(trail)])
        except UnreadableLogError as error:
            return ThreadAudit(thread, [], error)

    async for audited in for_each(threads, read):
        yield audited


_Trails = dict[tuple[str, str], Trail]  # by the ids of the reply and the call


def trails(events: Iterable[e.Event], state: ThreadState | None = None) -> list[Trail]:
    """Every call of a log, in the order in which they were made. Each event is folded into `state` on the way."""
    state = state or ThreadState()
    found: _Trails = {}
    for event in events:
        calls_before = len(state.run.calls) if state.run else 0
        state.apply(event)
        run = state.run
        if not run:
            continue
        if isinstance(event, e.ModelReplyEvent):
            _add_server_calls(found, event, state, run)
        if isinstance(event, t.AsideCalled):
            found["aside", event.tool_call.id] = _aside_trail(event, run)
        for call in run.calls[calls_before:]:
            found[call.reply.id, call.id] = Trail(call, run, event.at)
        _update_trail(found, event, state)
    return list(found.values())


def _update_trail(found: _Trails, event: e.Event, state: ThreadState) -> None:
    match event:
        case e.ToolStartEvent():
            found[event.reply_id, event.tool_call.id].at = event.at
        case t.TermsSet() | t.CardSettled():
            card = state.cards.of_run[event.card]
            trail = found[card.call.reply.id, card.call.id] if card.call else None
            if trail and card not in trail.cards:
                trail.cards.append(card)
        case e.LateResultEvent():
            trail = found[event.reply_id, event.call_id]
            if trail.call.starts == event.attempt:
                trail.late_result = event


def _aside_trail(event: t.AsideCalled, run: Run) -> Trail:
    """An aside has a state of its own, so the thread's fold has no calls for it."""
    made = event.tool_call
    call = Call(made.id, run.root, made.name, made.name, made.input, stage="done", starts=1, status=event.status)
    return Trail(call, run, event.at, aside=event)


def _add_server_calls(found: _Trails, event: e.ModelReplyEvent, state: ThreadState, run: Run) -> None:
    """Claude's server tools run inside a reply, so the fold has no calls for them."""
    for block in event.content:
        if block["type"] == "server_tool_use":
            reply = state.replies[event.reply_id]
            call = Call(block["id"], reply, block["name"], block["name"], block["input"], stage="unknown", starts=1)
            found[reply.id, call.id] = Trail(call, run, event.at)
        elif trail := found.get((event.reply_id, block.get("tool_use_id", ""))):
            trail.call.status = "error" if _is_error(block) else "ok"


def _is_error(result: Json) -> bool:
    return isinstance(result.get("content"), dict) and "error_code" in result["content"]


def _deciders(cards: Iterable[Card], *decisions: str) -> list[str]:
    """The people who settled any of the cards in one of these ways, each once."""
    users = [user for card in cards if card.decision in decisions for user in card.by]
    return list(dict.fromkeys(users))
