"""What agents, teams and goalkeepers have in common, and how each runs alone on a log in memory."""

import asyncio
import inspect
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from contextlib import aclosing
from copy import copy
from dataclasses import dataclass
from typing import Self

from pipelines import events as e
from pipelines.engine.driver import Driver, InputError, Plan
from pipelines.engine.host import Host
from pipelines.engine.records import Reply
from pipelines.engine.state import State
from pipelines.tools.results import MAX_RESULT_BYTES, cut

Inputs = e.Msg | e.Event | Sequence[e.Msg | e.Event] | None
_INPUTS = (e.UserConfirmResultEvent, e.ExternalExecutionResultEvent, e.OutcomeEvent, e.UserInterruptEvent)
Approve = Callable[[e.ToolCall], bool | Awaitable[bool]]


@dataclass(frozen=True)
class Result:
    """What came of one call to `reply`."""

    text: str
    ending: e.Ending | None  # None while the run is parked
    cost: float
    reason: str = ""  # of an error, or what a parked run waits for


class Participant(ABC):
    """An agent, a team or a goalkeeper. Any of them can run alone, or inside another."""

    kind: e.Kind
    resets = False

    def __init__(self, name: str) -> None:
        if not name.strip() or "/" in name:
            raise ValueError(f"{name!r} cannot be a name: it must not be blank or hold a '/'.")
        self.name = name
        self.path = name
        self._session: _Session | None = None

    @abstractmethod
    def plan(self, reply: Reply, driver: Driver) -> Plan: ...

    @abstractmethod
    def briefed(self, instructions: str) -> "Participant":
        """A copy whose outermost agent has these further instructions."""

    @property
    def log(self) -> list[e.Event]:
        """The events of the conversation that it holds when it runs alone."""
        return self._own_session().log

    @property
    def waiting(self) -> list[e.Event]:
        """The requests that have no answer yet, oldest first."""
        session = self._own_session()
        calls = (call for reply in session.driver.state.replies.values() for call in reply.batch.values())
        parked = {(call.reply.id, call.id) for call in calls if call.stage in ("asking", "external", "unknown")}
        found = []
        for event in reversed(session.log):
            if not parked:
                break
            if asked := parked & {(event.reply_id, call.id) for call in _asked_about(event)}:
                parked -= asked
                found.append(event.model_copy(deep=True))
        return found[::-1]

    def restored(self, log: Iterable[e.Event] = ()) -> Self:
        """A copy that holds the conversation of this log: by default, a new one."""
        twin = copy(self)
        twin._session = _Session(twin, log)
        return twin

    def send(self, inputs: Inputs) -> None:
        """Feed a live stream. The input takes effect at once."""
        items: Sequence[object] = []
        if isinstance(inputs, list | tuple):
            items = inputs
        elif inputs is not None:
            items = [inputs]
        self._own_session().driver.send(*map(_input, items))

    async def reply_stream(self, inputs: Inputs = None) -> AsyncGenerator[e.Event, None]:
        """Yield every participant's events until all have finished or parked."""
        session = self._own_session()
        driver = session.driver
        if session.listening:
            raise InputError(
                f"{self.name} is replying. Steer it with send(), or use restored() for another conversation."
            )
        self.send(inputs)
        reader = object()  # it tells this stream from a later one, which takes over
        session.reader = reader
        driver.halted = False
        driver.failure = None
        try:
            driver.advance()
            while session.reader is reader:
                if session.unread:
                    yield session.unread.popleft()
                elif driver.failure:
                    raise driver.failure
                elif driver.idle:
                    return
                else:
                    await session.listen()
        finally:
            if session.reader is reader:  # with nobody reading, nothing new may start
                driver.halt()

    async def reply(self, text: str, *, approve: Approve | None = None, name: str = "user") -> Result:
        """Ask, and wait for the end. Without `approve`, a call that needs approval is denied."""
        if parked := self._why_parked():  # the message would sit unread behind the request
            raise InputError(f"{parked} Answer the events in `waiting`, or send a UserInterruptEvent.")
        async with aclosing(self.reply_stream(e.Msg(name=name, content=text))) as events:
            async for event in events:
                if isinstance(event, e.RequireUserConfirmEvent):
                    for call in event.tool_calls:
                        await self._confirm(event.reply_id, call, approve)
        run = self._own_session().driver.state.run
        assert run
        return Result(run.root.text, run.root.ending, run.cost, run.root.reason or self._why_parked())

    async def _confirm(self, reply_id: str, shown: e.ToolCall, approve: Approve | None) -> None:
        call = self._own_session().driver.state.call(reply_id, shown.id)
        if not call or call.stage != "asking":  # it was left unread by an earlier stream
            return
        answer = approve(shown) if approve else False
        confirmed = await answer if inspect.isawaitable(answer) else answer
        if not isinstance(confirmed, bool):  # "no" is truthy
            raise TypeError(f"approve must return True or False, not {confirmed!r}.")
        if call.stage == "asking":  # unless it was interrupted meanwhile
            result = e.ConfirmResult(confirmed=confirmed, tool_call=shown)
            self.send(e.UserConfirmResultEvent(reply_id=reply_id, confirm_results=[result]))

    def _why_parked(self) -> str:
        asked = [f"{type(event).__name__} for {call.name}" for event in self.waiting for call in _asked_about(event)]
        return f"The run is parked on {', '.join(dict.fromkeys(asked))}." if asked else ""

    def _own_session(self) -> "_Session":
        self._session = self._session or _Session(self, ())
        return self._session


