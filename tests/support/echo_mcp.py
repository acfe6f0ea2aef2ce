"""An MCP server on stdio whose tools return their arguments. It is given a JSON file of schemas, by tool."""

import asyncio
import json
import sys
from pathlib import Path

from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server


async def list_tools(context, params):
    schemas = json.loads(Path(sys.argv[1]).read_text())
    tools = [types.Tool(name=name, input_schema=schema) for name, schema in schemas.items()]
    return types.ListToolsResult(tools=tools)


async def call_tool(context, params):
    return types.CallToolResult(content=[types.TextContent(text=json.dumps(params.arguments))])


async def serve():
    server = Server("echo", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    asyncio.run(serve())
