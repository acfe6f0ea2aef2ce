"""The fold, extended: besides the pipeline's state, a thread's people, its cards and what it owes Slack."""

from typing import Any, TypeVar

from bot.thread import entries as shown
from bot.thread import events as t
from bot.thread.entries import Attempt, Card, CardKind, CardWarning, Entry, Label, Sent
from pipelines import events as e
from pipelines.engine.records import Call, Reply, Run
from pipelines.engine.state import State

SomeEntry = TypeVar("SomeEntry", bound=Entry)


class ThreadState(State):
    def __init__(self) -> None:
        super().__init__()
        self.position = 0  # how many events have been folded
        self.seen: dict[str, bool] = {}  # ts -> whether it was addressed to the bot
        self.caught_up = ""  # no message up to this ts is missing
        self.speakers: set[str] = set()
        self.askers: set[str] = set()
        self.guests: set[str] = set()
        self.last_stop: t.StopHeard | None = None
        self.stop_reactions: set[tuple[str, str]] = set()  # message and user; "" is the thread's first message
        self.owner = ""  # of the alert or schedule that began the thread
        self.alerts = 0
        self.writers: set[str] = set()  # whose answer, edit or correction entered the live run
        self.marks: list[str] = []  # the latest run's messages, any of which takes a reaction

        self.cards: dict[str, Card] = {}  # the open ones
        self.run_cards: dict[str, Card] = {}  # all those of the latest run
        self.card_of: dict[Call, Card] = {}  # each call's latest, in the latest run
        self.cards_touched = 0  # when something last happened that policy should look at
        self.awaited: set[tuple[str, int]] = set()  # the attempts at writes that gave no result
        self.unfinished: dict[str, Attempt] = {}  # by signature, the latest of those that may still be running
        self.log_doubted = False  # for the rest of the latest run

        self.outbox: dict[str, Entry] = {}
        self.sent: dict[tuple[str, str], Sent] = {}
        self.posts: set[str] = set()
        self.made: set[str] = set()  # the key of every entry, and the id of every file and stream, that Slack may show
        self.doubts: dict[t.Lane, t.Posting] = {}
        self.stream = ""
        self._plan: shown.Plan | None = None
        self._joined: shown.Joined | None = None
        self._definitions: dict[Call, str] = {}  # of each call's tool, when its latest card opened
        self._at = 0.0

    def apply(self, event: e.Event) -> None:
        self.position, self._at = self.position + 1, event.at
        reply = self.replies.get(event.reply_id)
        super().apply(event)
        if handler := _HANDLERS.get(type(event)):
            handler(self, event, reply)

    def _add(self, kind: type[SomeEntry], /, **fields: Any) -> SomeEntry:
        # The time keeps a button from before `runs forget` from ever naming a new card.
        key = f"{self.position}.{len(self.outbox)}.{round(self._at * 1000):x}"
        entry = self.outbox[key] = kind(key=key, at=self._at, **fields)
        self.made.add(key)
        return entry

    # People

    def _heard(self, event: t.Heard, _: None) -> None:
        msg = event.msg
        self._spoke(msg.ts, msg.user, addressed=msg.role == "request")
        self.caught_up = msg.ts if event.caught_up else self.caught_up
        self.owner = self.owner or msg.owner
        if event.alert:
            self.alerts += 1
            if self.alerts > 1:
                self._joined = self._joined or self._add(shown.Joined)
                self._joined.count += 1

    def _used(self, event: t.Used, _: None) -> None:
        self._spoke(event.ts, event.user, addressed=True)
        self.writers.add(event.user)
        self.refused.clear()

    def _stood(self, event: t.Standing, _: None) -> None:
        self.guests = self.guests | {event.user} if event.guest else self.guests - {event.user}

    def _stop_heard(self, event: t.StopHeard, _: None) -> None:
        if not self.last_stop or float(event.ts) > float(self.last_stop.ts):
            self.last_stop = event
        if event.typed:
            self.speakers.add(event.user)
        elif not event.button:
            self.stop_reactions.add((event.target, event.user))

    def _old_reactions(self, event: t.OldReactions, _: None) -> None:
        self.stop_reactions = {("", user) for user in event.users}

    def _log_doubted(self, event: t.LogDoubted, _: None) -> None:
        self.log_doubted = True
        self.made.update(event.posts)
        for card in self.card_of.values():
            if card.final:
                card.doubted = True
            elif card.kind == "approval":
                card.warning = "restored"
        for card in self.cards.values():
            card.revision += 1  # in Slack it may show a decision that the log has lost, so it is drawn again

    def _spoke(self, ts: str, user: str, *, addressed: bool) -> None:
        self.seen[ts] = addressed or self.seen.get(ts, False)
        if user:
            self.speakers.add(user)
            if self.live:
                self.marks.append(ts)
        if user and addressed:
            self.askers.add(user)
            self.cards_touched = self.position

    # The pipeline

    def _started(self, event: e.ReplyStartEvent, _: None) -> None:
        assert self.run
        if not event.parent:
            if self._plan:  # if it was never posted, it is too late now
                self.outbox.pop(self._plan.key, None)
            self.writers, self.run_cards, self.card_of, self._plan = set(), {}, {}, None
            self.log_doubted, self._definitions = False, {}
            self.marks = [msg.ts for msg in requests(self.run)]
        elif assignment := self.replies[event.reply_id].assignment:
            self._plan = self._plan or self._add(shown.Plan, run=self.run)
            self._plan.tasks.append(assignment)

    def _ended(self, event: e.ReplyEndEvent, reply: Reply) -> None:
        if reply.role == "member" and event.ending != "interrupted":
            self._add(shown.Summary, reply=reply)
        elif reply.leads and event.ending == "completed":
            self._add(shown.Answer, reply=reply, run=self.run)
        if reply.parent:
            return
        if not reply.succeeded:
            self._add(shown.Failure, run=self.run)
        for card in list(self.cards.values()):
            self._close(card, "cancelled")
        self._prune()

    def _judged(self, event: e.VerdictEvent, reply: Reply) -> None:
        self._add(shown.Judgement, goalkeeper=reply, round=event.round)

    def _retried(self, event: e.RetryEvent, _: Reply) -> None:
        if event.down and not any(isinstance(entry, shown.Notice) for entry in self.outbox.values()):
            self._add(shown.Notice, text=f"{event.reason} I will keep trying for ten minutes.")

    def _tool_started(self, event: e.ToolStartEvent, reply: Reply) -> None:
        if event.effect != "read":
            self.awaited.add((event.tool_call.id, reply.batch[event.tool_call.id].starts))

    def _start_undone(self, event: e.StartUndoneEvent, reply: Reply) -> None:
        self.awaited.discard((event.call_id, reply.batch[event.call_id].starts + 1))

    def _made_files(self, event: e.ToolResultEvent | e.ModelReplyEvent | e.LateResultEvent, _: Reply) -> None:
        for file in event.files:
            self._add(shown.Upload, file=file)

    def _late(self, event: e.LateResultEvent) -> None:
        self.awaited.discard((event.call_id, event.attempt))
        ended = event.call_id, event.attempt
        self.unfinished = {key: attempt for key, attempt in self.unfinished.items() if attempt[:2] != ended}
        call = self.call(event.reply_id, event.call_id)
        if not call or call.starts != event.attempt:
            self._add(shown.LateResult, result=event)
        super()._late(event)

    def _settle(self, call: Call, status: e.Status, result: str) -> None:
        if call.stage == "running" and status != "unknown":
            self.awaited.discard((call.id, call.starts))
        elif call.stage == "running":
            self._note_unfinished(call)
        super()._settle(call, status, result)
        if (card := self.card_of.get(call)) and not card.final:
            self._close(card, "resolved" if status in ("ok", "error") else "cancelled", note=status)
        for card in self.cards.values() if call.starts else ():
            if card.kind == "approval" and card.call and card.call.signature == call.signature:
                card.warning, card.revision = "unsure" if call.signature in self.unsure else "ran", card.revision + 1

    def _note_unfinished(self, call: Call) -> None:
        if call.process:
            self.unfinished[call.signature] = Attempt(call.id, call.starts, call.process)

    # Cards

    def _open(self, kind: CardKind, call: Call | None, **fields: Any) -> None:
        card = self._add(Card, kind=kind, run=self.run, call=call, arguments=call.arguments if call else {}, **fields)
        self.cards[card.key], self.cards_touched = card, self.position
        self.run_cards[card.key] = card
        if call:
            self.card_of[call] = card
        self._mark_waiting()

    def _asked(self, event: e.RequireUserConfirmEvent, reply: Reply) -> None:
        for asked in event.tool_calls:
            call = reply.batch[asked.id]
            self._open("approval", call, warning=self._warning_for(call))
            self._definitions[call] = event.definition

    def _warning_for(self, call: Call) -> CardWarning:
        assert self.run
        key = call.signature
        if key in self.unsure:
            return "unsure"
        if self._definitions.get(call, call.definition) != call.definition:
            return "changed"
        if any(c.name == call.name and c.starts and c.status and c.signature == key for c in self.run.calls):
            return "ran"
        return "restored" if self.log_doubted else ""

    def _questioned(self, event: e.RequireExternalExecutionEvent, reply: Reply) -> None:
        for asked in event.tool_calls:
            self._open("question", reply.batch[asked.id])

    def _doubted(self, event: e.RequireOutcomeEvent, reply: Reply) -> None:
        warning = "running" if event.still_running else ""
        call = reply.batch[event.tool_call.id]
        self._open("outcome", call, reason=event.reason, warning=warning)
        self._definitions[call] = call.definition
        self._note_unfinished(call)

    def _attempt_ended(self, event: t.AttemptEnded, _: None) -> None:
        card = self.cards[event.card]
        card.warning, card.revision = "", card.revision + 1

    def _limited(self, event: e.RequireContinueEvent, _: Reply) -> None:
        self._open("limit", None, reason=event.reason)

    def _terms_set(self, event: t.TermsSet, _: None) -> None:
        card = self.cards[event.card]
        card.terms, card.revision = event.terms, card.revision + 1

    def _voted(self, event: t.Voted, _: None) -> None:
        card = self.cards[event.card]
        card.votes.append(event.user)
        card.revision += 1

    def _edited(self, event: t.Edited, reply: Reply) -> None:
        card = self.card_of[reply.batch[event.call_id]]
        card.editor, card.votes = event.user, [event.user]

    def _settled(self, event: t.Settled, _: None) -> None:
        card = self.cards[event.card]
        card.by = event.by
        if event.decision in ("edited", "answered"):
            self.writers.update(event.by)
        if event.decision == "answered":
            self.refused.clear()
        self._close(card, event.decision, event.note)

    def _copied(self, event: t.Copied, _: None) -> None:
        card = self.cards[event.card]
        card.copied, card.reminded = True, card.reminded or event.reminder
        for place in event.places:
            self._add(shown.Copy, card=card, place=place, reminder=event.reminder)

    def _close(self, card: Card, decision: Any, note: str = "") -> None:
        del self.cards[card.key]
        card.decision, card.note, self.cards_touched = decision, note, self.position
        card.settled_at = self._at
        self._mark_waiting()

    def _mark_waiting(self) -> None:
        if self._plan:
            self._plan.waiting = set()
            for card in self.cards.values():
                reply = card.call.reply if card.call else None
                while reply:
                    self._plan.waiting.add(reply)
                    reply = reply.parent

    # Slack

    def _noticed(self, event: t.Noticed, _: None) -> None:
        self._add(shown.Notice, text=event.text)

    def _posting(self, event: t.Posting, _: None) -> None:
        self.doubts[event.lane] = event
        if event.file:
            self.made.add(event.file)

    def _posted(self, event: t.Posted, _: None) -> None:
        if event.lane:
            self.doubts.pop(event.lane, None)
        if not event.labels:
            return
        self.posts.add(event.ts)
        self.stream = "" if event.ts == self.stream else self.stream
        if self.live and event.ts and not event.channel:
            self.marks.append(event.ts)
        sent, changes = Sent(event.channel, event.ts, event.at, [], []), False
        for label in map(Label.parse, event.labels):
            if not (entry := self.outbox.get(label.key)):
                continue
            entry.posted = label.piece + 1
            if entry.posted == label.pieces:
                del self.outbox[label.key]
            if isinstance(entry, Card):
                entry.ts = event.ts
                entry.messages.append(event.ts)
            sent.pieces.append((entry, label.piece))
            sent.looks.append(label.look)
            changes = changes or label.piece in (0, label.pieces - 1)  # only an entry's head and foot ever change
        if changes:
            self.sent[event.channel, event.ts] = sent
        self._prune()

    def _streaming(self, event: t.Streaming, _: None) -> None:
        self.stream = event.ts
        if event.ts:
            self.doubts.pop("thread", None)
            self.marks.append(event.ts)
            self.made.add(event.ts)

    def _redrawn(self, event: t.Redrawn, _: None) -> None:
        if sent := self.sent.get((event.channel, event.ts)):
            sent.looks, sent.at = event.looks, event.at
        self._prune()

    def _post_deleted(self, event: t.PostDeleted, _: None) -> None:
        self.sent.pop(("", event.ts), None)
        for card in self.cards.values():
            if event.ts in card.messages:
                card.posted, card.ts, card.messages = 0, "", []
                self.outbox[card.key] = card

    def _redirected(self, event: t.Redirected, _: None) -> None:
        for key in event.keys:
            for user in event.users:
                self._add(shown.Redirect, entry=self.outbox[key], place=user)

    def _dropped(self, event: t.Dropped, _: None) -> None:
        for key in event.keys:
            self.outbox.pop(key, None)

    def _prune(self) -> None:
        self.sent = {key: s for key, s in self.sent.items() if not s.final or s.looks != s.current_looks}


