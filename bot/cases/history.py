"""`touchline test --history`: which stored calls another config would rule on differently.

Each log is folded again. Just before the event that holds a call's ruling, the state is the one that the server judged
the call in, so a rule's `max_per_run` counts the same calls as it did then.
"""

from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from bot.cases.calls import lone_call
from bot.cases.subject import CannotTellError, Need, Subject
from bot.config.schema import EVERYONE, ApprovalTable, Config
from bot.reports.logs import UnreadableLogError, for_each, reading, threads_in
from bot.reports.scope import Scope
from bot.storage.database import Database
from bot.storage.threads import ThreadStore
from bot.thread import events as t
from bot.thread.approvals import ruling_name
from bot.thread.cards import Card
from bot.thread.inputs import ThreadId
from bot.thread.runs import requester
from bot.thread.state import ThreadState
from bot.tools.schedule import ScheduleTool
from pipelines import events as e
from pipelines.engine.host import NOT_VALID
from pipelines.engine.records import Call, Run
from pipelines.tools.base import Json, Tool, ToolError

SOME_POLICY = "a policy"  # format 1 kept a card's approvers, but not the name of its policy
ASK_OR_POLICY = "ask or a policy"
NO_TOOL = "no such tool"
_DENIED_IN_FORMAT_1 = "The configuration forbids this call"  # that format has no other sign of a `deny` rule


@dataclass
class Replayed:
    """One call with one set of arguments: its ruling then and now, and what each of them needs."""

    at: float
    tool: str
    arguments: Json
    was: str  # empty for a call of format 1, until its card has terms
    now: str
    needed: Need
    needs: Need
    loosened: list[str] = field(default_factory=list)  # how today's policy asks for less than the call's card did
    has_new_approver: bool = False

    @property
    def change(self) -> Literal["less", "more", "others", "unknown"] | None:
        """What the call would need now, beside what it needed then."""
        if self.needs < self.needed or self.loosened:
            return "less"
        if self.was == ASK_OR_POLICY:
            return "unknown"
        if self.needs > self.needed:
            return "more" if self.was != self.now else None
        is_other_policy = self.needs == Need.POLICY and self.was not in (self.now, SOME_POLICY)
        return "others" if is_other_policy or self.has_new_approver else None


@dataclass
class ThreadChanges:
    """What was found in one thread. `errors` says why the thread, or a call of it, could not be judged."""

    thread: ThreadId
    calls: int = 0
    changes: list[Replayed] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


async def changes_since(database: Database, subject: Subject, since: float) -> AsyncIterator[ThreadChanges]:
    """Yield each thread's changes as they are found, so that memory stays bounded."""
    store = ThreadStore(database)
    threads = await threads_in(database, Scope(since=since))

    async def read(thread: ThreadId) -> ThreadChanges:
        try:
            with reading(thread):
                return changes_in(thread, await store.events(thread), subject, since)
        except UnreadableLogError as error:
            return ThreadChanges(thread, errors=[str(error)])

    async for found in for_each(threads, read):
        yield found


def changes_in(thread: ThreadId, events: Iterable[e.Event], subject: Subject, since: float) -> ThreadChanges:
    replay = _Replay(subject, since)
    for event in events:
        replay.apply(event)
    judged = [each for each in replay.replayed if each.was]
    return ThreadChanges(thread, len(judged), [each for each in judged if each.change], replay.errors)


