"""Which of a thread's writes have not given a result, and whether the log may have lost any."""

from typing import NamedTuple

from bot.thread import events as t
from bot.thread.folds.base import Fold, handles
from pipelines import events as e
from pipelines.engine.records import Call
from pipelines.engine.state import State


class Attempt(NamedTuple):
    """One start of a write."""

    call_id: str
    number: int
    process: str  # the replica that began it; empty if that is not known

    @classmethod
    def latest(cls, call: Call) -> "Attempt":
        return cls(call.id, call.starts, call.process)


class Writes(Fold):
    """The attempts at writes that are still unaccounted for."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.awaited: set[tuple[str, int]] = set()  # the call id and number of each attempt that gave no result
        self.unfinished: dict[str, Attempt] = {}  # by signature, the latest attempt that may still be running
        self.log_doubted = False  # whether the log may have lost its end; it holds for the rest of the run
        self.doubted_at = 0.0

    def begin_run(self) -> None:
        self.log_doubted = False
        self.doubted_at = 0.0

    def end_attempt(self, call: Call) -> None:
        """A call that was running is done. If a stop cut it short, its attempt may go on all the same."""
        if call.status == "unknown":
            self._note_unfinished(call)
        else:
            self.awaited.discard((call.id, call.starts))

    @handles(e.ToolStartEvent)
    def _on_start(self, event: e.ToolStartEvent) -> None:
        if event.effect != "read":
            call = self._state.known_call(event.reply_id, event.tool_call.id)
            self.awaited.add((call.id, call.starts))

    @handles(e.StartUndoneEvent)
    def _on_start_undone(self, event: e.StartUndoneEvent) -> None:
        call = self._state.known_call(event.reply_id, event.call_id)
        self.awaited.discard((call.id, call.starts + 1))

    @handles(e.RequireOutcomeEvent)
    def _on_unknown_outcome(self, event: e.RequireOutcomeEvent) -> None:
        self._note_unfinished(self._state.known_call(event.reply_id, event.tool_call.id))

    @handles(e.LateResultEvent)
    def _on_late_result(self, event: e.LateResultEvent) -> None:
        ended = event.call_id, event.attempt
        self.awaited.discard(ended)
        for key, attempt in list(self.unfinished.items()):
            if (attempt.call_id, attempt.number) == ended:
                del self.unfinished[key]

    @handles(t.LogDoubted)
    def _on_log_doubted(self, event: t.LogDoubted) -> None:
        self.log_doubted = True
        self.doubted_at = event.at

    def _note_unfinished(self, call: Call) -> None:
        if call.process:
            self.unfinished[call.signature] = Attempt.latest(call)
