"""The one driver: it folds, plans, starts what is planned and cancels what no longer is."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from pipelines import events as e
from pipelines.engine.host import Host
from pipelines.engine.records import Call, Reply, Stage
from pipelines.engine.state import State
from pipelines.tools.base import Json

MAX_TOOL_CALLS = 32  # running at once; the rest wait
CROWD = 16  # with more jobs than this, those that end together share one planning pass
CUT_SHORT = (
    "The call was interrupted while it ran. Its outcome is unknown and must be checked before it is tried again."
)


@dataclass(slots=True)
class Job:
    """A model call, or else a tool call. It runs for as long as its key is planned, and ends in an event."""

    key: Hashable
    work: Callable[[], Awaitable[e.Event]]
    call: Call | None = None

    @property
    def is_running_write(self) -> bool:
        return self.call is not None and self.call.stage == "running" and self.call.effect != "read"


Plan = Iterator[e.Event | Job]


class Planner(Protocol):
    name: str
    kind: e.Kind
    path: str  # of its reply, below its parent's
    resets: bool

    def plan(self, reply: Reply, driver: "Driver") -> Plan:
        """What should happen next. Each event is folded in before the planner resumes."""


class InputError(ValueError):
    """The input answers nothing that is waiting. It changed nothing."""


class Driver:
    def __init__(self, entry: Planner, state: State, host: Host) -> None:
        self.entry, self.state, self.host = entry, state, host
        self.halted = False  # a halted driver starts no job
        self.failure: Exception | None = None  # a fault of the program or the host, for the owner to raise
        self.reviewed: dict[Call, Json] = {}  # calls that only wait their turn, with the arguments that were reviewed
        self.attempts: set[tuple[str, int]] = set()  # the call id and attempt of each tool call in progress here
        self._planned = True
        self._running: dict[Hashable, tuple[Job, asyncio.Task[None]]] = {}
        self._tasks: set[asyncio.Task[Any]] = set()

    @property
    def idle(self) -> bool:
        """Finished or parked."""
        return not self._running

    def send(self, *inputs: e.Event) -> None:
        """Take inputs, all or none, and act on them at once."""
        _check(self.state, inputs)
        for event in inputs:
            if isinstance(event, e.UserInterruptEvent) or (self.state.live and self.state.live.stop):
                self._settle_plan()  # a stop ends what was asked before it, and nothing that is asked after it
            self.append(event)
        self.advance()

    def append(self, event: e.Event) -> None:
        event.at = round(time.time(), 3)
        self.state.apply(event)
        self.host.record(event)

    def advance(self) -> None:
        jobs, self._planned = self._settle_plan(), True
        for key in self._running.keys() - jobs.keys():
            self._running.pop(key)[1].cancel()
        if not self.halted:
            self._start([job for key, job in jobs.items() if key not in self._running])
        self.host.changed()

    def halt(self) -> None:
        """Start nothing more, and drop what can be done again. Writes that have begun go on."""
        self.halted = True
        for key, (job, task) in list(self._running.items()):
            if not job.is_running_write:
                del self._running[key]
                task.cancel()

    async def drain(self, seconds: float | None) -> None:
        """Halt, and give writes this long. One that outlasts it stays in the log as started."""
        self.halt()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=seconds)
        self._running.clear()
        for task in self._tasks:
            task.cancel()

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def opening(
        self, planner: Planner, role: e.Role, parent: Reply | None = None, scope: str = "", call_id: str = ""
    ) -> e.ReplyStartEvent:
        return e.ReplyStartEvent(
            reply_id=f"r{self.state.reply_count + 1}",
            path=scope + planner.path,
            kind=planner.kind,
            role=role,
            parent=parent.id if parent else "",
            call_id=call_id,
            resets=planner.resets,
        )

    def plan(self, planner: Planner | None, reply: Reply, scope: str = "") -> Plan:
        """Carry on with a reply, which may have been begun under another configuration."""
        if planner and planner.kind == reply.kind and scope + planner.path == reply.path:
            return planner.plan(reply, self)
        return close(reply, "error", f"{reply.name} was taken out of the configuration while it was at work.")

    def _settle_plan(self) -> dict[Hashable, Job]:
        """Log what the planners say until they have only jobs left."""
        while True:
            jobs, settled = {}, True
            for step in self._plan_run():
                if isinstance(step, Job):
                    jobs[step.key] = step
                else:
                    self.append(step)
                    settled = False
            if settled:
                return jobs

    def _plan_run(self) -> Plan:
        if (run := self.state.live) and run.stop:
            writes = [job for job, _ in self._running.values() if job.is_running_write]
            yield from writes if writes and run.stop.after_writes else close(run.root, "interrupted")
        elif run:
            yield from self.plan(self.entry, run.root)
        elif self.state.waiting is not None:
            self.reviewed.clear()
            yield self.opening(self.entry, "entry")

    def _start(self, jobs: list[Job]) -> None:
        if not jobs or not (run := self.state.live):
            return
        thinking = sum(job.call is None for job, _ in self._running.values())
        calling = len(self._running) - thinking
        for job in jobs:
            if job.call:
                if calling >= MAX_TOOL_CALLS:
                    continue
                calling += 1
            else:
                if run.at_limit:
                    continue
                if reason := self.host.limit_reached(run, thinking):
                    if not thinking:
                        self.append(e.RequireContinueEvent(reply_id=run.root.id, reason=reason))
                    continue
                thinking += 1
            task = self.spawn(self._perform(job))
            task.add_done_callback(partial(self._reap, job))
            self._running[job.key] = job, task

    async def _perform(self, job: Job) -> None:
        try:
            event = await job.work()
            if self._retire(job):
                self.append(event)
                self._planned = False
                if len(self._running) > CROWD:
                    await asyncio.sleep(0)
                if not self._planned:
                    self.advance()
        except Exception as failure:
            self._retire(job)
            self._fail(failure)

    def _reap(self, job: Job, _: object) -> None:
        if self._retire(job):  # as when its event loop ends
            self._fail(RuntimeError("A call was cancelled from outside the pipeline."))

    def _retire(self, job: Job) -> bool:
        """Take a job off the running ones, unless it was dropped earlier."""
        if current := job.key in self._running and self._running[job.key][0] is job:
            del self._running[job.key]
        return current

    def _fail(self, failure: Exception) -> None:
        self.failure = self.failure or failure
        self.halt()
        self.host.changed()


def close(reply: Reply, ending: e.Ending, reason: str = "") -> Plan:
    """End a reply and all beneath it. Each open call gets a result, so that the conversation stays valid."""
    for child in reply.children:
        if not child.ending:
            yield from close(child, ending, reason)
    for call in list(reply.batch.values()):
        if call.stage != "done" and call.is_started_write:
            yield e.ToolResultEvent(reply_id=reply.id, call_id=call.id, status="unknown", content=CUT_SHORT)
        elif call.stage != "done":
            begun = call.starts or call.stage == "external"
            content = "The call was interrupted." if begun else "The call was interrupted before it began."
            yield e.ToolResultEvent(reply_id=reply.id, call_id=call.id, status="interrupted", content=content)
    yield e.ReplyEndEvent(reply_id=reply.id, ending=ending, reason=reason)


def _check(state: State, inputs: tuple[e.Event, ...]) -> None:
    answered: set[tuple[str, str]] = set()
    stopped = False
    for event in inputs:
        answers = _answers(event)
        if (event.reply_id or answers) and (stopped or event.reply_id not in state.replies):
            known = ", ".join(state.replies) or "none"
            raise InputError(f"No open reply has reply_id {event.reply_id!r}. The open ones are: {known}.")
        for call_id, stage, name in answers:
            call = state.call(event.reply_id, call_id)
            if not call or call.stage != stage or (event.reply_id, call_id) in answered:
                raise InputError(
                    f"Reply {event.reply_id!r} has no call {call_id!r} waiting for {type(event).__name__}."
                )
            if name not in (None, call.name):
                raise InputError(f"Call {call_id!r} is to {call.name}, not {name}. Only its input can be edited.")
            answered.add((event.reply_id, call_id))
        stopped = stopped or isinstance(event, e.UserInterruptEvent)


def _answers(event: e.Event) -> list[tuple[str, Stage, str | None]]:
    """Each call that an input answers: its id, the stage that it must be in, and its tool if that is named."""
    match event:
        case e.UserConfirmResultEvent():
            return [(result.tool_call.id, "asking", result.tool_call.name) for result in event.confirm_results]
        case e.ExternalExecutionResultEvent():
            return [(result.call_id, "external", None) for result in event.execution_results]
        case e.OutcomeEvent():
            return [(event.call_id, "unknown", None)]
    return []
