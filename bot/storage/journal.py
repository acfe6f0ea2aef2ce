"""A worker's end of the log. Events are folded at once and stored in batches; whatever acts on them waits for that."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace

from bot.storage.database import IncurableError
from bot.storage.threads import LEASE, Leaving, Receipt, ThreadStore, Update
from bot.thread.inputs import ThreadId
from pipelines import log
from pipelines.events import Event


class LeaseLostError(Exception):
    """Another worker has the thread now."""


class Journal:
    def __init__(
        self, store: ThreadStore, thread: ThreadId, lease: Receipt, offer: Callable[[list[bytes]], None]
    ) -> None:
        self._store, self._thread, self._worker, self._offer = store, thread, lease.holder, offer
        self.length, self.last, self.strikes = lease.length, lease.last, lease.strikes
        self.stored_strikes = lease.strikes
        self.size = 0  # bytes stored by this worker
        self.renewed = time.monotonic()  # when the last update that Redis accepted was sent
        self.lost = self.left = self.handed_over = False
        self.waiting = 0  # inputs that stay in the inbox when the thread joins the queue
        self._refusal: IncurableError | None = None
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
                if self._refusal:
                    raise self._refusal
                self._sending = self._sending or self._seal(leaving)
                await self._send(self._sending[0], durably)
            if self.lost or (self.left and leaving == "stay"):
                raise LeaseLostError

    async def replace_refused(self, events: list[Event]) -> None:
        """Store these in place of the update that Redis refused, and hand the thread over to a new worker.

        The state holds events that will now never be stored, so this worker cannot go on.
        """
        async with self._lock:
            if not self._sending:
                self.discard()
                self._sending = self._seal("hand_over")
            refused = self._sending[0]
            for event in events:
                event.at = round(time.time(), 3)
            await self._send(replace(refused, record=log.encode(events, refused.id), leaving="hand_over"), False)
            self.discard()

    def _seal(self, leaving: Leaving) -> tuple[Update, list[Event]]:
        self._sealed += 1
        events, update_id = self._events, f"{self._worker}.{self._sealed}"
        record = log.encode(events, update_id) if events else b""
        update = Update(
            update_id,
            record,
            self.length,
            self._consumed,
            self.strikes,
            leaving,
            self.waiting if leaving == "queue" else 0,
        )
        self.discard()
        return update, events

    async def _send(self, update: Update, durably: bool) -> None:
        async def attempt() -> tuple[float, str, list[bytes]]:
            sent = time.monotonic()
            return sent, *await self._store.update(self._thread, self._worker, update, durably=durably)

        try:
            sent, status, inbox = await self._store.persist(self._thread, attempt, len(update.record))
        except IncurableError as error:
            self._refusal = error
            raise
        if status == "lost":
            self.lost = True
            return
        self._sending, self._stored, self.renewed, self.left = None, self._stored + 1, sent, status == "left"
        self.stored_strikes, self.handed_over = update.strikes, update.leaving == "hand_over"
        if update.record:
            self.length, self.last, self.size = self.length + 1, update.id, self.size + len(update.record)
        if inbox:
            self._offer(inbox)
