"""`touchline test`, from the start of the process to its end."""

import asyncio
import resource
import subprocess
import sys
import time

from bot.storage.database import connect
from tests.bench.history import CONFIG, store_history
from tests.bench.rig import scenario

CASE = '[[calls]]\ntool = "deploy"\nargs = { service = "staging-api", version = "v2" }\nexpect = "auto"\n'


def _cpu_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


async def _measure(world, line, expected):
    """The time that the command took, and the CPU of its own process."""
    command = [sys.executable, "-m", "bot", *line.split()]
    options = {"cwd": world.folder, "env": world.environment(), "capture_output": True, "text": True}
    began = time.time()
    cpu_before = _cpu_of_children()
    done = await asyncio.to_thread(subprocess.run, command, **options)
    assert expected in done.stdout and not done.stderr, done.stderr
    return {f"`{line}`, s": time.time() - began, f"CPU of `{line}`, s": _cpu_of_children() - cpu_before}


@scenario(10_000, "runs stored in a year")
async def test_history(rig, size):
    world = rig.world
    async with connect(world.redis.url) as database:
        await store_history(database, size, days=365)
    world.write("touchline.toml", CONFIG.replace("^staging-", "^(staging-|search)"))
    month = await _measure(world, "test --history 30d", "from ask to auto")
    year = await _measure(world, "test --history 366d", "from ask to auto")
    return month | year


@scenario(100, "cases")
async def test_calls(rig, size):
    rig.world.write("touchline.toml", CONFIG)
    rig.world.write("touchline.test.toml", CASE * size)
    return await _measure(rig.world, "test", f"{size} passed")
