"""What the stand-ins share: JSON, and server-sent events."""

import json
from typing import Any

from aiohttp import web

Json = dict[str, Any]


async def open_stream(request: web.Request) -> web.StreamResponse:
    """Begin an answer made of server-sent events."""
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    return response


async def send_event(response: web.StreamResponse, event: Json) -> None:
    await response.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())
