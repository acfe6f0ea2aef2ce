"""The server's own git. It is the only part that has the repository's credentials, and it never has a working tree.

The clone holds only what was fetched, because every jail may read it. A model's patch is applied in a *draft*: a
temporary repository that borrows the clone's objects. There it changes an index and nothing else. No file is checked
out, so no link is followed and no hook, filter or attribute of the patch's is ever read.
"""

import asyncio
import os
import re
import secrets
import shutil
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from bot.workspaces.disk import Disk
from pipelines.tools.base import OutcomeUnknownError, ToolError, digest
from pipelines.tools.process import Child

# These attributes win over a repository's own. A file's bytes are then the same in a folder, a patch and a commit.
NO_CONVERSIONS = "* -text -eol -filter -ident -working-tree-encoding !diff\n"
MAX_OUTPUT = 5_000_000  # bytes
_SECONDS = 1_800
_SETTINGS = {
    "core.hooksPath": "/dev/null",
    "core.protectHFS": "true",  # refuse each name that some file system would take for .git
    "core.protectNTFS": "true",
    "core.quotePath": "false",
    "gc.auto": "0",  # jails are reading the objects
    "maintenance.auto": "false",
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "60",
}
_WITHOUT_HOST_SETTINGS = {"GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1"}
_FOR_THE_NETWORK = (
    *("HOME", "XDG_CONFIG_HOME", "SSH_AUTH_SOCK", "GIT_SSH_COMMAND", "GIT_SSL_CAINFO", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    *("https_proxy", "HTTPS_PROXY", "http_proxy", "all_proxy", "ALL_PROXY", "no_proxy", "NO_PROXY"),
)
_URL_WITH_PASSWORD = re.compile(
    r"(?P<scheme>https?://)(?P<user>[^/:]*):(?P<password>[^/]*)@(?P<host>[^/]+)(?P<path>.*)"
)
_CREDENTIAL_HELPER = """!give() { printf 'username=%s\\npassword=%s\\n' "$REPO_USER" "$REPO_PASSWORD"; }; give"""


class GitError(ToolError):
    """Git failed. `output` is what it had written to its standard output."""

    def __init__(self, message: str, output: bytes = b"") -> None:
        super().__init__(message)
        self.output = output


class TooMuchOutputError(ToolError):
    """Git wrote more than `MAX_OUTPUT`."""


class Head(NamedTuple):
    """A branch, and the commit that it is at."""

    branch: str
    commit: str


class Git:
    """Runs git in one bare repository, whose remote `origin` is `url`."""

    def __init__(self, folder: Path, url: str) -> None:
        self.folder = folder
        self._url = url

    async def local(self, *words: str, input: bytes = b"", env: Mapping[str, str] = {}) -> bytes:
        """The host's settings are left out, so that every replica makes the same diff and the same commit."""
        return await self._run(words, _SETTINGS, {**_WITHOUT_HOST_SETTINGS, **env}, input)

    async def remote(self, *words: str) -> bytes:
        """The host's settings apply, since they may hold a proxy, a key or a certificate."""
        env = {name: os.environ[name] for name in _FOR_THE_NETWORK if name in os.environ}
        settings = _SETTINGS | {"remote.origin.url": self._url}
        # Git would put a URL's password in the arguments of a program, which every user of the host can read.
        if url := _URL_WITH_PASSWORD.fullmatch(self._url):
            site = url["scheme"] + url["host"]
            settings["remote.origin.url"] = site + url["path"]
            settings["credential.helper"] = ""  # this turns off the host's helpers, which would save the password
            settings[f"credential.{site}.helper"] = _CREDENTIAL_HELPER
            env |= {"REPO_USER": unquote(url["user"]), "REPO_PASSWORD": unquote(url["password"])}
        return await self._run(words, settings, env, b"")

    async def create(self) -> None:
        await self.local("init", "--quiet", "--bare", "--template=")

    async def tree_of(self, commit: str) -> str:
        return (await self.local("rev-parse", "--verify", f"{commit}^{{tree}}")).decode().strip()

    async def fetch(self, commit: str) -> None:
        """Each fetch has a ref of its own. So two never collide, and one that is killed leaves no lock in the way."""
        options = ["--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--update-shallow"]
        await self.remote("fetch", *options, "origin", f"{commit}:refs/fetched/{commit}/{secrets.token_hex(4)}")

    async def commit(self, tree: str, parents: list[str], message: str, at: float) -> str:
        """The same arguments always give the same commit."""
        identity = {"NAME": "Touchline", "EMAIL": "touchline@users.noreply.invalid", "DATE": f"@{int(at)} +0000"}
        env = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in identity.items()}
        options = [f"-p{parent}" for parent in parents]
        return (await self.local("commit-tree", *options, tree, input=message.encode(), env=env)).decode().strip()

    async def empty_commit(self) -> str:
        tree = (await self.local("mktree")).decode().strip()
        return await self.commit(tree, [], "An empty folder\n", at=0)

    async def try_push(self, commit: str, branch: str) -> None:
        """This changes nothing. It fails if the remote is down, or will not let these credentials write."""
        await self.remote(*_push_words(commit, branch), "--dry-run")

    async def head_of(self, branch: str) -> str | None:
        """The commit that a branch of the remote is at, if there is such a branch."""
        ref = f"refs/heads/{branch}"
        listed = (await self.remote("ls-remote", "origin", ref)).decode(errors="replace")
        return next((line.split()[0] for line in listed.splitlines() if line.endswith(f"\t{ref}")), None)

    async def _run(
        self, words: tuple[str, ...], settings: Mapping[str, str], env: Mapping[str, str], input: bytes
    ) -> bytes:
        env = {**env, **_as_variables(settings), "GIT_DIR": str(self.folder), "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
        env["PATH"] = os.environ.get("PATH", os.defpath)
        output = bytearray()
        errors = bytearray()
        child = Child(on_output=lambda data: _keep(output, data), on_stderr=lambda data: _keep(errors, data))
        try:
            child.start(["git", *words], env, self.folder, interactive=True)
        except OSError as error:
            raise GitError(f"git could not be started: {error}") from None
        try:
            async with asyncio.timeout(_SECONDS):
                if input:
                    child.input.write(input)
                child.input.close()
                code = await child.wait()
        except TimeoutError:
            raise GitError(f"git {words[0]} did not finish within {_SECONDS} s.") from None
        finally:
            await child.end()
        if code:
            said = " ".join(errors.decode(errors="replace").split())
            raise GitError(f"git {words[0]} failed: {said[:2_000]}", bytes(output))
        if len(output) > MAX_OUTPUT:
            raise TooMuchOutputError(f"git {words[0]} gave more than {MAX_OUTPUT // 1_000_000} MB.")
        return bytes(output)


class Draft(Git):
    """A temporary repository, in which a patch becomes a tree, a diff and a commit."""

    async def apply(self, base: str, patch: bytes, expected_tree: str) -> None:
        await self.local("read-tree", base)
        if patch:
            await self.local("apply", "--cached", "--whitespace=nowarn", input=patch)
        tree = (await self.local("write-tree")).decode().strip()
        if tree != expected_tree:
            raise ToolError(f"The stored changes give the tree {tree}, and not {expected_tree}.")

    async def diff(self, old: str, new: str, *options: str) -> bytes:
        return await self.local("diff-tree", "-r", "--no-ext-diff", "--no-textconv", *options, old, new)

    async def push(self, commit: str, branch: str) -> None:
        """Never forced. A `ToolError` means that the branch is certainly as it was."""
        await self.try_push(commit, branch)
        try:
            await self.remote(*_push_words(commit, branch))
        except GitError as error:
            if b"[rejected]" in error.output or b"[remote rejected]" in error.output:
                raise GitError(f"{error} {' '.join(error.output.decode(errors='replace').split())}") from None
            raise OutcomeUnknownError(str(error)) from None


class Repository:
    """A workspace's repository, and the server's clone of it. Without a `url`, it has only an empty commit."""

    def __init__(self, disk: Disk, url: str, key: str) -> None:
        """`key` tells repositories apart, and holds no credentials."""
        self._disk = disk
        self._url = url
        self._clone = Git(disk.clones / digest(key), url)
        self._fetching = asyncio.Lock()

    @property
    def objects(self) -> Path:
        return self._clone.folder / "objects"

    async def head(self, branch: str | None) -> Head:
        """Where a branch is now. By default, it is the repository's own default branch."""
        await self._create_clone()
        if not self._url:
            return Head("", await self._clone.empty_commit())
        return await find_head(self._clone, branch)

    async def obtain(self, commit: str) -> None:
        """Make sure that the clone has this commit."""
        async with self._fetching:
            await self._create_clone()
            if not self._url:
                await self._clone.empty_commit()
            elif not any(self._clone.folder.glob(f"refs/fetched/{commit}/????????")):
                await self._clone.fetch(commit)

    async def tree_of(self, commit: str) -> str:
        await self.obtain(commit)
        return await self._clone.tree_of(commit)

    @asynccontextmanager
    async def draft(self, base: str) -> AsyncIterator[Draft]:
        await self.obtain(base)
        with self._disk.temporary_folder() as folder:
            draft = Draft(folder, self._url)
            await draft.create()
            borrow_objects(folder, self.objects, seen_at=str(self.objects))
            yield draft

    async def _create_clone(self) -> None:
        if not self.objects.exists():
            with self._disk.temporary_folder() as folder:
                await Git(folder, self._url).create()
                self._disk.publish(folder, self._clone.folder)


async def find_head(git: Git, branch: str | None) -> Head:
    if not branch:
        listed = (await git.remote("ls-remote", "--symref", "origin", "HEAD")).decode(errors="replace").split()
        if listed[:1] != ["ref:"]:
            raise ToolError("The repository has no default branch with a commit: push one, or name a branch.")
        branch = listed[1].removeprefix("refs/heads/")
    commit = await git.head_of(branch)
    if not commit:
        raise ToolError(f'The repository has no branch "{branch}": name one that it has.')
    return Head(branch, commit)


def borrow_objects(git_folder: Path, objects: Path, seen_at: str) -> None:
    """Let a repository read the clone's objects, which it will find at the path `seen_at`."""
    (git_folder / "objects/info").mkdir(parents=True, exist_ok=True)
    (git_folder / "objects/info/alternates").write_text(f"{seen_at}\n")
    shallow = objects.with_name("shallow")  # it lists the commits whose parents the repository itself lacks
    if shallow.exists():
        shutil.copy(shallow, git_folder)


def _push_words(commit: str, branch: str) -> list[str]:
    return ["push", "--porcelain", "--no-follow-tags", "--no-signed", "origin", f"{commit}:refs/heads/{branch}"]


def _as_variables(settings: Mapping[str, str]) -> dict[str, str]:
    """Settings that are given in this way are never written to the disk."""
    variables = {"GIT_CONFIG_COUNT": str(len(settings))}
    for number, (key, value) in enumerate(settings.items()):
        variables[f"GIT_CONFIG_KEY_{number}"] = key
        variables[f"GIT_CONFIG_VALUE_{number}"] = value
    return variables


def _keep(kept: bytearray, data: bytes) -> None:
    if len(kept) <= MAX_OUTPUT:
        kept += data
