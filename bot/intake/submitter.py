"""Hands inputs from Slack to the pool, and answers those that are refused for a limit."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress

from cachetools import FIFOCache

from bot.runtime.pool import WorkerPool
from bot.runtime.tasks import BackgroundTasks
from bot.slack.client import Slack
from bot.slack.errors import SlackError
from bot.storage.database import OUTAGE
from bot.storage.threads import ThreadStore
from bot.thread.inputs import Click, Input, Message, Place, Stop, ThreadId

REMEMBERED = 512  # inputs, so that a mention's second event costs nothing
MAX_HELD = 1000  # stops; past that, reading the thread before its next write still finds them
HOLD_FOR = 86400  # seconds
TELL_FOR = 3600  # seconds for which a refusal is tried, through Slack's rate limits
_REFUSALS = {
    "full": "Too much is waiting in this thread. Please give me a moment, then try again.",
    "aside": "This thread was set aside after repeated crashes. Please start a new one.",
}


class Submitter:
    """The way in for every input that a listener has parsed."""

    def __init__(
        self, pool: WorkerPool, store: ThreadStore, slack: Slack, tasks: BackgroundTasks, asks_per_minute: int
    ) -> None:
        self._pool = pool
        self._store = store
        self._slack = slack
        self._tasks = tasks
        self._asks_per_minute = asks_per_minute
        self._minute = 0
        self._asks_this_minute = Counter[str]()
        self._submissions = FIFOCache[tuple[ThreadId, str], asyncio.Task[None]](REMEMBERED)
        self._held_stops: set[str] = set()
        self._being_told: set[tuple[str, str, str | None, str]] = set()

    async def submit(self, thread: ThreadId, given: Input) -> None:
        """Store an input. A second delivery of it waits for the first, unless that failed."""
        task = self._submissions.get((thread, given.id))
        if not task or _has_failed(task):
            task = asyncio.create_task(self._store_or_refuse(thread, given))
            self._submissions[thread, given.id] = task
        await asyncio.shield(task)

    async def submit_if_known(self, thread: ThreadId, given: Input) -> None:
        """Store an input only if the bot has been asked in its thread."""
        if await self._store.knows(thread):
            await self.submit(thread, given)

    async def hold_if_stop(self, given: Input, store: Callable[[], Awaitable[None]]) -> None:
        """Call `store`. If that fails for a stop, keep the stop in memory and go on trying, but raise all the same."""
        try:
            await store()
        except (*OUTAGE, SlackError):
            if isinstance(given, Stop) and not self.is_held(given) and len(self._held_stops) < MAX_HELD:
                self._held_stops.add(given.id)
                self._tasks.spawn(self._keep_trying(given, store))
            raise

    def is_held(self, given: Input) -> bool:
        return given.id in self._held_stops

    def tell(self, user: str, place: Place | None, text: str) -> None:
        """Say it privately, unless the same words are still on their way to the same place."""
        if not place:
            return
        message = user, place.channel, place.thread_ts, text
        if message not in self._being_told:
            self._being_told.add(message)
            task = self._tasks.spawn(self._slack.tell(*message, retry_for=TELL_FOR))
            task.add_done_callback(lambda _: self._being_told.discard(message))

    async def _keep_trying(self, stop: Stop, store: Callable[[], Awaitable[None]]) -> None:
        deadline = time.monotonic() + HOLD_FOR
        while time.monotonic() < deadline:
            await asyncio.sleep(0.25)
            with suppress(*OUTAGE, SlackError):
                await store()
                break
        self._held_stops.discard(stop.id)

    async def _store_or_refuse(self, thread: ThreadId, given: Input) -> None:
        user = given.user if isinstance(given, Message) else ""
        asks = self._current_asks()
        if user and asks[user] >= self._asks_per_minute:
            text = f"You have sent me over {self._asks_per_minute} messages in a minute. Please slow down."
            self._tell_sender(thread, given, text)
            return
        asks[user] += 1
        try:
            claim = await self._pool.submit(thread, given)
        except OUTAGE:
            asks[user] -= 1  # Slack will send it again, and its retries must not use up the person's limit
            raise
        if claim.status == "aside" and isinstance(given, Message) and not given.direct:
            return  # people may go on talking in such a thread
        if claim.status in _REFUSALS:
            self._tell_sender(thread, given, _REFUSALS[claim.status])

    def _tell_sender(self, thread: ThreadId, given: Input, text: str) -> None:
        if isinstance(given, Message) and given.user:
            self.tell(given.user, Place.of_message(thread, given.ts), text)
        elif isinstance(given, Click | Stop):
            self.tell(given.user, given.place, text)

    def _current_asks(self) -> Counter[str]:
        """How many messages each user has sent in this minute."""
        minute = int(time.monotonic() // 60)
        if minute != self._minute:
            self._minute = minute
            self._asks_this_minute = Counter()
        return self._asks_this_minute


def _has_failed(task: asyncio.Task[None]) -> bool:
    return task.done() and (task.cancelled() or task.exception() is not None)
