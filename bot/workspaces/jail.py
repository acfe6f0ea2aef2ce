"""Runs one program under bubblewrap. It sees the host's programs, the folders that it is given, and nothing else."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, Literal

from bot.errors import SetupError
from pipelines.tools.base import ToolError
from pipelines.tools.pipes import OutputPipe

INPUT = "/run/input"  # where a program finds the bytes that it was given
MAX_OUTPUT = 25_000_000  # bytes
MAX_PROCESSES = 512  # threads count too
TEMPORARY_BYTES = 1_000_000_000  # in each of /tmp and /dev/shm, which are held in memory

_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
    *("--uid", "1000", "--gid", "1000", "--hostname", "workspace"),
    *("--die-with-parent", "--as-pid-1"),
)
_PROGRAMS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
_PROGRAM_SETTINGS = ("/etc/alternatives", "/etc/ld.so.cache", "/etc/fonts", "/etc/ssl/openssl.cnf")
_NETWORK_SETTINGS = (
    *("/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf"),
    *("/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/pki/tls/certs", "/etc/pki/ca-trust", "/etc/ca-certificates"),
)
_ACCOUNTS = {"/etc/passwd": b"agent:x:1000:1000::/tmp:/bin/bash\n", "/etc/group": b"agent:x:1000:\n"}
_OFFLINE_HOSTS = {"/etc/hosts": b"127.0.0.1 localhost workspace\n::1 localhost\n"}

# This is the jail's first process, so when it exits the kernel ends all the others. If the host runs out of memory,
# the score makes the kernel end the jail's processes before the server. `set -m` gives the program a process group of
# its own, so that a `kill 0` there does not reach bubblewrap.
_FIRST_PROCESS = """
ulimit -d {memory_kb} -f {file_kb} -u {processes} -c 0 || exit
echo 1000 > /proc/self/oom_score_adj
set -m
"$@"
exit
"""


@dataclass(frozen=True)
class Finished:
    """What a program in the jail came to."""

    code: int
    output: bytes
    errors: str = ""  # its standard error, if that was kept apart
    cut_by: Literal["time", "output"] | None = None  # the limit at which it was ended

    @property
    def succeeded(self) -> bool:
        return self.code == 0 and not self.cut_by


@dataclass(frozen=True, kw_only=True)
class View:
    """What one program is shown besides the host's programs. Folders are listed by their paths in the jail."""

    writable: Mapping[str, Path] = field(default_factory=dict)
    readable: Mapping[str, Path] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    input: bytes = b""
    has_network: bool = False


