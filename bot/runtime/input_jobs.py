"""The jobs that empty a thread's inbox. Inputs are taken in order, except that a stop waits behind nothing."""

import asyncio
from contextlib import suppress

from bot.runtime.admission import Admission, NoSlotError
from bot.runtime.input_handler import InputHandler
from bot.runtime.lease import Lease
from bot.thread.inputs import Stop


class StopJob:
    """Takes each stop as it arrives, even while a download holds up the inbox. What was sent before it is context."""

    def __init__(self, lease: Lease, handler: InputHandler) -> None:
        self._inbox = lease.inbox
        self._handler = handler
        self._taken: set[str] = set()
        self._lock = asyncio.Lock()

    def due(self) -> float | None:
        return 0 if self._next_stop() else None

    async def run(self) -> None:
        """On return, every stop in the inbox has been taken."""
        async with self._lock:
            while stop := self._next_stop():
                await self._handler.take(stop)
                self._taken.add(stop.id)

    def _next_stop(self) -> Stop | None:
        return next((stop for stop in self._inbox.stops() if stop.id not in self._taken), None)


class InputJob:
    """Takes each input in turn, and removes it from the inbox in the same update as the events that it caused."""

    def __init__(self, lease: Lease, handler: InputHandler, stops: StopJob, admission: Admission) -> None:
        self._inbox = lease.inbox
        self._journal = lease.journal
        self._handler = handler
        self._stops = stops
        self._admission = admission

    def due(self) -> float | None:
        return 0 if self._inbox.waiting and not self._admission.is_blocked else None

    async def run(self) -> None:
        with suppress(NoSlotError):  # the input stays in the inbox, and the thread joins the queue
            while self._inbox.waiting:
                await self._stops.run()
                given = self._inbox.waiting[0]
                if not isinstance(given, Stop):
                    await self._handler.take(given)
                self._journal.consume(given.id)
                self._inbox.pop()
                self._admission.unblock()
