"""The one driver, which runs every agent, team and goalkeeper.

Participants hold no state. Each is a *planner*: given the state, it yields what should happen next. That is either an
event to log now, or a *job* (a model call or a tool call) that should be running. `advance` does this:

1. Ask the entry's planner, and log each event that it yields. Repeat until it yields only jobs.
2. Cancel each running job that is no longer planned.
3. Start each planned job that is not running.

A job ends in one event, which is logged, and then `advance` runs again. So does an input, given through `send`.

Because the plan depends on the state alone, a fresh run and a run recovered from its log are the same code. A stop is
an event after which nothing is planned. A run that waits for a person has no jobs: it is *parked*, and its driver can
be thrown away.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from pipelines import events as e
from pipelines.engine import history
from pipelines.engine.host import Host, Result
from pipelines.engine.records import Call, Reply, Run, Stage
from pipelines.engine.state import State
from pipelines.tools.base import Json

MAX_TOOL_CALLS = 32  # running at once; the rest wait
MANY_JOBS = 16  # with more jobs than this, those that end together share one planning pass


@dataclass(slots=True)
class Job:
    """A model call, or else a tool call. It runs for as long as its key is planned, and ends in an event."""

    key: Hashable
    work: Callable[[], Awaitable[e.Event]]
    call: Call | None = None
    earlier_starts: int = 0  # how often the call had started before this job

    @property
    def is_running_write(self) -> bool:
        """Whether this job has begun a write. After a crash, a call is at `running` while it waits to run again."""
        if self.call is None or self.call.starts == self.earlier_starts:
            return False
        return self.call.stage == "running" and self.call.effect != "read"


Plan = Iterator[e.Event | Job]
Send = Callable[..., None]  # `Driver.send`, which takes any number of events


class Planner(Protocol):
    """What the driver needs of a participant."""

    name: str
    kind: e.Kind
    path: str  # of its reply, below its parent's
    resets: bool

    def plan(self, reply: Reply, driver: "Driver") -> Plan:
        """What should happen next. Each event is folded in before the planner resumes."""


class InputError(ValueError):
    """The input answers nothing that is waiting. It changed nothing."""


class Driver:
    """Carries one conversation forward, for as long as there is something to do."""

    def __init__(self, entry: Planner, state: State, host: Host) -> None:
        self.entry = entry
        self.state = state
        self.host = host
        self.halted = False  # a halted driver starts no job
        self.failure: Exception | None = None  # a fault of the program or the host, for the owner to raise
        self.reviewed: dict[Call, Json] = {}  # calls that only wait their turn, with the arguments that were reviewed
        self.attempts: set[tuple[str, int]] = set()  # the call id and attempt of each tool call in progress here
        self._needs_planning = False
        self._running: dict[Hashable, tuple[Job, asyncio.Task[None]]] = {}
        self._held_back: deque[Job] = deque()  # the tool calls of the last plan for which there was no room
        self._tasks: set[asyncio.Task[Any]] = set()

    @property
    def idle(self) -> bool:
        """Finished or parked."""
        return not self._running

    def send(self, *inputs: e.Event) -> None:
        """Take inputs, all or none, and act on them at once."""
        _check(self.state, inputs)
        for event in inputs:
            # A stop ends what was asked before it, and nothing that is asked after it. So the plan is brought up
            # to date on both sides of one.
            if isinstance(event, e.UserInterruptEvent) or (self.state.live and self.state.live.stop):
                self._log_planned_events()
            self.append(event)
        self.advance()

    def append(self, event: e.Event) -> None:
        """Fold an event in and log it, without planning again."""
        if isinstance(event, Result):
            self.host.shorten(event)
        event.at = round(time.time(), 3)
        self.state.apply(event)
        self.host.record(event)

    def advance(self) -> None:
        """Make the running jobs match the plan."""
        jobs = self._log_planned_events()
        self._needs_planning = False
        self._held_back.clear()
        for key in self._running.keys() - jobs.keys():
            _, task = self._running.pop(key)
            task.cancel()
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
        """Start a task that `drain` waits for."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def opening(
        self, planner: Planner, role: e.Role, parent: Reply | None = None, scope: str = "", call_id: str = ""
    ) -> e.ReplyStartEvent:
        """The event that begins a reply of this planner."""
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

    def _log_planned_events(self) -> dict[Hashable, Job]:
        """Log what the planners say until they have only jobs left, and return those."""
        while True:
            jobs = {}
            has_logged = False
            for step in self._plan_run():
                if isinstance(step, Job):
                    jobs[step.key] = step
                else:
                    self.append(step)
                    has_logged = True
            if not has_logged:
                return jobs

    def _plan_run(self) -> Plan:
        run = self.state.live
        if run and run.stop:
            writes = [job for job, _ in self._running.values() if job.is_running_write]
            if writes and run.stop.after_writes:
                yield from writes
            else:
                yield from close(run.root, "interrupted")
        elif run:
            yield from self.plan(self.entry, run.root)
        elif self.state.next_request is not None:
            self.reviewed.clear()
            yield self.opening(self.entry, "entry")

    def _start(self, jobs: list[Job]) -> None:
        """Start as many of these as the limits allow. The rest wait until a running job ends."""
        run = self.state.live
        if not jobs or not run:
            return
        model_calls = sum(job.call is None for job, _ in self._running.values())
        tool_calls = len(self._running) - model_calls
        for job in jobs:
            if job.call and tool_calls < MAX_TOOL_CALLS:
                tool_calls += 1
                self._start_job(job)
            elif job.call:
                self._held_back.append(job)
            elif self._may_call_model(run, model_calls):
                model_calls += 1
                self._start_job(job)

    def _may_call_model(self, run: Run, under_way: int) -> bool:
        """At a limit, the run asks whether to continue, once the model calls under way have ended."""
        if run.at_limit:
            return False
        reason = self.host.limit_reached(run, under_way)
        if reason and not under_way:
            self.append(e.RequireContinueEvent(reply_id=run.root.id, reason=reason))
        return not reason

    def _start_job(self, job: Job) -> None:
        task = self.spawn(self._perform(job))
        task.add_done_callback(partial(self._on_task_done, job))
        self._running[job.key] = job, task

    async def _perform(self, job: Job) -> None:
        try:
            event = await job.work()
            if not self._remove(job):
                return
            self.append(event)
            if self._held_back and not self.halted and _only_frees_room(job, event):
                self._start_job(self._held_back.popleft())
                self.host.changed()
                return
            if isinstance(event, e.RequireUserConfirmEvent):
                self.reviewed.clear()  # the calls that wait behind it may need asking about for the same reason
            self._needs_planning = True
            if len(self._running) > MANY_JOBS:
                await asyncio.sleep(0)
            if self._needs_planning:
                self.advance()
        except Exception as failure:
            self._remove(job)
            self._fail(failure)

    def _on_task_done(self, job: Job, _: object) -> None:
        """A job that is still listed now was cancelled by someone else, as when its event loop ends."""
        if self._remove(job):
            self._fail(RuntimeError("A call was cancelled from outside the pipeline."))

    def _remove(self, job: Job) -> bool:
        """Take a job off the running ones. Returns False if it had been dropped earlier."""
        if job.key not in self._running or self._running[job.key][0] is not job:
            return False
        del self._running[job.key]
        return True

    def _fail(self, failure: Exception) -> None:
        self.failure = self.failure or failure
        self.halt()
        self.host.changed()


