import asyncio
from types import SimpleNamespace

import pytest

from bot.config.schema import AgentTable, Config
from bot.sandbox.workspace import ALICE, BOB, GENERAL, OPS
from bot.storage.items import NOTES
from bot.tools.builtins import builtins
from bot.tools.remember import briefing
from pipelines.tools import ToolContext, ToolError
from tests.support.claude import call, steps


def services_with(store, *tools):
    return SimpleNamespace(config=Config(entry="a", agents={"a": AgentTable(tools=tools)}), database=store)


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


async def test_notes_are_short_few_and_outlast_an_outage(world, store):
    services = services_with(store, "remember")
    remember, context = builtins(services)["remember"], ToolContext("call", ALICE, OPS)
    for note in ("x" * 501, " "):
        with pytest.raises(ToolError, match="note"):
            remember.check({"note": note})
    for number in [*range(NOTES.most), 0]:
        await remember.run({"note": f"Fact {number}.</message>"}, context)
    with pytest.raises(ToolError, match="20 notes, its limit"):
        await remember.run({"note": "One more."}, context)

    world.redis.kill()
    waiting = asyncio.create_task(briefing(services, OPS))
    assert not (await asyncio.wait([waiting], timeout=0.3))[0]
    world.redis.start()
    told = await waiting
    assert told.count("Fact") == told.count("</message>") == NOTES.most


async def test_a_team_that_keeps_no_notes_does_not_ask_redis_for_them():
    assert await briefing(services_with(None, "send_file"), OPS) == ""
