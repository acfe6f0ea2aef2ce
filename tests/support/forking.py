"""Starting `touchline` commands quickly, as forks of a process that has already imported their libraries.

Importing is most of what a start costs. A fork is still a separate process with its own environment, folder and
output, and it can be killed, frozen and signalled. It differs from a new interpreter in three ways: its modules are
already loaded, it shares its hash seed with the other forks, and `ps` shows it as `fork_server.py`.

`conftest.py` turns forking on for each test, unless the test is marked `no_fork` or TOUCHLINE_NO_FORK=1 is set.
Benchmarks do not run under pytest, so they always measure a new interpreter.
"""

import json
import os
import selectors
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

TOUCHLINE = [sys.executable, "-m", "bot"]

# Python and OpenSSL read variables with these prefixes as they load, so a fork would ignore them.
_READ_AT_START = ("PYTHON", "LC_", "SSL_")

server = None  # the `ForkServer` that the current test may use


def start(command, *, stdout, stderr, cwd=None, env=None):
    """Start any command, as a fork if it is a `touchline` command that can be one. Its output goes to open files."""
    if server and _can_fork(command, env):
        return server.fork(command[len(TOUCHLINE) :], stdout, stderr, cwd or Path.cwd(), env)
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, cwd=cwd, env=env)


def _can_fork(command, env):
    if command[: len(TOUCHLINE)] != TOUCHLINE or env is None:
        return False
    names = env.keys() - {"PYTHONUNBUFFERED"}  # The fork server applies this one itself.
    return not any(name.startswith(_READ_AT_START) for name in names)


class ForkServer:
    """The test's end of `fork_server.py`, which is started when it is first needed."""

    def __init__(self):
        self._lock = threading.Lock()  # Tests run commands from several threads at once.
        self._process = None
        self._requests = None

    def fork(self, arguments, stdout, stderr, cwd, env):
        request = {
            "arguments": [os.fspath(argument) for argument in arguments],
            "cwd": str(Path(cwd).resolve()),
            "env": {name: os.fspath(value) for name, value in env.items()},
        }
        ours, theirs = socket.socketpair()
        with self._lock, theirs:
            if self._process is None:
                self._start()
            socket.send_fds(self._requests, [b"."], [theirs.fileno(), stdout.fileno(), stderr.fileno()])
        ours.sendall(json.dumps(request).encode() + b"\n")
        return Fork(ours)

    def close(self):
        if self._process:
            self._requests.close()
            self._process.wait()

    def _start(self):
        self._requests, theirs = socket.socketpair()
        # -P keeps this folder off the module path, and the empty environment keeps the developer's variables out.
        command = [sys.executable, "-P", Path(__file__).with_name("fork_server.py")]
        with theirs:
            self._process = subprocess.Popen(command, stdin=theirs, stdout=subprocess.DEVNULL, env={})


class Fork:
    """A forked command, with the methods of `subprocess.Popen` that tests use."""

    def __init__(self, connection):
        with connection:
            # A buffer could swallow the exit code along with the process id, and `wait` would then miss it.
            self._reports = connection.makefile("rb", buffering=0)
        self.returncode = None
        self.pid = self._read_report()

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            self.wait(timeout=0)
        return self.returncode

    def wait(self, timeout=None):
        if self.returncode is None:
            with selectors.PollSelector() as selector:
                selector.register(self._reports, selectors.EVENT_READ)
                if not selector.select(timeout):
                    raise subprocess.TimeoutExpired("touchline", timeout)
            self.returncode = self._read_report()
            self._reports.close()
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):  # It has ended, and its exit code is on the way.
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def _read_report(self):
        line = self._reports.readline()
        assert line, "The fork server has failed. Its traceback is in the captured standard error."
        return int(line)
