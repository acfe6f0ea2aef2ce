"""What children are given, and what becomes of them when the process that started them is killed."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import uvloop

from pipelines.tools.process import Child
from tests.support.waiting import eventually

SERVER = """
import asyncio, os, sys, time, uvloop
from pathlib import Path
from pipelines.tools import ToolContext
from pipelines.tools.command import CommandTool

def shell(script):
    return CommandTool(name="t", command=["sh", "-c", script]).run({}, ToolContext("call-1"))

def write_pid(name, pid):
    Path("next").write_text(str(pid))
    Path("next").rename(name)

async def command():
    await shell("trap '' TERM; sleep 60 & echo $$ $! > new; mv new pids; wait")

async def instant():
    await shell("echo $$ > pids; kill -9 $PPID; exec sleep 60")

async def bystanders():
    running = asyncio.create_task(command())
    while not Path("pids").exists():
        await asyncio.sleep(0.01)
    write_pid("daemon", (await shell("sleep 60 > /dev/null 2>&1 & echo $!")).text)
    if os.fork() == 0:
        write_pid("fork", os.getpid())
        time.sleep(60)
        os._exit(0)
    await running

async def mcp():
    from pipelines.tools import mcp
    mcp.WAIT_SECONDS = 60
    async with mcp.McpServer(name="s", command=[sys.executable, sys.argv[3]]) as server:
        await server.select("s.busy").tools()[0].run({"text": ""}, ToolContext("call-1"))

globals()[sys.argv[1]].run(globals()[sys.argv[2]]())
"""


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def pids_in(path):
    text = await eventually(lambda: path.exists() and path.read_text(), path.name, timeout=60)
    return [int(word) for word in text.split()]


async def all_end(pids):
    await eventually(lambda: not any(map(is_running, pids)), "the children to end")


@pytest.fixture(params=["asyncio", "uvloop"])
def start(request, tmp_path):
    servers = []

    def start(story):
        mcp_server = Path(__file__).with_name("mcp_server.py")
        words = [sys.executable, "-c", SERVER, request.param, story, mcp_server]
        servers.append(subprocess.Popen(words, cwd=tmp_path, start_new_session=True))
        return servers[-1]

    yield start
    for server in servers:
        with suppress(OSError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@pytest.mark.parametrize("story", ["command", "mcp"])
async def test_a_write_does_not_outlive_a_killed_server(start, tmp_path, story):
    server = start(story)
    pids = await pids_in(tmp_path / "pids")
    os.killpg(server.pid, signal.SIGKILL)
    await all_end(pids)


async def test_a_command_is_guarded_from_its_first_instant(start, tmp_path):
    start("instant")
    await all_end(await pids_in(tmp_path / "pids"))


async def test_a_daemon_and_a_fork_go_on_but_keep_no_command_alive(start, tmp_path):
    server = start("bystanders")
    [fork] = await pids_in(tmp_path / "fork")
    [daemon] = await pids_in(tmp_path / "daemon")
    try:
        server.kill()
        await all_end(await pids_in(tmp_path / "pids"))
        assert is_running(daemon) and is_running(fork)
    finally:
        os.kill(daemon, signal.SIGKILL)


@pytest.fixture(params=[asyncio.new_event_loop, uvloop.new_event_loop], ids=["asyncio", "uvloop"])
def run_script(request):
    async def run(script, input):
        output = bytearray()
        errors = bytearray()
        child = Child(on_output=output.extend, on_stderr=errors.extend)
        child.start(["bash", "-c", script], {"PATH": os.defpath}, None, interactive=input is not None)
        if input is not None:
            child.input.write(input)
            child.input.close()
        code = await child.wait()
        child.release()
        return code, output, errors

    loop = request.param()
    yield lambda script, input=None: loop.run_until_complete(run(script, input))
    loop.close()


def test_a_child_can_open_its_streams_by_name(run_script):
    assert run_script("echo a > /dev/stdout; echo b > /dev/stderr") == (0, b"a\nb\n", b"")
    large = bytes(1_000_000)
    assert run_script("cat /dev/stdin > /dev/stdout; echo b > /dev/stderr", large) == (0, large, b"b\n")


@pytest.mark.parametrize("input", [None, b""])
def test_a_child_gets_no_other_descriptor(run_script, input):
    with socket.socket() as ours:
        ours.set_inheritable(True)
        script = "for ((n = 3; n < 1024; n++)); do if [ -e /dev/fd/$n ]; then echo $n; fi; done"
        assert run_script(script, input) == (0, b"", b"")


def test_a_child_need_not_read_its_input(run_script):
    assert run_script("exit 3", bytes(1_000_000)) == (3, b"", b"")
