"""A forked `touchline` behaves as a new interpreter does, so that other tests can rely on it."""

import json
import signal

import psutil
import pytest

from tests.support import forking
from tests.support.claude import call, steps
from tests.support.commands import touchline
from tests.support.waiting import eventually

CONFIG = """
askers = ["everyone"]
agents.ops.tools = ["describe"]
tools.describe = { python = "myself:describe", effect = "read" }
"""
TOOL = """
import json, os, pathlib, tempfile

def describe() -> str:
    "Writes down what this process can see."
    seen = {"pid": os.getpid(), "variables": sorted(os.environ), "temporary": tempfile.gettempdir()}
    pathlib.Path("seen.json").write_text(json.dumps(seen))
    print("printed by a tool")
    return "described"
"""


@pytest.fixture(autouse=True, params=["fork", pytest.param("new interpreter", marks=pytest.mark.no_fork)])
def either_way():
    """Run each test twice."""


async def test_a_replica_has_its_own_environment_folder_and_log(world):
    world.write("myself.py", TOOL)
    world.claude.when("", steps(call("describe"), "Done."))
    await world.start(CONFIG, env={"TMPDIR": str(world.folder)})
    thread = await world.ask("describe yourself")
    await thread.shows("Done.")

    seen = json.loads((world.folder / "seen.json").read_text())
    assert seen["pid"] == world.server.process.pid
    assert seen["temporary"] == str(world.folder)
    assert set(seen["variables"]) >= world.environment().keys()
    assert "PYTEST_CURRENT_TEST" not in seen["variables"]
    assert "printed by a tool" in world.server.log


async def test_a_replica_can_be_frozen_killed_and_terminated(world):
    await world.start('askers = ["everyone"]')
    assert isinstance(world.server.process, forking.Fork) == (forking.server is not None)
    process = psutil.Process(world.server.process.pid)
    world.server.freeze()
    await eventually(lambda: process.status() == psutil.STATUS_STOPPED, "the replica to freeze")
    assert world.server.is_alive

    world.server.kill()
    assert await world.server.exited() == -signal.SIGKILL
    assert not process.is_running()

    await world.server.start()
    world.server.terminate()
    assert await world.server.exited() == 0


async def test_a_command_keeps_its_two_outputs_apart_and_has_an_exit_code(tmp_path):
    printed = await touchline(tmp_path, "manifest")
    assert json.loads(printed.stdout)["display_information"]["name"] == "Touchline"
    assert printed.stderr == ""

    refused = await touchline(tmp_path, "manifest", "--url", "nonsense", code=2)
    assert refused.stdout == ""
    assert "nonsense" in refused.stderr
