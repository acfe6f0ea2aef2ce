"""Finds the runs whose ending a worker has stored, and hands their traces to the SDK, whose thread sends them."""

import asyncio
import threading
from functools import partial

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from bot.reports.timeline import Timeline
from bot.runtime.lease import Lease
from bot.runtime.tasks import BackgroundTasks
from bot.storage.database import retry_through_outage
from bot.storage.threads import ThreadStore
from bot.thread.inputs import ThreadId
from bot.traces.spans import RunIds, record_run
from pipelines import log
from pipelines.events import ReplyEndEvent

_LAST_TRY = 1  # seconds that a shutdown waits for logs to be read, and again for the collector


class TraceExporter:
    """The SDK's own variables configure it. Its provider is not made the global one, so no library adds spans."""

    def __init__(self, store: ThreadStore, claude_provider: str) -> None:
        self._store = store
        self._claude_provider = claude_provider
        self._tasks = BackgroundTasks()
        self._ids = RunIds()
        resource = Resource.create({"service.name": "touchline"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("touchline")

    def on_lease_left(self, lease: Lease) -> None:
        """A worker that crashed or lost its lease has exported nothing, so the next one exports for both."""
        self._tasks.spawn(self._export(lease.thread, workers={lease.id, lease.claim.predecessor}))

    async def close(self) -> None:
        await self._tasks.wait(_LAST_TRY)
        await self._tasks.cancel()
        # The SDK waits half a minute for a collector that does not answer. The process need not wait for a daemon.
        sending = threading.Thread(target=self._provider.shutdown, daemon=True)
        sending.start()
        await asyncio.to_thread(sending.join, _LAST_TRY)

    async def _export(self, thread: ThreadId, workers: set[str]) -> None:
        records = await retry_through_outage(partial(self._store.records, thread))
        theirs = [record for record in records if log.record_id(record).rpartition(".")[0] in workers]
        events = [event for record in theirs for event in log.decode(record)]
        ended = [event.reply_id for event in events if isinstance(event, ReplyEndEvent)]
        if not ended:
            return

        timeline = Timeline()
        for record in records:
            for event in log.decode(record):
                timeline.apply(event)
            await asyncio.sleep(0)  # Other threads' work goes first.
        for run in [timeline.runs[reply] for reply in ended if reply in timeline.runs]:
            self._ids.begin(thread, run)
            record_run(self._tracer, thread, run, self._claude_provider)
