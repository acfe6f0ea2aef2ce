"""A durable Redis of our own, for when `REDIS_URL` is not set.

Any number of processes may use one data folder: `serve`, and commands such as `audit` beside it. The first to arrive
starts the server, any of them restarts it if it dies, and the last to leave stops it. They coordinate through three
file locks, because the kernel releases those however their holder ends:

- `turn.lock` is held while joining, leaving, starting or stopping, so that only one process does so at a time.
- `users.lock` is shared by every process that uses the server. A process that can take it exclusively is the last.
- `server.lock` is held by the server itself. It shows that a server is running, so two never write one folder.

A server outlives a process that is killed, and the next process to arrive reuses it. That process may be a later
release, so the names of the locks, the socket and the `pid` file must not change.
"""

import asyncio
import fcntl
import hashlib
import os
import signal
import stat
import subprocess
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import IO
from urllib.parse import quote

import structlog

from bot.config.settings import Settings
from bot.errors import SetupError
from bot.storage.redis_binary import choose_server_for
from bot.storage.redis_binary import find_server as find_server

logger = structlog.get_logger()

_POLL_SECONDS = 0.005
_HEALTH_CHECK_SECONDS = 0.25
_RESTART_RETRY_SECONDS = 5
_MAX_SOCKET_PATH_BYTES = 100  # macOS allows 104 and Linux 108


@asynccontextmanager
async def redis_url(settings: Settings, *, create: bool) -> AsyncIterator[str]:
    """`REDIS_URL`, or else the embedded server's URL. Only `serve` passes `create`, to make the data folder."""
    if settings.redis_url:
        yield settings.redis_url
        return
    if not create and not has_data(settings.data_dir):
        raise SetupError(
            f"There is no Touchline data in {settings.data_dir}: "
            "run `touchline serve` first, or give this command the same --config, TOUCHLINE_DATA_DIR or REDIS_URL."
        )
    async with embedded_redis(settings.data_dir) as url:
        yield url


@asynccontextmanager
async def embedded_redis(data_dir: Path) -> AsyncIterator[str]:
    """The URL of the folder's server, which is kept running until its last user leaves."""
    with ExitStack() as open_files:
        try:
            folder = _create_redis_folder(data_dir)
            server = _SharedServer(folder, open_files)
        except OSError as error:
            raise SetupError(
                f"Data cannot be kept in {data_dir} ({error.strerror}): "
                "set TOUCHLINE_DATA_DIR to a folder you can write."
            ) from None
        try:
            await server.join()
            supervisor = asyncio.create_task(server.keep_running())
            try:
                yield server.url
            finally:
                supervisor.cancel()
                await asyncio.wait([supervisor])
        finally:
            await server.leave()


def has_data(data_dir: Path) -> bool:
    """Whether an embedded server has been set up in this data folder."""
    return os.access(_redis_folder(data_dir), os.F_OK)


def _redis_folder(data_dir: Path) -> Path:
    # The data folder may hold the operator's own files, so only this subfolder is made private and hidden from git.
    return data_dir.resolve() / "redis"


def _create_redis_folder(data_dir: Path) -> Path:
    folder = _redis_folder(data_dir)
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    folder.chmod(0o700)
    (folder / ".gitignore").write_text("*\n")
    return folder


