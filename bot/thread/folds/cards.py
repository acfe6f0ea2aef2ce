"""A thread's cards. One opens for each event in which the library waits for a person."""

from bot.thread import events as t
from bot.thread.cards import Batch, Card, CardEnding, CardKind, CardPost, CardWarning, Copy
from bot.thread.folds.base import Fold, handles
from bot.thread.folds.outbox import Outbox
from bot.thread.folds.writes import Writes
from pipelines import events as e
from pipelines.engine.records import Call
from pipelines.engine.state import State


class Cards(Fold):
    """The open cards, and the latest run's settled ones."""

    def __init__(self, state: State, outbox: Outbox, writes: Writes) -> None:
        self._state = state
        self._outbox = outbox
        self._writes = writes
        self.open: dict[str, Card] = {}  # by key
        self.of_run: dict[str, Card] = {}  # by key, open or settled
        self.batches: dict[str, Batch] = {}  # likewise
        self.latest_for: dict[Call, Card] = {}
        self.agent_notes: dict[Call, str] = {}
        self.changes = 0  # counts what may alter a card's terms, so that policy knows when to look again

    def post(self, key: str) -> CardPost | None:
        """The latest run's card or batch whose controls carry this key."""
        post = self.batches.get(key) or self.of_run.get(key)
        return None if isinstance(post, Card) and post.batch else post

    def open_posts(self) -> list[CardPost]:
        return list(dict.fromkeys(card.post for card in self.open.values()))

    def begin_run(self) -> None:
        self.of_run = {}
        self.batches = {}
        self.latest_for = {}
        self.agent_notes = {}

    def end_run(self) -> None:
        for card in list(self.open.values()):
            self._close(card, "cancelled")

    def end_call(self, call: Call) -> None:
        """Close the call's card if it is still open, and warn on any card that asks to repeat the call."""
        card = self.latest_for.get(call)
        if card and card.is_open:
            has_result = call.status in ("ok", "error")
            self._close(card, "resolved" if has_result else "cancelled", note=call.status or "")
        if not call.starts:
            return
        for other in self.open.values():
            if other.kind == "approval" and other.call and _is_same(other.call, call):
                other.warning = "unsure" if call.signature in self._state.unsure else "ran"
                other.note_change()

    # Opening: one handler for each kind of card

    @handles(e.RequireUserConfirmEvent)
    def _open_approval(self, event: e.RequireUserConfirmEvent) -> None:
        for asked in event.tool_calls:
            call = self._state.known_call(event.reply_id, asked.id)
            self._open("approval", call, warning=self._warning_for(call))

    @handles(e.RequireExternalExecutionEvent)
    def _open_question(self, event: e.RequireExternalExecutionEvent) -> None:
        for asked in event.tool_calls:
            self._open("question", self._state.known_call(event.reply_id, asked.id))

    @handles(e.RequireOutcomeEvent)
    def _open_outcome(self, event: e.RequireOutcomeEvent) -> None:
        call = self._state.known_call(event.reply_id, event.tool_call.id)
        self._open("outcome", call, reason=event.reason, warning="running" if event.still_running else "")

    @handles(e.RequireContinueEvent)
    def _open_limit(self, event: e.RequireContinueEvent) -> None:
        self._open("limit", None, reason=event.reason)

    def _open(self, kind: CardKind, call: Call | None, *, reason: str = "", warning: CardWarning = "") -> None:
        card = self._outbox.add(Card, kind=kind, run=self._state.run, call=call, reason=reason, warning=warning)
        self.open[card.key] = card
        self.of_run[card.key] = card
        if call:
            card.arguments = call.arguments
            card.definition = call.definition
            card.starts = call.starts
            card.agent_note = self.agent_notes.get(call, "")
            card.replaces = self.latest_for.get(call)
            self.latest_for[call] = card
        self.changes += 1
        self._outbox.mark_waiting(self.open.values())

    def _warning_for(self, call: Call) -> CardWarning:
        assert self._state.run
        if call.is_started_write or (self._state.unsure and call.signature in self._state.unsure):
            return "unsure"
        earlier = self.latest_for.get(call)
        if earlier and earlier.definition != call.definition:
            return "changed"
        if any(other.starts and other.status and _is_same(other, call) for other in self._state.run.calls):
            return "ran"
        return "restored" if self._writes.log_doubted else ""

    # Before a card is posted

    @handles(t.CapsRead)
    def _on_caps_read(self, event: t.CapsRead) -> None:
        self.open[event.card].caps = event.caps
        self.changes += 1

    @handles(t.CardsBatched)
    def _on_batched(self, event: t.CardsBatched) -> None:
        cards = [self.open[key] for key in event.cards]
        batch = self._outbox.add(
            Batch, run=self._state.run, cards=cards, title=event.title, totals=event.totals, among=event.among
        )
        self.batches[batch.key] = batch
        for card in cards:
            card.batch = batch
            del self._outbox.entries[card.key]

    # While a card is open

    @handles(t.TermsSet)
    def _on_terms(self, event: t.TermsSet) -> None:
        card = self.open[event.card]
        card.terms = event.terms
        card.note_change()

    @handles(t.Voted)
    def _on_vote(self, event: t.Voted) -> None:
        card = self.open[event.card]
        card.votes.append(event.user)
        card.note_change()

    @handles(t.CallEdited)
    def _on_edit(self, event: t.CallEdited) -> None:
        call = self._state.known_call(event.reply_id, event.call_id)
        card = self.latest_for[call]
        card.editor = event.user
        card.votes = [event.user]
        card.agent_note = ""  # it was about other arguments
        self.agent_notes.pop(call, None)

    @handles(t.CardCopied)
    def _on_copy(self, event: t.CardCopied) -> None:
        post = self.post(event.card)
        assert post
        post.copied = True
        post.reminded = post.reminded or event.reminder
        for place in event.places:
            self._outbox.add(Copy, original=post, place=place, reminder=event.reminder)

    @handles(t.AttemptEnded)
    def _on_attempt_ended(self, event: t.AttemptEnded) -> None:
        card = self.open[event.card]
        card.warning = ""
        card.note_change()

    @handles(t.MessageHeard)
    def _on_message(self, event: t.MessageHeard) -> None:
        if event.msg.role == "request":  # its author may now be barred from approving
            self.changes += 1

    @handles(t.PostDeleted)
    def _on_post_deleted(self, event: t.PostDeleted) -> None:
        for post in self.open_posts():
            if event.ts in post.messages:
                self._outbox.post_again(post)

    @handles(t.LogDoubted)
    def _on_log_doubted(self, event: t.LogDoubted) -> None:
        for card in self.latest_for.values():
            card.doubted = True  # an open card too, since a click from before the loss may still be on its way
            if card.kind == "approval" and card.is_open:
                card.warning = "restored"
        for card in self.open.values():
            card.note_change()  # in Slack it may show a decision that the log has lost, so it is drawn again

    # Closing

    @handles(t.CardSettled)
    def _on_settled(self, event: t.CardSettled) -> None:
        card = self.open[event.card]
        card.by = event.by
        card.settled_at = event.at
        card.post.settled_at = event.at
        card.shows_result = event.shows_result
        self._close(card, event.decision, event.note)

    def _close(self, card: Card, ending: CardEnding, note: str = "") -> None:
        del self.open[card.key]
        card.decision = ending
        card.note = note
        card.note_change()
        self.changes += 1
        self._outbox.mark_waiting(self.open.values())


def _is_same(one: Call, other: Call) -> bool:
    """Names and arguments are compared first, because a signature takes much longer to make."""
    return one.name == other.name and one.arguments == other.arguments and one.signature == other.signature
