"""Our ends of a child's pipes.

The event loop's pipe transports are not used. Those of uvloop close a descriptor twice, and by the second time its
number may belong to another thread's file.
"""

import asyncio
import os
import select
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import IO

_CHUNK_BYTES = 1 << 16


class OutputPipe:
    """Passes on what a child writes, until the pipe is closed at either end."""

    def __init__(
        self, pipe: IO[bytes], on_data: Callable[[bytes], None], on_end: Callable[[], None] = lambda: None
    ) -> None:
        self._pipe = pipe
        self._on_data = on_data
        self._on_end = on_end
        self._loop = asyncio.get_running_loop()
        self.ended = asyncio.Event()
        self._loop.add_reader(pipe.fileno(), self._read)

    def _read(self) -> None:
        if data := os.read(self._pipe.fileno(), _CHUNK_BYTES):
            self._on_data(data)
        else:
            self.close()

    def close(self) -> None:
        if self.ended.is_set():
            return
        self._loop.remove_reader(self._pipe.fileno())
        self._pipe.close()
        self.ended.set()
        self._on_end()


class InputPipe:
    """Writes to a child from a thread, so that a child that does not read holds up nothing else."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe = pipe
        self._queue: SimpleQueue[bytes | None] = SimpleQueue()
        self._is_closed = False
        threading.Thread(target=self._write_queue, daemon=True).start()

    def write(self, data: bytes) -> None:
        self._queue.put(data)

    def close(self) -> None:
        """What was written before is still delivered."""
        self._is_closed = True
        self._queue.put(None)

    def is_closing(self) -> bool:
        """Whether it has been closed at either end."""
        if self._is_closed:
            return True
        poll = select.poll()
        poll.register(self._pipe, select.POLLERR | select.POLLHUP)
        return bool(poll.poll(0))

    def _write_queue(self) -> None:
        with suppress(BrokenPipeError), self._pipe:
            for data in iter(self._queue.get, None):
                with suppress(BrokenPipeError):  # the pipe stays open until `close`, for `is_closing` to ask
                    self._pipe.write(data)
                    self._pipe.flush()