class _SharedServer:
    """One user's handle on a folder's server, which another process may have started."""

    def __init__(self, folder: Path, open_files: ExitStack) -> None:
        self._folder = folder
        self._socket = _prepare_socket_path(folder)
        self._turn_lock = open_files.enter_context((folder / "turn.lock").open("a"))
        self._users_lock = open_files.enter_context((folder / "users.lock").open("a"))
        self._server_lock = open_files.enter_context((folder / "server.lock").open("a"))
        self._child: subprocess.Popen[bytes] | None = None  # the latest server that this process started
        self.url = f"unix://{quote(os.fsencode(self._socket))}"

    async def join(self) -> None:
        """Become a user, and wait until the server is ready."""
        async with self._turn():
            fcntl.flock(self._users_lock, fcntl.LOCK_SH)
            await self._ensure_ready()

    async def keep_running(self) -> None:
        """Restart the server whenever it dies or loses its socket."""
        while True:
            await asyncio.sleep(_HEALTH_CHECK_SECONDS)
            try:
                async with self._turn():
                    if not self._is_running() or not self._socket.exists():
                        logger.warning("embedded_redis_restarting")
                        await self._ensure_ready()
            except (SetupError, OSError) as error:
                logger.error("embedded_redis_down", reason=str(error))
                await asyncio.sleep(_RESTART_RETRY_SECONDS)

    async def leave(self) -> None:
        """Stop being a user, and stop the server if no other user is left."""
        async with self._turn():
            is_last_user = _try_lock(self._users_lock)
            if is_last_user:
                await self._stop()
            _unlock(self._users_lock)

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        while not _try_lock(self._turn_lock):
            await asyncio.sleep(_POLL_SECONDS)
        try:
            yield
        finally:
            _unlock(self._turn_lock)

    def _is_running(self) -> bool:
        if self._child:
            self._child.poll()  # This reaps the child if it has ended.
        if _try_lock(self._server_lock):
            _unlock(self._server_lock)
            return False
        return True

    async def _ensure_ready(self) -> None:
        """Wait until a server answers. If none is running, start one, but only once."""
        if not self._socket.exists():
            # A cleaner of /tmp can delete a running server's socket. Nobody can reach that server, so it is replaced.
            await self._stop()
        started = False
        while not await _answers_ping(self._socket):
            if not self._is_running():
                if started:
                    raise _start_failure(self._folder)
                self._child = _start_server(self._folder)
                started = True
            await asyncio.sleep(_POLL_SECONDS)

    async def _stop(self) -> None:
        signalled = False
        while self._is_running():
            if not signalled:
                signalled = self._send_sigterm()
            await asyncio.sleep(_POLL_SECONDS)
        if self._child:
            self._child.wait()

    def _send_sigterm(self) -> bool:
        """Returns False if the server has not written its `pid` file yet, or is already ending."""
        if self._child and self._child.returncode is None:
            self._child.terminate()
            return True
        try:
            pid = int((self._folder / "pid").read_text())
            os.kill(pid, signal.SIGTERM)
        except (FileNotFoundError, ValueError, ProcessLookupError):
            return False
        return True


def _start_server(folder: Path) -> subprocess.Popen[bytes]:
    command = [str(choose_server_for(folder))]
    options = {
        "--port": "0",  # no TCP
        "--unixsocket": str(_prepare_socket_path(folder)),
        "--unixsocketperm": "700",
        "--pidfile": "pid",
        "--loglevel": "warning",
        "--appendonly": "yes",
        "--appendfsync": "always",
        "--save": "",  # no snapshots, since the append-only file has everything
    }
    for option, value in options.items():
        command += [option, value]

    (folder / "pid").unlink(missing_ok=True)  # A stale pid may belong to an unrelated process by now.
    with (folder / "server.lock").open("a") as lock, (folder / "log").open("w") as log:
        # The server inherits the locked file. Once our copy is closed, the lock lasts as long as the server does.
        fcntl.flock(lock, fcntl.LOCK_EX)
        return subprocess.Popen(
            command,
            cwd=folder,
            env={name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock.fileno()],
            start_new_session=True,  # Ctrl-C must not reach the server, because we need it while we drain.
        )


def _start_failure(folder: Path) -> SetupError:
    log = folder / "log"
    last_line = log.read_text(errors="replace").strip().split("\n")[-1]
    reason = last_line.split(" # ")[-1]  # Redis writes its pid and the time before this mark.
    return SetupError(f"The embedded Redis stopped as it started ({reason}): see {log}, or set REDIS_URL.")


async def _answers_ping(socket: Path) -> bool:
    """A server that is still loading its data answers with an error, and so does not count."""
    try:
        reader, writer = await asyncio.open_unix_connection(socket)
        try:
            writer.write(b"PING\r\n")
            return await reader.readline() == b"+PONG\r\n"
        finally:
            writer.close()
    except OSError:
        return False


def _prepare_socket_path(folder: Path) -> Path:
    """The socket goes beside the data. If that path is too long for a socket, it goes in a private folder in /tmp."""
    beside_data = folder / "socket"
    if len(os.fsencode(beside_data)) <= _MAX_SOCKET_PATH_BYTES:
        return beside_data

    # TMPDIR is not used, because it may be long too, and may differ between the processes that share a folder.
    private = Path(f"/tmp/touchline-{os.getuid()}")
    private.mkdir(mode=0o700, exist_ok=True)
    status = private.lstat()
    is_our_folder = stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid()
    is_open_to_others = status.st_mode & 0o077
    if not is_our_folder or is_open_to_others:
        raise SetupError(f"{private} is not a private folder of yours: remove it, or set a shorter TOUCHLINE_DATA_DIR.")
    return private / hashlib.sha256(os.fsencode(folder)).hexdigest()[:24]


def _try_lock(file: IO[str]) -> bool:
    """Take the lock exclusively if that needs no wait."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _unlock(file: IO[str]) -> None:
    fcntl.flock(file, fcntl.LOCK_UN)
