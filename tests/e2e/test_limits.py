from bot.sandbox.claude import Reply
from bot.sandbox.workspace import ALICE, BOB, GENERAL, OPS
from tests.support.claude import call
from tests.support.timers import restart_without_waiting

CONFIG = """
    entry = "ops"
    askers = ["everyone"]
    agents.ops = { instructions = "You operate.", tools = ["lookup"], price = [1, 0] }
    tools.lookup = { python = "probes:lookup", effect = "read" }
"""
ONE_DOLLAR = Reply(calls=[("lookup", {"query": "more"})], usage={"input_tokens": 1_000_000})


async def test_a_run_that_loops_waits_at_its_step_limit_through_a_restart(world):
    world.claude.when("", call("lookup", query="more"))
    await world.start(CONFIG + "limits.steps_per_run = 3")
    thread = await world.ask("go")
    card = await thread.card("3 model calls")
    await restart_without_waiting(world)
    await card.click("Continue", user=BOB)
    await world.private(BOB).shows(f"Only <@{ALICE}>")
    assert len(world.claude.requests) == 3

    await card.click("Continue")
    await card.click("Continue")
    await thread.click("Stop run", on="6 model calls")
    await thread.shows("Stopped")
    await thread.settled()
    assert len(world.claude.requests) == 6


async def test_dollars_are_limited_by_run_by_channel_and_by_day(world):
    world.claude.when("", ONE_DOLLAR)
    await world.start(CONFIG + f"limits = {{ usd_per_run = 2, usd_per_day = 4 }}\n    channels.{OPS}.usd_per_day = 3")
    thread = await world.ask("go")
    await thread.click("Continue", on="$2.00")
    await thread.shows("This channel's daily limit of $3 is spent")
    assert len(world.claude.requests) == 3

    elsewhere = await world.ask("go", channel=GENERAL)
    await elsewhere.shows("The daily limit of $4 is spent")
    assert len(world.claude.requests) == 4
