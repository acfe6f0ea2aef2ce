"""An HTTP server for this machine alone, and the headers that keep its pages from loading or running anything else."""

import asyncio
import os
import signal
import threading
import webbrowser
from contextlib import AsyncExitStack
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from bot.errors import SetupError

_STATIC = Path(__file__).parent / "static"
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


class LocalServer:
    """Listens on loopback, and refuses requests that a page from another site makes."""

    def __init__(self) -> None:
        self.app = web.Application(middlewares=[self._refuse_other_sites], client_max_size=64 * 2**20)
        self._runner = web.AppRunner(self.app, access_log=None, handler_cancellation=True, shutdown_timeout=0.05)
        self.port = 0
        self.linkable: set[web.AbstractResource] = set()  # pages that change nothing, so a link anywhere may open them

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def serve_pages(self) -> None:
        """Serve the shared styles, and send the security headers with every answer. Call this before `start`."""
        self.app.router.add_static("/shared", _STATIC)
        self.app.on_response_prepare.append(_add_security_headers)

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
        opens_tab = request.headers.get("Sec-Fetch-Dest") == "document"
        follows_link = opens_tab and request.match_info.route.resource in self.linkable
        if not (known_host and own_origin and (own_fetch or follows_link)):
            raise web.HTTPForbidden(text=f"Touchline answers only its own page, at {self.url}.")
        return await handler(request)


async def _add_security_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


async def listen(server: LocalServer, port: int, stack: AsyncExitStack) -> None:
    """Start the server on the port that `--port` gave, until `stack` is closed."""
    stack.push_async_callback(server.close)
    try:
        await server.start(port)
    except (OSError, OverflowError) as error:
        reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else "there is no such port"
        raise SetupError(f"Cannot listen on port {port} ({reason}): choose another --port, or 0 for any.") from None


def open_in_browser(url: str) -> None:
    """It uses a thread, because some browsers do not return until they are closed."""
    threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()


def cancel_on_signals() -> None:
    """Only the first signal counts, so that a second Ctrl-C cannot cut the clearing up short."""
    task = asyncio.current_task()
    assert task

    def cancel_once() -> None:
        if not task.cancelling():
            task.cancel()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, cancel_once)
