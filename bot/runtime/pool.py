"""This replica's workers: how an input reaches one, and how a thread that has lost its own gets another."""

import asyncio
import itertools
import time
from contextlib import suppress
from functools import partial

from cachetools import TTLCache
from redis.exceptions import ResponseError

from bot import observe
from bot.runtime.backlog import Backlog
from bot.runtime.lease import Lease
from bot.runtime.supervisor import Supervisor
from bot.runtime.tasks import BackgroundTasks
from bot.runtime.worker import WRITE_GRACE
from bot.storage.catalog import Catalog, Finding, watch_command
from bot.storage.database import OUTAGE, Command, IncurableError
from bot.storage.queue import RunQueue
from bot.storage.replicas import Replica
from bot.storage.threads import HANDED_OVER, LEASE, NOBODY, Claim, ThreadStore
from bot.thread.inputs import Click, Input, LateResult, Message, ThreadId, Trigger

# How full an inbox may be and still take an input of each kind. Stops and results must never go without.
MAX_BEFORE_MESSAGE = 50
MAX_BEFORE_CLICK = 200
MAX_BEFORE_OTHER = 5_000
SWEEP_BATCH = 500
LEAVE_UNREADABLE_FOR = 60  # seconds for which a thread in a newer format is left to other replicas


class WorkerPool:
    """Stores inputs, takes the leases that are free, and starts a worker for each."""

    def __init__(
        self, store: ThreadStore, catalog: Catalog, queue: RunQueue, replica: Replica, supervisor: Supervisor
    ) -> None:
        self._store = store
        self._catalog = catalog
        self._queue = queue
        self._replica = replica
        self._supervisor = supervisor
        self._worker_numbers = itertools.count(1)
        self._leases: dict[ThreadId, Lease] = {}
        self._unreadable = TTLCache[ThreadId, bool](100_000, LEAVE_UNREADABLE_FOR)
        self.tasks = BackgroundTasks()  # a drain waits for these
        self._starts = BackgroundTasks()  # a drain leaves these to the watchdog
        self._backlog = Backlog(partial(self._claim, given=None), self._starts)
        self.is_draining = False
        observe.WORKERS.set_function(lambda: len(self._leases))

    # Ways in which a thread gets a worker

    async def submit(self, thread: ThreadId, given: Input) -> Claim:
        """Store an input and see that it is heard. The watch comes first, so that no crash leaves it unheard."""
        watch = watch_command(thread)
        if thread.is_direct and isinstance(given, Message | Trigger):
            await self._catalog.note_direct(thread)
        opens_thread = isinstance(given, Message) and given.ts == thread.ts and thread not in self._leases
        if opens_thread and not self._backlog.take_turn():
            claim = await self._store.receive(thread, given, max_inputs=MAX_BEFORE_MESSAGE, first=watch)
            self._backlog.add(thread)
        else:
            claim = await self._claim(thread, given, first=watch)
        await self._store.wait_for_replication(thread)  # the work has begun, but Slack is told only after this
        return claim

    def forward(self, thread: ThreadId, given: Input, after: float = 0) -> None:
        """Submit an input in the background, through any outage, unless the thread has been forgotten."""
        self.tasks.spawn(self._forward(thread, given, after))

    async def wake(self, thread: ThreadId) -> None:
        """Start a parked thread, whose timer has gone off."""
        await self._catalog.watch(thread)
        await self._claim(thread, None, wake=True)

    async def start_queued(self, thread: ThreadId) -> None:
        """Start a thread that has been given a slot."""
        try:
            await self._claim(thread, None, wake=True)
        finally:
            if thread not in self._leases:
                self._queue.release(thread)

    async def sweep(self) -> None:
        """The watchdog: restart the watched threads whose lease has lapsed, and stop watching those that parked."""
        if due := await self._catalog.due(SWEEP_BATCH):
            findings = await asyncio.gather(*(self._look_at(thread, due_at) for thread, due_at in due))
            await self._catalog.record_findings(findings)

    def fetch_inputs(self, thread: ThreadId) -> None:
        """Another replica has stored an input for a thread that has its worker here."""
        if lease := self._leases.get(thread):
            lease.save_soon()

    async def drain(self) -> None:
        """Hand every thread over to other replicas, and take no more."""
        self.is_draining = True
        for lease in self._leases.values():
            lease.ask_to_hand_over()
        await self._starts.cancel()
        await self.tasks.wait(WRITE_GRACE + 3)

    async def _claim(
        self, thread: ThreadId, given: Input | None, *, wake: bool = False, first: Command | None = None
    ) -> Claim:
        """Store the input, if there is one, and get it to the thread's worker: a new one, ours, or another's."""
        lease = self._leases.get(thread)
        ours = lease.id if lease and lease.is_active else NOBODY
        can_work = not self.is_draining and thread not in self._unreadable
        candidate = f"{self._replica.id}.{next(self._worker_numbers)}" if can_work else ""
        claim = await self._store.receive(
            thread, given, candidate=candidate, ours=ours, max_inputs=_max_before(given), wake=wake, first=first
        )
        if can_work and claim.holder == candidate:
            self._start(Lease(self._store, thread, claim))
        elif lease and claim.holder == ours:
            lease.receive(claim.inbox)
        elif given and claim.holder:
            with suppress(*OUTAGE):  # the holder's next update, or the watchdog, would find the input too
                await self._notify(thread, claim.holder)
        return claim

    async def _notify(self, thread: ThreadId, holder: str) -> None:
        if holder == HANDED_OVER:
            await self._catalog.watch(thread, after=0)
        else:
            replica, _, _ = holder.partition(".")
            await self._replica.notify(replica, thread)

    async def _look_at(self, thread: ThreadId, due_at: float) -> Finding:
        lease = self._leases.get(thread)
        if (lease and lease.is_active) or thread in self._backlog:
            return Finding(thread, due_at, "working", time.time() + LEASE)
        try:
            claim = await self._claim(thread, None)
        except ResponseError as error:  # one damaged thread must not keep the watchdog from the others
            observe.logger.error("Redis refuses to open a thread", thread=str(thread), error=type(error).__name__)
            return Finding(thread, due_at, "working", time.time() + 2 * LEASE)
        if claim.holder:
            return Finding(thread, due_at, "working", time.time() + claim.lapses_in_ms / 1000)
        if claim.status == "unknown" or claim.status == "queued":
            return Finding(thread, due_at, claim.status)
        return Finding(thread, due_at, "parked")

    def _start(self, lease: Lease) -> None:
        self._leases[lease.thread] = lease
        if self.is_draining:  # the drain began while the lease was being taken
            lease.ask_to_hand_over()
        self.tasks.spawn(self._work(lease))

    async def _work(self, lease: Lease) -> None:
        thread = lease.thread
        try:
            worker = await self._supervisor.work(lease, self)
        finally:
            if self._leases.get(thread) is lease:
                del self._leases[thread]
                self._queue.release(thread)
        if lease.is_unreadable:
            self._unreadable[thread] = True
        if worker and lease.journal.left_by == "queue":
            await self._queue.join(thread, worker.admission.queued_at)
        elif lease.journal.left_by in ("hand_over", "crash"):
            with suppress(*OUTAGE):
                await self._catalog.watch(thread, after=0)
        if worker:
            await self._supervisor.see_out(worker, self)

    async def _forward(self, thread: ThreadId, given: Input, after: float) -> None:
        async def attempt() -> None:
            if await self._store.knows(thread):
                await self.submit(thread, given)

        await asyncio.sleep(after)
        try:
            await self._store.persist(thread, attempt, len(given.model_dump_json()))
        except IncurableError as error:
            observe.logger.error("Redis refuses an input", thread=str(thread), reason=str(error))
            if isinstance(given, LateResult) and (smaller := given.without_bulk()) != given:
                await self._forward(thread, smaller, after=0)


def _max_before(given: Input | None) -> int:
    if isinstance(given, Message):
        return MAX_BEFORE_MESSAGE
    return MAX_BEFORE_CLICK if isinstance(given, Click) else MAX_BEFORE_OTHER
