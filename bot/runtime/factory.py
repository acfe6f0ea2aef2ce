"""Builds a worker for a thread, and hands each of its parts what that part needs."""

import math
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from bot.config.schema import Config
from bot.context.direct import DirectHistory
from bot.context.instructions import channel_instructions
from bot.context.people import People
from bot.delivery.context import DeliveryContext
from bot.delivery.copy_sender import CopySender
from bot.delivery.progress_sender import ProgressSender
from bot.delivery.redraw import Redrawer
from bot.delivery.status import StatusUpdater
from bot.delivery.stream import LiveText, Stream, StreamClearer
from bot.delivery.thread_sender import ThreadSender
from bot.runtime.admission import Admission
from bot.runtime.asides import AsideJob
from bot.runtime.caps import CapKeeper, ShareReturner
from bot.runtime.card_jobs import AttemptWatcher, CardPreparer, CardUpdater
from bot.runtime.catalog_updater import CatalogUpdater
from bot.runtime.facts import FactSource
from bot.runtime.gate import Gate
from bot.runtime.host import ThreadHost
from bot.runtime.input_handler import InputHandler
from bot.runtime.input_jobs import InputJob, StopJob
from bot.runtime.lease import Lease
from bot.runtime.meter import Meter
from bot.runtime.previews import PreviewRunner
from bot.runtime.registry import Registry
from bot.runtime.sink import InputSink
from bot.runtime.tasks import BackgroundTasks
from bot.runtime.worker import BackgroundJob, Worker
from bot.slack.client import Slack
from bot.storage.caps import CapLedger
from bot.storage.catalog import Catalog
from bot.storage.data import DataStore
from bot.storage.database import Database
from bot.storage.items import NoteStore
from bot.storage.queue import RunQueue
from bot.storage.quota import Quota
from bot.storage.replicas import Replica
from bot.storage.spend import SpendLedger
from bot.thread import events as t
from bot.thread.inputs import Place
from bot.thread.state import ThreadState

if TYPE_CHECKING:
    from bot.workspaces.service import Workspaces


