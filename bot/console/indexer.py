"""Keeps the index in step with the logs, by reading only the threads that have changed.

A thread's log changes only while the watchdog watches it, and it gets a new time in the list of parked threads when
that ends. So a parked thread is read again if its time differs from the index's, and a watched one if its length does.
Only the newest times are compared. If the counts then differ, threads have been forgotten, and all times are compared.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from zoneinfo import ZoneInfo

from bot.console.index import Index, ReadThread, open_index
from bot.reports.audit import trails
from bot.reports.logs import UnreadableLogError, for_each, reading
from bot.reports.timeline import Timeline
from bot.storage.catalog import Catalog
from bot.storage.database import Database
from bot.storage.threads import ThreadStore
from bot.thread.inputs import ThreadId
from pipelines import log

_MAX_WAIT = 1.5  # seconds that a page waits for the index, before it is drawn from what there is
_THREADS_PER_COMMIT = 128
_CLOCK_SLACK = 60  # seconds by which Redis's clock may go back, as in a failover


class Indexer:
    """Runs one update at a time, in the background, from the newest thread to the oldest."""

    def __init__(self, database: Database, index: Index) -> None:
        self.index = index
        self.done = 0  # threads, of the update's total
        self.total = 0
        self._catalog = Catalog(database)
        self._store = ThreadStore(database)
        self._compare_from = 0.0
        self._update: asyncio.Task[None] | None = None

    @property
    def is_behind(self) -> bool:
        return self._update is not None and not self._update.done()

    async def catch_up(self) -> None:
        """Bring the index up to date, unless that takes long. An update that fails is tried again next time."""
        if self._update and self.is_behind and self.total > _THREADS_PER_COMMIT:
            return
        if not self._update or self._update.done():
            self._update = asyncio.create_task(self._run_update())
        update = self._update
        await asyncio.wait([update], timeout=_MAX_WAIT)
        if update.done():
            update.result()

    async def close(self) -> None:
        if self._update:
            self._update.cancel()
            await asyncio.gather(self._update, return_exceptions=True)

    async def _run_update(self) -> None:
        await self._compare(since=self._compare_from)
        if self.index.count_parked() != await self._catalog.count_parked():
            await self._compare(since=0)

    async def _compare(self, since: float) -> None:
        # They are read in this order, because a thread that parks moves from the first list to the second.
        watched = await self._catalog.watched()
        parked = await self._catalog.parked(since)
        known = self.index.parked(since)
        self.index.remove(known.keys() - parked.keys())
        self.index.remove(self.index.never_parked() - parked.keys() - set(watched))

        stale: dict[str, float | None] = {thread: at for thread, at in parked.items() if known.get(thread) != at}
        async for thread, length in for_each([ThreadId.parse(thread) for thread in watched], self._measure):
            parked_at, known_length = self.index.known(thread)
            if length != known_length:
                stale.setdefault(thread, parked_at)
        await self._read_newest_first(stale)
        if parked:
            self._compare_from = min(max(parked.values()), time.time()) - _CLOCK_SLACK

    async def _measure(self, thread: ThreadId) -> tuple[str, int]:
        return str(thread), await self._store.length(thread)

    async def _read_newest_first(self, stale: dict[str, float | None]) -> None:
        self.done = 0
        self.total = len(stale)
        batch = []
        threads = [ThreadId.parse(thread) for thread in reversed(stale)]
        async for read in for_each(threads, lambda thread: self._read(thread, stale[str(thread)])):
            batch.append(read)
            self.done += 1
            if len(batch) == _THREADS_PER_COMMIT or self.done == self.total:
                self.index.replace(batch)
                batch = []

    async def _read(self, thread: ThreadId, parked_at: float | None) -> ReadThread:
        records = await self._store.records(thread)
        timeline = Timeline()
        try:
            with reading(thread):
                calls = trails((event for record in records for event in log.decode(record)), timeline)
        except UnreadableLogError:
            return ReadThread(thread, parked_at, len(records), "unreadable")
        status = "set aside" if timeline.live and await self._store.is_set_aside(thread) else ""
        return ReadThread(thread, parked_at, len(records), status, list(timeline.runs.values()), calls)


@asynccontextmanager
async def indexing(database: Database, redis_url: str, data_dir: Path, zone: ZoneInfo) -> AsyncIterator[Indexer]:
    with open_index(data_dir, redis_url, zone) as index:
        indexer = Indexer(database, index)
        try:
            yield indexer
        finally:
            await indexer.close()
