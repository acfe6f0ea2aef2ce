"""An HTTP server for this machine alone."""

import json
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

Json = dict[str, Any]


class LocalServer:
    """Listens on loopback, and refuses requests that a page from another site makes."""

    def __init__(self) -> None:
        self.app = web.Application(middlewares=[self._refuse_other_sites], client_max_size=64 * 2**20)
        self._runner = web.AppRunner(self.app, access_log=None, handler_cancellation=True, shutdown_timeout=0.05)
        self.port = 0

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    async def start(self, port: int = 0) -> None:
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", port, backlog=1024).start()
        self.port = self._runner.addresses[0][1]

    async def close(self) -> None:
        await self._runner.cleanup()

    @web.middleware
    async def _refuse_other_sites(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        # Host stops DNS rebinding, Origin stops forms and sockets, and Sec-Fetch-Site stops images and scripts.
        known_host = request.host in (f"127.0.0.1:{self.port}", f"localhost:{self.port}")
        own_origin = request.headers.get("Origin") in (None, f"http://{request.host}")
        own_fetch = request.path == "/" or request.headers.get("Sec-Fetch-Site") in (None, "none", "same-origin")
        if not (known_host and own_origin and own_fetch):
            raise web.HTTPForbidden(text=f"The sandbox answers only its own page, at {self.url}.")
        return await handler(request)


async def open_stream(request: web.Request) -> web.StreamResponse:
    """Begin an answer made of server-sent events."""
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    return response


async def send_event(response: web.StreamResponse, event: Json) -> None:
    await response.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())
