"""What a command can reach, and how much it can use."""

import asyncio
import os
import socket
from pathlib import Path

import psutil
import pytest

from bot.errors import SetupError
from bot.workspaces.jail import Jail, View
from tests.support.waiting import eventually


async def said(command, jail=None, **view):
    return (await (jail or Jail()).run(["bash", "-c", command], View(**view), 60)).output.decode()


def sleepers(seconds):
    return [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", seconds]]


async def test_a_command_gets_none_of_the_server_s_variables_descriptors_or_capabilities(monkeypatch):
    monkeypatch.setenv("CANARY", "yellow")
    reading, writing = os.pipe()
    os.set_inheritable(writing, True)
    try:
        assert "yellow" not in await said("env; cat /proc/*/environ")
        assert (await said("ls /proc/self/fd")).split() == ["0", "1", "2", "3"]  # the last is the listing's own
    finally:
        os.close(reading)
        os.close(writing)
    assert await said("grep CapEff /proc/self/status") == "CapEff:\t0000000000000000\n"


async def test_only_a_view_with_the_network_reaches_a_server_on_the_host():
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]} && echo connected"
        assert "refused" in await said(connect)
        assert await said(connect, has_network=True) == "connected\n"


async def test_a_mount_is_read_only_joins_the_path_and_does_not_show_the_server_s_own_folder(tmp_path):
    (tmp_path / "tools/bin").mkdir(parents=True)
    (tmp_path / "tools/bin/greet").write_text("#!/bin/sh\necho hello\n")
    (tmp_path / "tools/bin/greet").chmod(0o755)
    (tmp_path / "tools/config").mkdir()
    (tmp_path / "tools/config/.env").write_text("A=b")
    (tmp_path / "outside.txt").write_text("private")
    jail = Jail(mounts=[tmp_path / "tools"], private=[tmp_path / "tools/config"])

    assert await said(f"greet; ls -A {tmp_path} {tmp_path}/tools/config", jail) == (
        f"hello\n{tmp_path}:\ntools\n\n{tmp_path}/tools/config:\n"
    )
    places = f"{tmp_path}/tools/x {tmp_path}/tools/config/x /x /dev/x /usr/x"
    assert (await said(f"touch {places}", jail)).count("Read-only file system") == 5


async def test_ordinary_scripts_work():
    script = "echo a > /dev/stderr; whoami; getent hosts localhost >/dev/null && echo b; trap 'kill 0' EXIT"
    assert (await said(script)).startswith("a\nagent\nb\n")


async def test_background_processes_end_with_the_command():
    assert await said("setsid sleep 7001.5 & nohup sleep 7001.5 >/dev/null 2>&1 & echo over") == "over\n"
    assert not sleepers("7001.5")


async def test_cancelling_ends_every_process():
    running = asyncio.create_task(said("trap '' TERM; setsid sleep 7002.5 & sleep 7002.5"))
    await eventually(lambda: len(sleepers("7002.5")) == 2, "both to start")
    running.cancel()
    await eventually(lambda: not sleepers("7002.5"), "both to end")


async def test_each_limit_gives_a_result_that_names_it(bench):
    await bench.open(memory_mb=64, file_mb=2)
    assert "time limit of 0.5 s" in await bench.run("sleep 60", seconds=0.5)
    assert "more than 25 MB of output" in await bench.run("yes")
    assert "2 MB for a file" in await bench.run("head -c 3M /dev/zero > /tmp/big")
    assert "64 MB of memory" in await bench.run("dd if=/dev/zero of=/dev/null bs=200M count=1")
    assert "not permitted" in await bench.run("ulimit -f unlimited")
    assert await bench.run("cat price.txt") == "9\n"


async def test_without_bubblewrap_or_its_namespaces_the_error_says_what_to_do(tmp_path, monkeypatch):
    path = os.environ["PATH"]
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SetupError, match="apt install bubblewrap"):
        await Jail().require_working()

    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'No permissions to create new namespace' >&2; exit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{path}")
    with pytest.raises(SetupError, match=r"No permissions to create new namespace.*user namespaces"):
        await Jail().require_working()


@pytest.mark.parametrize(
    ("mount", "why"),
    [("missing", "does not exist"), (".", "secrets"), ("/", "uses itself"), ("/proc/1", "uses itself")],
)
def test_a_mount_that_would_open_the_jail_is_refused(bench, mount, why):
    with pytest.raises(SetupError, match=why):
        bench.build(mounts=[Path(mount)])
