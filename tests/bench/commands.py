"""The command line, from the start of the process to its end."""

import asyncio
import subprocess
import sys
import time
from statistics import median

from bot.sandbox.workspace import OPS
from tests.bench.rig import scenario, since


async def _time(world, *words):
    began = time.time()
    options = {
        "cwd": world.folder,
        "env": world.environment(),
        "stdout": subprocess.DEVNULL,
        "stderr": subprocess.DEVNULL,
    }
    process = await asyncio.create_subprocess_exec(sys.executable, "-m", "bot", *words, **options)
    assert await process.wait() in (0, 1), words  # `doctor` may find fault with the stand-ins
    return since(began)


@scenario(1_000, "stored runs")
async def commands(rig, size):
    rig.script(approval=False)
    began = time.time()
    await rig.start()
    figures, world = {"`serve` to ready, ms": since(began)}, rig.world
    for first in range(0, size, 20):
        threads = await asyncio.gather(*(rig.run(first + number, approval=False) for number in range(20)))
    await asyncio.sleep(7)  # until the watchdog has seen them all park
    lines = ["--help", "manifest", "doctor --offline", "doctor", "runs list", "audit", "usage", "pause", "resume"]
    for line in lines:
        figures[f"`{line}`, ms"] = median([await _time(world, *line.split()) for _ in range(3)])
    for verb in ("show", "forget"):
        figures[f"`runs {verb}`, ms"] = await _time(world, "runs", verb, f"{OPS}:{threads[0].ts}")
    return figures


@scenario(1, "starts")
async def sandbox(rig, size):
    waits = []
    for _ in range(size):
        began, words = time.time(), (sys.executable, "-m", "bot", "sandbox", "--no-open")
        env = {"PATH": rig.world.environment()["PATH"]}
        process = await asyncio.create_subprocess_exec(*words, cwd=rig.world.folder, env=env, stdout=subprocess.PIPE)
        await process.stdout.readuntil(b"http://")
        waits.append(since(began))
        process.terminate()
        await process.wait()
    return {"start to page, ms": median(waits)}
