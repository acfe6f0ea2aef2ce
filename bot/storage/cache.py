"""Folded states, kept between a thread's workers so that a long log is not read for every click."""

import asyncio
from dataclasses import dataclass, field

from bot.storage.threads import ThreadStore
from bot.thread.inputs import ThreadId
from bot.thread.state import ThreadState
from pipelines import log

MAX_THREADS = 256
MAX_BYTES = 32_000_000  # of log; a state is about as large


@dataclass
class Folded:
    state: ThreadState = field(default_factory=ThreadState)
    length: int = 0
    last: str = ""  # the id of the last record, which tells this log from any other of its length
    size: int = 0


class Cache:
    def __init__(self) -> None:
        self._kept: dict[ThreadId, Folded] = {}
        self._size = 0

    def take(self, thread: ThreadId) -> Folded:
        folded = self._kept.pop(thread, None) or Folded()
        self._size -= folded.size
        return folded

    def keep(self, thread: ThreadId, folded: Folded) -> None:
        self.take(thread)
        self._kept[thread] = folded
        self._size += folded.size
        while len(self._kept) > MAX_THREADS or (self._size > MAX_BYTES and len(self._kept) > 1):
            self.take(next(iter(self._kept)))


async def catch_up(store: ThreadStore, thread: ThreadId, folded: Folded | None = None) -> Folded:
    """Fold in what the log has gained, or all of it if it is not the log that was folded before."""
    folded = folded or Folded()
    records = await store.records(thread, max(folded.length - 1, 0))
    if folded.length and not (records and log.record_id(records.pop(0)) == folded.last):
        return await catch_up(store, thread)
    for count, record in enumerate(records, 1):
        for event in log.decode(record):
            folded.state.apply(event)
        if count % 200 == 0:
            await asyncio.sleep(0)  # a long log must not hold up other threads
    if records:
        folded.length, folded.last = folded.length + len(records), log.record_id(records[-1])
        folded.size += sum(map(len, records))
    return folded
