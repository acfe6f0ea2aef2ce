"""A thread as its channel could see it: who asked, what was found, who approved what, and what ran.

A transcript is for the operator, and holds the whole log. This is for agents, who repeat it in the channel. So it is
built from people's messages and the outbox's entries, and it never holds a tool's result or a read's arguments.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from bot.reports.logs import reading
from bot.slack.blocks import mention
from bot.slack.lengths import clip
from bot.storage.cache import apply_records
from bot.storage.threads import ThreadStore
from bot.thread import entries
from bot.thread import events as t
from bot.thread.cards import Card
from bot.thread.folds.base import Fold, handles
from bot.thread.inputs import ThreadId
from bot.thread.labels import Label
from bot.thread.policy.changes import EDITED
from bot.thread.policy.common import QUOTED_ABOVE
from bot.thread.results import Result, result_of
from bot.thread.runs import own_words
from bot.thread.state import ThreadState
from pipelines import events as e
from pipelines.engine.records import Call, Run
from pipelines.tools.base import Json

Kind = Literal["request", "answer", "write", "other"]

# The channel is shown no more than this many characters of each.
_MAX_SCHEDULE_PROMPT = 300
_MAX_CALL = 160  # as in a stop report; a card shows every argument
_MAX_ERROR = 800

_RESULTS: dict[Result, str] = {
    "ran": "it succeeded",
    "failed": "it failed",
    "failed_uncertainly": "it failed, and may have had an effect",
    "unknown": "its outcome is unknown",
    "not_run": "it did not begin after all",
}
_DECISIONS: dict[t.Decision, str] = {
    "approved": "was approved",
    "denied": "was denied",
    "edited": "was edited",
    "withdrawn": "was withdrawn",
    "expired": "expired with no decision",
    "answered": "was answered",
    "happened": "was confirmed as done",
    "again": "was approved to run again",
    "skipped": "was skipped",
    "continued": "was approved",
}


@dataclass(frozen=True)
class Moment:
    """One thing that happened. Its texts are raw, so whoever shows them must escape them."""

    at: float
    headline: str  # It names people by mentions, unless the log has their names.
    text: str = ""  # what a person or an agent wrote, or a call
    kind: Kind = "other"
    call: str = ""  # the part of the headline that names a call, by which the moment can be found

    @property
    def is_public(self) -> bool:
        """Whether outsiders in a shared channel may see it."""
        return self.kind in ("request", "answer")


@dataclass(frozen=True)
class History:
    """A thread's moments, oldest first. If it was ever shared with outsiders, these are only the public ones."""

    thread: ThreadId
    moments: list[Moment]
    is_shared: bool

    def shown(self, *, to_outsiders: bool) -> list[Moment]:
        return [moment for moment in self.moments if moment.is_public or not to_outsiders]


async def read_history(store: ThreadStore, thread: ThreadId) -> History:
    """It has no moments if the thread is not stored. Raises `UnreadableLogError`."""
    state = ThreadState()
    recorder = _Recorder(state)
    with reading(thread):
        await apply_records(await store.records(thread), recorder.apply)
        moments = sorted(recorder.moments(), key=lambda moment: moment.at)
    is_shared = state.outbox.is_shared
    return History(thread, [moment for moment in moments if moment.is_public or not is_shared], is_shared)