@dataclass(kw_only=True, frozen=True)
class WorkerFactory:
    """Holds what all workers share. Nothing but the factory sees all of it."""

    config: Config
    registry: Registry
    slack: Slack
    people: People
    direct_history: DirectHistory
    database: Database
    workspaces: "Workspaces | None"
    catalog: Catalog
    notes: NoteStore
    quota: Quota
    ledger: SpendLedger
    cap_ledger: CapLedger
    queue: RunQueue
    replica: Replica
    tasks: BackgroundTasks

    async def build(self, lease: Lease, state: ThreadState, sink: InputSink, *, doubt_log: bool) -> Worker:
        """A worker that is ready to run. `doubt_log` says that the log may have lost its end."""
        thread = lease.thread
        entry = self.config.entry_in(thread.channel)
        was_parked = not lease.claim.predecessor
        facts = FactSource(self.config, thread.channel, state, self.people, self.registry.tool)
        await facts.load_groups(age=math.inf)
        live_text = LiveText()
        previews = PreviewRunner(thread=thread, state=state, facts=facts, secrets=self.registry.secrets)
        caps = CapKeeper(state=state, facts=facts, ledger=self.cap_ledger, journal=lease.journal)
        gate = Gate(
            thread=thread,
            state=state,
            inbox=lease.inbox,
            facts=facts,
            replica=self.replica,
            slack=self.slack,
            sink=sink,
            previews=previews,
            caps=caps,
        )
        host = self._host(lease, state, facts, gate, live_text, sink)
        if not was_parked:
            await host.data.delete_leftovers()
        await host.data.note_expiry()
        if self.workspaces:
            self._lend_workspaces(self.workspaces, lease, host)
        if state.live:
            self.queue.occupy(thread)
            await host.load_instructions()
            if doubt_log:
                host.driver.append(t.LogDoubted())

        admission = Admission(thread, self.queue, lease.inbox, self._tell, announced=lease.claim.queued)
        cards = CardUpdater(state, host.driver, facts, lease.inbox)
        handler = InputHandler(
            thread=thread,
            state=state,
            driver=host.driver,
            host=host,
            inbox=lease.inbox,
            facts=facts,
            cards=cards,
            admission=admission,
            timezone=self.config.timezone,
            slack=self.slack,
            people=self.people,
            direct_history=self.direct_history,
            quota=self.quota,
            tasks=self.tasks,
            sink=sink,
            doubted_inputs={given.id for given in lease.inbox.waiting} if doubt_log else set(),
        )
        stops = StopJob(lease, handler)
        catalog_updater = CatalogUpdater(self.catalog, thread, state, was_parked=was_parked)
        jobs: list[BackgroundJob] = [
            InputJob(lease, handler, stops, admission),
            stops,
            CardPreparer(state, host.driver, facts, previews, caps),
            cards,
            AsideJob(state=state, host=host, facts=facts, registry=self.registry, entry=entry),
            ShareReturner(state, caps, host.driver.send),
            *self._delivery_jobs(lease, host, live_text, sink, was_parked=was_parked),
            AttemptWatcher(thread, state, host.driver, self.replica),
            catalog_updater,
        ]
        if self.registry.sign_ins:
            from bot.oauth.reminder import SignInReminder

            jobs.append(SignInReminder(self.config, entry, self.registry.sign_ins, state, host.driver))
        return Worker(lease=lease, host=host, jobs=jobs, admission=admission, catalog_updater=catalog_updater)

    def _host(
        self, lease: Lease, state: ThreadState, facts: FactSource, gate: Gate, live_text: LiveText, sink: InputSink
    ) -> ThreadHost:
        thread = lease.thread
        return ThreadHost(
            entry=self.registry.participants[self.config.entry_in(thread.channel)],
            state=state,
            lease=lease,
            data_store=DataStore(self.database, thread, lease.id),
            facts=facts,
            gate=gate,
            meter=Meter(thread, state, self.ledger),
            live_text=live_text,
            replica=self.replica,
            sink=sink,
            secrets=self.registry.secrets,
            hash_key=self.slack.client.token or "",
            fetch_instructions=partial(channel_instructions, self.config, self.notes, thread.channel),
        )

    def _lend_workspaces(self, workspaces: "Workspaces", lease: Lease, host: ThreadHost) -> None:
        from bot.workspaces.host import WorkspaceHost
        from bot.workspaces.threads import ThreadParts

        parts = ThreadParts(
            workspaces=workspaces,
            thread=lease.thread,
            checkouts=host.state.checkouts,
            journal=lease.journal,
            patches=DataStore(self.database, lease.thread, lease.id, of_patches=True),
            data=host.data,
            log=host.driver.append,
        )
        host.workspaces = WorkspaceHost(parts)

    def _delivery_jobs(
        self, lease: Lease, host: ThreadHost, live_text: LiveText, sink: InputSink, *, was_parked: bool
    ) -> list[BackgroundJob]:
        context = DeliveryContext(
            thread=lease.thread,
            state=host.state,
            driver=host.driver,
            journal=lease.journal,
            slack=self.slack,
            quota=self.quota,
            people=self.people,
            report_stray=partial(sink.forward, lease.thread),
            read_data=host.data.read,
        )
        stream = Stream(context, live_text)
        return [
            StatusUpdater(context, was_parked=was_parked),
            ThreadSender(context, stream),
            CopySender(context),
            ProgressSender(context),
            Redrawer(context, for_progress=False),
            Redrawer(context, for_progress=True),
            StreamClearer(context, stream),
        ]

    def _tell(self, user: str, place: Place, text: str) -> None:
        self.tasks.spawn(self.slack.tell(user, place.channel, place.thread_ts, text))