class _Session(Host):
    """The host of a participant that runs alone. It keeps the log in memory, and queues events for the reader."""

    def __init__(self, entry: Participant, log: Iterable[e.Event]) -> None:
        self.log = list(log)
        self.unread: deque[e.Event] = deque()
        self.news = asyncio.Event()
        self.listening = False
        self.reader: object = None
        self.driver = Driver(entry, State(), self)
        self.driver.halted = True
        for event in self.log:
            if not isinstance(event, e.Event):
                raise TypeError(f"A log holds events, not {type(event).__name__}. Read records with log.decode.")
            self.driver.state.apply(event)

    async def listen(self) -> None:
        self.news = asyncio.Event()  # a new one, since each stream may be on another loop
        self.listening = True
        try:
            await self.news.wait()
        finally:
            self.listening = False

    def record(self, event: e.Event) -> None:
        self.log.append(event)
        if not isinstance(event, (e.MessageEvent, e.ExtraSpendEvent, *_INPUTS)):
            self.unread.append(event.model_copy(deep=True))  # the reader may edit it, but not the log
            self.news.set()

    def show(self, reply: Reply, delta: str) -> None:
        self.unread.append(e.TextDeltaEvent(reply_id=reply.id, delta=delta))
        self.news.set()

    def changed(self) -> None:
        self.news.set()

    def late(self, event: e.LateResultEvent) -> None:
        self.driver.append(event)
        self.driver.advance()


def _input(given: object) -> e.Event:
    """A copy for the log. What could never be stored or sent is refused here, or it would spoil every later run."""
    if not isinstance(given, (e.Msg, *_INPUTS)):
        raise InputError(f"A {type(given).__name__} is not an input. For text, pass Msg(name=…, content=…).")
    try:
        given.model_dump_json()
    except ValueError as error:
        raise InputError(f"This input cannot be stored as JSON. {error}") from None
    item = given.model_copy(deep=True)
    if isinstance(item, e.ExternalExecutionResultEvent):
        for result in item.execution_results:
            result.content = cut(result.content, MAX_RESULT_BYTES)
    if not isinstance(item, e.Msg):
        return item
    for block in [] if isinstance(item.content, str) else item.content:
        if "type" not in block or (block["type"] == "text" and not isinstance(block.get("text"), str)):
            raise InputError('Each block of a Msg needs a type, as in {"type": "text", "text": "Hello"}.')
    return e.MessageEvent(msg=item)


def _asked_about(event: e.Event) -> list[e.ToolCall]:
    if isinstance(event, e.RequireUserConfirmEvent | e.RequireExternalExecutionEvent):
        return event.tool_calls
    return [event.tool_call] if isinstance(event, e.RequireOutcomeEvent) else []
