"""A worker's end of the log. Events are folded at once and stored in batches; whatever acts on them waits for that."""

import asyncio
import time
from collections.abc import Callable

from bot.database import OUTAGE
from bot.observe import logger
from bot.threads.inputs import ThreadId
from bot.threads.store import LEASE, Leaving, Receipt, Store, Update
from pipelines import log
from pipelines.events import Event


class LeaseLostError(Exception):
    """Another worker has the thread now."""


class Journal:
    def __init__(self, store: Store, thread: ThreadId, lease: Receipt, offer: Callable[[list[bytes]], None]) -> None:
        self._store, self._thread, self._worker, self._offer = store, thread, lease.holder, offer
        self.length, self.last, self.strikes = lease.length, lease.last, lease.strikes
        self.stored_strikes = lease.strikes
        self.size = 0  # bytes stored by this worker
        self.renewed = time.monotonic()  # when the last update that Redis accepted was sent
        self.lost = self.left = False
        self._events: list[Event] = []
        self._consumed: list[str] = []
        self._sending: tuple[Update, list[Event]] | None = None  # kept until Redis answers, and resent as it is
        self._sealed = self._stored = 0
        self._lock = asyncio.Lock()

    @property
    def unstored(self) -> list[Event]:
        return [*(self._sending[1] if self._sending else []), *self._events]

    def append(self, event: Event) -> None:
        self._events.append(event)

    def consume(self, input_id: str) -> None:
        """Call this with nothing awaited since the input's events were appended, so that one update holds both."""
        self._consumed.append(input_id)

    def discard(self) -> None:
        self._events, self._consumed = [], []

    async def flush(self, leaving: Leaving = "stay", *, durably: bool = False) -> None:
        """Store all that was appended, through any outage. On return, the lease was ours a moment ago."""
        wanted = self._sealed + 1
        async with self._lock:
            if durably or leaving != "stay":
                wanted = self._sealed + 1  # someone else's update will not do
            # A process that was frozen may find Redis's answer waiting, long after it stopped being true.
            while not self.left and (self._stored < wanted or time.monotonic() - self.renewed > LEASE * 0.7):
                if self.lost:
                    raise LeaseLostError
                self._sending = self._sending or self._seal(leaving)
                await self._send(self._sending[0], durably)
            if self.lost or (self.left and leaving == "stay"):
                raise LeaseLostError

    def _seal(self, leaving: Leaving) -> tuple[Update, list[Event]]:
        self._sealed += 1
        events, update_id = self._events, f"{self._worker}.{self._sealed}"
        record = log.encode(events, update_id) if events else b""
        update = Update(update_id, record, self.length, self._consumed, self.strikes, leaving)
        self.discard()
        return update, events

    async def _send(self, update: Update, durably: bool) -> None:
        sent = time.monotonic()
        try:
            status, inbox = await self._store.update(self._thread, self._worker, update, durably=durably)
        except OUTAGE as error:
            logger.debug("update failed", thread=str(self._thread), error=type(error).__name__)
            await asyncio.sleep(0.25)
            return
        if status == "lost":
            self.lost = True
            return
        self._sending, self._stored, self.renewed, self.left = None, self._stored + 1, sent, status == "left"
        self.stored_strikes = update.strikes
        if update.record:
            self.length, self.last, self.size = self.length + 1, update.id, self.size + len(update.record)
        if inbox:
            self._offer(inbox)
