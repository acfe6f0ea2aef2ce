"""Spreads out the start of new threads in a flood, so that the process can still answer Slack in time.

Storing a request costs a small part of what starting its run does. Slack sends an event again if it waits three seconds
for the acknowledgement, and gives up after four tries. So past a rate, requests are only stored at first.

A thread in the backlog has no lease, and is on the watchdog's list. So it is started even if this replica dies.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from bot.runtime.tasks import BackgroundTasks
from bot.storage.database import OUTAGE
from bot.thread.inputs import ThreadId

BURST = 100  # threads that may start at once
INTERVAL = 0.02  # seconds between starts after that. Slack takes far fewer posts than this rate would make.


class Backlog:
    """The threads whose first request is stored, and which this replica has yet to start, oldest first."""

    def __init__(self, start: Callable[[ThreadId], Awaitable[object]], tasks: BackgroundTasks) -> None:
        self._start = start
        self._tasks = tasks
        self._threads: dict[ThreadId, None] = {}
        self._rested_at = time.monotonic()  # when a whole burst may start again

    def __contains__(self, thread: ThreadId) -> bool:
        return thread in self._threads

    def take_turn(self) -> bool:
        """Whether a new thread may start now. None may overtake those that wait."""
        if self._threads or self._seconds_to_wait() > 0:
            return False
        self._count_start()
        return True

    def add(self, thread: ThreadId) -> None:
        if not self._threads:
            self._tasks.spawn(self._work_off())
        self._threads[thread] = None

    async def _work_off(self) -> None:
        while self._threads:
            await asyncio.sleep(self._seconds_to_wait())
            self._count_start()
            thread = next(iter(self._threads))
            with suppress(*OUTAGE):  # The watchdog starts it then.
                await self._start(thread)
            del self._threads[thread]

    def _seconds_to_wait(self) -> float:
        return max(self._rested_at - (BURST - 1) * INTERVAL - time.monotonic(), 0)

    def _count_start(self) -> None:
        self._rested_at = max(self._rested_at, time.monotonic()) + INTERVAL
