"""Puts off the start of new threads while the process is behind, so that it can still answer Slack in time.

Storing a request costs a small part of what starting its run does. Slack sends an event again if it waits three seconds
for the acknowledgement, and gives up after four tries. So in a flood, requests are only stored at first.

A thread in the backlog has no lease, and is on the watchdog's list. So it is started even if this replica dies.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from bot.runtime.tasks import BackgroundTasks
from bot.storage.database import OUTAGE
from bot.thread.inputs import ThreadId

SLOW_TURN = 0.01  # seconds for one turn of the event loop
PAUSE = 0.05  # seconds between two starts, for as long as the process is behind


class Backlog:
    """The threads whose first request is stored, and which this replica has yet to start, oldest first."""

    def __init__(self, start: Callable[[ThreadId], Awaitable[object]], tasks: BackgroundTasks) -> None:
        self._start = start
        self._tasks = tasks
        self._threads: dict[ThreadId, None] = {}

    def __contains__(self, thread: ThreadId) -> bool:
        return thread in self._threads

    async def is_needed(self) -> bool:
        """Whether a new thread should join it. None may overtake those that are in it."""
        return bool(self._threads) or await _is_behind()

    def add(self, thread: ThreadId) -> None:
        if not self._threads:
            self._tasks.spawn(self._work_off())
        self._threads[thread] = None

    async def _work_off(self) -> None:
        while self._threads:
            if await _is_behind():
                await asyncio.sleep(PAUSE)
            thread = next(iter(self._threads))
            with suppress(*OUTAGE):  # The watchdog starts it then.
                await self._start(thread)
            del self._threads[thread]


async def _is_behind() -> bool:
    began = time.monotonic()
    await asyncio.sleep(0)
    return time.monotonic() - began > SLOW_TURN
