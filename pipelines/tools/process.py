"""A child process that cannot outlive this one.

The child leads a process group of its own. Beside it runs a guard: a small shell that reads a pipe from this process.
The pipe closes when this process ends, however it ends, and the guard then kills the child's group.

The guard is not the child's parent, because a shell in between would change the child's environment, and would turn a
signal or a failure to start into an exit code. The child writes its id to the pipe before it loads its program, so
the program never runs unguarded.

The event loop's own way to start a program is not used. With uvloop, it leaves inheritable descriptors open in the
child, and gives it sockets in place of pipes, so that it cannot open /dev/stdin, /dev/stdout or /dev/stderr.
"""

import asyncio
import os
import signal
import subprocess
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

from pipelines.tools.pipes import InputPipe, OutputPipe

GRACE_SECONDS = 2.0  # between TERM and KILL
_REAP_SECONDS = 2.0
_POLL_SECONDS = 0.005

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


class Child:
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
        self._input: InputPipe | None = None
        self._outputs: list[OutputPipe] = []

    def start(
        self, words: Sequence[str], env: Mapping[str, str], cwd: Path | None, *, interactive: bool = False
    ) -> None:
        """Start the program, or raise `OSError`.

        An interactive child has an input, and its stderr is kept apart. Any other has none, and its stderr is output.
        """
        self._guard = _Guard()
        try:
            self._process = subprocess.Popen(
                words,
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

        if self._process.stdin:
            self._input = InputPipe(self._process.stdin)
        if self._process.stdout:
            self._outputs.append(OutputPipe(self._process.stdout, self._on_output, self._on_output_end))
        if self._process.stderr:
            self._outputs.append(OutputPipe(self._process.stderr, self._on_stderr))
        # It gets a thread of its own, since children that run for long would use up the loop's pool.
        threading.Thread(target=self._report_exit, args=[asyncio.get_running_loop()], daemon=True).start()

    def _report_exit(self, loop: asyncio.AbstractEventLoop) -> None:
        self._process.wait()
        with suppress(RuntimeError):  # the event loop has closed
            loop.call_soon_threadsafe(self._exited.set)

    @property
    def input(self) -> InputPipe:
        assert self._input, "only an interactive child has an input"
        return self._input

    @property
    def exit_code(self) -> int | None:
        """None while the program runs. If a signal ended it, the signal's number, negated."""
        return self._process.returncode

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
                for output in self._outputs:
                    await output.ended.wait()

    def release(self) -> None:
        """Let go of a program that has exited. A daemon that it left behind goes on."""
        self._guard.dismiss()
        for output in self._outputs:
            output.close()
        if self._input:
            self._input.close()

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
            os.killpg(self._process.pid, number)
        except ProcessLookupError:
            return False
        except PermissionError:  # they belong to another user or, on macOS, are dead but not yet reaped
            pass
        return True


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
