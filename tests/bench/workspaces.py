"""Commands in a workspace. Each time runs from one model call to the next, so it includes the log and the stand-in."""

import random
import shutil
import time
from itertools import pairwise
from statistics import median

from tests.bench.rig import scenario, since
from tests.support.claude import call
from tests.support.repositories import Origin, bash, push
from tests.support.timers import restart_without_waiting

CONFIG = """
askers = ["everyone"]
workspaces.shop = { repo = "shop.git", check = ["true"] }
agents.coder = { workspace = "shop", tools = ["push_changes", "lookup"] }
tools.lookup = { python = "idle:lookup", effect = "read" }
"""
LATER = 20  # commands of each kind
PATIENCE = 300  # seconds


def _files(count):
    """Each has 4 kB, and a folder has 25."""
    rng = random.Random(1)
    lines = [f"value_{number} = compute({rng.getrandbits(64):020})\n" for number in range(5_000)]
    return {f"src/part{at // 25}/file{at}.py": "".join(rng.choices(lines, k=95)) for at in range(count)}


async def _time_commands(world, commands, thread=None):
    """The thread, and how many milliseconds each command took. None stands for a call to a tool that does nothing."""
    replies = [bash(command) if command else call("lookup", query="x") for command in commands]
    asked_at = []
    ending = f"Over at {time.time()}."

    def answer(request):
        asked_at.append(time.time())
        return replies.pop(0) if replies else ending

    world.claude.when("", answer)
    if thread:
        await thread.ask("go on")
    thread = thread or await world.ask("go")
    await thread.shows(ending, timeout=PATIENCE)
    assert all("succeeded" in result for result in world.claude.requests[-1].results)
    return thread, [(end - start) * 1000 for start, end in pairwise(asked_at)]


@scenario(1_000, "files")
async def workspace(rig, size):
    world = rig.world
    Origin(world.folder, _files(size))
    world.write("idle.py", 'async def lookup(query: str) -> str:\n    return "It succeeded."\n')
    await world.start(CONFIG)
    edits = [f"echo {number} >> src/part0/file{number}.py" for number in range(LATER)]
    _, [first] = await _time_commands(world, ["true"])
    thread, [next_thread, *later] = await _time_commands(world, ["true", *edits, *["true"] * LATER, *[None] * LATER])
    await restart_without_waiting(world)
    _, [rebuild] = await _time_commands(world, ["true"], thread)
    shutil.rmtree(world.folder / ".touchline")
    _, [elsewhere] = await _time_commands(world, ["true"], thread)

    world.claude.when("", push(), "Pushed.")
    began = time.time()
    await thread.ask("push it")
    await thread.shows("The check passed", timeout=PATIENCE)
    to_card = since(began)
    began = time.time()
    await thread.click("Approve")
    await thread.shows("Pushed.", timeout=PATIENCE)
    return {
        "first command, with the clone, ms": first,
        "first command of another thread, ms": next_thread,
        "later command that edits a file, ms p50": median(later[:LATER]),
        "later command that changes nothing, ms p50": median(later[LATER:-LATER]),
        "call to a tool that does nothing, ms p50": median(later[-LATER:]),
        "rebuild after a restart, ms": rebuild,
        "rebuild on a machine with no clone, ms": elsewhere,
        "ask to a push's card, with an empty check, ms": to_card,
        "click to answer, ms": since(began),
    }