class _Recorder(Fold):
    """Keeps what the thread's state lets go of. Moments are made last, since a later event can change or hide one."""

    def __init__(self, state: ThreadState) -> None:
        self._state = state
        self._messages: dict[str, Moment] = {}  # by ts
        self._previous_event: e.Event | None = None
        self._entries: dict[str, entries.Entry] = {}  # by key
        self._keys_in_post: dict[str, list[str]] = {}  # by ts
        self._unseen: set[str] = set()  # the keys of entries that did not reach the thread, or were deleted there
        self._decisions: list[tuple[Card, Moment]] = []
        self._starts: list[tuple[float, Call, int]] = []  # when each attempt at a call began, and its number
        self._aside_calls: list[Moment] = []

    def apply(self, event: e.Event) -> None:
        """Fold the event into the thread's state, and then record what it did."""
        self._state.apply(event)
        self._entries.update(self._state.outbox.entries)
        super().apply(event)
        self._previous_event = event

    def moments(self) -> Iterator[Moment]:
        for ts, moment in self._messages.items():
            if ts not in self._state.heard.deleted:
                yield moment
        for key, entry in self._entries.items():
            # The rows of a batch are entries too, but it is the batch that is posted.
            if (entry.post.key if isinstance(entry, Card) else key) not in self._unseen:
                yield from _moments_of_entry(entry)
        for card, moment in self._decisions:
            if card.post.key not in self._unseen:
                yield moment
        for at, call, attempt in self._starts:
            yield _moment_of_start(at, call, attempt)
        yield from self._aside_calls

    # What people say

    @handles(t.MessageHeard)
    def _on_message(self, event: t.MessageHeard) -> None:
        msg = event.msg
        if msg.copied:  # It belongs to another thread of the same direct message.
            return
        if event.alert:
            self._messages[msg.ts] = Moment(float(msg.ts), msg.name, own_words(msg), "request")
        elif _is_prompt(msg):
            # An alert has the same ts as its trigger's prompt, and that prompt is never posted.
            prompt = clip(own_words(msg), _MAX_SCHEDULE_PROMPT)
            self._messages.setdefault(msg.ts, Moment(float(msg.ts), f"the schedule {msg.name} fired", prompt))
        else:
            self._note_message(msg)

    @handles(t.AsideAsked)
    def _on_aside(self, event: t.AsideAsked) -> None:
        if not event.alerts:
            self._note_message(event.msg.model_copy(update={"role": "context"}))

    def _note_message(self, msg: t.SlackMsg) -> None:
        """A message is logged again when it is edited, or becomes a request. Its newest words take the place."""
        earlier = self._messages.get(msg.ts)
        text = own_words(msg).removesuffix(f"\n{EDITED}")
        if earlier and text == QUOTED_ABOVE.format(time=msg.time):
            text = earlier.text
        if msg.role == "request":
            self._messages[msg.ts] = Moment(float(msg.ts), f"{msg.name} asked", text, "request")
        elif earlier:
            self._messages[msg.ts] = replace(earlier, text=text)
        else:
            self._messages[msg.ts] = Moment(float(msg.ts), f"{msg.name} said", text)

    # What they decide

    @handles(t.Voted)
    def _on_vote(self, event: t.Voted) -> None:
        card = self._state.cards.of_run[event.card]
        if card.terms and card.terms.quorum > 1:  # Otherwise the decision follows at once, and says the same.
            self._decisions.append((card, Moment(event.at, f"{mention(event.user)} voted for {_subject(card)}")))

    @handles(t.CardSettled)
    def _on_settled(self, event: t.CardSettled) -> None:
        card = self._state.cards.of_run[event.card]
        by = f" by {' and '.join(map(mention, event.by))}" if event.by else ""
        moment = Moment(event.at, f"{_subject(card)} {_DECISIONS[event.decision]}{by}", event.note)
        if event.decision == "answered" and isinstance(self._previous_event, t.MessageUsed):
            # The answer was typed, so it is a message, which may be edited or deleted.
            self._messages.setdefault(self._previous_event.ts, moment)
        else:
            self._decisions.append((card, moment))

    # What runs

    @handles(e.ToolStartEvent)
    def _on_start(self, event: e.ToolStartEvent) -> None:
        call = self._state.known_call(event.reply_id, event.tool_call.id)
        self._starts.append((event.at, call, call.starts))

    @handles(e.StartUndoneEvent)
    def _on_start_undone(self, event: e.StartUndoneEvent) -> None:
        self._starts = [(at, call, attempt) for at, call, attempt in self._starts if attempt <= call.starts]

    @handles(t.AsideCalled)
    def _on_aside_call(self, event: t.AsideCalled) -> None:
        result = _RESULTS["ran" if event.status == "ok" else "failed"]
        self._aside_calls.append(Moment(event.at, f"{event.agent} ran {event.tool_call.name} in an aside: {result}"))

    # What reaches the thread

    @handles(t.PostEnded)
    def _on_post(self, event: t.PostEnded) -> None:
        if not event.channel:
            labels = [Label.parse(label) for label in event.labels]
            self._keys_in_post[event.ts] = [label.key for label in labels]
            self._unseen -= {label.key for label in labels if label.piece == 0}  # An open card is posted again.

    @handles(t.PostDeleted)
    def _on_post_deleted(self, event: t.PostDeleted) -> None:
        self._unseen.update(self._keys_in_post.get(event.ts, []))

    @handles(t.Dropped)
    def _on_dropped(self, event: t.Dropped) -> None:
        self._unseen.update(event.keys)


