"""What a thread's host asks of its workspaces."""

from bot.workspaces.threads import ThreadParts, WorkspaceContext
from bot.workspaces.tools import PushChanges, WorkspaceTool
from pipelines.engine.records import Call
from pipelines.events import Event
from pipelines.tools.base import Tool, ToolContext


class WorkspaceHost:
    """Gives a workspace's tools their thread, and has each push proposed before anyone is asked about it."""

    def __init__(self, parts: ThreadParts) -> None:
        self._parts = parts

    def has(self, tool: Tool) -> bool:
        return isinstance(tool, WorkspaceTool)

    def must_prepare(self, call: Call, tool: Tool) -> bool:
        return isinstance(tool, PushChanges) and call not in self._parts.checkouts.proposals

    async def prepare(self, call: Call, tool: Tool, context: ToolContext) -> Event:
        assert isinstance(tool, PushChanges)
        return await tool.in_thread(self.context(call, context)).propose()

    def context(self, call: Call, context: ToolContext) -> WorkspaceContext:
        return WorkspaceContext(**vars(context), parts=self._parts, call=call)
