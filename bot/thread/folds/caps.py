"""Which calls hold shares of caps, which must give them back, and which have reached a cap."""

from bot.thread import events as t
from bot.thread.folds.base import Fold, handles
from bot.thread.results import result_of
from pipelines import events as e
from pipelines.engine.records import Call
from pipelines.engine.state import State


class Caps(Fold):
    """A reservation is given back only if its call never started, or certainly failed."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.held: dict[Call, t.SharesReserved] = {}
        self.to_return: dict[str, t.SharesReserved] = {}  # by id
        self._reached: dict[Call, dict[str, t.CapUse]] = {}  # by the cap's key

    def reached(self, call: Call) -> list[t.CapUse]:
        """The caps that the call has been found to pass."""
        return list(self._reached.get(call, {}).values())

    def begin_run(self) -> None:
        self._reached = {}

    def end_call(self, call: Call) -> None:
        if call in self.held and result_of(call) in ("not_run", "failed"):
            self._give_back(call)
        self.held.pop(call, None)

    @handles(t.SharesReserved)
    def _on_reserved(self, event: t.SharesReserved) -> None:
        call = self._state.known_call(event.reply_id, event.call_id)
        self._give_back_unless_started(call)
        self.held[call] = event

    @handles(t.SharesReturned)
    def _on_returned(self, event: t.SharesReturned) -> None:
        self.to_return.pop(event.id, None)

    @handles(t.CapsReached)
    def _on_reached(self, event: t.CapsReached) -> None:
        call = self._state.known_call(event.reply_id, event.call_id)
        self._reached.setdefault(call, {}).update({use.key: use for use in event.caps})

    @handles(e.RequireUserConfirmEvent)
    def _on_asked(self, event: e.RequireUserConfirmEvent) -> None:
        """A call that waits for a person holds no share, or an open card could use a cap up."""
        for asked in event.tool_calls:
            self._give_back_unless_started(self._state.known_call(event.reply_id, asked.id))

    @handles(t.CallEdited)
    def _on_edit(self, event: t.CallEdited) -> None:
        self._reached.pop(self._state.known_call(event.reply_id, event.call_id), None)

    def _give_back_unless_started(self, call: Call) -> None:
        if call in self.held and not call.starts:
            self._give_back(call)

    def _give_back(self, call: Call) -> None:
        reservation = self.held.pop(call)
        self.to_return[reservation.id] = reservation
