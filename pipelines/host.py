"""What surrounds a driver: where events go, and what is allowed. On its own, it keeps nothing and asks for writes."""

from typing import NamedTuple

from pipelines.events import Event, LateResultEvent
from pipelines.records import Call, Reply, Run
from pipelines.tools import Approval, Json, Tool, ToolContext
from pipelines.tools.results import Secrets


class Ruling(NamedTuple):
    approval: Approval
    reason: str = ""


class Host:
    instructions = ""  # added to every agent's
    secrets = Secrets()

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

    def review(self, call: Call, tool: Tool, arguments: Json) -> Ruling:
        return Ruling(tool.default_approval, "This tool is switched off.")

    def stands(self, call: Call, tool: Tool) -> bool:
        """Whether the approval that a call was given still suffices."""
        return True

    async def before_call(self, call: Call, tool: Tool) -> None:
        """Wait until the call may start. It is reviewed once more afterwards."""

    def context(self, call: Call) -> ToolContext:
        return ToolContext(call_id=call.id)

    def limit_reached(self, run: Run, thinking: int) -> str | None:
        """Why the run must ask before another model call, with `thinking` of them under way."""
        return None

    def out_of_budget(self) -> str | None:
        """Why no model call can be paid for at all."""
        return None