class _Replay:
    """Folds one log, and judges each call again where the server first judged it, and wherever it was edited."""

    def __init__(self, subject: Subject, since: float) -> None:
        self.replayed: list[Replayed] = []
        self.errors: list[str] = []
        self._subject = subject
        self._since = since
        self._state = ThreadState()
        self._seen: set[Call] = set()
        self._awaiting_terms: dict[Call, Replayed] = {}

    def apply(self, event: e.Event) -> None:
        match event:
            case e.ToolStartEvent():
                self._judge(event, event.tool_call.id, event.tool_call.input, "auto")
            case e.RequireExternalExecutionEvent():
                for asked in event.tool_calls:
                    self._judge(event, asked.id, asked.input, "auto")
            case e.RequireUserConfirmEvent():
                for asked in event.tool_calls:
                    self._judge(event, asked.id, asked.input, event.ruling)
            case e.ToolResultEvent() if event.ruling:
                self._judge(event, event.call_id, None, event.ruling)
            case e.ToolResultEvent(status="denied") if _DENIED_IN_FORMAT_1 in event.content:
                self._judge(event, event.call_id, None, "deny")
            case t.AsideCalled():
                run, call = lone_call(event.tool_call.name, event.tool_call.input)
                self._replay(event.at, run, call, call.arguments, "auto")
            case t.TermsSet():
                self._take_terms(self._state.cards.open[event.card], event.terms)
        self._state.apply(event)

    def _judge(self, event: e.Event, call_id: str, checked: Json | None, logged: str) -> None:
        """A call that was refused at once has no `checked` arguments, but only those that the model wrote."""
        assert self._state.run
        call = self._state.known_call(event.reply_id, call_id)
        is_edit = call.stage == "asking" and checked is not None
        if call in self._seen and not (is_edit and logged):
            return
        self._seen.add(call)
        replayed = self._replay(event.at, self._state.run, call, call.arguments if checked is None else checked, logged)
        if replayed and isinstance(event, e.RequireUserConfirmEvent):
            self._awaiting_terms[call] = replayed

    def _replay(self, at: float, run: Run, call: Call, arguments: Json, logged: str) -> Replayed | None:
        subject = self._subject
        name = subject.real_name(call.name)
        is_unlisted = subject.is_unlisted(name)
        if at < self._since or (is_unlisted and logged == NOT_VALID):  # there is no schema to try its arguments on
            return None
        if name not in subject.tools and not is_unlisted:
            now, needs = NO_TOOL, Need.REFUSAL
        else:
            try:
                now = subject.ruling(name, partial(_rule_on, subject.config, run, call, arguments, logged))
            except CannotTellError as error:
                self.errors.append(str(error))
                return None
            needs = subject.need(now)
        self.replayed.append(Replayed(at, name, arguments, logged, now, subject.need(logged), needs))
        return self.replayed[-1]

    def _take_terms(self, card: Card, terms: t.Terms) -> None:
        """A call's first card shows what its policy needed then, which may not be what that name needs today."""
        replayed = self._awaiting_terms.pop(card.call, None) if card.call else None
        if not replayed or replayed.was in ("auto", "ask"):
            return
        policy = self._subject.config.approvals.get(replayed.now)
        if replayed.was:
            replayed.needed = Need.REQUESTER if terms.as_requester else Need.POLICY
        else:
            _infer_from_card(replayed, card, terms, policy)
        if policy and replayed.needed == replayed.needs == Need.POLICY:
            replayed.loosened = list(_loosenings(terms, policy))
            replayed.has_new_approver = _names_new_approver(terms, policy)


def _infer_from_card(replayed: Replayed, card: Card, terms: t.Terms, policy: ApprovalTable | None) -> None:
    """Format 1 logged no ruling. `policy` is the one that the call would get today."""
    has_same_approvers = policy is not None and policy.approvers == terms.approvers
    if has_same_approvers or terms.barred or terms.quorum > 1 or terms.approvers != [requester(card.run)]:
        replayed.was = SOME_POLICY
        replayed.needed = Need.POLICY
    elif card.warning != "unsure":  # a repeat of a write that may have happened has a card even under `auto`
        replayed.was = ASK_OR_POLICY if policy and _may_name_only_requester(policy) else "ask"
        replayed.needed = Need.REQUESTER


def _may_name_only_requester(policy: ApprovalTable) -> bool:
    """Only Slack knows whether an @handle is the requester's. If it is, the policy's cards looked like any other."""
    approvers = policy.approvers or []
    return len(approvers) == 1 and approvers[0].startswith("@") and policy.allow_requester and policy.quorum == 1


def _loosenings(terms: t.Terms, policy: ApprovalTable) -> Iterable[str]:
    """Each setting of the policy that asks for less than these terms did."""
    if policy.quorum < terms.quorum:
        yield f"quorum {policy.quorum}"
    if policy.allow_requester and terms.barred:
        yield "allow_requester"
    if EVERYONE in (policy.approvers or []) and EVERYONE not in terms.approvers:
        yield EVERYONE


def _names_new_approver(terms: t.Terms, policy: ApprovalTable) -> bool:
    """A card holds ids, and only Slack knows the id of an @handle. So a handle is new only if the list has grown."""
    if EVERYONE in terms.approvers:
        return False
    approvers = set(policy.approvers or [])
    ids = {name for name in approvers if not name.startswith("@")}
    return len(approvers) > len(terms.approvers) or not ids <= set(terms.approvers)


def _rule_on(config: Config, run: Run, call: Call, arguments: Json, logged: str, tool: Tool) -> str:
    try:
        arguments = tool.check(arguments)
    except ToolError:
        # A schedule that was valid is refused today only because its time has passed.
        if logged == NOT_VALID or not isinstance(tool, ScheduleTool):
            return NOT_VALID
    return ruling_name(run, config, call, tool, arguments)
