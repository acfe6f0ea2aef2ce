"""What an agent needs of a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from pipelines.events import Usage
from pipelines.tools.base import File, Json

# What went wrong with a model call, which decides what is tried next:
#   passing         a temporary failure, so the call is retried a few times
#   overloaded      like `passing` at first, and then like `unreachable`
#   unreachable     an outage or a rate limit, so the call is retried until a timeout
#   too_long        the conversation must be shortened first
#   stale_thinking  the call is retried without the model's earlier thinking
#   stale_container the call is retried without the container in which Claude's own tools ran
#   declined        the model or the API refuses this content
#   fatal           no retry can help
Fault = Literal[
    "passing", "overloaded", "unreachable", "too_long", "stale_thinking", "stale_container", "declined", "fatal"
]


@dataclass
class Request:
    """One model call, in the shapes of Claude's Messages API."""

    system: str
    tools: Sequence[Json]
    messages: Sequence[Json]
    max_tokens: int = 32_000
    on_abandon: Callable[[Usage], None] = lambda usage: None  # a model that is cancelled reports its usage here
    container: str = ""  # the one in which Claude's own tools ran before, which holds their files and pending work


@dataclass
class Response:
    """A reply that the model has finished writing."""

    content: list[Json]
    stop_reason: str
    usage: Usage = field(default_factory=Usage)
    files: list[File] = field(default_factory=list)
    detail: str = ""  # the explanation, if the model refused
    container: str = ""


class ModelError(Exception):
    """A model call gave nothing usable. The message is in plain words, and `fault` says what may help."""

    def __init__(
        self, message: str, fault: Fault, *, wait: float = 0, usage: Usage | None = None, position: int | None = None
    ) -> None:
        super().__init__(message)
        self.fault = fault
        self.wait = wait  # seconds before another attempt
        self.usage = usage or Usage()
        self.position = position  # of the message that was declined, if the API names one


class Model(Protocol):
    """Claude, or something that stands in for it."""

    async def respond(self, request: Request, on_text: Callable[[str], None]) -> Response:
        """One complete reply, or a `ModelError`."""
