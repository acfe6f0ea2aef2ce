"""In a flood, new requests are only stored. Each is still answered, and can still be stopped."""

from tests.faults.stories import CONFIG
from tests.support.timers import restart_without_waiting

# The module is imported for its tool, and lowers the rate at which the server starts threads.
SLOW = """
from bot.runtime import backlog
from probes import lookup

backlog.BURST = 0
backlog.INTERVAL = {interval}
"""


async def start_slowly(world, interval):
    world.write("slow.py", SLOW.format(interval=interval))
    await world.start(CONFIG.replace("probes:lookup", "slow:lookup"))


async def test_requests_start_in_the_order_in_which_they_came(world):
    await start_slowly(world, interval=0.1)

    threads = [await world.ask(f"job{number}") for number in range(5)]

    for thread in threads:
        await thread.shows("Done.")
    assert all(f"job{number}" in request.last for number, request in enumerate(world.claude.requests))
    assert len(world.claude.requests) == 5


async def test_a_request_that_waits_can_be_stopped_and_survives_the_replica(world):
    await start_slowly(world, interval=600)
    waiting = await world.ask("first")
    stopped = await world.ask("second")

    await stopped.react("x")
    await world.taken_in(stopped)
    assert not world.claude.requests
    await restart_without_waiting(world)

    await waiting.shows("Done.")
    assert ["first" in request.last for request in world.claude.requests] == [True]
