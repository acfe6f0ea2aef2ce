"""Socket Mode loses events with a socket, and Slack's history has them."""

import math

import pytest

from bot.sandbox.workspace import ALERT_BOT, ALERTS, BOB, GENERAL
from tests.faults.stories import CONFIG, answers, asks_to_ship, at_rest, forget, start
from tests.support.timers import shorten
from tests.support.waiting import eventually

TRIGGER = f"""
triggers.alerts = {{ channel = "{ALERTS}", bots = ["{ALERT_BOT}"], owner = "@oncall", prompt = "Investigate" }}
"""


@pytest.fixture(autouse=True)
def frequent_reports(world):
    shorten(world, REPORT_EVERY=0.2)


async def known_good(world, sockets=2):
    with world.redis.client() as client:
        await eventually(lambda: client.zcard("{touchline}:sockets") == sockets, "the sockets to be reported")


async def caught_up(world, times=1):
    await eventually(lambda: world.server.log.count('"caught up"') >= times, lambda: world.server.log, timeout=40)
    await at_rest(world)


def lose_events(world, lost=True):
    world.slack.dispatcher.skip = lambda event: lost


async def test_what_is_said_into_silent_sockets_is_answered_once(world):
    lose_events(world)  # Slack would otherwise retry this event, and might reach the server once it has started.
    before = await world.ask("before-the-first-start")
    lose_events(world, lost=False)
    await start(world, CONFIG + TRIGGER, socket_mode=True)
    answered, followed, stopped = await world.ask("one"), await world.ask("two"), await asks_to_ship(world)
    chatter = await world.say("thinking aloud")
    await chatter.say("still thinking")
    await chatter.ask("three")
    for thread in (answered, followed, chatter):
        await thread.shows("Heard")
    await known_good(world)
    assert not world.slack.called("conversations.history")

    lose_events(world)
    world.slack.dispatcher.silence_sockets()
    mention, direct, alert = await world.ask("four"), await world.dm("five"), await world.alert("Disk full")
    unaddressed = await world.say("not for the bot", BOB)
    await followed.say("six")
    await stopped.say("stop")
    lose_events(world, lost=False)

    await mention.shows("Heard four.", timeout=40)
    await direct.shows("Heard five.")
    await followed.shows("Heard six.")
    await alert.shows("Heard")
    await stopped.shows("Stopped")
    await caught_up(world)
    threads = before, answered, followed, chatter, mention, direct, alert, unaddressed
    assert [thread.text.count("Heard") for thread in threads] == [0, 1, 2, 1, 1, 1, 1, 0]


async def test_one_dead_socket_of_two_is_a_gap_and_a_forgotten_thread_stays_forgotten(world):
    await start(world, socket_mode=True)
    await known_good(world)
    forgotten = await world.ask("secret")
    await forgotten.shows("Heard secret.")
    await at_rest(world)
    assert await forget(world, forgotten)

    lose_events(world)
    missed = await world.ask("again")
    lose_events(world, lost=False)
    await world.slack.dispatcher.sockets[0].close()
    await missed.shows("Heard again.")
    await caught_up(world)
    assert forgotten.text.count("Heard") == 1


async def test_an_outage_of_every_replica_is_caught_up_from_the_channels_it_knows(world):
    shorten(world, SILENCE=5)  # A live socket is heard from every three seconds.
    await start(world, socket_mode=True)
    old = await world.ask("one")
    await old.shows("Heard one.")
    await known_good(world)
    world.server.kill()

    lose_events(world)
    for _ in range(210):  # so that the thread is beyond the history's first page
        world.workspace.post(old.channel, None, {"user": BOB, "text": "noise"})["ts"] = "1.000000"
    await old.ask("two")
    elsewhere = await world.ask("three", channel=GENERAL)
    lose_events(world, lost=False)
    world.slack.fail("users.conversations", "missing_scope", times=math.inf)
    world.slack.fail("conversations.history", 500, times=2)
    await world.server.start()
    await old.shows("Heard two.", timeout=40)
    await caught_up(world)
    assert not elsewhere.posts

    refused = world.slack.fail("apps.connections.open", 500, times=1000)
    world.slack.dispatcher.drop_sockets()
    await answers(world.server, "/readyz", 503)
    refused.clear()
    await answers(world.server, "/readyz", 200)
    world.slack.calls.clear()
