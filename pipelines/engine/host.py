"""What surrounds a driver: where events go, and what is allowed. By default nothing is kept, and writes ask."""

from copy import deepcopy
from typing import NamedTuple

from pipelines.engine.records import Call, Reply, Run
from pipelines.events import Event, LateResultEvent, ModelReplyEvent, ToolResultEvent
from pipelines.tools.base import Approval, Json, Output, Tool, ToolContext
from pipelines.tools.results import MAX_RESULT_BYTES, Secrets, cut

Result = ToolResultEvent | LateResultEvent | ModelReplyEvent  # the events that may hold megabytes

NOT_VALID = "not valid"  # the ruling that is logged for arguments that fail their schema, or cannot be judged


class Ruling(NamedTuple):
    """What a call needs before it runs. `reason` is told to the model if the call is denied.

    `name` is the host's own word for the ruling. It is logged with a request for approval or a refusal. A call that
    starts with neither was automatic, so nothing is logged for it.
    """

    approval: Approval
    reason: str = ""
    name: str = ""


class Host:
    """The driver's only way to reach its surroundings. The library and the server each subclass it."""

    instructions = ""  # added to every agent's
    secrets = Secrets()
    process = ""  # logged with each write's start

    def shorten(self, event: Result) -> None:
        """Change an event that is about to be logged, so that it holds no more text than a model should be told."""
        if not isinstance(event, ModelReplyEvent):
            event.content = cut(event.content, MAX_RESULT_BYTES)

    async def load_media(self, messages: list[Json]) -> list[Json]:
        """The messages for a model, with any images and PDFs that this host keeps outside the log."""
        return messages

    def record(self, event: Event) -> None:
        """Log an event, which the state already reflects."""

    async def stored(self, *, durably: bool) -> None:
        """Return once all that was recorded is stored, if this driver is still the only one at work."""

    def show(self, reply: Reply, delta: str) -> None:
        """Text, as the model writes it."""

    def changed(self) -> None:
        """The driver has done all that it can for now."""

    def late(self, event: LateResultEvent) -> None:
        """Bring this result to whichever driver has the conversation now."""

    def must_prepare(self, call: Call, tool: Tool) -> bool:
        """Whether a new call to a sequential tool needs `prepare`, before it is asked about or started."""
        return False

    async def prepare(self, call: Call, tool: Tool) -> Event:
        """The event after which `must_prepare` is false. It must change nothing, since a crash repeats it."""
        raise NotImplementedError

    def review(self, call: Call, tool: Tool, arguments: Json) -> Ruling:
        """What the call needs. A `ToolError` says that its arguments cannot be judged, and why."""
        return Ruling(tool.default_approval, "This tool is switched off.")

    def definition(self, tool: Tool) -> str:
        """What an approval covers besides the arguments. When it changes, the call is asked about again."""
        return tool.definition

    def is_still_approved(self, call: Call) -> bool:
        """Whether the approval that a call was given still suffices."""
        return True

    async def before_call(self, call: Call, tool: Tool) -> None:
        """Wait until the call may start. It is reviewed once more afterwards."""

    def may_have_run(self, call: Call) -> str | None:
        """Why a write may have run although the log does not say so."""
        return None

    def may_begin(self, call: Call) -> bool:
        """Whether what `before_call` found still holds, now that the write's start is stored."""
        return True

    async def is_running_elsewhere(self, call: Call) -> bool:
        """Whether the process that started this write may still be running it."""
        return False

    def context(self, call: Call) -> ToolContext:
        return ToolContext(call_id=call.id)

    async def run_tool(self, call: Call, tool: Tool) -> Output:
        """Carry out a call whose start is stored."""
        return await tool.run(deepcopy(call.arguments), self.context(call))

    def limit_reached(self, run: Run, thinking: int) -> str | None:
        """Why the run must ask before another model call, with `thinking` of them under way."""
        return None

    def out_of_budget(self) -> str | None:
        """Why no model call can be paid for at all."""
        return None
