"""Writes that are asked for, checked and approved as usual, and then do not run."""

from dataclasses import dataclass, fields, replace

from bot.sandbox.workspace import PEOPLE, Workspace
from bot.slack.blocks import literal
from bot.workspaces.tools import PushChanges
from pipelines.tools.base import Json, Output, Tool, ToolContext


def pretending(tool: Tool, workspace: Workspace) -> Tool:
    """A tool like `tool` that does not run, if `tool` is a write. Any other tool is returned as it is."""
    if tool.effect == "read" or tool.external:
        return tool
    settings = {field.name: getattr(tool, field.name) for field in fields(Tool)}
    pretended = _Pretended(real=tool, workspace=workspace, **settings)
    # A push must stay itself, since its changes are checked and shown for real.
    return replace(tool, stand_in=pretended) if isinstance(tool, PushChanges) else pretended


@dataclass(kw_only=True, eq=False)
class _Pretended(Tool):
    real: Tool
    workspace: Workspace

    def check(self, arguments: Json) -> Json:
        return self.real.check(arguments)

    def comparable(self, arguments: Json) -> Json:
        return self.real.comparable(arguments)

    def source(self) -> object:
        return self.real.source()

    async def run(self, arguments: Json, context: ToolContext) -> Output:
        # Results are never posted and a model may gloss over this one, so people are told directly.
        text = f"Pretended: {literal(self.name)} did not run. Start with `--real-writes` to run it."
        note = {"channel": context.channel, "thread_ts": context.thread, "ts": self.workspace.now(), "text": text}
        for person in PEOPLE:
            self.workspace.ephemerals[person].append(note | {"username": "Sandbox", "is_ephemeral": True})
        self.workspace.notify_changed()
        return Output(f"The sandbox only pretended to run {self.name}, so nothing has changed. Say so when you report.")
