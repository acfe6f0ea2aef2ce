"""All of a replica's workspaces, and the folders that it holds for threads."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from bot import observe
from bot.config.schema import Config
from bot.thread.inputs import ThreadId
from bot.workspaces.disk import IDLE_FOLDER, Disk
from bot.workspaces.folders import Folder
from bot.workspaces.workspace import Workspace
from pipelines.tools.base import ToolError

TIDY_EVERY = 60  # seconds
_SECONDS_TO_LEAVE = 3


@dataclass
class Slot:
    """One thread's folder in one workspace, if this replica has it. Only the holder of the lock may use it."""

    folder: Folder | None = None
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    used_at: float = 0


class Workspaces:
    """Builds each `Workspace`, lends out the threads' folders, and removes those that are idle."""

    def __init__(self, config: Config, config_folder: Path, data_dir: Path) -> None:
        self.disk = Disk(data_dir / "workspaces")
        self.by_name = {
            name: Workspace(name, table, config_folder, data_dir, self.disk)
            for name, table in config.workspaces.items()
        }
        self._slots: dict[tuple[ThreadId, str], Slot] = defaultdict(Slot)

    @asynccontextmanager
    async def running(self) -> AsyncIterator["Workspaces"]:
        """Raises a `SetupError` if there is no working jail, or no place for the folders."""
        for workspace in self.by_name.values():
            await workspace.jail.require_working()
        self.disk.require_writable()
        tidying = asyncio.create_task(self._keep_tidy())
        try:
            yield self
        finally:
            tidying.cancel()
            await asyncio.wait([tidying])
            await self.disk.remove_own(_SECONDS_TO_LEAVE)

    @asynccontextmanager
    async def turn(self, thread: ThreadId, workspace: str) -> AsyncIterator[Slot]:
        """Wait until nobody else uses the thread's folder. If its content is not known afterwards, it is dropped."""
        slot = self._slots[thread, workspace]
        async with slot.lock:
            try:
                yield slot
            finally:
                slot.used_at = time.time()
                if slot.folder and not slot.folder.tree:
                    self.drop(slot)

    def drop(self, slot: Slot) -> None:
        if slot.folder:
            self.disk.discard(slot.folder.path)
        slot.folder = None

    async def tidy(self) -> None:
        for key, slot in list(self._slots.items()):
            if not slot.lock.locked() and slot.used_at < time.time() - IDLE_FOLDER:
                self.drop(slot)
                del self._slots[key]
        self.disk.discard_abandoned()
        await self.disk.empty_trash()

    async def _keep_tidy(self) -> None:
        while True:
            try:
                await self.tidy()
            except (OSError, ToolError) as error:
                observe.logger.warning("workspaces could not be tidied", **observe.fault(error))
                self.disk.has_trash.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(TIDY_EVERY):
                    await self.disk.has_trash.wait()
