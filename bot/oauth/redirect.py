"""Receives the address to which a browser is sent after a sign-in: from the browser itself, or pasted by a person."""

import asyncio
import os
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from urllib.parse import parse_qsl, urlsplit

from aiohttp import web

from bot.oauth.sign_in import is_loopback

_PAGE = "You can close this tab, and go back to the terminal."
_WRONG_ADDRESS = "That is not the address at which this sign-in ended. Paste all of it, from the address bar."


class Redirect:
    """The end of one sign-in. `uri` is where the browser is to be sent."""

    def __init__(self, uri: str) -> None:
        self.uri = uri
        self._state: str | None = None
        self._address: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        """Listen at `uri` if it is on this machine. Port 0 takes a free one. If that fails, pasting still works."""
        parts = urlsplit(self.uri)
        runner = web.ServerRunner(web.Server(self._on_request, access_log=None), shutdown_timeout=1)
        await runner.setup()
        try:
            if parts.scheme == "http" and is_loopback(self.uri):
                port = 80 if parts.port is None else parts.port
                try:
                    await web.TCPSite(runner, parts.hostname, port).start()
                except OSError:
                    print(f"Nothing can listen on {parts.netloc}, so you will have to paste the address.")
                else:
                    self.uri = self.uri.replace(":0/", f":{runner.addresses[0][1]}/", 1)
            yield
        finally:
            await runner.cleanup()

    async def wait(self, state: str) -> str:
        """The first address to arrive that carries this `state`."""
        self._state = state
        # A read of the terminal cannot be cancelled, so it has a thread that does not keep the process alive.
        threading.Thread(target=self._read_lines, args=[asyncio.get_running_loop()], daemon=True).start()
        return await self._address

    def _accept(self, address: str) -> bool:
        if ("state", self._state) not in parse_qsl(address.partition("?")[2].partition("#")[0]):
            return False
        if not self._address.done():
            self._address.set_result(address)
        return True

    async def _on_request(self, request: web.BaseRequest) -> web.Response:
        if not self._accept(f"http://{urlsplit(self.uri).netloc}{request.raw_path}"):
            return web.Response(status=404)
        return web.Response(text=_PAGE)

    def _on_line(self, line: str) -> None:
        address = line.strip().strip("'\"")
        if "://" not in address.partition("?")[0]:  # some browsers leave the scheme out of a copied address
            address = f"http://{address}"
        is_start_address = "code_challenge=" in address  # it carries the same state
        if line.strip() and (is_start_address or not self._accept(address)):
            print(_WRONG_ADDRESS, flush=True)

    def _read_lines(self, loop: asyncio.AbstractEventLoop) -> None:
        """Unbuffered, because Python cannot exit cleanly while a thread holds the lock of `sys.stdin`."""
        if not sys.stdin:
            return
        # There may be no input to read, and the loop may have closed.
        with suppress(OSError, RuntimeError), os.fdopen(sys.stdin.fileno(), "rb", 0, closefd=False) as lines:
            for line in lines:
                loop.call_soon_threadsafe(self._on_line, line.decode(errors="replace"))
