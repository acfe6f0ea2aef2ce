"""What agents, teams and goalkeepers have in common, and how each runs alone."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from contextlib import aclosing
from copy import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from pipelines import events as e
from pipelines.engine.driver import Driver, InputError, Plan
from pipelines.engine.records import Reply
from pipelines.session import INPUTS, Session
from pipelines.tools.results import MAX_RESULT_BYTES, cut

if TYPE_CHECKING:
    from pipelines.store import Store

Inputs = e.Msg | e.Event | Sequence[e.Msg | e.Event] | None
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
        self._session: Session | None = None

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
        twin._session = Session(twin, log)
        return twin

    async def opened(self, store: "Store", conversation: str) -> Self:
        """A copy that holds this conversation of the store, and stores all that happens in it. It may be a new one."""
        from pipelines.store import StoredSession

        if not isinstance(conversation, str) or not conversation:
            raise ValueError(f"{conversation!r} cannot name a conversation: give some text, such as a ticket's id.")
        twin = copy(self)
        session = StoredSession(twin, store, conversation)
        await session.refresh()
        twin._session = session
        return twin

    def send(self, inputs: Inputs) -> None:
        """Feed a live stream. The input takes effect at once."""
        items: Sequence[object] = []
        if isinstance(inputs, list | tuple):
            items = inputs
        elif inputs is not None:
            items = [inputs]
        self._own_session().send(map(_input, items))

    def reply_stream(self, inputs: Inputs = None) -> AsyncGenerator[e.Event, None]:
        """Yield every participant's events until all have finished or parked."""
        return self._stream(lambda: self.send(inputs))

    async def _stream(self, send_inputs: Callable[[], None]) -> AsyncGenerator[e.Event, None]:
        session = self._own_session()
        if session.is_reader_waiting:
            raise InputError(
                f"{self.name} is replying. Steer it with send(), or use restored() for another conversation."
            )
        await session.begin_stream()
        driver = session.driver
        reader = object()  # it tells this stream from a later one, which takes over
        session.reader = session.reader or reader  # an open stream is taken over only if the inputs are accepted
        try:
            send_inputs()
            session.reader = reader
            driver.halted = False
            driver.failure = None
            driver.advance()
            while session.reader is reader:
                await session.save()
                if session.unread:
                    yield session.unread.popleft()
                elif driver.failure:
                    raise driver.failure
                elif driver.idle:
                    return
                else:
                    await session.listen()
        finally:
            if session.reader is reader:
                session.reader = None
                await session.end_stream()

    async def reply(self, text: str, *, approve: Approve | None = None, name: str = "user", user: str = "") -> Result:
        """Ask, and wait for the end. Without `approve`, a call that needs approval is denied."""

        def ask() -> None:
            if parked := self._why_parked():  # the message would sit unread behind the request
                raise InputError(f"{parked} Answer the events in `waiting`, or send a UserInterruptEvent.")
            self.send(e.Msg(name=name, content=text, user=user))

        async with aclosing(self._stream(ask)) as events:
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

    def _own_session(self) -> Session:
        self._session = self._session or Session(self, ())
        return self._session


def _input(given: object) -> e.Event:
    """A copy for the log. What could never be stored or sent is refused here, or it would spoil every later run."""
    if not isinstance(given, (e.Msg, *INPUTS)):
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
