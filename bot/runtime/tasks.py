"""Tasks that nobody waits for."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from bot import observe


class BackgroundTasks:
    """Keeps tasks alive until they end, logs their failures, and can end them all on shutdown."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._on_done)
        return task

    async def wait(self, seconds: float) -> None:
        """Wait this long at most for all to end, including those that are started meanwhile."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds
        while self._tasks and loop.time() < deadline:
            await asyncio.wait(self._tasks, timeout=deadline - loop.time())

    async def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self.wait(2)

    def _on_done(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            observe.logger.warning("task failed", **observe.fault(error))
