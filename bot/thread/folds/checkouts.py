"""What the thread's files are in each workspace, and which tree each push is bound to. See `bot/workspaces`."""

from bot.thread import events as t
from bot.thread.folds.base import Fold, handles
from bot.thread.folds.cards import Cards
from pipelines import events as e
from pipelines.engine.records import Call
from pipelines.engine.state import State


class Checkouts(Fold):
    """It is given each event after `Cards` has opened any card for it."""

    def __init__(self, state: State, cards: Cards) -> None:
        self._state = state
        self._cards = cards
        self.latest: dict[str, t.Checkout] = {}  # by workspace
        self.changed_by: set[Call] = set()  # the commands whose changes are logged, and whose results are not
        self.proposals: dict[Call, t.ChangesProposed] = {}  # of the pushes that are not done
        self.proposed_trees: set[str] = set()  # a commit with any other tree is not the thread's own
        self.unneeded_patches: list[t.Patch] = []  # they are deleted just before the next change is logged

    def end_call(self, call: Call) -> None:
        self.changed_by.discard(call)
        if proposal := self.proposals.pop(call, None):
            self._release(proposal.checkout)

    @handles(t.WorkspaceChanged)
    def _on_changed(self, event: t.WorkspaceChanged) -> None:
        if event.call_id:
            self.unneeded_patches = []
        if call := self._state.call(event.reply_id, event.call_id):
            self.changed_by.add(call)
        if earlier := self.latest.get(event.workspace):
            self._release(earlier)
        self.latest[event.workspace] = event.checkout

    @handles(t.ChangesProposed)
    def _on_proposed(self, event: t.ChangesProposed) -> None:
        call = self._state.known_call(event.reply_id, event.call_id)
        call.prepared = f"{event.parent} {event.checkout.tree}"  # so that a denial covers only this diff
        self.proposals[call] = event
        self.proposed_trees.add(event.checkout.tree)

    @handles(e.RequireUserConfirmEvent)
    def _on_asked(self, event: e.RequireUserConfirmEvent) -> None:
        """Every card of a push shows the same diff, even after an edit of its title."""
        for asked in event.tool_calls:
            call = self._state.known_call(event.reply_id, asked.id)
            if proposal := self.proposals.get(call):
                self._cards.latest_for[call].preview = proposal.preview

    def _release(self, checkout: t.Checkout) -> None:
        if checkout.patch:
            self.unneeded_patches.append(checkout.patch)
