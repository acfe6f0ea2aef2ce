"""`touchline test`, from the start of the process to its end."""

from bot.storage.database import connect
from tests.bench.commands import _time
from tests.bench.history import CONFIG, store_history
from tests.bench.rig import scenario

CASE = '[[calls]]\ntool = "deploy"\nargs = { service = "staging-api", version = "v2" }\nexpect = "auto"\n'


@scenario(10_000, "stored runs in a year")
async def test_history(rig, size):
    world = rig.world
    async with connect(world.redis.url) as database:
        await store_history(database, size, days=365)
    world.write("touchline.toml", CONFIG.replace("^staging-", "^(staging-|search)"))
    return {
        f"`test --history {period}`, ms": await _time(world, "test", "--history", period) for period in ("30d", "366d")
    }


@scenario(100, "cases")
async def test_calls(rig, size):
    rig.world.write("touchline.toml", CONFIG)
    rig.world.write("touchline.test.toml", CASE * size)
    return {"`test`, ms": await _time(rig.world, "test")}
