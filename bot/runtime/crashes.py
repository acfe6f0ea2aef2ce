"""Keeps a thread that crashes its workers from taking every other thread down with it.

A crash is counted against a thread before it is touched again, and the count is cleared as soon as the thread makes
progress. A process that dies takes many threads with it, so from the third crash they resume one at a time, and only
the guilty one goes on counting. After five it is set aside.
"""

import asyncio
import time
from contextlib import suppress

from bot import observe
from bot.runtime.lease import Lease
from bot.runtime.tasks import BackgroundTasks
from bot.slack.client import Slack
from bot.slack.errors import RefusedError, ThrottledError, UnclearError
from bot.storage.catalog import Catalog
from bot.storage.database import OUTAGE
from bot.storage.threads import FAILED
from bot.thread.inputs import ThreadId
from bot.thread.state import ThreadState

ONE_AT_A_TIME_FROM = 3  # crashes
SET_ASIDE_AT = 5
LONGEST_TURN = 60  # seconds for which one thread may keep the next waiting
SET_ASIDE = (
    "I have set this thread aside, because working on it crashed me several times. Nothing more will run here. "
    "Please check any action that was under way, and start a new thread."
)


class CrashGuard:
    """Decides whether, and when, a thread is resumed after its worker was lost."""

    def __init__(self, slack: Slack, catalog: Catalog, tasks: BackgroundTasks) -> None:
        self._slack = slack
        self._catalog = catalog
        self._tasks = tasks
        self._turn = asyncio.Lock()

    async def admit(self, lease: Lease) -> bool:
        """Count the crash. Returns False if the thread has been set aside."""
        observe.TAKEOVERS.inc()
        journal = lease.journal
        crashes = journal.crashes + 1
        if crashes >= SET_ASIDE_AT:
            await self._set_aside(lease)
            return False
        if crashes >= ONE_AT_A_TIME_FROM:
            await self._turn.acquire()
            self._tasks.spawn(self._hold_turn(lease))
        journal.crashes = crashes
        await journal.flush()
        return True

    async def _hold_turn(self, lease: Lease) -> None:
        deadline = time.monotonic() + LONGEST_TURN
        try:
            while lease.is_active and lease.journal.stored_crashes and time.monotonic() < deadline:
                await asyncio.sleep(0.02)
        finally:
            self._turn.release()

    async def _set_aside(self, lease: Lease) -> None:
        observe.logger.error("thread set aside", thread=str(lease.thread))
        with suppress(*OUTAGE):
            await self._catalog.record(lease.thread, cards=[])
        await say_without_log(self._slack, lease.thread, "aside", SET_ASIDE)
        await lease.journal.flush("set_aside")


def is_innocent(lease: Lease, state: ThreadState) -> bool:
    """Whether the thread was only waiting for Claude or a person, and so cannot have caused the crash."""
    if lease.claim.predecessor == FAILED or lease.claim.inbox:
        return False
    calls = (call for reply in state.replies.values() for call in reply.batch.values())
    return not any(call.stage == "running" and call.starts for call in calls)


async def say_without_log(slack: Slack, thread: ThreadId, key: str, text: str) -> None:
    """Post once in a thread whose log cannot be used, however long Slack takes to accept or refuse it."""
    while True:
        try:
            await slack.announce(thread.channel, key, text, thread.ts)
            return
        except RefusedError:
            return
        except (ThrottledError, UnclearError):
            await asyncio.sleep(2)
