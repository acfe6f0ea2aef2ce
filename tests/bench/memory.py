"""`search_runs` in a channel with a long history."""

import time
from statistics import median

from bot.sandbox.workspace import OPS
from bot.storage import keys
from bot.storage.database import connect
from tests.bench.history import store_history
from tests.bench.rig import scenario
from tests.support.claude import call

_CONFIG = 'askers = ["everyone"]\nagents.lead = { tools = ["search_runs"] }\n'


@scenario(1_000, "threads in one channel")
async def search_runs(rig, size):
    world = rig.world
    async with connect(world.redis.url) as database:
        threads = await store_history(database, runs=size * 3 // 2, channels=[OPS])  # Some threads have several runs.
        await database.call("ZREM", keys.PARKED, *map(str, threads[size:]))
    moments = []

    def lead(request):
        moments.append(time.time())
        if not request.step:
            return call("search_runs", query="checkout connection pool exhausted v41")
        assert "the best 8" in request.last and "not searched yet" not in request.last, request.last
        return f"end-job{len(moments) // 2} "

    async def search(number):
        await world.ask("Have we seen this before?")
        await rig.posted(f"end-job{number}")
        return (moments[-1] - moments[-2]) * 1000

    world.claude.when("", lead)
    await rig.start(_CONFIG)
    before = rig.memory()
    first = await search(1)
    later = [await search(number) for number in range(2, 9)]
    with world.redis.client() as client:
        stored = client.memory_usage(keys.SEARCH_INDEX, samples=0)
    return {
        "first search, ms": first,
        "later searches, ms p50": median(later),
        "growth of the server's memory, MB": rig.memory() - before,
        "index in Redis, MB": stored / 1e6,
    }
