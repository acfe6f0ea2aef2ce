"""All that is done to a folder. Each step runs in a jail, because a model or a repository wrote what is in it.

A folder has two parts. `files` is what commands see as /workspace, and has a `.git` for their own use. `git` is the
repository with which changes are taken out. No command sees it, so no hook, setting or commit of theirs has any effect.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bot.workspaces.jail import INPUT, MAX_OUTPUT, Finished, Jail, View
from bot.workspaces.repository import NO_CONVERSIONS, borrow_objects
from pipelines.tools.base import ToolError

OBJECTS = "/run/objects"  # the clone's, which hold only what the repository has given us
MAX_CHANGED_FILE_MB = 100
_SECONDS = 600

_GIT_ENV = {
    "GIT_DIR": "/run/git",
    "GIT_WORK_TREE": "/workspace",
    "GIT_CONFIG_GLOBAL": "/dev/null",
    "GIT_CONFIG_NOSYSTEM": "1",
}
_CREATE = """
git init --quiet --template=
git config core.compression 0  # so that the size of a patch is that of its files, however well they would compress
git read-tree --reset -u "$1"
export GIT_DIR=/workspace/.git
git init --quiet --template= --initial-branch=work
git config user.name Agent
git config user.email agent@workspace.invalid
git update-ref HEAD "$1"
cp /run/git/index "$GIT_DIR"
"""
_LIST_WHAT_SETUP_MADE = """
git read-tree --reset -u "$1"
git ls-files -z --others --directory --no-empty-directory
"""
_COPY = """
cp -a /run/template/files/. /workspace
cp -a /run/template/git/. /run/git
git update-index -q --refresh
cp /run/git/index /workspace/.git
tree=$(
  export GIT_INDEX_FILE=/tmp/index
  git read-tree "$1"
  if [ -s /run/input ]; then git apply --cached --whitespace=nowarn /run/input; fi
  git write-tree
)
git read-tree --reset -u "$tree"
echo "$tree"
"""
# The first line of its output is the tree's id. The patch follows, unless the tree is the one that is known already.
# The index starts from the base each time. Otherwise, whether a file is ignored would depend on earlier commands.
_TAKE_PATCH = f"""
ulimit -f {MAX_CHANGED_FILE_MB * 1024} 2>/dev/null || true  # a lower limit may be in force
git read-tree --reset "$1"
git add --all
tree=$(git write-tree)
echo "$tree"
[ "$tree" = "$2" ] || git diff-tree --patch --binary --no-renames "$1" "$tree"
"""
_READ_FILE = """
path=$(realpath -- "$1")
[[ $path == /workspace/* ]] || { echo "it is not in /workspace" >&2; exit 1; }
[ -f "$path" ] || { echo "there is no such file" >&2; exit 1; }
cat -- "$path"
"""
_FILE_TOO_LARGE = 128 + 25  # the exit code of a shell whose program was ended by SIGXFSZ
# Git only warns of a folder that it cannot read, and leaves its changes out.
_PASSED_OVER = re.compile("could not open directory|Permission denied")
_NESTED_REPOSITORY = re.compile(rb"^(?:new file mode|index \S+) 160000$", re.MULTILINE)


class Snapshot(NamedTuple):
    """A folder's files, ignored ones aside."""

    base: str  # a commit's id
    tree: str  # the id of the tree that the patch makes of it
    patch: bytes


@dataclass(kw_only=True)
class Folder:
    """A checkout on this machine."""

    path: Path
    jail: Jail
    objects: Path
    tree: str = ""  # that it holds; empty while that is not known

    @property
    def is_on_disk(self) -> bool:
        """Someone may have cleared the data folder while the server runs."""
        return self.path.exists() and self.objects.exists()

    def view(
        self,
        *,
        env: Mapping[str, str],
        input: bytes = b"",
        readable: Mapping[str, Path] = {},
        writable: Mapping[str, Path] = {},
        has_network: bool = False,
    ) -> View:
        return View(
            writable={"/workspace": self.path / "files", **writable},
            readable={OBJECTS: self.objects, **readable},
            env=env,
            input=input,
            has_network=has_network,
        )

    async def check_out(self, base: str) -> None:
        """Fill an empty folder with the files of a commit."""
        for git_folder in (self.path / "git", self.path / "files/.git"):
            borrow_objects(git_folder, self.objects, seen_at=OBJECTS)
            (git_folder / "info").mkdir()
            (git_folder / "info/attributes").write_text(NO_CONVERSIONS)
        await self._require(_CREATE, base, failure="The files could not be checked out")

    async def exclude_setup(self, base: str) -> None:
        """Keep setup's work out of every patch: what it changed is put back, and what it made is ignored."""
        failure = "The result of setup could not be read"
        made = await self._require(_LIST_WHAT_SETUP_MADE, base, failure=failure)
        patterns = b"".join(_ignore_pattern(path) for path in made.split(b"\0") if path)
        script = f"mkdir -p .git/info; tee /run/git/info/exclude < {INPUT} > .git/info/exclude"
        await self._require(script, input=patterns, failure=failure)

    async def restore(self, template: Path, snapshot: Snapshot) -> None:
        """Fill an empty folder with a copy of setup's result, and apply the patch."""
        for part in ("files", "git"):
            (self.path / part).mkdir()
        failure = "The folder could not be rebuilt"
        readable = {"/run/template": template}
        output = await self._require(_COPY, snapshot.base, input=snapshot.patch, readable=readable, failure=failure)
        if output.decode().strip() != snapshot.tree:
            raise ToolError(f"{failure}: its patch does not give the tree {snapshot.tree}.")
        self.tree = snapshot.tree

    async def take_snapshot(self, base: str, known_tree: str) -> Snapshot | None:
        """The files as they are now, or None if they are the known tree. A `ToolError` says why they cannot be kept."""
        finished = await self._run(_TAKE_PATCH, base, known_tree)
        if finished.cut_by == "output" or finished.code == _FILE_TOO_LARGE:
            raise ToolError(
                f"the changes in this thread would pass {MAX_OUTPUT // 1_000_000} MB. "
                "Put large files in /tmp, or name them in .gitignore."
            )
        if not finished.succeeded or _PASSED_OVER.search(finished.errors):
            raise ToolError(f"git cannot record the files: {_reason(finished)}")
        first_line, _, patch = finished.output.partition(b"\n")
        if _NESTED_REPOSITORY.search(patch):
            raise ToolError("it made or changed a repository inside this one. Use /tmp for that, or remove its .git.")
        tree = first_line.decode()
        return None if tree == known_tree else Snapshot(base, tree, patch)

    async def read(self, path: str) -> bytes:
        finished = await self._run(_READ_FILE, path)
        if finished.cut_by == "output":
            raise ToolError(f"{path} cannot be shared: it is larger than {MAX_OUTPUT // 1_000_000} MB.")
        if not finished.succeeded:
            raise ToolError(f"{path} cannot be shared: {_reason(finished)}.")
        return finished.output

    async def _require(
        self, script: str, *arguments: str, failure: str, input: bytes = b"", readable: Mapping[str, Path] = {}
    ) -> bytes:
        finished = await self._run(script, *arguments, input=input, readable=readable)
        if not finished.succeeded:
            raise ToolError(f"{failure}: {_reason(finished)}")
        return finished.output

    async def _run(
        self, script: str, *arguments: str, input: bytes = b"", readable: Mapping[str, Path] = {}
    ) -> Finished:
        view = self.view(env=_GIT_ENV, input=input, readable=readable, writable={"/run/git": self.path / "git"})
        words = ["bash", "-e", "-O", "inherit_errexit", "-c", script, "workspace", *arguments]
        return await self.jail.run(words, view, _SECONDS, errors_apart=True)


def _reason(finished: Finished) -> str:
    if finished.cut_by:
        return f"it passed its limit on {finished.cut_by}"
    return finished.errors or f"exit code {finished.code}"


def _ignore_pattern(path: bytes) -> bytes:
    """A line of a .gitignore that matches this path. A line break can only be matched by a wildcard."""
    escaped = re.sub(rb"[\\*?\[ ]", rb"\\\g<0>", path)
    return b"/" + re.sub(rb"[\r\n]", b"?", escaped) + b"\n"
