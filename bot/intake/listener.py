"""Accepts HTTP connections in batches.

uvloop accepts one connection in each turn of the event loop. In a flood a turn takes many milliseconds, so a client
that opens a connection for each request would wait in the kernel's queue for longer than Slack allows.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress

from aiohttp import web

from bot.config.settings import Settings
from bot.errors import SetupError
from bot.runtime.tasks import BackgroundTasks

QUEUE_LENGTH = 4096
BATCH = 256


@asynccontextmanager
async def listening(app: web.Application, settings: Settings) -> AsyncIterator[None]:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    assert runner.server
    tasks = BackgroundTasks()
    try:
        with ExitStack() as sockets:
            for listener in _listen(settings.host, settings.port, sockets):
                tasks.spawn(_keep_accepting(listener, runner.server, tasks))
            try:
                yield
            finally:
                await tasks.cancel()
    finally:
        await runner.cleanup()


def _listen(host: str, port: int, sockets: ExitStack) -> list[socket.socket]:
    """One socket for each of the host's addresses."""
    try:
        found = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        return [
            sockets.enter_context(socket.create_server(address, family=family, backlog=QUEUE_LENGTH))
            for family, _, _, _, address in set(found)
        ]
    except OSError as error:
        advice = "set TOUCHLINE_PORT or TOUCHLINE_HOST"
        raise SetupError(f"Cannot listen on {host}:{port} ({error.strerror}): {advice}.") from None


async def _keep_accepting(
    listener: socket.socket, serve: Callable[[], asyncio.Protocol], tasks: BackgroundTasks
) -> None:
    loop = asyncio.get_running_loop()
    listener.setblocking(False)
    while True:
        try:
            connection, _ = await loop.sock_accept(listener)
        except OSError:  # The process has too many files open, or the client has left.
            await asyncio.sleep(0.1)
            continue
        tasks.spawn(loop.connect_accepted_socket(serve, connection))
        with suppress(OSError):  # No more are waiting.
            for _ in range(BATCH):
                connection, _ = listener.accept()
                tasks.spawn(loop.connect_accepted_socket(serve, connection))