def _is_prompt(msg: t.SlackMsg) -> bool:
    """Whether it is a trigger's or a schedule's request. A person's message has their id in its name."""
    return bool(msg.owner) or msg.user not in msg.name


def _moments_of_entry(entry: entries.Entry) -> Iterator[Moment]:
    match entry:
        case entries.Answer(look=""):
            yield Moment(entry.at, f"{entry.reply.name} answered", entry.reply.text, "answer")
        case entries.Answer() if entry.run.root.speaker is entry.reply:
            yield Moment(entry.at, f"{entry.reply.name} wrote a draft that has not passed its check", entry.reply.text)
        case entries.AsideAnswer():
            yield Moment(entry.at, f"{entry.agent} answered in an aside", entry.text)
        case entries.Summary() if entry.reply.ending == "error":
            yield Moment(entry.at, f"{entry.reply.name} failed", entry.reply.reason)
        case entries.Summary():
            yield Moment(entry.at, f"{entry.reply.name} reported", entry.reply.text)
        case entries.Judgement():
            verdict = entry.goalkeeper.rounds[entry.round - 1].verdict
            yield Moment(entry.at, f"the work was checked in round {entry.round}: {verdict}")
        case entries.Upload():
            yield Moment(entry.at, "a file was posted", entry.file.name)
        case entries.LateResultNotice():
            result = _RESULTS["ran" if entry.result.status == "ok" else "failed"]
            yield Moment(entry.at, f"the result of {entry.result.name} came late: {result}", kind="write")
        case entries.Failure():
            yield _moment_of_failure(entry.at, entry.run)
        case Card():
            yield _moment_of_card(entry)


def _moment_of_failure(at: float, run: Run) -> Moment:
    if run.stop and run.root.ending == "interrupted":
        return Moment(at, f"the run was stopped {f'by {mention(run.stop.by)}' if run.stop.by else run.stop.reason}")
    if run.root.ending == "error":
        return Moment(at, "the run failed", clip(run.root.reason, _MAX_ERROR))
    return Moment(at, "the run ended without a verified answer")


def _moment_of_card(card: Card) -> Moment:
    waits = ", and still waits" if card.is_open else ""
    if not card.call:
        return Moment(card.at, f"the run reached its limit{waits}", card.reason)
    agent = card.call.reply.name
    if card.kind == "question":
        return Moment(card.at, f"{agent} asked a question{waits}", card.arguments["question"])
    asked = f"whether {card.call.name} took effect" if card.kind == "outcome" else f"to run {card.call.name}"
    return Moment(card.at, f"{agent} asked {asked}{waits}", _call_text(card.call.name, card.arguments))


def _moment_of_start(at: float, call: Call, attempt: int) -> Moment:
    if attempt < call.starts or call.stage not in ("running", "done"):
        result = _RESULTS["unknown"]
    elif call.stage == "running":
        result = "it has not ended yet"
    else:
        result = _RESULTS[result_of(call)]
    if call.effect == "read":
        return Moment(at, f"{call.reply.name} ran {call.name}: {result}", call=call.name)
    brief = _brief_call(call.name, call.arguments)
    return Moment(at, f"{call.reply.name} ran {brief}: {result}", kind="write", call=brief)


def _subject(card: Card) -> str:
    """What a card is about. The rows of a batch are told apart by their arguments."""
    if not card.call:
        return "going past the limit"
    if card.kind == "question":
        return "the question"
    return _brief_call(card.call.name, card.arguments)


def _brief_call(name: str, arguments: Json) -> str:
    return clip(_call_text(name, arguments), _MAX_CALL)


def _call_text(name: str, arguments: Json) -> str:
    return f"{name} {json.dumps(arguments, ensure_ascii=False)}"
