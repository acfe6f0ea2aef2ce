"""Agents, teams and goalkeepers that nest, pause for people, and resume from their log."""

from pipelines.agent import Agent
from pipelines.engine.driver import InputError
from pipelines.events import (
    ConfirmResult,
    Event,
    ExternalExecutionResultEvent,
    ExternalResult,
    ModelReplyEvent,
    Msg,
    OutcomeEvent,
    ReplyEndEvent,
    ReplyStartEvent,
    RequireExternalExecutionEvent,
    RequireOutcomeEvent,
    RequireUserConfirmEvent,
    RetryEvent,
    TextDeltaEvent,
    ToolCall,
    ToolResultEvent,
    ToolStartEvent,
    UserConfirmResultEvent,
    UserInterruptEvent,
    VerdictEvent,
)
from pipelines.goalkeeper import Goalkeeper
from pipelines.models.claude import Claude
from pipelines.participant import Result
from pipelines.team import TeamMember, TeamPipeline
from pipelines.tools.base import File, OutcomeUnknownError, Output, Tool, ToolContext, ToolError, UncertainFailureError
from pipelines.tools.python import tool

__all__ = [
    "Agent",
    "Claude",
    "ConfirmResult",
    "Event",
    "ExternalExecutionResultEvent",
    "ExternalResult",
    "File",
    "Goalkeeper",
    "InputError",
    "ModelReplyEvent",
    "Msg",
    "OutcomeEvent",
    "OutcomeUnknownError",
    "Output",
    "ReplyEndEvent",
    "ReplyStartEvent",
    "RequireExternalExecutionEvent",
    "RequireOutcomeEvent",
    "RequireUserConfirmEvent",
    "Result",
    "RetryEvent",
    "TeamMember",
    "TeamPipeline",
    "TextDeltaEvent",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "ToolResultEvent",
    "ToolStartEvent",
    "UncertainFailureError",
    "UserConfirmResultEvent",
    "UserInterruptEvent",
    "VerdictEvent",
    "tool",
]
