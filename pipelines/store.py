"""Conversations that outlive their process, and that several processes may open.

A write runs at most once because of two rules:

1. Its start is stored before it begins. Whoever opens the conversation after a crash finds that start, and asks.
2. A record is stored at a numbered position, and a position can be taken only once. So of two processes that have read
   the same log, only one can store a start.

A lock keeps such races from arising. A stream holds it, and begins by reading what others have stored. It is let go
only when the stream's writes have ended, so nobody is asked about a write that is still running elsewhere.
"""

import asyncio
import fcntl
import hashlib
import logging
import os
import sqlite3
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, closing
from pathlib import Path
from typing import Any, Protocol

from pipelines import events as e
from pipelines import log
from pipelines.engine.driver import InputError, Planner
from pipelines.session import Session

logger = logging.getLogger(__name__)

_POLL_EVERY = 0.02  # seconds between tries for a lock
_SQLITE_TIMEOUT = 30  # seconds to wait for another connection's transaction
_CREATE_TABLE = """
CREATE TABLE IF NOT EXISTS touchline_records (
    conversation TEXT NOT NULL,
    position INTEGER NOT NULL,
    record BLOB NOT NULL,
    PRIMARY KEY (conversation, position)
)
"""


class ConflictError(Exception):
    """Another process or request is at work on the conversation."""


class Store(Protocol):
    """Keeps the logs of conversations, each as a list of records."""

    async def load(self, conversation: str) -> Sequence[bytes]:
        """Its records in order, or none if it is new."""

    async def append(self, conversation: str, position: int, record: bytes) -> None:
        """Return once the record would outlive a crash. Raise `ConflictError` if the position, from 0, is taken."""

    def lock(self, conversation: str) -> AbstractAsyncContextManager[object]:
        """Keep others out until this is left, or the process dies. Raise `ConflictError` if it cannot be had."""


class SqliteStore:
    """A store in one SQLite file, for the processes of one machine."""

    def __init__(self, path: str | os.PathLike[str], *, wait: float = 10) -> None:
        """`wait` is how many seconds a stream waits for a conversation that is in use."""
        if os.fspath(path) in ("", ":memory:"):
            raise ValueError("A store must outlive its process, so give it the path of a file.")
        self._path = Path(path).resolve()
        self._locks = Path(f"{self._path}-locks")
        self._wait = wait
        try:
            self._execute(_CREATE_TABLE)
        except sqlite3.Error as error:
            raise ValueError(f"{self._path} cannot be used as a store: {error}.") from error
        self._locks.mkdir(exist_ok=True)

    async def load(self, conversation: str) -> list[bytes]:
        query = "SELECT record FROM touchline_records WHERE conversation = ? ORDER BY position"
        rows = await asyncio.to_thread(self._execute, query, conversation)
        return [record for (record,) in rows]

    async def append(self, conversation: str, position: int, record: bytes) -> None:
        statement = "INSERT INTO touchline_records VALUES (?, ?, ?)"
        try:
            await asyncio.to_thread(self._execute, statement, conversation, position, record)
        except sqlite3.IntegrityError:
            raise ConflictError(f"Someone else has added to the conversation {conversation!r}.") from None

    @asynccontextmanager
    async def lock(self, conversation: str) -> AsyncIterator[None]:
        """The lock is on a file, so the system lets go of it when its process dies."""
        path = self._locks / hashlib.sha256(conversation.encode()).hexdigest()
        deadline = time.monotonic() + self._wait
        while True:
            with path.open("a") as file:
                if _try_to_lock(file.fileno()):
                    try:
                        yield
                    finally:
                        path.unlink(missing_ok=True)
                    return
            if time.monotonic() >= deadline:
                raise ConflictError(f"The conversation {conversation!r} is in use. Try again when its reply has ended.")
            await asyncio.sleep(_POLL_EVERY)

    def _execute(self, statement: str, *values: object) -> list[Any]:
        """Each statement has its own connection, so that a store can be shared by threads and forked processes."""
        with closing(sqlite3.connect(self._path, timeout=_SQLITE_TIMEOUT, isolation_level=None)) as connection:
            connection.execute("PRAGMA synchronous = EXTRA")  # with less, a power loss can undo the last commit
            connection.execute("PRAGMA fullfsync = ON")  # and macOS needs this as well
            return connection.execute(statement, values).fetchall()


def _try_to_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return os.fstat(descriptor).st_nlink > 0  # its last holder may have deleted the file since it was opened


class StoredSession(Session):
    """A session that puts its events in a store as they happen."""

    def __init__(self, entry: Planner, store: Store, conversation: str) -> None:
        super().__init__(entry, ())
        self._store = store
        self._conversation = conversation
        self._stored_records = 0
        self._stored_events = 0
        self._saving: asyncio.Task[None] | None = None
        self._failure: Exception | None = None  # after one, nothing is stored until the log has been read again
        self._lock: AsyncExitStack | None = None  # while a stream is open
        self._finishing: asyncio.Task[None] | None = None  # it holds the lock after a stream

    async def refresh(self) -> None:
        """Make the log in memory that of the store."""
        records = await self._store.load(self._conversation)
        if len(records) != self._stored_records or len(self.log) != self._stored_events:
            self._fold(event for record in records for event in log.decode(record))
            self._stored_records = len(records)
            self._stored_events = len(self.log)
        self._failure = None

    async def begin_stream(self) -> None:
        if self._lock:  # this stream takes over from one that was left open
            return
        with self.reader_waiting():
            async with AsyncExitStack() as lock:
                await lock.enter_async_context(self._store.lock(self._conversation))
                await self.refresh()
                self._lock = lock.pop_all()

    async def save(self) -> None:
        with self.reader_waiting():
            await self.stored(durably=True)

    async def end_stream(self) -> None:
        await super().end_stream()
        assert self._lock
        self._finishing = asyncio.create_task(self._finish(self._lock))
        self._lock = None
        if not self.driver.attempts:  # the reader does not wait for a write that it has left behind
            await asyncio.shield(self._finishing)

    async def _finish(self, lock: AsyncExitStack) -> None:
        async with lock:
            await self.driver.drain(None)
            await self._wait_for_saving()

    def send(self, inputs: Iterable[e.Event]) -> None:
        if not self._lock:
            raise InputError("A stored conversation takes inputs only in a stream. Pass this to reply_stream().")
        super().send(inputs)

    def record(self, event: e.Event) -> None:
        super().record(event)
        if not self._failure and (self._saving is None or self._saving.done()):
            self._saving = asyncio.create_task(self._save_events())

    async def stored(self, *, durably: bool) -> None:
        """A read may run again, so only a write waits for the store."""
        if durably:
            await self._wait_for_saving()
        if self._failure:
            raise self._failure

    async def _wait_for_saving(self) -> None:
        while self._saving and not self._saving.done():
            await asyncio.shield(self._saving)  # a call may be stopped as it waits, but its events are still stored

    async def _save_events(self) -> None:
        """Events that come while one record is on its way share the next."""
        try:
            while events := self.log[self._stored_events :]:
                await self._store.append(self._conversation, self._stored_records, log.encode(events))
                self._stored_records += 1
                self._stored_events += len(events)
        except Exception as failure:
            self._failure = failure
            self.driver.halt()
            self.changed()
            if not self._lock:  # there is no reader to raise it to
                logger.exception("The end of the conversation %r could not be stored", self._conversation)
