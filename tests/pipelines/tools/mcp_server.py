"""A real MCP server for tests: on stdio, or with a port on HTTP. It lists `TOOLS` extra tools, 50 to a page."""

import asyncio
import base64
import json
import os
import sys
import time
from pathlib import Path

import uvicorn
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import MCPError
from starlette.responses import Response

NAMES = [
    "echo",
    "environment",
    "die",
    "fail",
    "media",
    "hang",
    "busy",
    "reject",
    *(f"extra_{n}" for n in range(int(os.getenv("TOOLS", 0)))),
]


async def list_tools(context, params):
    start = int(params.cursor or 0) if params else 0
    schema = {"type": "object", "properties": {"text": {"type": "string", "default": os.getenv("DEFAULT", "hi")}}}
    tools = [types.Tool(name=name, input_schema=schema) for name in NAMES[start : start + 50]]
    return types.ListToolsResult(tools=tools, next_cursor=str(start + 50) if start + 50 < len(NAMES) else None)


async def call_tool(context, params):
    text = params.arguments["text"]
    if params.name == "die":
        os._exit(1)
    if params.name == "hang":
        await asyncio.Event().wait()
    if params.name == "busy":  # it blocks, so it does not notice that its input has closed
        Path("new").write_text(str(os.getpid()))
        Path("new").rename("pids")
        time.sleep(60)
    if params.name == "reject":
        raise MCPError(types.INVALID_PARAMS, text)
    if params.name == "environment":
        print("PRIVATE", file=sys.stderr, flush=True)
        text = json.dumps({"pid": os.getpid(), "env": dict(os.environ)})
    content = [types.TextContent(text=text)]
    if params.name == "media":
        data = base64.b64encode(b"bytes").decode()
        content += [
            types.ImageContent(data=data, mime_type="image/png"),
            types.EmbeddedResource(resource=types.BlobResourceContents(uri="file:///a/report.pdf", blob=data)),
            types.EmbeddedResource(resource=types.TextResourceContents(uri="file:///a/notes", text="notes")),
        ]
    return types.CallToolResult(content=content, is_error=params.name == "fail")


server = Server("test", on_list_tools=list_tools, on_call_tool=call_tool)


async def serve_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


def behind_gateway(app):
    async def gateway(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        status = None
        if scope["type"] == "http" and headers.get(b"authorization") != b"Bearer sesame":
            status = 401
        elif os.getenv("LEGACY") and headers.get(b"mcp-method") == b"server/discover":
            status = 400
        elif headers.get(b"mcp-name") == b"extra_0":
            status = 504
        await (Response(status_code=status) if status else app)(scope, receive, send)

    return gateway


if __name__ == "__main__":
    if sys.argv[1:]:
        uvicorn.run(behind_gateway(server.streamable_http_app()), port=int(sys.argv[1]), log_level="critical")
    else:
        asyncio.run(serve_stdio())
