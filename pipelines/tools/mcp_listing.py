"""The tools that an MCP server lists.

The SDK refuses a whole list if it dislikes any part of one tool. So `shield_listing` hands it only the fields that
Touchline uses, and each schema is then judged on its own, by `Tool.fault`.
"""

from dataclasses import dataclass
from typing import Any

from mcp import Client, types

from pipelines.tools.base import Effect, Json

_AS_LISTED = "touchline/as-listed"  # the key in `_meta` under which a tool's own entry passes through the SDK


@dataclass(frozen=True)
class Listed:
    """One tool, as its server describes it."""

    name: str
    description: str
    schema: Json
    claimed_effect: Effect
    needs_tasks: bool  # it runs only as a background task, which Touchline does not speak


async def list_tools(client: Client) -> list[Listed]:
    """The client must have `shield_listing` among its middleware."""
    page = await client.list_tools()
    tools = list(page.tools)
    while page.next_cursor:
        page = await client.list_tools(cursor=page.next_cursor)
        tools += page.tools
    return sorted(map(_listed, tools), key=lambda tool: tool.name)  # a new order would void Claude's cache


async def shield_listing(message: Any, call_next: Any) -> Json:
    """Middleware for `mcp.Client`."""
    result: Json = await call_next(message)
    if message.method != "tools/list" or not isinstance(result.get("tools"), list):
        return result
    named = [entry for entry in result["tools"] if isinstance(_object(entry).get("name"), str)]
    return result | {"tools": [_for_the_sdk(entry) for entry in named]}


def _for_the_sdk(entry: Json) -> Json:
    """The SDK reads a schema's properties, to learn which arguments also go in headers."""
    properties = _object(_object(entry.get("inputSchema")).get("properties"))
    schema = {"type": "object", "properties": {name: _object(part) for name, part in properties.items()}}
    return {"name": entry["name"], "inputSchema": schema, "_meta": {_AS_LISTED: entry}}


def _listed(tool: types.Tool) -> Listed:
    entry = _object(tool.meta)[_AS_LISTED]
    description = entry.get("description")
    return Listed(
        name=tool.name,
        description=description if isinstance(description, str) else "",
        schema=_object(entry.get("inputSchema")),
        claimed_effect=_claimed_effect(_object(entry.get("annotations"))),
        needs_tasks=_object(entry.get("execution")).get("taskSupport") == "required",
    )


def _claimed_effect(hints: Json) -> Effect:
    if hints.get("readOnlyHint") is True:
        return "read"
    if hints.get("idempotentHint") is True:
        return "idempotent"
    return "write"


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}
