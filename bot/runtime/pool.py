"""This process's workers: how an input reaches one, and how a thread that has lost its own gets another."""

import asyncio
import itertools
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from redis.exceptions import ResponseError

from bot import observe
from bot.runtime.worker import WRITE_GRACE, Worker
from bot.services import Services
from bot.storage.database import OUTAGE, IncurableError
from bot.storage.threads import HANDED_OVER, LEASE, Receipt
from bot.thread.entries import Attempt
from bot.thread.inputs import Click, Input, Late, Message, ThreadId
from pipelines.log import UnknownFormatError

MAX_QUEUED = 50  # messages waiting in one thread; clicks have four times the room, and the rest never go without
SWEEP_BATCH = 500
_NOBODY = "nobody"


class Workers:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._replica = services.replica.id
        self._count = itertools.count(1)
        self._live: dict[ThreadId, Worker] = {}
        self._started: set[Worker] = set()  # the live ones, and those that only wait for a write's late result
        self._tasks: set[asyncio.Task[None]] = set()
        self._unreadable: dict[ThreadId, float] = {}  # left to a newer release, until then
        self._suspects = asyncio.Lock()
        self.draining = False
        observe.WORKERS.set_function(lambda: len(self._live))
        services.replica.on_input = self._on_input
        services.replica.is_running = self._is_running

    async def submit(self, thread: ThreadId, entry: Input) -> Receipt:
        """Store an input and see that it is heard. The watch comes first, so that no crash leaves it unheard."""
        await self._services.catalog.watch(thread)
        receipt = await self._claim(thread, entry)
        await self._services.store.replicated(thread)  # the work has begun, but Slack is told only after this
        return receipt

    async def wake(self, thread: ThreadId) -> None:
        await self._services.catalog.watch(thread)
        await self._claim(thread, None, wake=True)

    async def sweep(self) -> None:
        """Restart the watched threads whose lease has lapsed, and stop watching those that have parked."""
        catalog = self._services.catalog
        if due := await catalog.due(SWEEP_BATCH):
            verdicts = await asyncio.gather(*(self._look(thread) for thread, _ in due))
            await catalog.looked((*pair, verdict) for pair, verdict in zip(due, verdicts, strict=True))

    async def start_queued(self, thread: ThreadId) -> None:
        """Start a thread that has been given a place."""
        try:
            await self._claim(thread, None, wake=True)
        finally:
            if thread not in self._live:
                self._services.queue.release(thread)

    def _on_input(self, thread: ThreadId) -> None:
        if worker := self._live.get(thread):
            worker.fetch()

    def _is_running(self, thread: ThreadId, attempt: Attempt) -> bool:
        if self.draining:  # a function that cannot be cancelled goes on until the process exits
            return True
        workers = (worker for worker in self._started if worker.thread == thread and worker.opened)
        return any((attempt.call_id, attempt.number) in worker.driver.attempts for worker in workers)

    async def drain(self) -> None:
        self.draining = True
        for worker in list(self._live.values()):
            worker.hand_over()
        deadline = time.monotonic() + WRITE_GRACE + 3
        while self._tasks and time.monotonic() < deadline:  # a late result starts one more
            await asyncio.wait(self._tasks, timeout=deadline - time.monotonic())

    async def _look(self, thread: ThreadId) -> float | str:
        if (worker := self._live.get(thread)) and worker.active:
            return time.time() + LEASE
        try:
            receipt = await self._claim(thread, None)
        except ResponseError as error:  # one damaged thread must not keep the watchdog from the others
            observe.logger.error("Redis refuses to open a thread", thread=str(thread), error=type(error).__name__)
            return time.time() + 2 * LEASE
        if receipt.holder:
            return time.time() + receipt.lapses_in
        return receipt.status if receipt.status in ("unknown", "queued") else "parked"

    async def _claim(self, thread: ThreadId, entry: Input | None, *, wake: bool = False) -> Receipt:
        worker = self._live.get(thread)
        ours = worker.id if worker and worker.active else _NOBODY
        able = not self.draining and self._unreadable.get(thread, 0) < time.time()
        candidate = f"{self._replica}.{next(self._count)}" if able else ""
        most = MAX_QUEUED * (1 if isinstance(entry, Message) else 4 if isinstance(entry, Click) else 100)
        receipt = await self._services.store.receive(
            thread, entry, candidate=candidate, ours=ours, most=most, wake=wake
        )
        if able and receipt.holder == candidate:
            self._start(thread, receipt)
        elif worker and receipt.holder == ours:
            worker.offer(receipt.inbox)
        elif entry and receipt.holder:
            with suppress(*OUTAGE):  # the holder's next update, or the watchdog, would find it too
                await self._ring(thread, receipt.holder)
        return receipt

    async def _ring(self, thread: ThreadId, holder: str) -> None:
        if holder == HANDED_OVER:
            await self._services.catalog.watch(thread, after=0)
        else:
            await self._services.replica.notify(holder.partition(".")[0], thread)

    def _start(self, thread: ThreadId, lease: Receipt) -> None:
        worker = Worker(self._services, thread, lease, self._suspects, self._forward, self.submit)
        self._live[thread] = worker
        self._started.add(worker)
        self._track(self._run(worker))
        if self.draining:
            worker.hand_over()

    async def _run(self, worker: Worker) -> None:
        thread = worker.thread
        try:
            await worker.run()
        except UnknownFormatError as error:
            observe.logger.error("thread left to a newer release", thread=str(thread), reason=str(error))
            self._unreadable[thread] = time.time() + 60
        finally:
            if self._live.get(thread) is worker:
                del self._live[thread]
                self._services.queue.release(thread)
        if worker.inbox.queued_at:
            await self._services.queue.join(thread, worker.inbox.queued_at)
        if self.draining or worker.journal.strikes or worker.journal.handed_over or thread in self._unreadable:
            with suppress(*OUTAGE):
                await self._services.catalog.watch(thread, after=0)
        await worker.linger()
        self._started.discard(worker)

    def _forward(self, thread: ThreadId, entry: Input, after: float) -> None:
        store = self._services.store

        async def attempt() -> None:
            if await store.knows(thread):
                await self.submit(thread, entry)

        async def send() -> None:
            await asyncio.sleep(after)
            try:
                await store.persist(thread, attempt, len(entry.model_dump_json()))
            except IncurableError as error:
                observe.logger.error("Redis refuses an input", thread=str(thread), reason=str(error))
                if isinstance(entry, Late) and entry.result.files:
                    entry.result.files = []
                    entry.result.content = f"(Its files were too large to store.) {entry.result.content}"
                    self._forward(thread, entry, 0)

        self._track(send())

    def _track(self, work: Coroutine[Any, Any, None]) -> None:
        """Run something that a drain waits for."""
        task = self._services.spawn(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
