"""One thread, for as long as this process holds its lease: the driver, and the chores that run beside it."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from bot import observe
from bot.delivery.context import Chore, Desk
from bot.delivery.redraw import Redrawer, Status, StreamClearer
from bot.delivery.sender import CopySender, ProgressSender, Sender, ThreadSender
from bot.delivery.stream import Stream
from bot.runtime.gate import AttemptWatcher
from bot.runtime.host import ThreadHost
from bot.runtime.inbox import Inbox
from bot.runtime.listing import Listing
from bot.services import Services
from bot.slack.client import TIMEOUT, RefusedError, ThrottledError, UnclearError
from bot.storage.cache import Folded, catch_up
from bot.storage.database import OUTAGE, IncurableError, retry_through_outage
from bot.storage.journal import Journal, LeaseLostError
from bot.storage.threads import FAILED, LEASE, Leaving, Receipt
from bot.thread import events as t
from bot.thread.inputs import Input, Late, ThreadId
from bot.tools import remember as notes
from pipelines.engine.driver import Driver
from pipelines.events import Event, UserInterruptEvent
from pipelines.log import UnknownFormatError

RENEW_EVERY = LEASE / 4
WRITE_GRACE = 25  # seconds that a write gets on shutdown
MAX_STRIKES = 4
TRIAL = 60  # seconds for which one suspect may keep the next waiting
SET_ASIDE = (
    "I have set this thread aside, because working on it crashed me several times. Nothing more will run here. "
    "Please check any action that was under way, and start a new thread."
)
REFUSED = (
    ":warning: Redis refused to store this thread's last step, perhaps because a file or a result was too large. "
    "That step is lost, and the server's log has the error."
)


class Worker:
    def __init__(
        self,
        services: Services,
        thread: ThreadId,
        lease: Receipt,
        suspects: asyncio.Lock,
        forward: Callable[[ThreadId, Input, float], None],
        submit: Callable[[ThreadId, Input], Awaitable[object]],
    ) -> None:
        self.services, self.thread, self.id = services, thread, lease.holder
        self._lease, self._suspects, self._forward = lease, suspects, forward
        self._submit = submit
        self._folded = services.cache.take(thread)
        self.state = self._folded.state
        self.journal = Journal(services.store, thread, lease, self.offer)
        self.inbox = Inbox(self)
        self.inbox.resume(told=lease.queued)
        self.opened = False
        self.active = True  # until it begins to give up
        self._chores: list[Chore] = []
        self._busy: dict[object, asyncio.Task[None]] = {}
        self._wake = asyncio.Event()
        self._failure: BaseException | None = None
        self._unsaved = False
        self._leave_at: float | None = None
        self._leaving = False
        self._trial: asyncio.TimerHandle | None = None

    async def run(self) -> None:
        """Work until the thread is parked or handed over. Only an `UnknownFormatError` comes out of here."""
        try:
            self.offer(self._lease.inbox)
            self.launch(self._open())
            await self._work()
        except LeaseLostError:
            observe.logger.warning("lease lost", thread=str(self.thread))
            await self._give_up(None)
        except IncurableError as error:
            observe.logger.error("Redis refuses an update", thread=str(self.thread), reason=str(error))
            await self._end_refused_run()
        except UnknownFormatError:
            self.journal.strikes = self._lease.strikes
            await self._give_up("hand_over")
            raise
        except Exception as error:
            observe.logger.error("worker failed", thread=str(self.thread), **observe.fault(error))
            # Progress that is about to be discarded clears nobody, or the same result could crash it for ever.
            self.journal.strikes = self._lease.strikes + self._lease.after_crash
            await self._give_up("crash")
        finally:
            self._end_trial()
            self.active = False
            for task in self._busy.values():
                task.cancel()

    def offer(self, entries: list[bytes]) -> None:
        try:
            self.inbox.offer(entries)
        except UnknownFormatError as error:
            self._failure = error
        self.poke()

    def poke(self) -> None:
        self._wake.set()

    def fetch(self) -> None:
        """Another replica has put something in the inbox, which any update brings back."""
        self._unsaved = True
        self.poke()

    def made_progress(self) -> None:
        self.journal.strikes = 0
        self._unsaved = True

    def forward(self, entry: Input, after: float = 0) -> None:
        """Send something through the inbox, to whichever worker has the thread by then."""
        self._forward(self.thread, entry, after)

    async def submit(self, entry: Input) -> None:
        """Store an input that intake missed."""
        await self._submit(self.thread, entry)

    def launch(self, work: Coroutine[Any, Any, None], key: object = None) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._busy[key or task] = task
        task.add_done_callback(lambda _: self._ended(key or task))
        return task

    def hand_over(self) -> None:
        """Start nothing new, let writes finish, and leave the thread to another replica."""

        async def drain() -> None:
            if self.opened:
                await self.driver.drain(WRITE_GRACE)
            self._leave_at = time.time() + 0.5  # what is left to post may as well go from here

        self._leaving = True
        if self.opened:
            self.driver.halt()
        self.launch(drain())

    async def linger(self) -> None:
        """Wait for writes that were given up on but cannot be cancelled, since their results are still owed."""
        if self.opened:
            await self.driver.drain(None)

    async def recall_notes(self) -> None:
        self.host.brief(await notes.briefing(self.services, self.thread.channel))

    async def _open(self) -> None:
        lease, crashed = self._lease, self._lease.after_crash
        if crashed and not await self._survive():
            return
        if (self._folded.length, self._folded.last) != (lease.length, lease.last):
            self._folded = await retry_through_outage(lambda: catch_up(self.services.store, self.thread, self._folded))
        if self._folded.length != lease.length:
            raise LeaseLostError
        self.state = state = self._folded.state
        if crashed and lease.predecessor != FAILED and not lease.inbox and not self._runs_a_tool():
            self.made_progress()  # waiting for a model crashes nobody
        await self.inbox.load_groups(math.inf)
        restarted = crashed and await retry_through_outage(
            lambda: self.services.store.has_restarted(self.thread, lease)
        )

        config, registry = self.services.config, self.services.registry
        self.host = ThreadHost(self)
        self.driver = Driver(
            registry.participants[config.channel(self.thread.channel).entry or config.entry], state, self.host
        )
        if state.live:
            self.services.queue.occupy(self.thread)
            await self.recall_notes()
        if restarted:
            self.inbox.doubt_log()
        desk = Desk(
            self.thread,
            state,
            self.driver,
            self.services.slack,
            self.services.quota,
            self.services.people.groups,
            self.journal.flush,
            self.forward,
        )
        self.stream, known = Stream(desk), not lease.predecessor
        self._listing = Listing(self.services, self.thread, state, known=known)
        self._chores = [
            self.inbox,
            Status(desk, known=known),
            ThreadSender(desk, self.stream),
            CopySender(desk),
            ProgressSender(desk),
            Redrawer(desk, progress=False),
            Redrawer(desk, progress=True),
            StreamClearer(desk, self.stream),
            AttemptWatcher(self),
            self._listing,
        ]
        self.opened, self.driver.halted = True, self._leaving
        self.driver.advance()

    async def _survive(self) -> bool:
        """Count a crash against the thread before touching it. Suspects go one by one, so that blame is fair."""
        observe.TAKEOVERS.inc()
        if self.journal.strikes >= MAX_STRIKES:
            await self._set_aside()
            return False
        if self.journal.strikes >= 2:
            await self._suspects.acquire()
            self._trial = asyncio.get_running_loop().call_later(TRIAL, self._end_trial)
        self.journal.strikes += 1
        await self.journal.flush()
        return True

    def _end_trial(self) -> None:
        if trial := self._trial:
            self._trial = None
            trial.cancel()
            self._suspects.release()

    async def _set_aside(self) -> None:
        observe.logger.error("thread set aside", thread=str(self.thread))
        with suppress(*OUTAGE):
            await self.services.catalog.note(self.thread, [], "", [], [])
        await self._announce("aside", SET_ASIDE)
        await self.journal.flush("set_aside")

    async def _announce(self, key: str, text: str) -> None:
        """Say something in the thread, once, without the log."""
        while True:
            with suppress(ThrottledError, UnclearError):
                with suppress(RefusedError):
                    await self.services.slack.announce(self.thread.channel, key, text, self.thread.ts)
                return
            await asyncio.sleep(2)

    async def _end_refused_run(self) -> None:
        """Store the run's ending in place of what Redis refuses, with the results of writes but not their files."""
        self.active = False
        if self.opened:
            self.driver.halt()
        await self._stop_chores()
        leftovers = self.host.leftovers() if self.opened else []
        events: list[Event] = [
            each.result.model_copy(update={"files": []}) for each in leftovers if isinstance(each, Late)
        ]
        events += [t.Noticed(text=REFUSED), UserInterruptEvent(reason="because Redis refused to store its last step")]
        try:
            await self.journal.replace_refused(events)
        except IncurableError:
            await self._announce("refused", REFUSED)
        await self.linger()
        self._forward_leftovers()

    def _runs_a_tool(self) -> bool:
        calls = (call for reply in self.state.replies.values() for call in reply.batch.values())
        return any(call.stage == "running" and call.starts for call in calls)

    async def _work(self) -> None:
        loop, journal = asyncio.get_running_loop(), self.journal
        while not journal.left:
            self._wake.clear()
            if failure := self._failure or (self.opened and self.driver.failure):
                raise failure
            if self._trial and not journal.stored_strikes:
                self._end_trial()
            now, due = time.time(), self._start_chores()
            quiet = due is None and not self._busy and self.opened and self.driver.idle
            if self._leave_at and (quiet or now >= self._leave_at):
                await self._stop_chores()
                await journal.flush("hand_over")
            elif quiet and not self._leaving:
                await self._park()
            else:
                renew_in = journal.renewed + RENEW_EVERY - time.monotonic()
                if (self._unsaved or renew_in <= 0) and journal not in self._busy:
                    self._unsaved = False
                    self.launch(journal.flush(), journal)
                alarm = loop.call_later(min(max(renew_in, 0.1), (due or now + LEASE) - now), self.poke)
                await self._wake.wait()
                alarm.cancel()

    def _start_chores(self) -> float | None:
        """Start those that are due, and return when the next one is."""
        now, soonest = time.time(), None
        for chore in self._chores:
            if chore not in self._busy and (due := chore.due()) is not None:
                if due <= now:
                    self.launch(chore.run(), chore)
                elif soonest is None or due < soonest:
                    soonest = due
        return soonest

    def _ended(self, key: object) -> None:
        task = self._busy.pop(key)
        if not task.cancelled():
            self._failure = self._failure or task.exception()
        self.poke()

    async def _park(self) -> None:
        journal, folded = self.journal, self._folded
        if not await self._listing.set_timer():
            await asyncio.sleep(0.25)
        elif not self._wake.is_set():
            journal.strikes = 0
            journal.waiting = self.inbox.size
            await journal.flush("queue" if self.inbox.queued_at else "park")
            if journal.left and journal.length and not journal.unstored:
                self.services.cache.keep(
                    self.thread, Folded(self.state, journal.length, journal.last, folded.size + journal.size)
                )

    async def _stop_chores(self) -> None:
        """A post in flight is waited for: it could land after the next worker has looked for it."""
        posting = [task for chore, task in self._busy.items() if isinstance(chore, Sender)]
        self._chores = []
        for task in set(self._busy.values()).difference(posting):
            task.cancel()
        if posting:
            await asyncio.wait(posting, timeout=TIMEOUT)
        for task in posting:
            task.cancel()

    async def _give_up(self, leaving: Leaving | None) -> None:
        """Store nothing more. What happens in the world all the same goes to the next worker, through the inbox."""
        self.active = False
        if self.opened:
            self.driver.halt()
        self.journal.lost = self.journal.lost or leaving is None
        senders = [chore for chore in self._chores if isinstance(chore, Sender)]
        await self._stop_chores()
        self._forward_leftovers()
        if leaving:
            self.journal.discard()
            with suppress(LeaseLostError):
                await self.journal.flush(leaving)
        elif unsure := [sender for sender in senders if sender.lane in self.state.doubts]:
            await asyncio.sleep(1)  # a post that timed out during a freeze may still land, after the successor's
            await asyncio.gather(*(sender.run() for sender in unsure))
            self._forward_leftovers()
        await self.linger()
        self._forward_leftovers()

    def _forward_leftovers(self) -> None:
        for entry in self.host.leftovers() if self.opened else []:
            self.forward(entry)
