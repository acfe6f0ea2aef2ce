"""A program that imports Touchline once, and then runs each `touchline` command in a fork of itself.

`forking.py` starts it, and gives it a socket as its standard input. Each request on that socket carries three open
files: a connection for this one command, and the command's standard output and standard error.

The test is not the command's parent, so it cannot wait for it. A process in between, the monitor, does that:

    fork server -> monitor -> command

The monitor reads the arguments, folder and environment from the connection. It answers with two lines: the command's
process id at once, and its exit code when it has ended.
"""

import gc
import importlib
import json
import os
import runpy
import signal
import socket
import sys
import tempfile
import time

# The product loads most of these only when it needs them, so importing `bot.app` is not enough.
PRELOADED = (
    "anthropic",
    "anthropic.resources",
    "bot.app",
    "bot.cli.main",
    "jsonschema",
    "markdown_it",
    "pipelines.tools.mcp",
    "wcwidth",
)


def main():
    preload()
    connection, stdout, stderr = fork_monitors()
    request = fork_command(connection)
    run_command(request, stdout, stderr)


def preload():
    for name in PRELOADED:
        importlib.import_module(name)
    importlib.import_module("pipelines.models.prices").known_price("any")  # This loads the price list.
    gc.freeze()  # A collection writes to every object that it scans, which would make each fork copy them all.


def fork_monitors():
    """Fork for each request. This returns only in a monitor, with the request's three file descriptors."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then removes each monitor that ends.
    with socket.socket(fileno=os.dup(sys.stdin.fileno())) as requests:
        while True:
            message, descriptors, _, _ = socket.recv_fds(requests, bufsize=1, maxfds=3)
            if not message:
                os._exit(0)  # The test process has ended.
            if os.fork() == 0:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return descriptors
            for descriptor in descriptors:
                os.close(descriptor)


def fork_command(connection):
    """Fork, and report on the child until it ends. This returns only in the child, with the request."""
    with open(connection, closefd=False) as lines:
        request = json.loads(lines.readline())
    pid = os.fork()
    if pid == 0:
        os.close(connection)
        return request
    try:
        os.write(connection, b"%d\n" % pid)
        _, status = os.waitpid(pid, 0)
        os.write(connection, b"%d\n" % os.waitstatus_to_exitcode(status))
    finally:
        os._exit(0)


def run_command(request, stdout, stderr):
    """Set this process up as a new `python -m bot` would be, and run that."""
    stdin = os.open(os.devnull, os.O_RDONLY)
    for standard, descriptor in enumerate((stdin, stdout, stderr)):
        os.dup2(descriptor, standard)
        os.close(descriptor)

    os.chdir(request["cwd"])
    sys.path.insert(0, request["cwd"])
    sys.argv[1:] = request["arguments"]

    os.environ.clear()
    os.environ.update(request["env"])
    # Python has already read these three variables, so their new values have to be applied.
    time.tzset()  # TZ
    tempfile.tempdir = None  # TMPDIR
    sys.stdout.reconfigure(line_buffering="PYTHONUNBUFFERED" in os.environ)

    runpy.run_module("bot", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
