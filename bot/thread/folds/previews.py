"""Gives cards their previews, and takes approvals back when a preview has changed."""

from bot.thread import events as t
from bot.thread.cards import Card
from bot.thread.entries import Upload
from bot.thread.folds.approvals import Approvals
from bot.thread.folds.base import Fold, handles
from bot.thread.folds.cards import Cards
from bot.thread.folds.outbox import Outbox
from bot.thread.previews import differ, file_name, whole_text
from pipelines import events as e
from pipelines.engine.records import Call
from pipelines.engine.state import State
from pipelines.tools.base import File


class Previews(Fold):
    """It is given each event after `Cards` has opened any card for it."""

    def __init__(self, state: State, cards: Cards, approvals: Approvals, outbox: Outbox) -> None:
        self._state = state
        self._cards = cards
        self._approvals = approvals
        self._outbox = outbox
        self._changed: dict[Call, t.Preview] = {}  # for calls whose new card has not opened yet

    @handles(t.PreviewTaken)
    def _on_taken(self, event: t.PreviewTaken) -> None:
        card = self._cards.open[event.card]
        card.preview = event.preview
        if card.editor and card.replaces and differ(card.replaces.preview, event.preview):
            card.votes = []  # the editor has not seen what their edit would do
        self._cards.changes += 1

    @handles(t.PreviewsAttached)
    def _on_attached(self, event: t.PreviewsAttached) -> None:
        cards = [self._cards.open[key] for key in event.cards]
        for card in cards:
            card.preview_in_file = True
        content = "\n\n".join(map(_text_in_file, cards))
        assert cards[0].preview
        file = File(name=file_name(cards[0].preview), content=content.encode())
        self._outbox.add(Upload, file=file, terms=cards[0].terms)

    @handles(t.PreviewChanged)
    def _on_changed(self, event: t.PreviewChanged) -> None:
        call = self._state.known_call(event.reply_id, event.call_id)
        self._changed[call] = event.preview
        for card in self._approvals.of(call).values():
            if card.preview and differ(card.preview, event.preview):
                card.outdated = True

    @handles(e.RequireUserConfirmEvent)
    def _on_asked(self, event: e.RequireUserConfirmEvent) -> None:
        for asked in event.tool_calls:
            call = self._state.known_call(event.reply_id, asked.id)
            if preview := self._changed.pop(call, None):
                card = self._cards.latest_for[call]
                card.preview = preview
                card.preview_has_changed = True

    @handles(e.RequireOutcomeEvent)
    def _on_unknown_outcome(self, event: e.RequireOutcomeEvent) -> None:
        """`Run again` is held to the first preview. If the first attempt took effect, the preview will show that."""
        card = self._cards.latest_for[self._state.known_call(event.reply_id, event.tool_call.id)]
        card.preview = card.replaces.preview if card.replaces else None


def _text_in_file(card: Card) -> str:
    assert card.preview
    if card.batch:
        return f"--- Row {card.batch.cards.index(card) + 1} ---\n{card.preview.text}"
    return whole_text(card.preview)
