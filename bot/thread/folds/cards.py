"""A thread's cards. One opens for each event in which the library waits for a person."""

from bot.thread import events as t
from bot.thread.entries import Card, CardEnding, CardKind, CardWarning, Copy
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
        self.latest_for: dict[Call, Card] = {}
        self.changes = 0  # counts what may alter a card's terms, so that policy knows when to look again
        self._definitions: dict[Call, str] = {}  # of each call's tool, when its latest card opened

    def begin_run(self) -> None:
        self.of_run = {}
        self.latest_for = {}
        self._definitions = {}

    def end_run(self) -> None:
        for card in list(self.open.values()):
            self._close(card, "cancelled")

    def end_call(self, call: Call) -> None:
        """Close the call's card if it is still open, and warn on any card that asks to repeat the call."""
        card = self.latest_for.get(call)
        if card and not card.final:
            has_result = call.status in ("ok", "error")
            self._close(card, "resolved" if has_result else "cancelled", note=call.status or "")
        if not call.starts:
            return
        for other in self.open.values():
            if other.kind == "approval" and other.call and _is_same(other.call, call):
                other.warning = "unsure" if call.signature in self._state.unsure else "ran"
                other.revision += 1

    # Opening: one handler for each kind of card

    @handles(e.RequireUserConfirmEvent)
    def _open_approval(self, event: e.RequireUserConfirmEvent) -> None:
        for asked in event.tool_calls:
            call = self._call(event.reply_id, asked.id)
            self._open("approval", call, warning=self._warning_for(call))
            self._definitions[call] = event.definition

    @handles(e.RequireExternalExecutionEvent)
    def _open_question(self, event: e.RequireExternalExecutionEvent) -> None:
        for asked in event.tool_calls:
            self._open("question", self._call(event.reply_id, asked.id))

    @handles(e.RequireOutcomeEvent)
    def _open_outcome(self, event: e.RequireOutcomeEvent) -> None:
        call = self._call(event.reply_id, event.tool_call.id)
        self._open("outcome", call, reason=event.reason, warning="running" if event.still_running else "")
        self._definitions[call] = call.definition

    @handles(e.RequireContinueEvent)
    def _open_limit(self, event: e.RequireContinueEvent) -> None:
        self._open("limit", None, reason=event.reason)

    def _open(self, kind: CardKind, call: Call | None, *, reason: str = "", warning: CardWarning = "") -> None:
        card = self._outbox.add(Card, kind=kind, run=self._state.run, call=call, reason=reason, warning=warning)
        self.open[card.key] = card
        self.of_run[card.key] = card
        if call:
            card.arguments = call.arguments
            self.latest_for[call] = card
        self.changes += 1
        self._outbox.mark_waiting(self.open.values())

    def _warning_for(self, call: Call) -> CardWarning:
        assert self._state.run
        if call.signature in self._state.unsure:
            return "unsure"
        if self._definitions.get(call, call.definition) != call.definition:
            return "changed"
        if any(other.starts and other.status and _is_same(other, call) for other in self._state.run.calls):
            return "ran"
        return "restored" if self._writes.log_doubted else ""

    # While a card is open

    @handles(t.TermsSet)
    def _on_terms(self, event: t.TermsSet) -> None:
        card = self.open[event.card]
        card.terms = event.terms
        card.revision += 1

    @handles(t.Voted)
    def _on_vote(self, event: t.Voted) -> None:
        card = self.open[event.card]
        card.votes.append(event.user)
        card.revision += 1

    @handles(t.CallEdited)
    def _on_edit(self, event: t.CallEdited) -> None:
        card = self.latest_for[self._call(event.reply_id, event.call_id)]
        card.editor = event.user
        card.votes = [event.user]

    @handles(t.CardCopied)
    def _on_copy(self, event: t.CardCopied) -> None:
        card = self.open[event.card]
        card.copied = True
        card.reminded = card.reminded or event.reminder
        for place in event.places:
            self._outbox.add(Copy, card=card, place=place, reminder=event.reminder)

    @handles(t.AttemptEnded)
    def _on_attempt_ended(self, event: t.AttemptEnded) -> None:
        card = self.open[event.card]
        card.warning = ""
        card.revision += 1

    @handles(t.MessageHeard)
    def _on_message(self, event: t.MessageHeard) -> None:
        if event.msg.role == "request":  # its author may now be barred from approving
            self.changes += 1

    @handles(t.PostDeleted)
    def _on_post_deleted(self, event: t.PostDeleted) -> None:
        for card in self.open.values():
            if event.ts in card.messages:
                self._outbox.post_again(card)

    @handles(t.LogDoubted)
    def _on_log_doubted(self, event: t.LogDoubted) -> None:
        for card in self.latest_for.values():
            card.doubted = True  # an open card too, since a click from before the loss may still be on its way
            if card.kind == "approval" and not card.final:
                card.warning = "restored"
        for card in self.open.values():
            card.revision += 1  # in Slack it may show a decision that the log has lost, so it is drawn again

    # Closing

    @handles(t.CardSettled)
    def _on_settled(self, event: t.CardSettled) -> None:
        card = self.open[event.card]
        card.by = event.by
        card.settled_at = event.at
        self._close(card, event.decision, event.note)

    def _close(self, card: Card, ending: CardEnding, note: str = "") -> None:
        del self.open[card.key]
        card.decision = ending
        card.note = note
        self.changes += 1
        self._outbox.mark_waiting(self.open.values())

    def _call(self, reply_id: str, call_id: str) -> Call:
        return self._state.replies[reply_id].batch[call_id]


def _is_same(one: Call, other: Call) -> bool:
    """Names and arguments are compared first, because a signature takes much longer to make."""
    return one.name == other.name and one.arguments == other.arguments and one.signature == other.signature
