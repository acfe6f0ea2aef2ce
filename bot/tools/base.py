"""The base of the built-in tools that need Slack or Redis."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from pipelines.tools.base import Json, Output, Tool, ToolContext


@dataclass(kw_only=True, eq=False)
class BuiltinTool(Tool):
    """A tool that can be described without its function, as `doctor` does when it is offline."""

    function: Callable[[Json, ToolContext], Awaitable[str]] | None = None

    async def run(self, arguments: Json, context: ToolContext) -> Output:
        assert self.function, f"{self.name} was only described"
        return Output(await self.function(arguments, context))


def takes(properties: Json, required: list[str]) -> Json:
    """The schema of a tool with these arguments and no others."""
    schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    return {keyword: value for keyword, value in schema.items() if value != []}
