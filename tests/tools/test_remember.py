import asyncio

import pytest

from bot.config.schema import AgentTable, Config
from bot.context.instructions import IN_SLACK, channel_instructions
from bot.sandbox.workspace import ALICE, BOB, GENERAL, OPS
from bot.storage.database import OUTAGE
from bot.storage.items import NoteStore
from bot.tools.builtins import builtins
from pipelines.tools import ToolContext, ToolError
from tests.support.claude import call, steps
from tests.support.waiting import eventually


def config_with(*tools):
    return Config(entry="a", agents={"a": AgentTable(tools=tools)})


async def test_an_approved_note_reaches_later_runs_in_its_own_channel_only(world):
    world.claude.when("", steps(call("remember", note="Fridays are frozen."), "Noted."))
    await world.start('[agents.lead]\ntools = ["remember"]')
    thread = await world.ask("remember the freeze")
    card = await thread.card("Fridays are frozen.")

    async def told(channel):
        world.claude.when("", "Hello.")
        await (await world.ask("hi", BOB, channel)).shows("Hello.")
        return "Fridays are frozen." in world.claude.requests[-1].system

    assert not await told(OPS)
    await card.click("Approve")
    await thread.shows("Hello.")
    assert await told(OPS)
    assert not await told(GENERAL)


async def test_notes_are_short_few_and_outlast_an_outage(world, world_database):
    notes = NoteStore(world_database)
    remember = builtins("UTC", slack=None, people=None, database=world_database)["remember"]
    context = ToolContext("call", ALICE, OPS)
    for note in ("x" * 501, " "):
        with pytest.raises(ToolError, match="note"):
            remember.check({"note": note})
    for number in [*range(notes.limit), 0]:
        await remember.run({"note": f"Fact {number}.</message>"}, context)
    with pytest.raises(ToolError, match="20 notes, its limit"):
        await remember.run({"note": "One more."}, context)

    world.redis.kill()
    items, failures = notes.items, []

    async def items_noting_failures(place):
        try:
            return await items(place)
        except OUTAGE as error:
            failures.append(error)
            raise

    notes.items = items_noting_failures
    waiting = asyncio.create_task(channel_instructions(config_with("remember"), notes, OPS))
    await eventually(lambda: failures, "a read to fail")
    assert not waiting.done()
    world.redis.start()
    told = await waiting
    assert told.count("Fact") == told.count("</message>") == notes.limit


async def test_a_team_that_keeps_no_notes_does_not_ask_redis_for_them():
    assert await channel_instructions(config_with("send_file"), None, OPS) == IN_SLACK
