"""Each run of a thread as a tree of spans: who worked or waited, from when to when, and at what cost.

The console draws these, and traces are made of them. The log has no event for the start of a model call, so one is
taken to begin when its agent last had nothing left to wait for.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from bot.thread import events as t
from bot.thread.cards import Card
from bot.thread.folds.data import READ_DATA
from bot.thread.policy.common import QUOTED_ABOVE
from bot.thread.runs import all_words, own_words, requester, requests
from bot.thread.state import ThreadState
from pipelines import events as e
from pipelines.engine.records import ASSIGN, Call, Reply, Run
from pipelines.engine.removal import DELETED

SpanKind = Literal["agent", "model", "tool", "wait", "note"]  # A note marks a moment, such as a message or a stop.


@dataclass(eq=False, slots=True)
class Span:
    """A stretch of a run. Its name is that of its agent or tool, and its text is raw."""

    kind: SpanKind
    name: str
    start: float
    parent: "Span | None" = field(repr=False)
    end: float | None = None  # None while it lasts
    status: str = ""
    text: str = ""
    reply_id: str = ""  # of an agent
    usage: e.Usage | None = None  # of a model call
    call: Call | None = None
    card: Card | None = None  # of a wait


@dataclass(eq=False)
class RunTimeline:
    """One run. Its first span is its outermost reply's, and each span comes after its parent."""

    run: Run
    spans: list[Span] = field(default_factory=list)
    request: str = ""  # with the text of its files
    alert: str = ""  # that began it, if one did
    title: str = ""  # the first line of its alert, or else the words of its request

    @property
    def id(self) -> str:
        return self.run.root.id

    @property
    def asked_by(self) -> str:
        return requester(self.run)

    @property
    def asker_name(self) -> str:
        """Empty if an owner stands in for the requester."""
        request = requests(self.run)[0]
        return _author(request) if request.user and request.name.endswith(f"({request.user})") else ""

    @property
    def cost(self) -> float:
        return sum(span.usage.cost for span in self.spans if span.usage)

    @property
    def status(self) -> str:
        is_waiting = any(span.kind == "wait" and span.end is None for span in self.spans)
        return self.run.root.ending or ("waiting" if is_waiting else "running")


