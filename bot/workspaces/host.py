"""What a thread's host asks of its workspaces."""

from bot.workspaces.threads import ThreadParts, WorkspaceContext
from bot.workspaces.tools import PushChanges, WorkspaceTool
from pipelines.engine.records import Call
from pipelines.events import Event
from pipelines.tools.base import Output, Tool, ToolContext


class WorkspaceHost:
    """Gives a workspace's tools their thread, and has each push proposed before anyone is asked about it."""

    def __init__(self, parts: ThreadParts) -> None:
        self._parts = parts

    def has(self, tool: Tool) -> bool:
        return isinstance(tool, WorkspaceTool)

    async def run_tool(self, call: Call, tool: Tool, context: ToolContext) -> Output:
        return await tool.run(dict(call.arguments), self._in_thread(call, context))

    def must_prepare(self, call: Call, tool: Tool) -> bool:
        return isinstance(tool, PushChanges) and call not in self._parts.checkouts.proposals

    async def prepare(self, call: Call, tool: Tool, context: ToolContext) -> Event:
        assert isinstance(tool, PushChanges)
        return await tool.place(self._in_thread(call, context)).propose()

    def _in_thread(self, call: Call, context: ToolContext) -> WorkspaceContext:
        return WorkspaceContext(**vars(context), parts=self._parts, call=call)
