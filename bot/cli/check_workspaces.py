"""`doctor`'s checks of the jail and the repositories. They run no setup, and push nothing."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from bot.cli.findings import Finding
from bot.config.schema import PUSH_CHANGES, Config
from bot.config.settings import parse_settings, variable
from bot.errors import SetupError
from bot.workspaces.disk import Disk
from bot.workspaces.jail import MAX_PROCESSES, View
from bot.workspaces.repository import Git, find_head
from bot.workspaces.service import Workspaces
from bot.workspaces.workspace import Workspace, credentials_in
from pipelines.tools.base import ToolError
from pipelines.tools.results import Secrets
from pipelines.tools.template import VARIABLE

_SECONDS = 30
_AS_ROOT = (
    f"The server runs as root, so the limit of {MAX_PROCESSES} processes does not hold, and a command counts as the "
    "owner of root's files and devices that the jail shows: run it as another user."
)


async def check_workspaces(config: Config, folder: Path, *, offline: bool) -> list[Finding]:
    name = variable("data_dir")
    data_dir = parse_settings({name: os.environ.get(name, "")}, folder).data_dir
    try:
        workspaces = Workspaces(config, folder, data_dir)
        workspaces.disk.require_writable()
    except SetupError as error:
        return [Finding("FAULT", "workspaces", str(error))]

    findings = []
    for workspace in workspaces.by_name.values():
        findings += [finding async for finding in _check_jail(workspace)]
        if workspace.url:
            is_pushed_to = any(
                agent.workspace == workspace.name and PUSH_CHANGES in agent.tools for agent in config.agents.values()
            )
            findings += await _check_repository(workspace, offline=offline, is_pushed_to=is_pushed_to)
    if os.geteuid() == 0:
        findings.append(Finding("note", "workspaces", _AS_ROOT))
    return [*findings, _describe_disk(workspaces.disk)]


async def _check_jail(workspace: Workspace) -> AsyncIterator[Finding]:
    key = f"workspaces.{workspace.name}"
    try:
        await workspace.jail.require_working()
    except SetupError as error:
        yield Finding("FAULT", key, str(error))
        return
    yield Finding("ok", key, "has a jail that works")

    table = workspace.table
    # A check may use a program that setup installs, and a relative path leads into the repository.
    first_command = table.setup or table.check
    if first_command and not Path(first_command[0]).parent.parts:
        words = ["bash", "-c", 'command -v -- "$0"', first_command[0]]
        if not (await workspace.jail.run(words, View(env=table.env), _SECONDS)).succeeded:
            text = f"The jail has no program {first_command[0]}: install it under /usr, or add its folder to mounts."
            yield Finding("FAULT", key, text)


async def _check_repository(workspace: Workspace, *, offline: bool, is_pushed_to: bool) -> list[Finding]:
    key = f"workspaces.{workspace.name}.repo"
    values = [os.environ.get(name, "") for name in VARIABLE.findall(workspace.table.repo or "")]
    if not all(values):  # that has been reported
        return []
    if offline and not workspace.url.startswith("/"):
        return [Finding("note", key, "was not connected to, so its address and credentials are not checked")]

    secrets = Secrets([*values, *credentials_in(workspace.url)])
    fault = "It cannot be read ({}): check its address, its branch and its credentials."
    try:
        with tempfile.TemporaryDirectory() as folder:
            async with asyncio.timeout(_SECONDS):
                git = Git(Path(folder), workspace.url)
                await git.create()
                head = await find_head(git, workspace.table.branch)
                if is_pushed_to:
                    fault = "It would refuse a push ({}): give its credentials the right to write."
                    await git.try_push(await git.empty_commit(), "touchline/doctor")
    except (ToolError, TimeoutError) as error:
        return [Finding("FAULT", key, fault.format(secrets.mask(str(error)) or f"no answer in {_SECONDS} s"))]
    also = ", and takes pushes" if is_pushed_to else ""
    return [Finding("ok", key, f"has {head.branch} at {head.commit[:10]}{also}")]


def _describe_disk(disk: Disk) -> Finding:
    free = shutil.disk_usage(disk.nearest_existing).free / 1e9
    text = f"Only the size of its volume limits what commands write in {disk.root}, where {free:,.0f} GB are free"
    return Finding("note", "workspaces", f"{text}: give that folder a bounded volume of its own.")
