"""One `[workspaces]` table on this machine: its jail, its repository and the result of its setup."""

import asyncio
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from urllib.parse import unquote

from bot.config.schema import WorkspaceTable
from bot.errors import SetupError
from bot.workspaces import diffs
from bot.workspaces.disk import Disk
from bot.workspaces.folders import Folder, Snapshot
from bot.workspaces.jail import INPUT, MAX_OUTPUT, Finished, Jail
from bot.workspaces.repository import MAX_OUTPUT as MAX_DIFF
from bot.workspaces.repository import Draft, Repository, TooMuchOutputError
from pipelines.tools.base import ToolError, digest
from pipelines.tools.template import expand

_CREDENTIALS = re.compile(r"(?<=://)([^/]*)@")
_RESERVED = ("/workspace", "/data", "/run", "/proc", "/dev")  # a mount may not cover these, or lie in them


class Workspace:
    """Makes folders and runs programs in them. It knows no thread."""

    def __init__(self, name: str, table: WorkspaceTable, config_folder: Path, data_dir: Path, disk: Disk) -> None:
        self.name = name
        self.table = table
        self._disk = disk
        private = [folder.resolve() for folder in (config_folder, data_dir, Path.cwd())]
        mounts = [_checked_mount(name, config_folder / mount.expanduser(), private[:2]) for mount in table.mounts]
        self.jail = Jail(mounts=mounts, private=private, memory_mb=table.memory_mb, file_mb=table.file_mb)
        self.url = url_of(table, config_folder, os.environ)
        self.address = _CREDENTIALS.sub("", self.url)  # fit to be shown
        self.repository = Repository(disk, self.url, key=self.address)
        self._setting_up: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)  # by base commit

    async def build_folder(self, snapshot: Snapshot) -> Folder:
        """A new folder with setup's result and these files. The caller discards it."""
        template = await self._template(snapshot.base)
        folder = self._folder(self._disk.new_folder())
        try:
            await folder.restore(template, snapshot)
        except BaseException:
            self._disk.discard(folder.path)
            raise
        return folder

    async def run_command(self, folder: Folder, command: str, data: Path, seconds: float) -> Finished:
        """The command is given as a file, because an argument may have no more than 128 kB."""
        view = folder.view(env=self.table.env, input=command.encode(), readable={"/data": data})
        return await self.jail.run(["bash", INPUT], view, seconds)

    async def check(self, snapshot: Snapshot) -> str:
        """Run `check` on a fresh folder, and return its output. If it fails, raise a `ToolError` with that."""
        assert self.table.check
        folder = await self.build_folder(snapshot)
        try:
            finished = await self.jail.run(self.table.check, folder.view(env=self.table.env), self.table.timeout)
        finally:
            self._disk.discard(folder.path)
        subject = f"The check `{shlex.join(self.table.check)}`"
        if not finished.succeeded:
            raise ToolError(self.report(subject, finished, self.table.timeout))
        return f"{subject} passed.\n{finished.output.decode(errors='replace')}".rstrip()

    def report(self, subject: str, finished: Finished, seconds: float) -> str:
        """What a model is told of a program that did not succeed."""
        if finished.cut_by == "time":
            ending = f"was ended, because it passed its time limit of {seconds:g} s"
        elif finished.cut_by == "output":
            ending = f"was ended, because it wrote more than {MAX_OUTPUT // 1_000_000} MB of output"
        else:
            limits = f"{self.table.memory_mb:,} MB of memory for a process, and {self.table.file_mb:,} MB for a file"
            ending = f"failed with exit code {finished.code}"
            if finished.code > 128 or re.search(rb"(?i)memory|alloc|file too large", finished.output[-2_000:]):
                ending += f". The limits here are {limits}"
        return f"{subject} {ending}.\n{finished.output.decode(errors='replace')}".rstrip()

    def _folder(self, path: Path) -> Folder:
        return Folder(path=path, jail=self.jail, objects=self.repository.objects)

    async def _template(self, base: str) -> Path:
        """The base commit's files, after setup. No model has touched them."""
        await self.repository.obtain(base)
        settings = self.table.model_dump(include={"setup", "env", "mounts"})
        template = self._disk.templates / digest([self.address, base, settings])
        async with self._setting_up[base]:
            if not template.exists():
                with self._disk.temporary_folder() as path:
                    await self._set_up(self._folder(path), base)
                    self._disk.publish(path, template)
        os.utime(template)  # it is removed once it has been idle for long
        return template

    async def _set_up(self, folder: Folder, base: str) -> None:
        await folder.check_out(base)
        if not self.table.setup:
            return
        with self._disk.temporary_folder() as home:  # on disk, since downloads may not fit in memory
            view = folder.view(env=self.table.env, writable={"/tmp": home}, has_network=True)
            finished = await self.jail.run(self.table.setup, view, self.table.timeout)
        if not finished.succeeded:
            subject = f"Nothing can run in this workspace, because its setup `{shlex.join(self.table.setup)}`"
            raise ToolError(self.report(subject, finished, self.table.timeout))
        await folder.exclude_setup(base)


async def describe_diff(draft: Draft, old: str, new: str, mask: Callable[[str], str]) -> diffs.Diff:
    try:
        listing = await draft.diff(old, new, "-z", "--raw", "--numstat", "--no-renames")
        patch = await draft.diff(old, new, "--patch", "--find-renames")
    except TooMuchOutputError:
        raise ToolError(f"The diff is over {MAX_DIFF // 1_000_000} MB, too much to review. Push it in parts.") from None
    return await asyncio.to_thread(diffs.describe, diffs.parse_changes(listing), patch, mask)


def url_of(table: WorkspaceTable, config_folder: Path, variables: Mapping[str, str]) -> str:
    """What git is given as the remote. As git does, this takes a colon before any slash to mean another host."""
    repo = expand(table.repo or "", variables)
    if not repo or re.match(r"[^/]+:", repo):
        return repo
    return str(config_folder / Path(repo).expanduser())


def credentials_in(url: str) -> list[str]:
    """What to mask of a URL, in case its password was written into the config and not given as a variable."""
    found = _CREDENTIALS.search(url)
    if not (found and url.startswith("http")):
        return []
    secret = found[1].rpartition(":")[2]
    return [secret, unquote(secret)]


def _checked_mount(workspace: str, mount: Path, private: list[Path]) -> Path:
    key = f"workspaces.{workspace}.mounts"
    mount = Path(os.path.normpath(mount))
    if not mount.exists():
        raise SetupError(f"{key} names {mount}, which does not exist: mend the path.")
    if mount.resolve() in private:
        raise SetupError(f"{key} names {mount}, which holds the server's secrets: name a folder inside it.")
    if Path("/tmp").is_relative_to(mount) or any(mount.is_relative_to(path) for path in _RESERVED):
        raise SetupError(f"{key} names {mount}, which the jail uses itself: name a folder that is elsewhere.")
    return mount
