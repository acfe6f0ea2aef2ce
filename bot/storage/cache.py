"""Folding a stored log, and keeping folded states so that a long log is not read again for every click."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from cachetools import LRUCache

from bot.storage.threads import ThreadStore
from bot.thread.inputs import ThreadId
from bot.thread.state import ThreadState
from pipelines import log
from pipelines.events import Event

MAX_THREADS = 256
MAX_BYTES = 32_000_000  # of log; a state is about as large
QUICK_TO_FOLD = 24_000  # bytes of log, which take about a millisecond


@dataclass
class Folded:
    """A state, and how much of the log it covers."""

    state: ThreadState = field(default_factory=ThreadState)
    length: int = 0
    last: str = ""  # the id of the last record, which tells this log from any other of its length
    size: int = 0  # bytes


class StateCache:
    """The states of threads that parked lately. A state is taken out while it is used, so it has one user at a time."""

    def __init__(self) -> None:
        self._kept = LRUCache[ThreadId, Folded](MAX_BYTES, getsizeof=_counted_size)

    def take(self, thread: ThreadId) -> Folded:
        return self._kept.pop(thread, None) or Folded()

    def keep(self, thread: ThreadId, folded: Folded) -> None:
        self._kept[thread] = folded

    async def read(self, store: ThreadStore, thread: ThreadId) -> ThreadState:
        """A thread's stored state, without its lease. Use it before the next `await`, when a worker may take it."""
        folded = await fold_log(store, thread, self.take(thread))
        self.keep(thread, folded)
        return folded.state


def _counted_size(folded: Folded) -> int:
    """A small state counts as a 256th of the cache, which limits their number. A huge one fits, but only alone."""
    return min(max(folded.size, MAX_BYTES // MAX_THREADS), MAX_BYTES)


async def fold_log(store: ThreadStore, thread: ThreadId, folded: Folded | None = None) -> Folded:
    """Fold in what the log has gained, or all of it if it is not the log that was folded before."""
    folded = folded or Folded()
    records = await store.records(thread, max(folded.length - 1, 0))
    if folded.length:
        if not records or log.record_id(records[0]) != folded.last:
            return await fold_log(store, thread)
        del records[0]
    await apply_records(records, folded.state.apply)
    if records:
        folded.length += len(records)
        folded.last = log.record_id(records[-1])
        folded.size += sum(map(len, records))
    return folded


async def apply_records(records: list[bytes], apply: Callable[[Event], None]) -> None:
    """Pass each event to `apply`. A long log pauses now and then, so that it does not hold up other threads."""
    for count, record in enumerate(records, 1):
        for event in log.decode(record):
            apply(event)
        if count % 200 == 0:
            await asyncio.sleep(0)