@dataclass(frozen=True, kw_only=True)
class Jail:
    """The walls and limits that all of one workspace's programs share."""

    mounts: Sequence[Path] = ()
    private: Sequence[Path] = ()  # the server's own folders, which are hidden even if they lie under /usr or a mount
    memory_mb: int = 2048
    file_mb: int = 1024

    async def run(self, words: Sequence[str], view: View, seconds: float, *, errors_apart: bool = False) -> Finished:
        """Run a program to its end. If this is cancelled, all of the program's processes are killed at once."""
        with _memory_file(b"") as errors:
            process = self._start(words, view, errors.fileno() if errors_apart else subprocess.STDOUT)
            output = bytearray()
            cut_by: Literal["time", "output"] | None = None
            try:
                assert process.stdout
                async with asyncio.timeout(seconds):
                    await _read(process.stdout, output)
                    if len(output) > MAX_OUTPUT:
                        cut_by = "output"
                    else:
                        await asyncio.to_thread(process.wait)
            except TimeoutError:
                cut_by = "time"
            finally:
                _end(process)
            errors.seek(0)
            error_text = errors.read(2_000).decode(errors="replace").strip()
        return Finished(process.returncode, bytes(output[:MAX_OUTPUT]), error_text, cut_by)

    async def require_working(self) -> None:
        """Raise a `SetupError` that says how to get a jail, unless git runs in this one."""
        if sys.platform != "linux":
            raise SetupError(
                "Workspaces need Linux: run Touchline there, or in a container as docs/workspaces.md says."
            )
        for program, package in (("bwrap", "bubblewrap"), ("git", "git")):
            if not shutil.which(program):
                raise SetupError(f"Workspaces need {package}: install it, as with `apt install {package}`.")
        finished = await self.run(["git", "--version"], View(), seconds=30)
        if not finished.succeeded:
            said = " ".join(finished.output.decode(errors="replace").split())
            raise SetupError(
                f"The jail does not work ({said}): it needs bubblewrap 0.8 or later, bash and git under /usr, and "
                "user namespaces. docs/workspaces.md says how to allow those in Docker, Kubernetes and Ubuntu."
            )

    def _start(self, words: Sequence[str], view: View, stderr: int) -> subprocess.Popen[bytes]:
        """It needs no guard, as a `Child` has, because bubblewrap dies with this process."""
        limits = {"memory_kb": self.memory_mb * 1024, "file_kb": self.file_mb * 1024, "processes": MAX_PROCESSES}
        first_process = ["bash", "-c", _FIRST_PROCESS.format(**limits), "jail"]
        files = {INPUT: view.input} | _ACCOUNTS | ({} if view.has_network else _OFFLINE_HOSTS)
        try:
            with ExitStack() as stack:
                descriptors = {path: stack.enter_context(_memory_file(data)).fileno() for path, data in files.items()}
                return subprocess.Popen(
                    [shutil.which("bwrap") or "bwrap", *self._options(view, descriptors), "--", *first_process, *words],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=stderr,
                    pass_fds=list(descriptors.values()),
                    env={},
                    cwd="/",
                    start_new_session=True,  # so it has no terminal, and its group can be killed
                )
        except OSError as error:
            raise ToolError(f"The jail could not be started: {error}") from None

    def _options(self, view: View, descriptors: Mapping[str, int]) -> list[str]:
        options = [*_ISOLATION, "--proc", "/proc", "--dev", "/dev"]
        for path in ("/tmp", "/dev/shm"):
            options += ["--size", str(TEMPORARY_BYTES), "--tmpfs", path]
        for path, folder in view.writable.items():
            options += ["--bind", str(folder), path]
        for path, folder in view.readable.items():
            options += ["--ro-bind", str(folder), path]
        options += self._host_files
        for path, descriptor in descriptors.items():
            options += ["--ro-bind-data", str(descriptor), path]
        if view.has_network:
            options.append("--share-net")
            for path in _NETWORK_SETTINGS:
                options += ["--ro-bind-try", path, path]
        for name, value in (self._environment | dict(view.env)).items():
            options += ["--setenv", name, value]
        # These two are held in memory and have no size, so nothing may be written to them.
        options += ["--remount-ro", "/dev", "--remount-ro", "/"]
        return [*options, "--chdir", "/workspace" if "/workspace" in view.writable else "/"]

    @cached_property
    def _host_files(self) -> list[str]:
        shown = [path for path in map(Path, (*_PROGRAMS, *_PROGRAM_SETTINGS)) if path.exists()]
        links = [path for path in shown if path.is_symlink() and str(path) in _PROGRAMS]
        shown = [path for path in (*shown, *self.mounts) if path not in links]
        hidden = {
            folder / private.relative_to(folder.resolve())
            for folder in shown
            for private in self.private
            if folder.resolve() in private.parents
        }
        options = []
        for link in links:
            options += ["--symlink", str(link.readlink()), str(link)]
        for path in sorted({*shown, *hidden}):  # a folder comes before those inside it
            options += ["--tmpfs", str(path)] if path in hidden else ["--ro-bind", str(path), str(path)]
        for path in hidden:
            options += ["--remount-ro", str(path)]
        return options

    @cached_property
    def _environment(self) -> dict[str, str]:
        search_path = [*(str(mount / "bin") for mount in self.mounts), "/usr/local/bin", "/usr/bin", "/bin"]
        return {"PATH": ":".join(search_path), "HOME": "/tmp", "LANG": "C.UTF-8"}


@contextmanager
def _memory_file(content: bytes) -> Iterator[IO[bytes]]:
    with os.fdopen(os.memfd_create("jail"), "w+b") as file:
        file.write(content)
        file.seek(0)
        yield file


async def _read(pipe: IO[bytes], output: bytearray) -> None:
    """Read until the pipe closes, or until there is more than the limit."""

    def keep(chunk: bytes) -> None:
        output.extend(chunk)
        if len(output) > MAX_OUTPUT:
            reader.close()

    reader = OutputPipe(pipe, keep)
    try:
        await reader.ended.wait()
    finally:
        reader.close()


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    assert process.stdout
    process.stdout.close()
