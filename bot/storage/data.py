"""The bytes of a thread's data, which are kept outside its log.

They are in one hash, as compressed chunks under fields such as `data_3:0`. The hash expires once its thread has had no
worker for seven days. The log says what the data is: see `bot/thread/folds/data.py`.
"""

import asyncio
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from bot.storage.database import Database, retry_through_outage
from bot.storage.keys import ThreadKeys
from bot.storage.scripts import Key, Script
from bot.storage.threads import DATA_LIFETIME, LEASE
from bot.thread.events import DataKept, Patch
from bot.thread.inputs import ThreadId

CHUNK_BYTES = 1_000_000  # Every Redis takes a value of 1 MiB, and compression adds at most a few hundred bytes.


@dataclass(kw_only=True)
class _SetChunk(Script):
    """Returns 0 if the worker has lost the lease. It renews the lease, since storing many chunks can take seconds."""

    meta: Key
    data: Key
    worker: str
    field: str
    chunk: bytes  # empty to delete it
    lease_ms: int
    lifetime: int  # 0 for no limit

    lua = """
    if redis.call('HGET', meta, 'owner') ~= worker then return 0 end
    if chunk == '' then redis.call('HDEL', data, field) else redis.call('HSET', data, field, chunk) end
    if lifetime > 0 then redis.call('EXPIRE', data, lifetime) end
    redis.call('HSET', meta, 'until', now + lease_ms)
    return 1
    """


class DataStore:
    """Reads and changes the data of one thread, for the worker that holds its lease. It waits out any outage."""

    def __init__(self, database: Database, thread: ThreadId, worker: str, *, of_patches: bool = False) -> None:
        """A workspace's patches are in a hash of their own, which lasts as long as the thread."""
        self._database = database
        self._keys = ThreadKeys.of(thread)
        self._hash = self._keys.patches if of_patches else self._keys.data
        self._lifetime = 0 if of_patches else DATA_LIFETIME
        self._worker = worker

    async def put(self, item: DataKept | Patch, content: bytes) -> bool:
        """Returns False if the lease was lost."""
        for field, start in _fields(item).items():
            chunk = await asyncio.to_thread(zlib.compress, content[start : start + CHUNK_BYTES], 1)
            if not await self._set_chunk(field, chunk):
                return False
        return True

    async def delete(self, item: DataKept | Patch) -> bool:
        """Returns False if the lease was lost."""
        for field in _fields(item):
            if not await self._set_chunk(field, b""):
                return False
        return True

    async def delete_all_but(self, items: Iterable[DataKept]) -> None:
        """It stops if the lease was lost, which the worker finds out with its next update."""
        wanted = {field for item in items for field in _fields(item)}
        stored = await retry_through_outage(partial(self._database.call, "HKEYS", self._hash))
        for field in {field.decode() for field in stored} - wanted:
            if not await self._set_chunk(field, b""):
                return

    async def get(self, item: DataKept | Patch) -> bytes | None:
        """The item's bytes, or None if Redis no longer has them all."""
        fetch = partial(self._database.call, "HMGET", self._hash, *_fields(item), timeout=60)
        chunks = await retry_through_outage(fetch)
        if None in chunks:
            return None
        return await asyncio.to_thread(lambda: b"".join(map(zlib.decompress, chunks)))

    async def has_any(self) -> bool:
        return bool(await retry_through_outage(partial(self._database.call, "EXISTS", self._hash)))

    async def _set_chunk(self, field: str, chunk: bytes) -> bool:
        script = _SetChunk(
            meta=self._keys.meta,
            data=self._hash,
            worker=self._worker,
            field=field,
            chunk=chunk,
            lease_ms=int(LEASE * 1000),
            lifetime=self._lifetime,
        )
        return bool(await self._database.persist(partial(self._database.run, script), self._keys.scratch, len(chunk)))


def _fields(item: DataKept | Patch) -> dict[str, int]:
    """The field of each chunk, and where in the content that chunk starts. An empty file has one chunk."""
    starts = range(0, max(item.size, 1), CHUNK_BYTES)
    return {f"{item.id}:{number}": start for number, start in enumerate(starts)}
