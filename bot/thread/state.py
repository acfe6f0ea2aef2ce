"""A thread's whole state: the library's fold, and the server's folds beside it."""

from bot.thread.agent_notes import take_note
from bot.thread.clocks import add_timezone
from bot.thread.entries import LateResultNotice
from bot.thread.folds.alerts import Alerts
from bot.thread.folds.approvals import Approvals
from bot.thread.folds.asides import Asides
from bot.thread.folds.caps import Caps
from bot.thread.folds.cards import Cards
from bot.thread.folds.checkouts import Checkouts
from bot.thread.folds.data import Data
from bot.thread.folds.messages import HeardMessages
from bot.thread.folds.outbox import Outbox
from bot.thread.folds.previews import Previews
from bot.thread.folds.writes import Writes
from pipelines.engine.records import Call, Reply
from pipelines.engine.state import State
from pipelines.events import Event, LateResultEvent


class ThreadState(State):
    """Passes each event, and each of the library's hooks, on to the server's folds."""

    def __init__(self) -> None:
        super().__init__()
        self.heard = HeardMessages(self)
        self.data = Data(self)
        self.alerts = Alerts(self)
        self.writes = Writes(self)
        self.outbox = Outbox(self)
        self.cards = Cards(self, self.outbox, self.writes)
        self.caps = Caps(self)
        self.approvals = Approvals(self, self.cards, self.caps)
        self.asides = Asides(self.outbox)
        previews = Previews(self, self.cards, self.approvals, self.outbox)
        self.checkouts = Checkouts(self, self.cards)
        # Those that come after `cards` rely on it to have taken an event first.
        card_folds = (self.cards, self.caps, self.approvals, previews, self.checkouts)
        self._folds = (self.heard, self.data, self.alerts, self.writes, *card_folds, self.asides, self.outbox)

    def apply(self, event: Event) -> None:
        self.outbox.begin_event(event)
        super().apply(event)
        for fold in self._folds:
            fold.apply(event)

    def on_reply_started(self, reply: Reply) -> None:
        assert self.run
        if reply is self.run.root:
            self.heard.begin_run(self.run)
            self.writes.begin_run()
            self.cards.begin_run()
            self.caps.begin_run()
            self.asides.begin_run()
            self.outbox.begin_run()
        elif reply.assignment:
            self.outbox.add_task(reply.assignment)

    def on_reply_ended(self, reply: Reply) -> None:
        assert self.run
        if not reply.parent:
            self.heard.end_run(self.run)
            self.cards.end_run()
        self.outbox.end_reply(reply)

    def on_call_added(self, call: Call) -> None:
        assert self.run
        add_timezone(call, self.run)
        if note := take_note(call):
            self.cards.agent_notes[call] = note

    def on_call_done(self, call: Call, *, was_running: bool) -> None:
        if was_running:
            self.writes.end_attempt(call)
        self.cards.end_call(call)
        self.approvals.end_call(call)
        self.caps.end_call(call)
        self.data.end_call(call)
        self.checkouts.end_call(call)

    def on_unexpected_result(self, event: LateResultEvent) -> None:
        self.outbox.add(LateResultNotice, result=event)