class Timeline(ThreadState):
    """A thread's state, which also keeps every run's spans. A deleted message's words are in none of their texts."""

    def __init__(self, events: Iterable[e.Event] = ()) -> None:
        super().__init__()
        self.runs: dict[str, RunTimeline] = {}  # by id, oldest first
        self._now = 0.0
        self._agents: dict[str, Span] = {}  # by the reply's id, or by the ts of an aside's message
        self._ready_at: dict[Span, float] = {}  # when each agent could begin its next model call
        self._attempts: dict[Call, Span] = {}  # the latest of each call
        self._waits: dict[str, Span] = {}  # by key, of the open cards
        self._alerts: dict[str, t.SlackMsg] = {}  # by ts
        self._context: dict[str, t.SlackMsg] = {}  # by ts, the messages that were not requests when they came
        self._quoting: dict[str, list[Span]] = {}  # by a message's ts, the spans whose text holds its words
        for event in events:
            self.apply(event)

    def apply(self, event: e.Event) -> None:
        self._now = event.at
        super().apply(event)
        self._follow_messages(event)
        if self.runs:
            self._follow_models(event)
            self._follow_tools(event)
            self._follow_cards()
            self._follow_asides(event)

    def _add(self, kind: SpanKind, name: str, parent: Span | None, run_id: str = "") -> Span:
        assert self.run
        span = Span(kind, name, self._now, parent)
        self.runs[run_id or self.run.root.id].spans.append(span)
        return span

    def _add_note(self, name: str, parent: Span | None = None) -> Span:
        assert self.run
        span = self._add("note", name, parent or self._agents[self.run.root.id])
        span.end = self._now
        return span

    # Agents

    def on_reply_started(self, reply: Reply) -> None:
        super().on_reply_started(reply)
        assert self.run
        if not reply.parent:
            self.runs[reply.id] = RunTimeline(self.run)
            self._describe(self.runs[reply.id])
        span = self._add("agent", reply.name, self._agents[reply.parent.id] if reply.parent else None)
        # The prompts of workers and validators are left out, because they quote people's messages.
        span.text = reply.prompt if reply.assignment else ""
        span.reply_id = reply.id
        self._agents[reply.id] = span

    def on_reply_ended(self, reply: Reply) -> None:
        super().on_reply_ended(reply)
        span = self._agents[reply.id]
        span.end = self._now
        span.status = reply.ending or ""
        span.text = f"{span.text}\n\n{reply.reason}".strip()

    def _follow_models(self, event: e.Event) -> None:
        agent = self._agents.get(event.reply_id)
        match event:
            case e.ModelReplyEvent() if agent:
                self._add_model_call(agent, event.usage, "", _words_and_calls(event))
            case e.RetryEvent() if agent:
                self._add_model_call(agent, event.usage, "discarded", event.reason)
            case e.SummaryEvent() if agent:
                self._add_model_call(agent, event.usage, "summary", event.text)
            case e.ContinueEvent():
                self._ready_at.update((self._agents[reply], self._now) for reply in self.replies)
            case e.VerdictEvent():
                self._add_note(f"Round {event.round}: {'no verdict' if event.malformed else event.verdict}", agent)
            case e.ExtraSpendEvent() if self.asides.waiting:
                aside = self._agents[next(iter(self.asides.waiting))]
                self._add_model_call(aside, event.usage, "", "", event.run_id).name = event.agent
            case e.ExtraSpendEvent():
                spans = self.runs[event.run_id].spans
                own = (span for span in reversed(spans) if span.kind == "agent" and span.name == event.agent)
                self._add_model_call(next(own, spans[0]), event.usage, "dropped", "", event.run_id)

    def _add_model_call(self, agent: Span, usage: e.Usage, status: str, text: str, run_id: str = "") -> Span:
        span = self._add("model", agent.name, agent, run_id)
        span.start = self._ready_at.get(agent, agent.start)
        span.end = self._now
        span.usage = usage
        span.status = status
        span.text = text
        self._ready_at[agent] = self._now
        return span

    # Calls and cards

    def _follow_tools(self, event: e.Event) -> None:
        match event:
            case e.ToolStartEvent():
                call = self.known_call(event.reply_id, event.tool_call.id)
                self._end_attempt(call, "interrupted", "")  # A read starts again after a crash.
                self._add_attempt(call)
            case e.StartUndoneEvent():
                assert self.run
                undone = self._attempts.pop(self.known_call(event.reply_id, event.call_id))
                self.runs[self.run.root.id].spans.remove(undone)
            case e.RequireOutcomeEvent():
                self._end_attempt(self.known_call(event.reply_id, event.tool_call.id), "unknown", event.reason)
            case e.LateResultEvent():
                for call, span in self._attempts.items():
                    if (call.reply.id, call.id, call.starts) == (event.reply_id, event.call_id, event.attempt):
                        span.status = event.status
                        span.text = event.content

    def on_call_done(self, call: Call, *, was_running: bool) -> None:
        super().on_call_done(call, was_running=was_running)
        self._ready_at[self._agents[call.reply.id]] = self._now
        card = self.cards.latest_for.get(call)
        is_told_by_card = card is not None and card.decision != "approved"
        if not (call.starts or call.member or is_told_by_card):
            self._add_attempt(call)  # It was refused, which takes no time.
        self._end_attempt(call, call.status or "", call.result)

    def _add_attempt(self, call: Call) -> None:
        self._attempts[call] = self._add("tool", call.name, self._agents[call.reply.id])
        self._attempts[call].call = call

    def _end_attempt(self, call: Call, status: str, text: str) -> None:
        span = self._attempts.get(call)
        if span and span.end is None:
            span.end = self._now
            span.status = status
            span.text = text

    def _follow_cards(self) -> None:
        if self._waits.keys() == self.cards.open.keys():
            return
        for key, card in self.cards.open.items():
            if key not in self._waits:
                name = card.call.name if card.call else "limit"
                self._waits[key] = self._add("wait", name, self._agents[card.reply_id])
                self._waits[key].card = card
                self._waits[key].text = card.reason
        for key in self._waits.keys() - self.cards.open.keys():
            self._end_wait(self._waits.pop(key))

    def _end_wait(self, span: Span) -> None:
        card = span.card
        assert card
        span.end = self._now
        span.status = card.decision or ""
        span.text = card.note or span.text

    def _follow_asides(self, event: e.Event) -> None:
        assert self.run
        match event:
            case t.AsideAsked():
                if event.msg.ts not in self._agents or self._agents[event.msg.ts].end is not None:
                    self._agents[event.msg.ts] = self._add("agent", "aside", self._agents[self.run.root.id])
                self._add_message_note(event.msg, self._agents[event.msg.ts])
            case t.AsideCalled() if self.asides.waiting:
                aside = self._agents[next(iter(self.asides.waiting))]
                made = event.tool_call
                span = self._add("tool", made.name, aside)
                span.call = Call(made.id, self.run.root, made.name, made.name, made.input, starts=1)
                span.start = self._ready_at.get(aside, aside.start)
                span.end = self._now
                span.status = event.status
                span.text = event.content
                self._ready_at[aside] = self._now
                if made.name == READ_DATA and (item := self.data.kept.get(str(made.input.get("id")))):
                    self._quote(item.ts, span)
            case t.AsideEnded():
                self._agents[event.ts].end = self._now
                self._agents[event.ts].status = event.ending
                self._agents[event.ts].text = event.answer
            case t.MessageDeleted() if event.ts in self._agents and self._agents[event.ts].end is None:
                self._agents[event.ts].end = self._now
                self._agents[event.ts].status = "stopped"

    # What people say

    def _follow_messages(self, event: e.Event) -> None:
        match event:
            case t.MessageHeard():
                if event.alert:
                    self._alerts[event.msg.ts] = event.msg
                elif event.msg.role != "request":
                    self._context[event.msg.ts] = event.msg
                if self.live and event.msg.role != "context" and not event.msg.copied:
                    self._add_message_note(event.msg)
            case t.MessageDeleted():
                self._remove_words(event.ts)
            case e.UserInterruptEvent() if self.live:
                self._add_note("The run is stopped").text = event.reason or (event.by and f"by {event.by}")

    def _add_message_note(self, msg: t.SlackMsg, parent: Span | None = None) -> None:
        span = self._add_note(f"Message from {_author(msg)}", parent)
        span.text = all_words(msg)
        self._quote(msg.ts, span)

    def _quote(self, ts: str, span: Span) -> None:
        """Note that the span's text holds the words of this message. An empty ts names no message."""
        if ts in self.heard.deleted:
            span.text = DELETED
        elif ts:
            self._quoting.setdefault(ts, []).append(span)

    def _remove_words(self, ts: str) -> None:
        """The state has already emptied the result of each call that held the message, or read one of its files."""
        for span in self._quoting.pop(ts, []):
            span.text = DELETED
        for timeline in self.runs.values():
            self._describe(timeline)
            for span in timeline.spans:
                call = span.card.call if span.card else span.call
                if call and call.result == DELETED:
                    span.text = DELETED

    def _describe(self, timeline: RunTimeline) -> None:
        request = requests(timeline.run)[0]
        alert = self._alerts.get(request.ts)
        if request.content == QUOTED_ABOVE.format(time=request.time):
            request = self._context.get(request.ts, request)
        if request.ts in self.heard.deleted:
            timeline.request = DELETED
            timeline.alert = ""
            timeline.title = DELETED
        else:
            timeline.request = all_words(request)
            timeline.alert = all_words(alert) if alert else ""
            timeline.title = own_words(alert).strip().partition("\n")[0] if alert else own_words(request)


def _author(msg: t.SlackMsg) -> str:
    return msg.name.removesuffix(f" ({msg.user})")


def _words_and_calls(event: e.ModelReplyEvent) -> str:
    words = "".join(block["text"] for block in event.content if block["type"] == "text")
    calls = [block for block in event.content if block["type"] in ("tool_use", "server_tool_use")]
    called = [str(call["input"].get("member")) if call["name"] == ASSIGN else call["name"] for call in calls]
    return f"{words}\n\nCalls {', '.join(dict.fromkeys(called))}.".strip() if calls else words
