"""The host of a participant that runs alone. `store.py` has the one whose log outlives the process."""

import asyncio
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pipelines import events as e
from pipelines.engine.driver import Driver, Planner
from pipelines.engine.host import Host
from pipelines.engine.records import Call, Reply
from pipelines.engine.state import State
from pipelines.tools.base import ToolContext

INPUTS = (e.UserConfirmResultEvent, e.ExternalExecutionResultEvent, e.OutcomeEvent, e.UserInterruptEvent)


class Session(Host):
    """Keeps one conversation's log in memory, and queues its events for whoever reads the stream."""

    def __init__(self, entry: Planner, log: Iterable[e.Event]) -> None:
        self._entry = entry
        self._news = asyncio.Event()
        self.is_reader_waiting = False
        self.reader: object = None  # stands for the open stream, if there is one
        self._fold(log)

    def _fold(self, log: Iterable[e.Event]) -> None:
        """Start again from this log."""
        self.log = list(log)
        self.unread: deque[e.Event] = deque()
        self.driver = Driver(self._entry, State(), self)
        self.driver.halted = True
        for event in self.log:
            if not isinstance(event, e.Event):
                raise TypeError(f"A log holds events, not {type(event).__name__}. Read records with log.decode.")
            self.driver.state.apply(event)

    # What a stream does

    async def begin_stream(self) -> None:
        """Called before a stream takes its inputs."""

    async def save(self) -> None:
        """Called before the reader is given an event, and before the stream ends."""

    async def end_stream(self) -> None:
        """With nobody reading, nothing new may start."""
        self.driver.halt()

    def send(self, inputs: Iterable[e.Event]) -> None:
        self.driver.send(*inputs)

    async def listen(self) -> None:
        self._news = asyncio.Event()  # a new one, since each stream may be on another loop
        with self.reader_waiting():
            await self._news.wait()

    @contextmanager
    def reader_waiting(self) -> Iterator[None]:
        """A stream cannot be taken over while its reader waits for it."""
        self.is_reader_waiting = True
        try:
            yield
        finally:
            self.is_reader_waiting = False

    # What the driver does

    def record(self, event: e.Event) -> None:
        self.log.append(event)
        if not isinstance(event, (e.MessageEvent, e.ExtraSpendEvent, *INPUTS)):
            self.unread.append(event.model_copy(deep=True))  # the reader may edit it, but not the log
            self._news.set()

    def show(self, reply: Reply, delta: str) -> None:
        self.unread.append(e.TextDeltaEvent(reply_id=reply.id, delta=delta))
        self._news.set()

    def changed(self) -> None:
        self._news.set()

    def late(self, event: e.LateResultEvent) -> None:
        self.driver.append(event)
        self.driver.advance()

    def context(self, call: Call) -> ToolContext:
        assert self.driver.state.run
        return ToolContext(call_id=call.id, user=self.driver.state.run.requests[0].user)