def requests(run: Run) -> list[t.SlackMsg]:
    return [msg for msg in run.requests if isinstance(msg, t.SlackMsg)]


def requester(run: Run) -> str:
    """The user who began the run, or the user or group that stands in for them."""
    first = requests(run)[0]
    return first.user or first.owner


_HANDLERS: dict[type[e.Event], Any] = {
    t.Heard: ThreadState._heard,
    t.StopHeard: ThreadState._stop_heard,
    t.OldReactions: ThreadState._old_reactions,
    t.LogDoubted: ThreadState._log_doubted,
    t.AttemptEnded: ThreadState._attempt_ended,
    t.PostDeleted: ThreadState._post_deleted,
    t.Redirected: ThreadState._redirected,
    e.StartUndoneEvent: ThreadState._start_undone,
    e.LateResultEvent: ThreadState._made_files,
    t.Used: ThreadState._used,
    t.Standing: ThreadState._stood,
    e.ReplyStartEvent: ThreadState._started,
    e.ReplyEndEvent: ThreadState._ended,
    e.VerdictEvent: ThreadState._judged,
    e.RetryEvent: ThreadState._retried,
    e.ToolStartEvent: ThreadState._tool_started,
    e.ToolResultEvent: ThreadState._made_files,
    e.ModelReplyEvent: ThreadState._made_files,
    e.RequireUserConfirmEvent: ThreadState._asked,
    e.RequireExternalExecutionEvent: ThreadState._questioned,
    e.RequireOutcomeEvent: ThreadState._doubted,
    e.RequireContinueEvent: ThreadState._limited,
    t.TermsSet: ThreadState._terms_set,
    t.Voted: ThreadState._voted,
    t.Edited: ThreadState._edited,
    t.Settled: ThreadState._settled,
    t.Copied: ThreadState._copied,
    t.Noticed: ThreadState._noticed,
    t.Posting: ThreadState._posting,
    t.Posted: ThreadState._posted,
    t.Streaming: ThreadState._streaming,
    t.Redrawn: ThreadState._redrawn,
    t.Dropped: ThreadState._dropped,
}
