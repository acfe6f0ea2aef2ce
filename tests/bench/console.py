"""The console's views on a long history, and what traces cost a run."""

import asyncio
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from statistics import median

import aiohttp
import psutil

from bot.storage.database import connect
from tests.bench.history import store_history
from tests.bench.rig import scenario, since
from tests.support.processes import free_port


@asynccontextmanager
async def _console(world):
    """Yields the process, and a function that gets a page."""
    port = free_port()
    words = (sys.executable, "-m", "bot", "console", "--no-open", "--port", str(port))
    env = {"REDIS_URL": world.redis.url}
    process = await asyncio.create_subprocess_exec(*words, cwd=world.folder, env=env, stdout=subprocess.PIPE)

    async def get(path):
        async with aiohttp.request("GET", f"http://127.0.0.1:{port}{path}", raise_for_status=True) as response:
            return await response.text()

    try:
        await process.stdout.readline()
        yield psutil.Process(process.pid), get
    finally:
        process.terminate()
        await process.wait()


async def _time(get, path):
    began = time.time()
    await get(path)
    return since(began)


async def _until_indexed(get):
    while 'id="indexing"' in await get("/?page=100000"):
        await asyncio.sleep(1)


@scenario(10_000, "stored runs")
async def console(rig, size):
    async with connect(rig.world.redis.url) as database:
        await database.call("CONFIG", "SET", "appendonly", "no")
        threads = await store_history(database, size)
    views = {
        "runs": "/",
        "runs, filtered": "/?ending=error&user=U0BOB00001&channel=C0OPS00001",
        "runs, by cost": "/?order=cost",
        "runs, last page": f"/?page={size // 50}",
        "search for a common word": "/?q=pool",
        "one run": f"/runs/{threads[0]}",
        "audit": "/audit",
        "audit, filtered": "/audit?tool=refund&status=denied&user=U0BOB00001",
        "charts of 30 days": "/charts",
        "charts of a year": "/charts?since=365d",
    }
    figures = {}
    began = time.time()
    async with _console(rig.world) as (_, get):
        await get("/")
        figures["first start to first page, s"] = since(began) / 1000
        await _until_indexed(get)
        figures["first start to whole index, s"] = since(began) / 1000
    began = time.time()
    async with _console(rig.world) as (process, get):
        await _until_indexed(get)
        figures["later start to whole index, s"] = since(began) / 1000
        for name, path in views.items():
            figures[f"{name}, ms"] = median([await _time(get, path) for _ in range(5)])
        figures["memory, MB"] = process.memory_info().rss / 1e6
    figures["index, MB"] = sum(file.stat().st_size for file in rig.world.folder.rglob("index-*")) / 1e6
    return figures


@scenario(20, "runs")
async def traces(rig, size):
    """Nothing listens at the collector's address."""
    rig.script()
    figures = {}
    for name, endpoint in (("without traces", None), ("with a dead collector", f"http://127.0.0.1:{free_port()}")):
        await rig.start(env={"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint})
        first = len(figures) * size
        await rig.run(first)
        rig.times.clear()
        cpu = rig.cpu()
        for number in range(1, size + 1):
            await rig.run(first + number)
        figures[f"{name}: CPU per run, ms"] = (rig.cpu() - cpu) / size
        figures[f"{name}: click to tool start, ms p50"] = median(rig.waits("clicked", "tool"))
        figures[f"{name}: memory, MB"] = rig.memory()
        rig.world.replicas.pop().close()
    return figures
