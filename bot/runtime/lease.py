"""This replica's hold on one thread. `storage/threads.py` says how the lease works in Redis."""

import asyncio
import math
import time
from collections.abc import Coroutine
from typing import Any, TypeVar

from bot.runtime.inbox import Inbox
from bot.storage.journal import Journal
from bot.storage.threads import LEASE, Claim, ThreadStore
from bot.thread.inputs import ThreadId
from pipelines.log import UnknownFormatError

RENEW_EVERY = LEASE / 4
_LONGEST_WAIT = 10  # seconds after which the loop looks at its jobs, even if nothing has woken it
_Result = TypeVar("_Result")


class Lease:
    """Holds the thread's journal and inbox, and the tasks that work on them.

    Whoever works under the lease goes round a loop: `check`, start what is due, and `wait`. Waiting renews the lease.
    """

    def __init__(self, store: ThreadStore, thread: ThreadId, claim: Claim) -> None:
        self.thread = thread
        self.id = claim.holder
        self.claim = claim
        self.inbox = Inbox()
        self.journal = Journal(store, thread, claim, on_inbox=self.receive)
        self.is_active = True  # until it begins to be given up
        self.must_hand_over = False
        self.is_unreadable = False  # the thread turned out to need a newer release
        self._tasks: set[asyncio.Task[Any]] = set()
        self._failure: BaseException | None = None
        self._woken = asyncio.Event()
        self._must_save = False
        self._saving: asyncio.Task[None] | None = None
        self._renewing: asyncio.Task[None] | None = None
        self._next_renewal: asyncio.TimerHandle | None = None
        self._is_waiting = False
        self.receive(claim.inbox)

    # News from outside the loop

    def wake(self) -> None:
        self._woken.set()

    def receive(self, entries: list[bytes]) -> None:
        """Take what is now in the inbox in Redis."""
        try:
            self.inbox.add(entries)
        except UnknownFormatError as error:
            self._failure = error
        self.wake()

    def save_soon(self) -> None:
        """Have an update sent, without waiting for it. Its answer also brings any new inputs."""
        self._must_save = True
        self.wake()

    def note_progress(self) -> None:
        """The thread has got further, so any earlier crashes no longer count against it."""
        self.journal.crashes = 0
        self.save_soon()

    def ask_to_hand_over(self) -> None:
        self.must_hand_over = True
        self.wake()

    # The loop

    @property
    def was_woken(self) -> bool:
        """Whether anything has happened since the last `check`."""
        return self._woken.is_set()

    @property
    def is_busy(self) -> bool:
        return bool(self._tasks)

    def check(self) -> None:
        """Begin a turn of the loop. This raises whatever a task has failed with."""
        self._woken.clear()
        if self._failure:
            raise self._failure

    def launch(self, work: Coroutine[Any, Any, _Result]) -> asyncio.Task[_Result]:
        """Start a task. Its end wakes the loop."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)
        return task

    async def wait(self, until: float = math.inf) -> None:
        """Sleep until something happens, or until that time, and keep the lease renewed meanwhile."""
        if self._must_save and self._saving not in self._tasks:
            self._must_save = False
            self._saving = self.launch(self.journal.flush())
        self._is_waiting = True
        if not self._next_renewal:
            self._renew_if_due()
        alarm = asyncio.get_running_loop().call_later(min(until - time.time(), _LONGEST_WAIT), self.wake)
        try:
            await self._woken.wait()
        finally:
            self._is_waiting = False
            alarm.cancel()

    def _renew_if_due(self) -> None:
        """A renewal does not wake the loop, which would ask every job whether it is due, for each waiting thread."""
        self._next_renewal = None
        if not self._is_waiting:
            return
        seconds = self.journal.renewed_at + RENEW_EVERY - time.monotonic()
        if seconds <= 0:
            seconds = RENEW_EVERY
            if not self._renewing:
                self._renewing = asyncio.create_task(self.journal.flush())
                self._renewing.add_done_callback(self._on_renewed)
        self._next_renewal = asyncio.get_running_loop().call_later(seconds, self._renew_if_due)

    def _on_renewed(self, task: asyncio.Task[None]) -> None:
        self._renewing = None
        if not task.cancelled() and task.exception():
            self._on_task_done(task)

    def cancel_tasks(self, *, but: set[asyncio.Task[Any]] | None = None) -> None:
        for task in self._tasks - (but or set()):
            task.cancel()
        if self._renewing:
            self._renewing.cancel()

    def _on_task_done(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            self._failure = self._failure or task.exception()
        self.wake()
