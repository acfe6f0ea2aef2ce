"""A restore reopens a card whose decision, and the writes after it, left no new post in Slack."""

import math

from tests.faults.stories import CONFIG, DONE, answers, approve, asks_to_ship, at_rest, start
from tests.faults.test_gaps import deployed, restore
from tests.support.claude import call, steps
from tests.support.waiting import eventually

WITH_AUTOMATIC_TOOL = (
    CONFIG.replace('"deploy"]', '"deploy", "announce"]')
    + 'tools.announce = { python = "probes:deploy", approval = "auto" }\n'
)


def hide_answer(world):
    return world.slack.fail("chat.postMessage", 429, times=math.inf, when=lambda args: DONE in str(args))


async def test_a_late_click_on_a_restored_card_does_not_repeat_its_write(world):
    await start(world)
    thread = await asks_to_ship(world)
    await at_rest(world)
    card = await thread.card()
    backup = world.redis.backup()
    hide_answer(world)
    await approve(thread)
    await thread.shows("Approved by")
    await world.tools.called("deploy")

    await restore(world, backup)
    await card.click("Approve")

    await eventually(lambda: "as after a restore" in thread.text or len(deployed(world)) > 1)
    assert deployed(world) == ["api"]


async def test_a_message_that_withdraws_a_restored_card_does_not_repeat_a_later_write(world):
    await start(world, WITH_AUTOMATIC_TOOL)
    world.claude.when("", steps(call("deploy", service="api"), call("announce", service="news"), DONE))
    world.claude.when("This turn is an aside", call("tell_team", withdraw=True))
    thread = await asks_to_ship(world)
    await at_rest(world)
    backup = world.redis.backup()
    hide_answer(world)
    await approve(thread)
    await thread.shows("Approved by")
    await eventually(lambda: deployed(world) == ["api", "news"])

    await restore(world, backup)
    await thread.ask("any news?")

    await eventually(lambda: "as after a restore" in thread.text or len(deployed(world)) > 2)
    assert deployed(world) == ["api", "news"]


async def test_a_replica_that_outlives_a_restore_needs_no_sign_in_slack(world):
    await start(world)
    thread = await asks_to_ship(world)
    await at_rest(world)
    card = await thread.card()
    backup = world.redis.backup()
    hide_answer(world)
    world.slack.fail("chat.update", 429, times=math.inf)
    await approve(thread)
    await world.tools.called("deploy")
    await marks_raised(world, by=2)

    world.redis.restore(backup)
    await answers(world.server, "/readyz", 200)
    await card.click("Approve")

    await eventually(lambda: "as after a restore" in thread.text or len(deployed(world)) > 1)
    assert deployed(world) == ["api"]


async def marks_raised(world, by):
    with world.redis.client() as client:
        (key,) = client.keys("{touchline}:mark:*")
        before = int(client.get(key))
        await eventually(lambda: int(client.get(key)) >= before + by)
