"""Where workspaces keep their files, and when those are removed. All of it can be made again.

    clones/KEY/       the server's clone of a repository
    templates/KEY/    the result of one setup
    processes/ID/     what one process has made: its threads' folders, and work in progress

Processes on one machine share the first two. They share no thread's folder, because a replica that has lost a thread
may still be running its command.
"""

import asyncio
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bot.errors import SetupError
from bot.workspaces.jail import Jail, View

IDLE_FOLDER = 3_600  # seconds
IDLE_TEMPLATE = 7 * 86_400
_EMPTY_THE_TRASH = "chmod -R u+rwX /trash; find /trash -mindepth 1 -delete"


class Disk:
    """One process's use of the workspaces' folder."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.clones = root / "clones"
        self.templates = root / "templates"
        self._own = root / "processes" / secrets.token_hex(8)
        self._trash = self._own / "trash"
        self.has_trash = asyncio.Event()

    def new_folder(self) -> Path:
        """An empty folder that only this process uses. The rest is made too, in case someone has removed it."""
        for private in (self.root.parent, self.root):
            private.mkdir(mode=0o700, parents=True, exist_ok=True)
        ignore = self.root / ".gitignore"
        if not ignore.exists():
            ignore.write_text("*\n")
        for folder in (self.clones, self.templates, self._trash):
            folder.mkdir(parents=True, exist_ok=True)
        folder = self._own / secrets.token_hex(8)
        folder.mkdir()
        return folder

    @contextmanager
    def temporary_folder(self) -> Iterator[Path]:
        folder = self.new_folder()
        try:
            yield folder
        finally:
            self.discard(folder)

    def publish(self, folder: Path, shared: Path) -> None:
        """Give a finished folder its shared name, unless another process was quicker."""
        try:
            folder.rename(shared)
        except OSError:
            if not shared.exists():
                raise

    def discard(self, folder: Path) -> None:
        """Move a folder out of the way at once. It is removed later."""
        with suppress(FileNotFoundError):
            folder.rename(self._trash / secrets.token_hex(8))
            self.has_trash.set()

    def discard_abandoned(self) -> None:
        """Discard old templates, and the folders of processes that have died. A live one calls this every minute."""
        self.new_folder().rmdir()  # this also renews the time of this process's own folder
        for parent, seconds in ((self.templates, IDLE_TEMPLATE), (self._own.parent, IDLE_FOLDER)):
            for folder in parent.iterdir():
                with suppress(FileNotFoundError):
                    if folder.stat().st_mtime < time.time() - seconds:
                        self.discard(folder)

    async def empty_trash(self) -> None:
        self.has_trash.clear()
        if self._trash.exists() and any(self._trash.iterdir()):
            await _empty(self._trash)

    async def remove_own(self, seconds: float) -> None:
        """Whatever is left after that time, another process removes."""
        if self._own.exists():
            await _empty(self._own, seconds)
            with suppress(OSError):
                self._own.rmdir()

    def require_writable(self) -> None:
        """This creates nothing, so `doctor` can ask too."""
        nearest = self.nearest_existing
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            raise SetupError(
                f"Workspaces cannot be kept in {self.root}: set TOUCHLINE_DATA_DIR to a folder you can write."
            )

    @property
    def nearest_existing(self) -> Path:
        return next(path for path in (self.root, *self.root.parents) if os.access(path, os.F_OK))


async def _empty(folder: Path, seconds: float = 600) -> None:
    """A model made what is in it, so this too is done in a jail."""
    await Jail().run(["sh", "-c", _EMPTY_THE_TRASH], View(writable={"/trash": folder}), seconds)
