"""A worker carries one thread forward for as long as this replica holds its lease.

The driver runs the agents by itself. Beside it run the *background jobs*, which take inputs, update cards and deliver
to Slack. The worker's loop starts each job whenever it is due. When no job is due and the driver is idle, the worker
parks the thread and ends.
"""

import asyncio
import math
import time
from dataclasses import dataclass, field
from typing import Protocol

from bot.delivery.sender import Sender
from bot.runtime.admission import Admission
from bot.runtime.catalog_updater import CatalogUpdater
from bot.runtime.host import ThreadHost
from bot.runtime.lease import Lease
from bot.slack.client import TIMEOUT

WRITE_GRACE = 25  # seconds that a write gets on shutdown
LAST_POSTS = 0.5  # seconds after that, in which what is left to post may as well go from here


class BackgroundJob(Protocol):
    """Work that runs beside the driver. One job never runs twice at once."""

    def due(self) -> float | None:
        """The time at which it next has something to do, if it has anything."""

    async def run(self) -> None: ...


@dataclass(kw_only=True, eq=False)
class Worker:
    """One thread's driver and jobs. `factory.py` builds it, and `supervisor.py` deals with its failures."""

    lease: Lease
    host: ThreadHost
    jobs: list[BackgroundJob]
    admission: Admission
    catalog_updater: CatalogUpdater
    _running: dict[BackgroundJob, asyncio.Task[None]] = field(default_factory=dict)

    async def run(self) -> None:
        """Work until the thread is parked, queued or handed over."""
        lease = self.lease
        self.host.driver.halted = lease.must_hand_over
        self.host.driver.advance()
        while not lease.journal.left_by:
            if lease.must_hand_over:
                await self._hand_over()
            elif not await self._work():
                await self._park()

    async def _work(self, until: float = math.inf) -> bool:
        """Start the jobs that are due, and wait for something to happen. Returns False if nothing is left to do."""
        driver = self.host.driver
        self.lease.check()
        if driver.failure:
            raise driver.failure
        next_due = self._start_due_jobs()
        if next_due == math.inf and not self.lease.is_busy and driver.idle:
            return False
        await self.lease.wait(min(next_due, until))
        return True

    def _start_due_jobs(self) -> float:
        """Returns when the next of the others is due."""
        now = time.time()
        next_due = math.inf
        for job in self.jobs:
            if job in self._running and not self._running[job].done():
                continue
            due = job.due()
            if due is None:
                continue
            if due <= now:
                self._running[job] = self.lease.launch(job.run())
            else:
                next_due = min(next_due, due)
        return next_due

    async def _park(self) -> None:
        """Give the lease back, unless something comes up meanwhile."""
        journal = self.lease.journal
        if not await self.catalog_updater.set_timer():
            await asyncio.sleep(0.25)
        elif not self.lease.was_woken:
            journal.crashes = 0
            journal.waiting = len(self.lease.inbox.waiting)
            await journal.flush("queue" if self.admission.queued_at else "park")

    async def _hand_over(self) -> None:
        """Start nothing new, let writes finish, and leave the thread to another replica."""
        self.host.driver.halt()
        writes = self.lease.launch(self.host.driver.drain(WRITE_GRACE))
        while not writes.done():
            await self._work()
        deadline = time.time() + LAST_POSTS
        while time.time() < deadline and await self._work(until=deadline):
            pass
        await self.stop()
        await self.lease.journal.flush("hand_over")

    async def stop(self) -> None:
        """End the jobs. A post in flight is waited for, since it could land after the next worker has looked for it."""
        self.host.driver.halt()
        posting = {task for job, task in self._running.items() if isinstance(job, Sender) and not task.done()}
        self.lease.cancel_tasks(but=posting)
        if posting:
            await asyncio.wait(posting, timeout=TIMEOUT)
        self.lease.cancel_tasks()

    async def look_for_unconfirmed_posts(self) -> None:
        """After the lease was lost, find any post of ours that landed beside the next worker's."""
        senders = [job for job in self.jobs if isinstance(job, Sender) and job.has_unconfirmed_post]
        if senders:
            await asyncio.sleep(1)  # a post that timed out during a freeze may still be on its way
            await asyncio.gather(*(sender.run() for sender in senders))
