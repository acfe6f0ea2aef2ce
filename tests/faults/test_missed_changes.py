"""Edits, deletions, direct messages and alerts around a gap in Slack's events, and in threads of an earlier release."""

import json

from bot.sandbox.workspace import ALERT_BOT, ALERTS, ALICE, BOB, OPS
from tests.faults.stories import CONFIG, DONE, approve, asks_to_ship, at_rest, start
from tests.faults.test_formats import STORED
from tests.support.claude import call, steps
from tests.support.screen import MENTION
from tests.support.timers import restart_without_waiting, shorten
from tests.support.waiting import eventually

TRIGGER = f"""
triggers.alerts = {{ channel = "{ALERTS}", bots = ["{ALERT_BOT}"], owner = "@oncall", prompt = "Investigate" }}
"""


async def resume_released_thread(world):
    """A thread that the first release left with an open card."""
    stored = json.loads((STORED / "format-1.json").read_text())
    with world.redis.client() as client:
        for key, kept in stored["keys"].items():
            if kept["type"] == "hash":
                client.hset(key, mapping=kept["value"])
            else:
                {"list": client.rpush, "set": client.sadd}[kept["type"]](key, *kept["value"])
    root, *replies = stored["slack"]
    world.workspace.messages[root["channel"]] |= {message["ts"]: message for message in stored["slack"]}
    world.workspace.replies[root["channel"], root["ts"]] = replies
    await start(world, stored["config"])
    return world.thread(root)


async def test_an_edit_that_no_replica_heard_holds_an_approved_write(world):
    await start(world)
    thread = await asks_to_ship(world)
    with world.held_back():
        await thread.edit(thread.root, f"{MENTION} leave the api alone")
    await restart_without_waiting(world)

    await approve(thread)

    await thread.shows("did not run")
    assert "leave the api alone" in world.claude.requests[-1].last
    assert world.tools.calls("deploy") == []


async def test_a_deletion_that_no_replica_heard_holds_an_approved_write(world):
    await start(world)
    thread = await asks_to_ship(world)
    with world.held_back():
        await thread.delete(thread.root)
    await restart_without_waiting(world)

    await approve(thread)

    await thread.shows("Did not run")
    await at_rest(world)
    assert world.tools.calls("deploy") == []
    assert len(thread.posts) == 1


async def test_a_stop_in_the_main_box_that_no_replica_heard_holds_an_approved_write(world):
    await start(world)
    thread = await world.dm("ship api")
    await thread.card()
    with world.held_back():
        await world.dm("stop")
    await restart_without_waiting(world)

    await approve(thread)

    await thread.shows("Stopped")
    assert world.tools.calls("deploy") == []


async def test_catching_up_takes_a_missed_answer_and_alert_to_their_threads_and_repeats_nothing(world):
    shorten(world, REPORT_EVERY=0.2)
    await start(world, CONFIG.replace('"deploy"]', '"ask_user"]') + TRIGGER, socket_mode=True)
    world.claude.when("", "Done.")
    alert = await world.alert("Disk full")
    edited = await world.ask("the old text")
    await edited.shows("Done.")
    await edited.edit(edited.root, f"{MENTION} the new text")
    await alert.shows("Done.")
    world.claude.when("", call("ask_user", question="Which one?"), "Done.")
    direct = await world.dm("ask me")
    await direct.card()
    await at_rest(world)
    with world.redis.client() as client:
        await eventually(lambda: client.zcard("{touchline}:sockets") == 2, "the sockets to be reported")
    before = len(world.claude.requests)

    with world.held_back():
        answer = await world.dm("the blue one")
        joined = await world.alert("Checkout is slow")
    await world.slack.dispatcher.sockets[0].close()

    await direct.shows("Done.")
    await alert.shows("Done.", times=2)
    await eventually(lambda: '"caught up"' in world.server.log, lambda: world.server.log)
    await at_rest(world)
    assert len(world.claude.requests) == before + 2
    assert answer.posts == joined.posts == []


async def test_a_request_that_the_first_release_stored_can_be_corrected(world):
    thread = await resume_released_thread(world)
    world.claude.when("", steps(DONE))

    await thread.edit(thread.root, f"{MENTION} leave the api alone")

    await thread.shows(DONE)
    await thread.settled()
    assert world.claude.requests[-1].last.count("leave the api alone") == 1
    assert world.tools.started == []


async def test_a_request_that_the_first_release_stored_can_be_deleted(world):
    thread = await resume_released_thread(world)
    world.claude.when("", "Hello.")

    await thread.delete(thread.root)
    await thread.settled()
    await at_rest(world)
    assert (len(world.channel(OPS).posts), world.channel(ALICE).posts) == (1, [])

    await thread.ask("are you there?")
    await thread.shows("Hello.")
    assert "ship api" not in world.claude.requests[-1].text


async def test_a_reply_whose_deletion_no_replica_heard_is_not_told_in_the_next_run(world):
    shorten(world, LISTED_AFTER=0)
    await start(world)
    world.claude.when("", DONE)
    thread = await world.ask("hello")
    await thread.shows(DONE)
    slip = await thread.say("my password is hunter2", user=BOB)
    await at_rest(world)
    with world.held_back():
        await thread.delete(slip)

    await thread.ask("and now?")

    assert "hunter2" not in (await world.claude.hears("and now?")).text
