"""This process's workers: how an input reaches one, and how a thread that has lost its own gets another."""

import asyncio
import itertools
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from bot import observe
from bot.database import OUTAGE, SHARED, TIMEOUT, patiently
from bot.services import Services
from bot.threads.inputs import Click, Input, Message, ThreadId
from bot.threads.store import HANDED_OVER, LEASE, Receipt
from bot.threads.worker import WRITE_GRACE, Worker
from pipelines.log import UnknownFormatError

MOST_QUEUED = 50  # messages waiting in one thread; clicks have four times the room, and the rest never go without
SWEEP_BATCH = 500
_NOBODY = "nobody"


class Workers:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._replica = services.replica
        self._count = itertools.count(1)
        self._live: dict[ThreadId, Worker] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._unreadable: dict[ThreadId, float] = {}  # left to a newer release, until then
        self._suspects = asyncio.Lock()
        self.draining = False
        observe.WORKERS.set_function(lambda: len(self._live))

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

    async def listen(self) -> None:
        """Hear at once of inputs that other replicas store for this one's threads."""
        while True:
            try:
                if found := await self._services.database.call("BLPOP", _bell(self._replica), 5, patience=5 + TIMEOUT):
                    worker = self._live.get(ThreadId.parse(found[1].decode()))
                    if worker:
                        worker.fetch()
            except OUTAGE:
                await asyncio.sleep(0.25)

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
        receipt = await self._claim(thread, None)
        if receipt.holder:
            return time.time() + receipt.lapses_in
        return "unknown" if receipt.status == "unknown" else "parked"

    async def _claim(self, thread: ThreadId, entry: Input | None, *, wake: bool = False) -> Receipt:
        worker = self._live.get(thread)
        ours = worker.id if worker and worker.active else _NOBODY
        able = not self.draining and self._unreadable.get(thread, 0) < time.time()
        candidate = f"{self._replica}.{next(self._count)}" if able else ""
        most = MOST_QUEUED * (1 if isinstance(entry, Message) else 4 if isinstance(entry, Click) else 100)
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
            return
        database, bell = self._services.database, _bell(holder.partition(".")[0])
        await database.call("RPUSH", bell, str(thread))
        await database.call("EXPIRE", bell, 60)

    def _start(self, thread: ThreadId, lease: Receipt) -> None:
        worker = self._live[thread] = Worker(self._services, thread, lease, self._suspects, self._forward)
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
        if self.draining or worker.journal.strikes or thread in self._unreadable:
            with suppress(*OUTAGE):
                await self._services.catalog.watch(thread, after=0)
        await worker.linger()

    def _forward(self, thread: ThreadId, entry: Input, after: float) -> None:
        async def attempt() -> None:
            if await self._services.store.knows(thread):
                await self.submit(thread, entry)

        async def send() -> None:
            await asyncio.sleep(after)
            await patiently(attempt)

        self._track(send())

    def _track(self, work: Coroutine[Any, Any, None]) -> None:
        """Run something that a drain waits for."""
        task = self._services.spawn(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


def _bell(replica: str) -> str:
    return f"{SHARED}:bell:{replica}"
