"""Real Redis servers and Touchline replicas, as processes that a test can kill."""

import shutil
import signal
import socket
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import aiohttp
import psutil
import redis

from bot.storage.embedded import find_server
from tests.support import forking
from tests.support.waiting import PATIENCE, eventually


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Process:
    def __init__(self, command, log_path, **options):
        self.log_path = log_path
        self._command, self._options = command, options
        self._children = []
        self.process = None

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    @property
    def is_alive(self):
        return self.process is not None and self.process.poll() is None

    def spawn(self):
        with self.log_path.open("ab") as log:
            self.process = forking.start(self._command, stdout=log, stderr=log, **self._options)

    def kill(self):
        """SIGKILL this process alone. Its children live on, as they would, until `close`."""
        if self.is_alive:
            self._children += psutil.Process(self.process.pid).children(recursive=True)
            self.process.kill()
            self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def close(self):
        self.kill()
        for child in self._children:
            with suppress(psutil.NoSuchProcess):
                child.kill()


class RedisServer(Process):
    """It syncs every update, and listens on a Unix socket so that parallel tests never race for a port."""

    def __init__(self, *options):
        self.folder = Path(tempfile.mkdtemp(prefix="redis-"))  # a socket's path must be short
        self.data_folder = self.folder / "appendonlydir"
        self.url = f"unix://{self.folder}/socket"
        durable = ["--dir", self.folder, "--appendonly", "yes", "--appendfsync", "always", "--save", ""]
        command = [find_server(), "--port", "0", "--unixsocket", self.folder / "socket", *durable, *options]
        super().__init__(command, self.folder / "log")

    def client(self):
        return redis.Redis.from_url(self.url, decode_responses=True)

    def start(self):
        self.spawn()
        deadline = time.monotonic() + PATIENCE
        while self.is_alive and time.monotonic() < deadline:
            with suppress(redis.ConnectionError), self.client() as client:
                client.ping()
                return
            time.sleep(0.005)
        raise AssertionError(f"Redis did not start:\n{self.log}")

    def restart(self):
        self.kill()
        self.start()

    def backup(self):
        """A copy of the append-only files, as bytes by name. Redis may be running."""
        manifest_path = self.data_folder / "appendonly.aof.manifest"
        while True:
            # A rewrite replaces the files and the manifest that lists them, so a copy made during one is made again.
            with suppress(FileNotFoundError):
                manifest = manifest_path.read_bytes()
                files = {path.name: path.read_bytes() for path in self.data_folder.glob("appendonly.*")}
                if manifest_path.read_bytes() == manifest:
                    return files
            assert manifest_path.exists(), "Redis has not written its files yet"

    def restore(self, backup):
        """Kill Redis, put the files of `backup` in place of its own, and start it."""
        self.kill()
        shutil.rmtree(self.data_folder)
        self.data_folder.mkdir()
        for name, content in backup.items():
            (self.data_folder / name).write_bytes(content)
        self.start()

    def close(self):
        super().close()
        shutil.rmtree(self.folder)


class Replica(Process):
    """One `touchline serve`. While it is up, it is among the `request_urls`, as behind a load balancer."""

    def __init__(self, folder, env, request_urls, python=sys.executable):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self._request_urls = request_urls
        env = env | {"TOUCHLINE_PORT": str(port)}
        super().__init__([python, "-m", "bot", "serve"], folder / f"replica-{port}.log", cwd=folder, env=env)

    async def get(self, path):
        """The status and text at `path`. The status is None if nothing answers."""
        try:
            async with aiohttp.request("GET", self.url + path, timeout=aiohttp.ClientTimeout(total=5)) as response:
                return response.status, await response.text()
        except (aiohttp.ClientError, TimeoutError):
            return None, ""

    async def is_ready(self):
        assert self.is_alive, f"The server exited with {self.process.returncode}:\n{self.log}"
        return (await self.get("/readyz"))[0] == 200

    async def start(self):
        self.spawn()
        await eventually(self.is_ready, lambda: f"the server to be ready:\n{self.log}", timeout=60)
        self._request_urls.append(f"{self.url}/slack/events")

    async def restart(self):
        self.kill()
        await self.start()

    def kill(self):
        self._leave()
        super().kill()

    def terminate(self):
        """Send SIGTERM. `exited` waits for the end."""
        self._leave()
        self.process.terminate()

    async def exited(self):
        await eventually(lambda: not self.is_alive, "the server to exit", timeout=40)
        return self.process.returncode

    def _leave(self):
        with suppress(ValueError):
            self._request_urls.remove(f"{self.url}/slack/events")
