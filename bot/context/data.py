"""A thread's data: the files that people share, the files that tools make, and results too long for a model.

Each item is kept whole, under an id such as `data_3`. A model is told the id, and at most the two ends of a text.
"""

import hashlib
from collections.abc import Callable
from functools import partial

from bot.storage.data import DataStore
from bot.storage.journal import Journal
from bot.thread import events as t
from bot.thread.folds.data import Data
from pipelines.events import Event
from pipelines.tools.results import MAX_RESULT_BYTES, Secrets, cut

MAX_THREAD_BYTES = 200_000_000


class ThreadFullError(Exception):
    """The thread has no room for an item. The message is the reason, in plain words."""


class MissingDataError(Exception):
    """There is nothing to read under an id. The message says why, in whole sentences."""


class ThreadData:
    """Keeps and reads one thread's data, for the worker that has the thread."""

    def __init__(
        self, fold: Data, journal: Journal, store: DataStore, secrets: Secrets, log: Callable[[Event], None]
    ) -> None:
        self.fold = fold
        self.secrets = secrets
        self._journal = journal
        self._store = store
        self._log = log

    def keep(
        self, name: str, content: bytes, *, is_text: bool, note: str = "", ts: str = "", upload: bool = False
    ) -> t.DataKept:
        """Secrets must be masked already. Nothing is awaited, because the journal stores the bytes before the event."""
        digest = hashlib.sha256(content).hexdigest()[:32]
        item = t.DataKept(
            id=self.fold.next_id,
            name=name,
            size=len(content),
            digest=digest,
            is_text=is_text,
            note=note,
            ts=ts,
            upload=upload,
        )
        for earlier in self.fold.kept.values():
            # A message is read again after a crash or an edit, and a tool may give the same result again.
            if not upload and (earlier.name, earlier.digest, earlier.ts) == (name, digest, ts):
                return earlier
        if self.fold.size + item.size > MAX_THREAD_BYTES:
            raise ThreadFullError(f"a thread keeps at most {MAX_THREAD_BYTES // 1_000_000} MB, so start a new one")
        self._journal.write_first(partial(self._store.put, item, content))
        self._log(item)
        return item

    def find(self, id: str) -> t.DataKept:
        if id in self.fold.kept:
            return self.fold.kept[id]
        if id in self.fold.expired:
            raise MissingDataError(f"{id} is no longer kept, because this thread was idle for seven days.")
        if id in self.fold.dropped:
            raise MissingDataError(f"{id} is no longer kept, because the message that it came with was deleted.")
        newest = [f"{item.id} ({item.name})" for item in self.fold.kept.values()][-20:]
        raise MissingDataError(f"This thread has no data with that id. It has: {', '.join(newest) or 'none'}.")

    async def read(self, item: t.DataKept) -> bytes:
        await self._journal.flush()
        content = await self._store.get(item)
        self.find(item.id)  # Its message may have been deleted meanwhile.
        if content is None:
            raise MissingDataError(f"{item.id} is no longer kept, because Redis has lost it.")
        return content

    def delete_files_of(self, ts: str) -> None:
        """Call this when the fold has taken the message's deletion."""
        for item in self.fold.dropped.values():
            if item.ts == ts:
                self._journal.write_first(partial(self._store.delete, item))

    async def delete_leftovers(self) -> None:
        """Call this on taking over from a worker that did not park. It may have stored bytes and not their event."""
        await self._store.delete_all_but(self.fold.kept.values())

    async def note_expiry(self) -> None:
        """Call this when a worker starts. Redis drops an idle thread's data without telling the log."""
        if self.fold.kept and not await self._store.has_any():
            self._log(t.DataExpired())


def is_too_long(content: bytes) -> bool:
    """Whether a model is told only the ends of this text."""
    return len(content) > MAX_RESULT_BYTES


def ends_of(content: bytes, fate: str) -> str:
    """The start and the end of a long text, and a note that ends in `fate`."""
    lines = content.count(b"\n") + (not content.endswith(b"\n"))
    size = f"{len(content):,} bytes in {lines:,} line{'' if lines == 1 else 's'}"
    return f"{cut(content, MAX_RESULT_BYTES - 500)}\n[That was only the start and the end of {size}. {fate}]"


def how_to_read(item: t.DataKept) -> str:
    return f"Search or read all of it with read_data: its id is {item.id}."
