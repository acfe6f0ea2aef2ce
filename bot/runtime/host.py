"""The server's side of the library's driver: the log in Redis, the stream, the spend, and the gate before a call."""

from collections.abc import Awaitable, Callable
from copy import deepcopy
from typing import TYPE_CHECKING

from bot.context import media
from bot.context.data import ThreadData
from bot.context.instructions import OUTSIDERS_ARE_READING
from bot.delivery.stream import LiveText
from bot.runtime.bulk import move_bulk
from bot.runtime.facts import FactSource
from bot.runtime.gate import Gate
from bot.runtime.lease import Lease
from bot.runtime.meter import Meter
from bot.runtime.sink import InputSink
from bot.storage.data import DataStore
from bot.storage.replicas import Replica
from bot.thread import events as t
from bot.thread.folds.writes import Attempt
from bot.thread.host import PolicyHost
from bot.thread.inputs import LateResult, StrayPost
from bot.thread.state import ThreadState
from bot.tools.read_data import DataContext, ReadDataTool
from pipelines import events as e
from pipelines.engine.calls import as_late
from pipelines.engine.driver import Driver, Planner
from pipelines.engine.host import Result
from pipelines.engine.records import Call, Reply
from pipelines.tools.base import Json, Output, Tool, ToolContext
from pipelines.tools.results import Secrets

if TYPE_CHECKING:
    from bot.workspaces.host import WorkspaceHost

# These are stored at once. Any other event can be worked out again, so it waits for the next update.
_RESULTS = (e.ModelReplyEvent, e.ToolResultEvent, e.LateResultEvent, e.RequireOutcomeEvent, e.SummaryEvent)


class ThreadHost(PolicyHost):
    """Owns one thread's driver, and answers all that the driver asks."""

    def __init__(
        self,
        *,
        entry: Planner,
        state: ThreadState,
        lease: Lease,
        data_store: DataStore,
        facts: FactSource,
        gate: Gate,
        meter: Meter,
        live_text: LiveText,
        replica: Replica,
        sink: InputSink,
        secrets: Secrets,
        hash_key: str,
        fetch_instructions: Callable[[], Awaitable[str]],
    ) -> None:
        super().__init__(lease.thread, state, facts.current, hash_key)
        self.secrets = secrets
        self.process = replica.id
        self._lease = lease
        self._gate = gate
        self._meter = meter
        self._live_text = live_text
        self._replica = replica
        self._sink = sink
        self._fetch_instructions = fetch_instructions
        self._channel_instructions = ""
        self._writes: dict[str, Call] = {}  # by id, those that came to the gate under this worker
        self._whole_results: list[tuple[Result, Result]] = []  # each as it was logged, and as it came
        self.driver = Driver(entry, state, self)
        self.data = ThreadData(state.data, lease.journal, data_store, secrets, self.driver.append)
        self.workspaces: WorkspaceHost | None = None  # if the config has any

    async def load_instructions(self) -> None:
        """Call this before a run starts, resumes or is steered, since the channel's notes may have changed."""
        self._channel_instructions = await self._fetch_instructions()
        self._update_instructions()

    def _update_instructions(self) -> None:
        warning = OUTSIDERS_ARE_READING if self.state.outbox.is_shared else ""
        self.instructions = f"{self._channel_instructions}\n\n{warning}".strip()

    # The log

    def shorten(self, event: Result) -> None:
        whole = event.model_copy()
        move_bulk(event, self.data, self.driver)
        if event != whole:
            unstored = self._lease.journal.unstored
            self._whole_results = [pair for pair in self._whole_results if pair[0] in unstored] + [(event, whole)]

    def record(self, event: e.Event) -> None:
        if isinstance(event, t.MessageDeleted):
            self.data.delete_files_of(event.ts)
        self._lease.journal.append(event)
        if isinstance(event, _RESULTS):
            self._lease.note_progress()
        if isinstance(event, e.RetryEvent):
            self._live_text.discard(event.reply_id)
        if isinstance(event, t.SharingNoted):
            self._update_instructions()
        if isinstance(event, t.SharingNoted | t.MessageDeleted):
            self._live_text.discard_unfinished()
        self._meter.measure(event)

    async def stored(self, *, durably: bool) -> None:
        await self._lease.journal.flush(durably=durably)

    def changed(self) -> None:
        self._lease.wake()

    def late(self, event: e.LateResultEvent) -> None:
        self._sink.forward(self.thread, LateResult.of(event))

    def unstored_facts(self) -> list[LateResult | StrayPost]:
        """What happened in the world but is not in the stored log, as inputs for the next worker."""
        found: list[LateResult | StrayPost] = []
        for logged in self._lease.journal.unstored:
            # The data that a shortened result names was not stored either, so the next worker gets the whole result.
            event = next((whole for short, whole in self._whole_results if short is logged), logged)
            match event:
                case t.PostEnded() if event.labels and event.ts:
                    found.append(StrayPost.of(event.channel, event.ts, event.labels))
                case t.StreamChanged() if event.ts:
                    found.append(StrayPost.of("", event.ts, labels=[]))
                case e.ToolResultEvent(status="ok" | "error"):
                    call = self._writes.get(event.call_id)
                    if call and call.starts:
                        found.append(LateResult.of(as_late(event, call.name, call.starts)))
                case e.LateResultEvent():
                    found.append(LateResult.of(event))
        return found

    # Model calls

    def show(self, reply: Reply, delta: str) -> None:
        if reply.leads and not self.state.outbox.is_shared and self._live_text.add(reply, delta):
            self._lease.wake()

    async def load_media(self, messages: list[Json]) -> list[Json]:
        return await media.load_media(self.data, messages)

    def out_of_budget(self) -> str | None:
        return self._meter.out_of_budget()

    # Tool calls

    def must_prepare(self, call: Call, tool: Tool) -> bool:
        return self.workspaces is not None and self.workspaces.must_prepare(call, tool)

    async def prepare(self, call: Call, tool: Tool) -> e.Event:
        assert self.workspaces
        return await self.workspaces.prepare(call, tool, self.context(call))

    async def run_tool(self, call: Call, tool: Tool) -> Output:
        return await self.run_in_thread(call, tool, self.context(call))

    async def run_in_thread(self, call: Call, tool: Tool, context: ToolContext) -> Output:
        """Run a call of the team's or of an aside's. A tool that works on the thread itself finds it in its context."""
        if isinstance(tool, ReadDataTool):
            context = DataContext(**vars(context), data=self.data)
        elif self.workspaces and self.workspaces.has(tool):
            context = self.workspaces.context(call, context)
        return await tool.run(deepcopy(call.arguments), context)

    async def before_call(self, call: Call, tool: Tool) -> None:
        if tool.has_effect:
            self._writes[call.id] = call
        await self._gate.wait(call, tool, self.driver.send)

    def may_begin(self, call: Call) -> bool:
        return self._gate.is_still_open(call)

    async def is_running_elsewhere(self, call: Call) -> bool:
        return await self._replica.may_be_running(self.thread, Attempt.latest(call))
