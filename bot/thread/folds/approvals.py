"""The approvals that each call has been given, and what came of it afterwards."""

from bot.thread import events as t
from bot.thread.cards import Card, Progress
from bot.thread.folds.base import Fold, handles
from bot.thread.folds.caps import Caps
from bot.thread.folds.cards import Cards
from bot.thread.results import result_of
from pipelines import events as e
from pipelines.engine.records import Call
from pipelines.engine.state import State

OWN = ""  # stands for a call's own approval, beside the keys of the caps that it may pass


class Approvals(Fold):
    """Knows the approved cards of each call that is not done yet. `thread/approvals.py` says if they suffice."""

    def __init__(self, state: State, cards: Cards, caps: Caps) -> None:
        self._state = state
        self._cards = cards
        self._caps = caps
        self._given: dict[Call, dict[str, Card]] = {}
        self._awaiting_result: dict[Call, list[Card]] = {}

    def of(self, call: Call) -> dict[str, Card]:
        """The latest card that approved the call itself, under `OWN`, and the one for each cap, under its key."""
        return self._given.get(call, {})

    def waiting(self) -> list[Card]:
        """The latest card of each write that is approved, and has not started."""
        calls = (call for call in self._given if call.stage == "approved" and call.effect != "read")
        return [self._cards.latest_for[call] for call in calls]

    def end_call(self, call: Call) -> None:
        self._given.pop(call, None)
        was_capped = call.status == "denied" and any(use.over == "deny" for use in self._caps.reached(call))
        self._show_result(call, if_started=result_of(call), otherwise="capped" if was_capped else "not_run")

    @handles(t.CardSettled)
    def _on_settled(self, event: t.CardSettled) -> None:
        card = self._cards.of_run[event.card]
        if not (card.call and card.terms and event.decision in ("approved", "again")):
            return
        self._given[card.call] = self.of(card.call) | dict.fromkeys(card.terms.over or [OWN], card)
        self._note_step(card.call)
        if event.shows_result:
            self._awaiting_result.setdefault(card.call, []).append(card)

    @handles(t.TermsSet)
    def _on_terms(self, event: t.TermsSet) -> None:
        """A card for a cap adds to the call's approval. Any other approval card replaces it."""
        card = self._cards.open[event.card]
        if card.call and card.kind == "approval" and not event.terms.over:
            self._show_result(card.call, if_started="unknown", otherwise="asked_again")
        elif card.call:
            self._note_step(card.call)

    @handles(e.RequireOutcomeEvent)
    def _on_unknown_outcome(self, event: e.RequireOutcomeEvent) -> None:
        """Whoever let the call pass a cap allowed it once, so running it again needs them again."""
        call = self._state.known_call(event.reply_id, event.tool_call.id)
        self._given[call] = {purpose: card for purpose, card in self.of(call).items() if purpose == OWN}

    @handles(e.ToolStartEvent)
    def _on_start(self, event: e.ToolStartEvent) -> None:
        self._note_step(self._state.known_call(event.reply_id, event.tool_call.id))

    def _show_result(self, call: Call, *, if_started: Progress, otherwise: Progress) -> None:
        self._note_step(call)
        for card in self._awaiting_result.pop(call, ()):
            card.result = if_started if call.starts > card.starts else otherwise

    def _note_step(self, call: Call) -> None:
        for card in self._awaiting_result.get(call, ()):
            if card.batch:
                card.batch.steps += 1
