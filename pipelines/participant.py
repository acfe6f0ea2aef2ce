"""What agents, teams and goalkeepers have in common, and how each runs alone on a log in memory."""

import asyncio
import inspect
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

from pipelines import events as e
from pipelines.driver import Driver, InputError, Plan
from pipelines.host import Host
from pipelines.records import Reply
from pipelines.state import State

Inputs = e.Msg | e.Event | Sequence[e.Msg | e.Event] | None
_INPUTS = (e.UserConfirmResultEvent, e.ExternalExecutionResultEvent, e.OutcomeEvent, e.UserInterruptEvent)


@dataclass(frozen=True)
class Result:
    text: str
    ending: e.Ending | None  # None while the run is parked
    cost: float
    reason: str = ""  # of an error


class Participant(ABC):
    kind: e.Kind
    resets = False

    def __init__(self, name: str) -> None:
        if not name.strip() or "/" in name:
            raise ValueError(f"{name!r} cannot be a name: it must not be blank or hold a '/'.")
        self.name = self.path = name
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

    def restored(self, log: Iterable[e.Event] = ()) -> Self:
        """A copy that holds the conversation of this log: by default, a new one."""
        twin = copy(self)
        twin._session = _Session(twin, log)
        return twin

    def send(self, inputs: Inputs) -> None:
        """Feed a live stream. The input takes effect at once."""
        items: Any = [] if inputs is None else inputs if isinstance(inputs, list | tuple) else [inputs]
        for item in items:
            if not isinstance(item, (e.Msg, *_INPUTS)):
                raise InputError(f"A {type(item).__name__} is not an input. For text, pass Msg(name=…, content=…).")
        copies = [item.model_copy(deep=True) for item in items]
        self._own_session().driver.send(*(e.MessageEvent(msg=c) if isinstance(c, e.Msg) else c for c in copies))

    async def reply_stream(self, inputs: Inputs = None) -> AsyncGenerator[e.Event, None]:
        """Yield every participant's events until all have finished or parked."""
        session = self._own_session()
        driver = session.driver
        self.send(inputs)
        session.reader = reader = object()
        driver.halted, driver.failure = False, None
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
                    session.news.clear()
                    await session.news.wait()
        finally:
            if session.reader is reader:  # with nobody reading, nothing new may start
                driver.halt()
                session.news = asyncio.Event()  # the next stream may run on another loop

    async def reply(
        self, text: str, *, approve: Callable[[e.ToolCall], bool | Awaitable[bool]] | None = None, name: str = "user"
    ) -> Result:
        """Ask, and wait for the end. Without `approve`, a call that needs approval is denied."""
        session = self._own_session()
        async for event in self.reply_stream(e.Msg(name=name, content=text)):
            if isinstance(event, e.RequireUserConfirmEvent):
                for call in event.tool_calls:
                    answer = approve(call) if approve else False
                    confirmed = bool(await answer if inspect.isawaitable(answer) else answer)
                    if session.driver.state.call(event.reply_id, call.id):  # unless it was interrupted meanwhile
                        result = e.ConfirmResult(confirmed=confirmed, tool_call=call)
                        self.send(e.UserConfirmResultEvent(reply_id=event.reply_id, confirm_results=[result]))
        run = session.driver.state.run
        assert run
        return Result(run.root.text, run.root.ending, run.cost, run.root.reason)

    def _own_session(self) -> "_Session":
        self._session = self._session or _Session(self, ())
        return self._session


class _Session(Host):
    def __init__(self, entry: Participant, log: Iterable[e.Event]) -> None:
        self.log = list(log)
        self.unread: deque[e.Event] = deque()
        self.news = asyncio.Event()
        self.reader: object = None
        self.driver = Driver(entry, State(), self)
        self.driver.halted = True
        for event in self.log:
            self.driver.state.apply(event)

    def record(self, event: e.Event) -> None:
        self.log.append(event)
        if not isinstance(event, (e.MessageEvent, *_INPUTS)):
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
