"""Reads each of Claude's streams a few times a second when many are open, in place of once for each token.

Waking the process is most of what a token costs. So after each read, the kernel is told to hold the stream's bytes back
for a moment, and a reply can end that much later. It is told through the socket's low-water mark, because that also
works beneath TLS.
"""

import asyncio
import math
import socket
import sys
from contextlib import suppress
from typing import Any, ClassVar

MANY_STREAMS = 8  # With fewer, the process has time to spare, and each token is read as it comes.
SHORTEST_HOLD = 0.1  # seconds
LONGEST_HOLD = 0.5
READS_PER_SECOND = 1_000  # of all streams together; past it, each is held for longer
HELD_BYTES = 16_384  # This much is read at once, so that a large block is not slowed down.


class Pacer:
    """Paces one response's stream while it is entered."""

    open_streams: ClassVar[int] = 0

    def __init__(self, response: Any) -> None:
        self._response = response
        self._release: asyncio.TimerHandle | None = None

    def __enter__(self) -> "Pacer":
        Pacer.open_streams += 1
        return self

    def __exit__(self, *_: object) -> None:
        Pacer.open_streams -= 1

    def hold_back(self) -> None:
        """Call this after each read."""
        if Pacer.open_streams < MANY_STREAMS or self._release:
            return
        if connection := _socket_of(self._response):
            loop = asyncio.get_running_loop()
            seconds = min(max(Pacer.open_streams / READS_PER_SECOND, SHORTEST_HOLD), LONGEST_HOLD)
            # Streams are let go on the same ticks, so that one waking serves them all. A timer can fire a little early.
            tick = math.floor((loop.time() + seconds) / SHORTEST_HOLD + 0.1)
            self._release = loop.call_at(tick * SHORTEST_HOLD, self._let_go, connection)
            _wake_at(connection, HELD_BYTES)

    def _let_go(self, connection: socket.socket) -> None:
        """This is called even if the stream has ended, because its connection may serve another request."""
        self._release = None
        _wake_at(connection, 1)


def _wake_at(connection: socket.socket, waiting_bytes: int) -> None:
    with suppress(OSError):  # It has been closed.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, waiting_bytes)


def _socket_of(response: Any) -> socket.socket | None:
    """The socket of an unfinished response from the SDK's aiohttp client, which has no public way to reach it."""
    if sys.platform != "linux":  # Only Linux is known to wake a reader when the mark is lowered again.
        return None
    try:
        transport = response.stream._body._stream._aiohttp_response.connection.transport
        connection: socket.socket = transport.get_extra_info("socket")
    except AttributeError:
        return None
    return connection
