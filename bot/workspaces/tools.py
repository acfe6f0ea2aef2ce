"""What a workspace gives its agents: `bash`, `share_file`, `push_changes` and `NAME.check`."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from bot.config.schema import BASH, PUSH_CHANGES, SHARE_FILE, Config, WorkspaceTable
from bot.tools.base import takes
from bot.tools.send_file import safe_file_name
from bot.workspaces.threads import ThreadWorkspace, WorkspaceContext
from pipelines.tools.base import File, Json, Output, Tool, ToolContext

# Each step of a call has its own time limit. The call has no other, since it may wait for its turn or for setup.
_NO_TIMEOUT = 86_400
_NO_NUL = r"^[^\x00]*$"


@dataclass(kw_only=True, eq=False)
class WorkspaceTool(Tool):
    """A tool that works on its thread's files in one workspace."""

    workspace: str
    timeout: float = _NO_TIMEOUT

    sequential = True

    def in_thread(self, context: ToolContext) -> ThreadWorkspace:
        assert isinstance(context, WorkspaceContext), f"{self.name} runs only in a thread"
        return context.open(self.workspace)


@dataclass(kw_only=True, eq=False)
class Bash(WorkspaceTool):
    """Runs a script in the thread's folder, for at most `seconds`."""

    seconds: float

    async def run(self, arguments: Json, context: ToolContext) -> Output:
        return Output(await self.in_thread(context).run_command(arguments["command"], self.seconds))


class ShareFile(WorkspaceTool):
    async def run(self, arguments: Json, context: ToolContext) -> Output:
        content = await self.in_thread(context).read_file(arguments["path"])
        name = safe_file_name(PurePosixPath(arguments["path"]).name)
        return Output(f"{name} is shared in the thread.", [File(name=name, content=content)])


class Check(WorkspaceTool):
    async def run(self, arguments: Json, context: ToolContext) -> Output:
        return Output(await self.in_thread(context).check())


@dataclass(kw_only=True, eq=False)
class PushChanges(WorkspaceTool):
    """The host has the call's changes checked and proposed before anyone is asked. This pushes that proposal."""

    table: WorkspaceTable
    secrets: Mapping[str, str] = field(repr=False)
    stand_in: Tool | None = None  # it runs in place of the push, as in the sandbox

    async def run(self, arguments: Json, context: ToolContext) -> Output:
        if self.stand_in:
            return await self.stand_in.run(arguments, context)
        message = f"{arguments['title']}\n\n{arguments['description']}".rstrip() + "\n"
        return Output(await self.in_thread(context).push(message))

    @property
    def variables(self) -> Mapping[str, str]:
        return self.secrets

    def source(self) -> object:
        return [self.workspace, self.table.repo]


def workspace_tools(config: Config, name: str, secrets: Mapping[str, str]) -> dict[str, Tool]:
    """One workspace's tools, by name. `secrets` holds the values of the `${VAR}`s in its `repo`."""
    table = config.workspaces[name]
    tools: list[Tool] = [_bash(name, table, config.tool(BASH).timeout), _share_file(name), _push(name, table, secrets)]
    if table.check:
        description = f"Run `{shlex.join(table.check)}` on a fresh copy of this thread's files, without ignored ones."
        tools.append(
            Check(workspace=name, name=f"{name}.check", description=description, schema=takes({}, []), effect="read")
        )
    return {tool.name: tool for tool in tools}


def _bash(workspace: str, table: WorkspaceTable, seconds: float) -> Bash:
    holds = "holds a checkout of the repository" if table.repo else "starts empty"
    sentences = [
        f"Run a bash script in /workspace, this thread's own folder, which {holds}.",
        "Changes to its files are kept for later commands, up to 25 MB, apart from those that git ignores.",
        "Nothing else lasts: not variables, /tmp, commits or background processes.",
        f"There is no network and no input, and a command may take {seconds:g} s.",
        "This thread's shared files and long results can be read in /data, as ID-NAME.",
        "A shared spreadsheet is there as CSV, and a Word file or a long PDF as text, whatever its name ends in.",
    ]
    if table.setup:
        sentences.append(
            "The files and folders that setup made are ignored, as .git/info/exclude lists them. "
            "To keep your work in one of them, add a line `!/PATH` to .gitignore."
        )
    if table.check:
        sentences.append(f"The project's check is `{shlex.join(table.check)}`.")
    schema = takes({"command": {"type": "string", "minLength": 1, "pattern": _NO_NUL}}, ["command"])
    # It is a read because it changes nothing outside the thread, and so may run again after a crash.
    return Bash(
        workspace=workspace, name=BASH, description=" ".join(sentences), schema=schema, effect="read", seconds=seconds
    )


def _share_file(workspace: str) -> ShareFile:
    path = {"type": "string", "minLength": 1, "maxLength": 4096, "pattern": _NO_NUL}
    return ShareFile(
        workspace=workspace,
        name=SHARE_FILE,
        description="Post a file from /workspace in the thread, such as a chart or a sheet, of up to 25 MB.",
        schema=takes({"path": path}, ["path"]),
        effect="read",
    )


def _push(workspace: str, table: WorkspaceTable, secrets: Mapping[str, str]) -> PushChanges:
    title = {"type": "string", "maxLength": 200, "pattern": r"^[ \t]*[^\x00\s][^\x00\n]*$"}
    description = {"type": "string", "maxLength": 20_000, "pattern": _NO_NUL, "default": ""}
    properties = {
        "title": title | {"description": "The commit's subject, on one line."},
        "description": description | {"description": "The commit's body: what changed, and why."},
    }
    return PushChanges(
        workspace=workspace,
        name=PUSH_CHANGES,
        description=(
            "Commit all of the changes in /workspace, ignored files aside, and push them to this thread's own branch. "
            "The project's check runs first, on a fresh copy, and whoever approves the call sees the diff. "
            "A later call adds a commit to the same branch."
        ),
        schema=takes(properties, ["title"]),
        table=table,
        secrets=secrets,
    )