def _only_frees_room(job: Job, event: e.Event) -> bool:
    """Whether the plan is the same but for this job. Planning again would look at every call of its round."""
    call = job.call
    if call is None or not isinstance(event, e.ToolResultEvent):
        return False
    has_run_a_read = call.starts > 0 and call.effect == "read"
    return has_run_a_read and bool(call.reply.batch)


def close(reply: Reply, ending: e.Ending, reason: str = "") -> Plan:
    """End a reply and all beneath it. Each open call gets a result, so that the conversation stays valid."""
    for child in reply.children:
        if not child.ending:
            yield from close(child, ending, reason)
    for call in list(reply.batch.values()):
        if call.stage != "done" and call.is_started_write:
            yield e.ToolResultEvent(reply_id=reply.id, call_id=call.id, status="unknown", content=history.CUT_SHORT)
        elif call.stage != "done":
            begun = call.starts or call.stage == "external"
            content = "The call was interrupted." if begun else "The call was interrupted before it began."
            yield e.ToolResultEvent(reply_id=reply.id, call_id=call.id, status="interrupted", content=content)
    yield e.ReplyEndEvent(reply_id=reply.id, ending=ending, reason=reason)


def _check(state: State, inputs: tuple[e.Event, ...]) -> None:
    """Raise `InputError` unless each input answers something that is waiting."""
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
