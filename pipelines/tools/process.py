"""A child process that cannot outlive this one.

The child leads a process group of its own. Beside it runs a guard: a small shell that reads a pipe from this process.
The pipe closes when this process ends, however it ends, and the guard then kills the child's group.

The guard is not the child's parent, because a shell in between would change the child's environment, and would turn a
signal or a failure to start into an exit code. The child writes its id to the pipe before it loads its program, so
the program never runs unguarded.
"""

import asyncio
import os
import signal
import subprocess
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

GRACE_SECONDS = 2.0  # between TERM and KILL
_REAP_SECONDS = 2.0
_POLL_SECONDS = 0.005
_STDOUT = 1
_STDERR = 2

# Nothing follows the child's id, so the second `read` returns only when the pipe closes.
_GUARD_SCRIPT = 'read -r group || exit; read -r nothing; kill -s KILL -- "-$group"'
_guard_pipes: set[int] = set()


def _close_guard_pipes() -> None:
    """A fork that loads no program, as in `multiprocessing`, would hold the pipes open after this process had died."""
    while _guard_pipes:
        os.close(_guard_pipes.pop())


os.register_at_fork(after_in_child=_close_guard_pipes)


class _Guard:
    """The shell that kills a child's group when its pipe from this process closes."""

    def __init__(self) -> None:
        reading_end, self._pipe = os.pipe()
        try:
            # It has its own session, so that a signal to our whole process group does not end it too.
            self._shell = subprocess.Popen(
                ["/bin/sh", "-c", _GUARD_SCRIPT],
                stdin=reading_end,
                stdout=DEVNULL,
                stderr=DEVNULL,
                env={},
                start_new_session=True,
            )
        except OSError:
            os.close(self._pipe)
            raise
        finally:
            os.close(reading_end)

    def announce_child(self) -> None:
        """This runs in the child, between fork and exec, where it is not safe to take any lock."""
        os.write(self._pipe, b"%d\n" % os.getpid())

    def hide_from_forks(self) -> None:
        _guard_pipes.add(self._pipe)

    def dismiss(self) -> None:
        self._shell.kill()
        self._shell.wait()
        _guard_pipes.discard(self._pipe)
        os.close(self._pipe)


class Child(asyncio.SubprocessProtocol):
    """A guarded program and its process group. Once it has started, call either `release` or `end`."""

    def __init__(
        self,
        on_output: Callable[[bytes], None],
        on_output_end: Callable[[], None] = lambda: None,
        on_stderr: Callable[[bytes], None] = lambda data: None,
    ) -> None:
        self._on_stderr = on_stderr
        self._on_output = on_output
        self._on_output_end = on_output_end
        self._exited = asyncio.Event()
        self._output_ended = asyncio.Event()
        self._open_outputs = {_STDOUT}

    async def start(
        self, words: Sequence[str], env: Mapping[str, str], cwd: Path | None, *, interactive: bool = False
    ) -> None:
        """Start the program, or raise `OSError`.

        An interactive child has an input, and its stderr is kept apart. Any other has none, and its stderr is output.
        """
        starting = asyncio.create_task(self._start(words, env, cwd, interactive))
        try:
            # Cancelling the start itself would end the child but not the child's children.
            await asyncio.shield(starting)
        except asyncio.CancelledError:
            await _despite_cancellation(self._end_once_started(starting))
            raise

    async def _end_once_started(self, starting: Awaitable[None]) -> None:
        with suppress(OSError):  # it never started
            await starting
            await self._end()

    async def _start(self, words: Sequence[str], env: Mapping[str, str], cwd: Path | None, interactive: bool) -> None:
        if interactive:
            self._open_outputs.add(_STDERR)
        self._guard = _Guard()
        try:
            self._process, _ = await asyncio.get_running_loop().subprocess_exec(
                lambda: self,
                *words,
                stdin=PIPE if interactive else DEVNULL,
                stdout=PIPE,
                stderr=PIPE if interactive else STDOUT,
                env=env,
                cwd=cwd,
                start_new_session=True,
                preexec_fn=self._guard.announce_child,
            )
        except BaseException:
            self._guard.dismiss()
            raise
        self._guard.hide_from_forks()

    @property
    def input(self) -> asyncio.WriteTransport:
        return self._process.get_pipe_transport(0)  # type: ignore[return-value]

    @property
    def exit_code(self) -> int | None:
        """None while the program runs. If a signal ended it, the signal's number, negated."""
        return self._process.get_returncode()

    async def wait(self) -> int:
        """Wait for the program to exit and for the rest of its output, and return its exit code."""
        await self._exited.wait()
        await self.wait_briefly()
        return self.exit_code or 0

    async def wait_briefly(self) -> None:
        """Wait for the exit and the end of the output, but not for long: a daemon may have inherited the pipe."""
        with suppress(TimeoutError):
            async with asyncio.timeout(GRACE_SECONDS):
                await self._exited.wait()
                await self._output_ended.wait()

    def release(self) -> None:
        """Let go of a program that has exited. A daemon that it left behind goes on."""
        self._guard.dismiss()
        self._process.close()

    async def end(self) -> None:
        """End the whole process group, and wait until it is gone, even if the caller is cancelled meanwhile."""
        await _despite_cancellation(self._end())

    async def _end(self) -> None:
        try:
            self._signal_group(signal.SIGTERM)
            await self.wait_briefly()
            self._signal_group(signal.SIGKILL)
            await self._exited.wait()
            # This wait has a limit because dead members stay in the group for ever where no init process reaps them.
            with suppress(TimeoutError):
                async with asyncio.timeout(_REAP_SECONDS):
                    while self._signal_group(signal.SIGKILL):
                        await asyncio.sleep(_POLL_SECONDS)
        except asyncio.CancelledError:  # the event loop is closing
            self._signal_group(signal.SIGKILL)
            raise
        finally:
            self.release()

    def _signal_group(self, number: int) -> bool:
        """Send the signal, and return whether the group still has members."""
        try:
            os.killpg(self._process.get_pid(), number)
        except ProcessLookupError:
            return False
        except PermissionError:  # they belong to another user or, on macOS, are dead but not yet reaped
            pass
        return True

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == _STDERR:
            self._on_stderr(data)
        else:
            self._on_output(data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self._open_outputs.discard(fd)
        if not self._open_outputs:
            self._output_ended.set()
        if fd == _STDOUT:
            self._on_output_end()

    def process_exited(self) -> None:
        self._exited.set()


async def _despite_cancellation(work: Awaitable[None]) -> None:
    """Wait for the work to finish. A cancellation that arrives meanwhile is raised only afterwards."""
    task = asyncio.ensure_future(work)
    cancellation = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
    task.result()
    if cancellation:
        raise cancellation
