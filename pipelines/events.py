"""Everything that can happen in a conversation. All but `TextDeltaEvent` is logged."""

from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

from pipelines.tools.base import Effect, File, Json

Ending = Literal["completed", "passed", "exhausted", "impossible", "interrupted", "error"]
Verdict = Literal["pass", "fail", "impossible"]
Kind = Literal["agent", "team", "goalkeeper"]
Role = Literal["entry", "member", "worker", "validator"]
Refusal = Literal["denied", "expired", "withdrawn"]
Status = Literal["ok", "error", "interrupted", "unknown", "skipped"] | Refusal


class Msg(BaseModel):
    """A `request` starts a run or steers the live one. An `update` only steers. `context` waits for the next run."""

    name: str
    content: str | list[Json]
    role: Literal["request", "update", "context"] = "request"
    time: str = ""


class ToolCall(BaseModel):
    id: str
    name: str
    input: Json


class Usage(BaseModel):
    model: str = ""
    input: int = 0  # cached tokens included
    output: int = 0
    cost: float = 0


class Event(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    types: ClassVar[dict[str, type["Event"]]] = {}  # class names are part of the stored format

    reply_id: str = ""
    at: float = 0  # seconds since the epoch, set when it is logged

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        Event.types[cls.__name__] = cls


# What participants do


class ReplyStartEvent(Event):
    path: str
    kind: Kind = "agent"
    role: Role = "member"
    parent: str = ""
    call_id: str = ""  # the assignment that a member answers
    resets: bool = False  # whether its members forget when it ends


class TextDeltaEvent(Event):
    delta: str


class ModelReplyEvent(Event):
    content: list[Json]
    paused: bool = False  # Claude's server tools need another request to finish
    heard: int = 0  # how many of the conversation's messages the agent now knows
    setup: str = ""  # a hash of its instructions and tools, given when its earlier thinking was dropped
    usage: Usage = Usage()
    files: list[File] = []


class RetryEvent(Event):
    """A model call was discarded, along with the text that it streamed."""

    reason: str
    usage: Usage = Usage()
    down: bool = False  # the model cannot be reached, and is being waited for


class AbandonedEvent(Event):
    """A model call was dropped before it ended, as by a stop. It is still billed, so `usage` is an estimate."""

    agent: str
    run_id: str
    usage: Usage


class SummaryEvent(Event):
    """An agent's history no longer fitted, and this stands in for it."""

    text: str
    heard: int = 0
    usage: Usage = Usage()


class CheckEvent(Event):
    tool_call: ToolCall


class ToolStartEvent(Event):
    tool_call: ToolCall
    effect: Effect = "write"
    process: str = ""  # which process began a write, so that another can ask whether it is still running


class StartUndoneEvent(Event):
    """The call's start was stored, but the call did not begin, because it has to be checked again first."""

    call_id: str


class ToolResultEvent(Event):
    call_id: str
    content: str
    status: Status = "ok"
    uncertain: bool = False  # it failed, but may have had an effect
    files: list[File] = []


class LateResultEvent(Event):
    """A write ended after it had been given up on."""

    call_id: str
    name: str
    attempt: int
    content: str
    status: Status = "ok"
    uncertain: bool = False
    files: list[File] = []


class VerdictEvent(Event):
    round: int
    verdict: Verdict


class ReplyEndEvent(Event):
    ending: Ending = "completed"
    reason: str = ""
    declined: bool = False  # the model would not read what it was last told, so that is never sent again
    text: str = Field(default="", exclude=True)  # filled in by the fold, so that it is stored once


# What they wait for


class RequireUserConfirmEvent(Event):
    tool_calls: list[ToolCall]
    definition: str = ""


class RequireExternalExecutionEvent(Event):
    tool_calls: list[ToolCall]


class RequireOutcomeEvent(Event):
    tool_call: ToolCall
    reason: str
    still_running: bool = False
    definition: str = ""  # of the tool, which a decision to run the call again approves


class RequireContinueEvent(Event):
    reason: str


# What they are told


class MessageEvent(Event):
    msg: Msg


class ConfirmResult(BaseModel):
    """A decision on one call. To edit the call, confirm a `tool_call` with another `input`."""

    confirmed: bool
    tool_call: ToolCall
    reason: str = ""
    refusal: Refusal = "denied"


class UserConfirmResultEvent(Event):
    confirm_results: list[ConfirmResult]


class ExternalResult(BaseModel):
    call_id: str
    content: str
    status: Status = "ok"


class ExternalExecutionResultEvent(Event):
    execution_results: list[ExternalResult]


class OutcomeEvent(Event):
    call_id: str
    outcome: Literal["happened", "again", "skip"]


class ContinueEvent(Event):
    """Grants a run that reached its limit the same allowance again."""


class UserInterruptEvent(Event):
    by: str = ""
    reason: str = ""  # where no person did it, such as "at its limit"
    after_writes: bool = False  # writes that have begun finish first
