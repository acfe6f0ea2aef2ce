"""The life of one lease: fold the log, build a worker, run it, and clear up however it ends.

    Ending                What is stored                        Who goes on
    --------------------  ------------------------------------  --------------------------------------------
    parked or queued      everything                            whoever gets the thread's next input or turn
    handed over           everything                            another replica, at once
    lease lost            nothing more                          the worker that took it
    exception             only that it crashed                  a new worker, until it is set aside
    unknown format        nothing                               a replica of a newer release
    refused by Redis      the run's end, in place of its step   a new worker
    process killed        nothing more                          another replica, once the lease has lapsed

Where events are not stored, the results of writes and any doubled posts among them go to the next worker, as inputs.
They are sent whenever more may have come to light. That is safe, because an inbox takes each input's id only once.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from bot import observe
from bot.runtime.attempts import LocalAttempts
from bot.runtime.crashes import CrashGuard, is_innocent, say_without_log
from bot.runtime.factory import WorkerFactory
from bot.runtime.lease import Lease
from bot.runtime.restores import may_have_lost_events
from bot.runtime.sink import InputSink
from bot.runtime.worker import Worker
from bot.slack.client import Slack
from bot.storage.cache import QUICK_TO_FOLD, Folded, StateCache, fold_log
from bot.storage.database import IncurableError, retry_through_outage
from bot.storage.journal import LeaseLostError
from bot.storage.threads import Leaving, ThreadStore
from bot.thread import events as t
from bot.thread.inputs import LateResult
from pipelines.events import Event, UserInterruptEvent
from pipelines.log import UnknownFormatError

REFUSED = (
    ":warning: Redis refused to store this thread's last step, perhaps because a file or a result was too large. "
    "That step is lost, and the server's log has the error."
)


@dataclass(kw_only=True, frozen=True)
class Supervisor:
    """Works on a thread under a lease that the pool has taken."""

    store: ThreadStore
    cache: StateCache
    slack: Slack
    crash_guard: CrashGuard
    factory: WorkerFactory
    attempts: LocalAttempts
    on_lease_left: Callable[[Lease], None] | None = None  # called once a worker's last update is stored

    async def work(self, lease: Lease, sink: InputSink) -> Worker | None:
        """Returns the worker, if one was built, once the lease is given up. It must then be passed to `see_out`."""
        worker = None
        try:
            if opened := await self._open_while_renewing(lease, sink):
                worker, folded = opened
                self.attempts.add(lease.thread, worker.host.driver)
                await worker.run()
                self._cache_if_parked(lease, folded)
        except Exception as error:
            await self._give_up(lease, worker, sink, error)
        finally:
            lease.is_active = False
            lease.cancel_tasks()
        if self.on_lease_left and lease.journal.left_by:
            self.on_lease_left(lease)
        return worker

    async def see_out(self, worker: Worker, sink: InputSink) -> None:
        """Wait for writes that could not be cancelled, since their results are still owed."""
        await worker.host.driver.drain(None)
        self.attempts.remove(worker.host.driver)
        _forward_unstored(worker, sink)

    # Opening

    async def _open_while_renewing(self, lease: Lease, sink: InputSink) -> tuple[Worker, Folded] | None:
        """Opening can take longer than a lease lasts, with a long log or while Slack is not answering."""
        opening = lease.launch(self._open(lease, sink))
        while not opening.done():
            lease.check()
            if lease.must_hand_over:
                lease.cancel_tasks()
                await lease.journal.flush("hand_over")
                return None
            await lease.wait()
        return opening.result()

    async def _open(self, lease: Lease, sink: InputSink) -> tuple[Worker, Folded] | None:
        claim = lease.claim
        if claim.is_after_crash and not await self.crash_guard.admit(lease):
            return None
        folded = await self._fold(lease)
        if claim.is_after_crash and is_innocent(lease, folded.state):
            lease.note_progress()
        doubt_log = await may_have_lost_events(lease, folded.state, self.store, self.slack)
        return await self.factory.build(lease, folded.state, sink, doubt_log=doubt_log), folded

    async def _fold(self, lease: Lease) -> Folded:
        cached = self.cache.take(lease.thread)
        if (cached.length, cached.last) == (lease.claim.length, lease.claim.last):
            return cached
        folded = await retry_through_outage(lambda: fold_log(self.store, lease.thread, cached))
        if folded.length != lease.claim.length:
            raise LeaseLostError
        return folded

    # Leaving

    def _cache_if_parked(self, lease: Lease, folded: Folded) -> None:
        journal = lease.journal
        size = folded.size + journal.stored_bytes
        # Most threads end after one run and are never heard from again.
        is_worth_keeping = folded.state.live is not None or size > QUICK_TO_FOLD
        if is_worth_keeping and journal.left_by in ("park", "queue") and journal.length and not journal.unstored:
            self.cache.keep(lease.thread, Folded(folded.state, journal.length, journal.last, size))

    async def _give_up(self, lease: Lease, worker: Worker | None, sink: InputSink, error: Exception) -> None:
        lease.is_active = False
        lease.is_unreadable = isinstance(error, UnknownFormatError)
        lease.journal.is_lost = lease.journal.is_lost or isinstance(error, LeaseLostError)
        if worker:
            await worker.stop()
        lease.cancel_tasks()

        thread = str(lease.thread)
        match error:
            case IncurableError():
                observe.logger.error("Redis refuses an update", thread=thread, reason=str(error))
                await self._end_refused_run(lease, worker)
            case LeaseLostError():
                observe.logger.warning("lease lost", thread=thread)
                await _hand_on_after_loss(worker, sink)
            case UnknownFormatError():
                observe.logger.error("thread left to a newer release", thread=thread, reason=str(error))
                _forward_unstored(worker, sink)
                await _leave(lease, "hand_over", crashes=lease.claim.crashes)
            case _:
                observe.logger.error("worker failed", thread=thread, **observe.fault(error))
                _forward_unstored(worker, sink)
                # Progress that is being discarded must not clear the count, or one result could crash workers for ever.
                await _leave(lease, "crash", crashes=lease.claim.crashes + int(lease.claim.is_after_crash))

    async def _end_refused_run(self, lease: Lease, worker: Worker | None) -> None:
        """Store the run's ending in place of what Redis refuses, with the results of writes but not their files."""
        events: list[Event] = []
        for fact in worker.host.unstored_facts() if worker else []:
            if isinstance(fact, LateResult):
                events.append(fact.without_bulk().result)
        events.append(t.NoticeAdded(text=REFUSED))
        events.append(UserInterruptEvent(reason="because Redis refused to store its last step"))
        try:
            await lease.journal.replace_refused(events)
        except IncurableError:
            await say_without_log(self.slack, lease.thread, "refused", REFUSED)


async def _leave(lease: Lease, leaving: Leaving, crashes: int) -> None:
    """Give the lease up without storing any more events."""
    lease.journal.crashes = crashes
    lease.journal.discard()
    with suppress(LeaseLostError, IncurableError):
        await lease.journal.flush(leaving)


async def _hand_on_after_loss(worker: Worker | None, sink: InputSink) -> None:
    """Results go at once. Finding a doubled post takes a while, so that follows."""
    if worker:
        _forward_unstored(worker, sink)
        await worker.look_for_unconfirmed_posts()
        _forward_unstored(worker, sink)


def _forward_unstored(worker: Worker | None, sink: InputSink) -> None:
    if worker:
        for fact in worker.host.unstored_facts():
            sink.forward(worker.lease.thread, fact)
