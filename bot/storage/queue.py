"""The limit on a replica's live runs, and the queue of threads that wait for a slot.

A queued thread has no worker and no lease. Its request stays in its inbox, and its id is in one sorted set that all
replicas share. Whichever replica has a free slot takes the thread that has waited longest.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from bot.storage import keys
from bot.storage.database import OUTAGE, Database
from bot.storage.scripts import Key, Script
from bot.storage.threads import LEASE
from bot.thread.inputs import ThreadId

_POLL_EVERY = 1  # seconds between looks at what other replicas have queued
_MAX_TAKEN = 20  # at once, so that a replica with many free slots still answers Slack in time


@dataclass(kw_only=True)
class _Take(Script):
    """Returns the threads that have waited longest, and how many are left.

    A thread that is taken goes on the watchdog's list, which puts it back in the queue if its replica dies first.
    """

    queued: Key
    watched: Key
    count: int
    due_at: float

    lua = """
    local threads = count > 0 and redis.call('ZRANGE', queued, 0, count - 1) or {}
    for _, thread in ipairs(threads) do
      redis.call('ZREM', queued, thread)
      redis.call('ZADD', watched, due_at, thread)
    end
    return {threads, redis.call('ZCARD', queued)}
    """


class RunQueue:
    """Gives out this replica's slots for live runs, in turn."""

    def __init__(self, database: Database, limit: int) -> None:
        self._database = database
        self._limit = limit
        self._slots: set[ThreadId] = set()
        self._others_wait = False
        self._changed = asyncio.Event()

    def has_slot(self, thread: ThreadId) -> bool:
        """Whether the thread may start a run now."""
        return thread in self._slots or (len(self._slots) < self._limit and not self._others_wait)

    def occupy(self, thread: ThreadId) -> None:
        """Take a slot. A run that has already begun takes one even past the limit."""
        self._slots.add(thread)

    def release(self, thread: ThreadId) -> None:
        self._slots.discard(thread)
        if self._others_wait:
            self._changed.set()

    async def join(self, thread: ThreadId, asked_at: float) -> None:
        """Put the thread in the queue. If this fails, the watchdog does it."""
        self._others_wait = True
        with suppress(*OUTAGE):
            await self._database.call("ZADD", keys.QUEUED, "NX", asked_at, str(thread))
        self._changed.set()

    async def dispatch(self, start: Callable[[ThreadId], Awaitable[None]]) -> None:
        """Start queued threads as slots become free. `start` releases the slot if it cannot use it."""
        while True:
            self._changed.clear()
            with suppress(*OUTAGE):
                await asyncio.gather(*map(start, await self._take()))
                if self._others_wait and len(self._slots) < self._limit:
                    continue
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _POLL_EVERY)

    async def _take(self) -> list[ThreadId]:
        # While nobody is known to wait, new requests take the free slots, so none can be promised here.
        free = min(self._limit - len(self._slots), _MAX_TAKEN) if self._others_wait else 0
        script = _Take(queued=keys.QUEUED, watched=keys.WATCHED, count=free, due_at=time.time() + LEASE)
        taken, left = await self._database.run(script)
        threads = [ThreadId.parse(thread.decode()) for thread in taken]
        self._slots.update(threads)
        self._others_wait = left > 0
        return threads
