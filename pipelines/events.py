"""Everything that can happen in a conversation. Every event but `TextDeltaEvent` is logged.

An event is stored under its `stored_as` name, so its class can be renamed. A field that has its default is left out of
the record, so a default can never change. `tests/test_stored_events.py` holds both to that.
"""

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
    user: str = ""  # its author's id. That of a run's first request is given to tools, as `ToolContext.user`
    for_everyone: bool = False  # it reaches every agent of the live run, and not only the leader
    must_be_read: bool = False  # the live run does not end until its leader has read it


class ToolCall(BaseModel):
    """A call to a tool, with its arguments as `input`."""

    id: str
    name: str
    input: Json


class Usage(BaseModel):
    """The tokens and dollars of one model call."""

    model: str = ""
    input: int = 0  # cached tokens included
    output: int = 0
    cost: float = 0


class Event(BaseModel):
    """One thing that happened, in the reply that `reply_id` names, if any."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    stored_as: ClassVar[str]
    by_stored_name: ClassVar[dict[str, type["Event"]]] = {}

    reply_id: str = ""
    at: float = 0  # seconds since the epoch, set when it is logged

    def __init_subclass__(cls, *, stored_as: str, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.stored_as = stored_as
        Event.by_stored_name[stored_as] = cls


# What participants do


class ReplyStartEvent(Event, stored_as="ReplyStartEvent"):
    """A participant begins its turn. A reply without a parent begins a run."""

    path: str
    kind: Kind = "agent"
    role: Role = "member"
    parent: str = ""
    call_id: str = ""  # the assignment that a member answers
    resets: bool = False  # whether its members forget when it ends


class TextDeltaEvent(Event, stored_as="TextDeltaEvent"):
    """A piece of text, as the model writes it."""

    delta: str


class ModelReplyEvent(Event, stored_as="ModelReplyEvent"):
    """A model call gave a whole reply, with text, tool calls or both."""

    content: list[Json]
    paused: bool = False  # Claude's server tools need another request to finish
    heard: int = 0  # how many of the conversation's messages the agent now knows
    setup: str = ""  # a hash of its instructions and tools, given when its earlier thinking was dropped
    usage: Usage = Usage()
    files: list[File] = []
    container: str = ""  # in which Claude's server tools ran


class ContainerLostEvent(Event, stored_as="ContainerLostEvent"):
    """The container of an agent's server tools has expired, with any work that was pending in it."""


class RetryEvent(Event, stored_as="RetryEvent"):
    """A model call was discarded, along with the text that it streamed."""

    reason: str
    usage: Usage = Usage()
    down: bool = False  # the model cannot be reached, and is being waited for


class ExtraSpendEvent(Event, stored_as="AbandonedEvent"):
    """The cost of a model call that is part of no reply. For a call that was dropped, as by a stop, it is estimated."""

    agent: str
    run_id: str
    usage: Usage


class SummaryEvent(Event, stored_as="SummaryEvent"):
    """An agent's history no longer fitted, and this stands in for it."""

    text: str
    heard: int = 0
    usage: Usage = Usage()


class CheckEvent(Event, stored_as="CheckEvent"):
    """A goalkeeper calls its `check` tool."""

    tool_call: ToolCall


class ToolStartEvent(Event, stored_as="ToolStartEvent"):
    """A tool is about to run. A write begins only once this is stored."""

    tool_call: ToolCall
    effect: Effect = "write"
    process: str = ""  # which process began a write, so that another can ask whether it is still running


class StartUndoneEvent(Event, stored_as="StartUndoneEvent"):
    """The call's start was stored, but the call did not begin, because it has to be checked again first."""

    call_id: str


class ToolResultEvent(Event, stored_as="ToolResultEvent"):
    """A call has ended, whether or not it ever ran."""

    call_id: str
    content: str
    status: Status = "ok"
    uncertain: bool = False  # it failed, but may have had an effect
    files: list[File] = []
    media: list[Json] = []  # images and PDFs for the model, as content blocks
    effect: Effect | None = None  # of its tool, for a call that was refused before it began
    ruling: str = ""  # likewise, the name of its `Ruling`


class LateResultEvent(Event, stored_as="LateResultEvent"):
    """A write ended after it had been given up on."""

    call_id: str
    name: str
    attempt: int
    content: str
    status: Status = "ok"
    uncertain: bool = False
    files: list[File] = []


class VerdictEvent(Event, stored_as="VerdictEvent"):
    """A goalkeeper has judged one round."""

    round: int
    verdict: Verdict
    malformed: bool = False  # the validator's reply held no verdict, which counts as `fail`


class ReplyEndEvent(Event, stored_as="ReplyEndEvent"):
    """A participant ends its turn."""

    ending: Ending = "completed"
    reason: str = ""
    declined: bool = False  # the model would not read what it was last told, so that is never sent again
    text: str = Field(default="", exclude=True)  # filled in by the fold, so that it is stored once


# What they wait for


class RequireUserConfirmEvent(Event, stored_as="RequireUserConfirmEvent"):
    """These calls wait for approval. `definition` is that of their tool, which the approval covers."""

    tool_calls: list[ToolCall]
    definition: str = ""
    effect: Effect = "write"
    ruling: str = ""  # the name of their `Ruling`


class RequireExternalExecutionEvent(Event, stored_as="RequireExternalExecutionEvent"):
    """These calls wait for the caller to supply their results."""

    tool_calls: list[ToolCall]


class RequireOutcomeEvent(Event, stored_as="RequireOutcomeEvent"):
    """A write may or may not have taken effect, and waits for someone to say which."""

    tool_call: ToolCall
    reason: str
    still_running: bool = False
    definition: str = ""  # of the tool, which a decision to run the call again approves


class RequireContinueEvent(Event, stored_as="RequireContinueEvent"):
    """The run has reached a limit, and waits for leave to go on."""

    reason: str


# What they are told


class MessageEvent(Event, stored_as="MessageEvent"):
    """A message enters the conversation."""

    msg: Msg


class ConfirmResult(BaseModel):
    """A decision on one call. To edit the call, confirm a `tool_call` with another `input`."""

    confirmed: bool
    tool_call: ToolCall
    reason: str = ""
    refusal: Refusal = "denied"


class UserConfirmResultEvent(Event, stored_as="UserConfirmResultEvent"):
    """Answers a `RequireUserConfirmEvent`."""

    confirm_results: list[ConfirmResult]


class ExternalResult(BaseModel):
    """The result of one call that the caller carried out."""

    call_id: str
    content: str
    status: Status = "ok"


class ExternalExecutionResultEvent(Event, stored_as="ExternalExecutionResultEvent"):
    """Answers a `RequireExternalExecutionEvent`."""

    execution_results: list[ExternalResult]


class OutcomeEvent(Event, stored_as="OutcomeEvent"):
    """Answers a `RequireOutcomeEvent`."""

    call_id: str
    outcome: Literal["happened", "again", "skip"]


class ContinueEvent(Event, stored_as="ContinueEvent"):
    """Grants a run that reached its limit the same allowance again."""


class UserInterruptEvent(Event, stored_as="UserInterruptEvent"):
    """Stops the live run."""

    by: str = ""
    reason: str = ""  # where no person did it, such as "at its limit"
    after_writes: bool = False  # writes that have begun finish first
