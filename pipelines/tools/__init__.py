"""Tools: Python functions, commands, HTTP calls and MCP servers."""

from pipelines.tools.base import (
    SERVER_TOOLS,
    File,
    OutcomeUnknownError,
    Output,
    ServerTool,
    Tool,
    ToolContext,
    ToolError,
    Toolset,
    UncertainFailureError,
)

__all__ = [
    "SERVER_TOOLS",
    "File",
    "OutcomeUnknownError",
    "Output",
    "ServerTool",
    "Tool",
    "ToolContext",
    "ToolError",
    "Toolset",
    "UncertainFailureError",
]
