"""A write looks before it starts, if an event could have been missed or the log could have lost its end."""

import math

import pytest

from bot.sandbox.claude import Reply
from bot.sandbox.workspace import ALICE, BOB, OPS
from tests.faults.stories import CONFIG, DONE, answers, approve, asks_to_ship, at_rest, start
from tests.support.claude import Held, call, steps
from tests.support.timers import end_leases, restart_without_waiting
from tests.support.waiting import eventually

TWO_WRITES = steps(Reply(calls=[("deploy", {"service": "first"}), ("deploy", {"service": "second"})]), DONE)
AUTOMATIC = CONFIG.replace('"probes:deploy"', '"probes:deploy", approval = "auto"')


def deployed(world):
    return [each["service"] for each in world.tools.calls("deploy")]


async def first_of_two_is_running(world):
    await start(world, AUTOMATIC)
    world.claude.when("", TWO_WRITES)
    write = world.tools.hold("deploy")
    thread = await world.ask("ship both")
    await write.reached()
    return thread, write


def lose_events(world, lost=True):
    world.slack.dispatcher.skip = lambda event: lost


@pytest.mark.parametrize("stop", ["typed", "reaction"])
async def test_a_stop_that_no_replica_heard_holds_the_next_write(world, stop):
    thread, write = await first_of_two_is_running(world)
    world.server.terminate()
    await answers(world.server, "/readyz", 503)
    write.release()
    await world.server.exited()
    lose_events(world)
    await (thread.say("stop") if stop == "typed" else thread.react("x"))
    lose_events(world, False)

    await world.add_replica()

    await thread.shows("Stopped")
    assert deployed(world) == ["first"]


async def test_a_stop_that_arrives_while_redis_is_away_is_kept(world):
    thread, write = await first_of_two_is_running(world)
    world.slack.dispatcher.retry_delays = ()
    world.redis.kill()
    await thread.press_stop()  # Slack keeps no trace of its own button, so only the replica's memory has it
    write.release()
    world.redis.start()

    await thread.shows("Stopped")
    assert deployed(world) == ["first"]


async def test_a_write_waits_while_slack_will_not_show_the_thread_after_a_gap(world):
    await start(world)
    thread = await asks_to_ship(world)
    await restart_without_waiting(world)
    outage = world.slack.fail("conversations.replies", 500, times=math.inf)
    await approve(thread)
    await eventually(lambda: len(world.slack.called("conversations.replies")) >= 2, "a second attempt to read")
    assert deployed(world) == []

    outage.clear()

    await thread.shows(DONE)
    assert deployed(world) == ["api"]


async def test_a_write_reads_nothing_when_there_has_been_no_gap(world):
    await start(world)
    with world.redis.client() as client:
        thread = await asks_to_ship(world)
        await approve(thread)
        await thread.shows(DONE)
        had_gap = int(client.get("{touchline}:gap")) / 1000 > float(thread.ts)  # as when the machine is very busy
    assert had_gap or not world.slack.called("conversations.replies")


@pytest.mark.parametrize("logged", [True, False], ids=["heard", "never heard"])
async def test_an_old_stop_reaction_does_not_stop_a_later_run(world, logged):
    await start(world)
    thread = await world.ask("hello")
    await thread.shows("Heard hello.")
    lose_events(world, not logged)
    await thread.react("x")
    lose_events(world, False)
    await thread.ask("ship api")
    await thread.card("api", "Approve")
    await restart_without_waiting(world)

    await approve(thread)

    await thread.shows(DONE)
    assert world.slack.called("conversations.replies")


async def restore(world, backup):
    world.server.kill()
    world.redis.restore(backup)
    end_leases(world, world.server)
    await world.server.start()


async def test_an_approved_write_in_a_backup_becomes_a_question(world):
    await start(world)
    thread = await asks_to_ship(world)
    with world.redis.client() as client:
        client.set("{touchline}:paused", 1)
        await approve(thread)
        await thread.shows("paused")
        backup = world.redis.backup()
        client.delete("{touchline}:paused")
    await thread.shows(DONE)

    await restore(world, backup)
    with world.redis.client() as client:
        client.delete("{touchline}:paused")

    await thread.click("It happened", on="as after a restore")
    await thread.shows(DONE, times=2)
    assert deployed(world) == ["api"]


async def test_an_automatic_write_is_not_repeated_after_a_restore_to_the_middle_of_a_reply(world):
    await start(world, AUTOMATIC)
    reply = Held(call("deploy", service="api"))
    world.claude.when("", steps(call("lookup", query="api"), reply, DONE))
    thread = await world.ask("ship api")
    await reply.reached()
    backup = world.redis.backup()
    world.slack.fail("chat.postMessage", 429, times=math.inf, when=lambda args: DONE in str(args))  # it leaves no trace
    reply.release()
    await world.tools.called("deploy")

    await restore(world, backup)

    await thread.card("as after a restore", "Run again")
    assert deployed(world) == ["api"]


async def test_a_restored_card_that_was_already_approved_does_not_run_its_call_again(world):
    await start(world)
    thread = await asks_to_ship(world)
    await at_rest(world)
    card, backup = await thread.card(), world.redis.backup()
    await approve(thread)
    await thread.shows(DONE)

    await restore(world, backup)
    await card.click("Approve")

    await thread.card("as after a restore", "Skip")
    assert deployed(world) == ["api"]


async def test_run_again_is_withheld_until_the_frozen_replica_is_gone(world):
    await start(world)
    thread = await asks_to_ship(world)
    write = world.tools.hold("deploy")
    await approve(thread)
    await write.reached()
    await world.add_replica()
    world.server.freeze()

    card = await thread.card("Outcome unknown")
    assert "Run again" not in card.controls
    world.server.kill()
    write.release()

    card = await thread.card("does not prove", "Run again")
    await card.click("Run again")
    await thread.shows(DONE)
    assert deployed(world) == ["api", "api"]


async def test_losing_the_channel_cancels_no_write_and_the_report_comes_by_direct_message(world):
    await start(world)
    world.claude.when("", TWO_WRITES)
    thread = await world.ask("ship both")
    write = world.tools.hold("deploy")
    await thread.click("Approve", on="first")
    await write.reached()
    world.remove_bot(OPS)
    await thread.click("Approve", on="second", user=BOB)  # Bob may not, and the refusal finds the channel gone
    write.release()
    await eventually(lambda: world.tools.finished, "the write to finish")
    await thread.click("Deny", on="second")

    await world.channel(ALICE).shows(DONE)
    assert "I can no longer post" in world.channel(ALICE).text
    assert deployed(world) == ["first"]


async def test_an_idempotent_call_that_waits_to_run_again_does_not_outlast_the_loss_of_the_channel(world):
    await start(world, AUTOMATIC.replace('approval = "auto"', 'approval = "auto", effect = "idempotent"'))
    world.claude.when("", TWO_WRITES)
    write = world.tools.hold("deploy")
    await world.ask("ship both")
    await write.reached()
    world.remove_bot(OPS)
    await restart_without_waiting(world)
    await world.channel(ALICE).shows("with an unknown outcome")
    assert deployed(world) == ["first"]
