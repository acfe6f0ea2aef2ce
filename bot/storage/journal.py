"""A worker's end of the log.

Events are folded at once and collected here. `flush` stores them as one record. Whatever cannot be taken back, which is
a tool call or a post, waits for a flush first, and so also learns that the lease is still held.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace

from bot.storage.database import IncurableError
from bot.storage.threads import LEASE, Claim, Leaving, ThreadStore, Update, UpdateResult
from bot.thread.inputs import ThreadId
from pipelines import log
from pipelines.events import Event

_TRUSTED_FOR = LEASE * 0.7  # seconds after an update was sent, for which its success shows that the lease is held


class LeaseLostError(Exception):
    """Another worker has the thread now."""


class Journal:
    """Collects events and consumed inputs, and stores them in updates, one at a time and in order."""

    def __init__(
        self, store: ThreadStore, thread: ThreadId, claim: Claim, on_inbox: Callable[[list[bytes]], None]
    ) -> None:
        """Each update brings back what is in the inbox, which is passed to `on_inbox`."""
        self._store = store
        self._thread = thread
        self._worker = claim.holder
        self._on_inbox = on_inbox

        # What the next update will hold
        self.crashes = claim.crashes
        self.waiting = 0  # inputs that stay in the inbox when the thread joins the queue
        self._events: list[Event] = []
        self._consumed: list[str] = []
        self._first: list[Callable[[], Awaitable[bool]]] = []  # writes that must be made before it

        # The update that is on its way. It is kept until Redis answers, and is sent again unchanged.
        self._pending: Update | None = None
        self._pending_events: list[Event] = []
        self._updates_made = 0
        self._lock = asyncio.Lock()

        # What Redis has accepted
        self.length = claim.length
        self.last = claim.last
        self.stored_crashes = claim.crashes
        self.stored_bytes = 0
        self.renewed_at = time.monotonic()  # when the last accepted update was sent
        self.left_by: Leaving | None = None
        self.is_lost = False
        self._updates_stored = 0
        self._refusal: IncurableError | None = None

    @property
    def unstored(self) -> list[Event]:
        return [*self._pending_events, *self._events]

    def append(self, event: Event) -> None:
        self._events.append(event)

    def consume(self, input_id: str) -> None:
        """Call this with nothing awaited since the input's events were appended, so that one update holds both."""
        self._consumed.append(input_id)

    def write_first(self, write: Callable[[], Awaitable[bool]]) -> None:
        """Have something stored before any event that is appended from now on. It returns False if the lease is lost.

        It may be made more than once.
        """
        self._first.append(write)

    def discard(self) -> None:
        """Drop what has not been put in an update yet."""
        self._events = []
        self._consumed = []
        self._first = []

    async def flush(self, leaving: Leaving = "stay", *, durably: bool = False) -> None:
        """Store all that was appended, through any outage. On return, the lease was ours a moment ago."""
        needed = self._updates_made + 1  # the next update will do, whoever sends it
        async with self._lock:
            if durably or leaving != "stay":
                needed = self._updates_made + 1  # only an update of our own will do
            while not self.left_by and (self._updates_stored < needed or self._may_have_lapsed()):
                if self.is_lost:
                    raise LeaseLostError
                if self._refusal:
                    raise self._refusal
                try:
                    if self._first and not self._pending:
                        await self._write_next()
                    else:
                        await self._send(self._pending or self._make_update(leaving), durably=durably)
                except IncurableError as error:
                    self._refusal = error
                    raise
            if self.is_lost or (self.left_by and leaving == "stay"):
                raise LeaseLostError

    async def replace_refused(self, events: list[Event]) -> None:
        """Store these in place of the update that Redis refused, and hand the thread over to a new worker.

        The state holds events that will now never be stored, so this worker cannot go on.
        """
        async with self._lock:
            self.discard()
            refused = self._pending or self._make_update("hand_over")
            for event in events:
                event.at = round(time.time(), 3)
            await self._send(replace(refused, record=log.encode(events, refused.id), leaving="hand_over"))
            self.discard()

    def _may_have_lapsed(self) -> bool:
        """A process that was frozen may find Redis's answer waiting, long after it stopped being true."""
        return time.monotonic() - self.renewed_at > _TRUSTED_FOR

    async def _write_next(self) -> None:
        writes = self._first  # `discard` may replace the list meanwhile
        self.is_lost = not await writes[0]()
        del writes[0]

    def _make_update(self, leaving: Leaving) -> Update:
        self._updates_made += 1
        update_id = f"{self._worker}.{self._updates_made}"
        self._pending = Update(
            id=update_id,
            record=log.encode(self._events, update_id) if self._events else b"",
            length=self.length,
            consumed=self._consumed,
            crashes=self.crashes,
            leaving=leaving,
            waiting=self.waiting if leaving == "queue" else 0,
        )
        self._pending_events = self._events
        self.discard()
        return self._pending

    async def _send(self, update: Update, *, durably: bool = False) -> None:
        async def attempt() -> tuple[float, UpdateResult]:
            sent_at = time.monotonic()
            return sent_at, await self._store.update(self._thread, self._worker, update, durably=durably)

        sent_at, result = await self._store.persist(self._thread, attempt, len(update.record))
        if result.status == "lost":
            self.is_lost = True
            return

        self._pending = None
        self._pending_events = []
        self._updates_stored += 1
        self.renewed_at = sent_at
        self.stored_crashes = update.crashes
        if update.record:
            self.length += 1
            self.last = update.id
            self.stored_bytes += len(update.record)
        if result.status == "left":
            self.left_by = update.leaving
        if result.inbox:
            self._on_inbox(result.inbox)
