"""Slack delivers late, out of order, or fails to answer a lookup. No stop is lost by that, and no thread is wedged."""

import json
import math

from bot.sandbox import workspace
from bot.sandbox.claude import Reply
from bot.sandbox.workspace import ALICE, BOB, ONCALL, OPS
from tests.support.claude import Held, assign, call, steps
from tests.support.screen import MENTION
from tests.support.teams import TEAM, usual_run
from tests.support.waiting import eventually

GUARDED = TEAM + f'approval = "prod"\n\n[approvals.prod]\napprovers = ["{ONCALL}"]\n'


def withhold(world, text):
    """Keep back the events of messages that hold `text`, and return what delivers the first of them."""
    dispatcher, events = world.slack.dispatcher, []
    dispatcher.skip = lambda event: text in event.get("text", "") and not events.append(event)

    async def deliver():
        dispatcher.skip = lambda event: False
        envelope = {"type": "event_callback", "team_id": workspace.TEAM, "event_id": "Late"}
        await dispatcher.send(envelope | {"event": events[0]})

    return deliver


async def test_a_request_that_arrives_after_its_stop_starts_nothing(world):
    world.claude.when("You lead.", Held("Thinking about it at length."), "Here again.")
    await world.start(TEAM)

    deliver = withhold(world, "overtaken")
    early = await world.ask("This is overtaken.")
    await early.ask("stop")
    await deliver()
    await early.shows("before anything began")
    assert not world.claude.requests

    thread = await world.ask("Think.")
    await world.claude.hears("Think.")
    deliver = withhold(world, "belated")
    await thread.ask("And a belated deploy.")
    await thread.say("stop", user=BOB)
    await thread.shows("Stopped")
    await deliver()
    await thread.say("Why did you stop it?")
    await thread.ask("Still there?")
    await thread.shows("Here again.")
    assert len(world.claude.requests) == 2
    assert world.claude.requests[-1].text.count("belated") == 1


async def test_a_reaction_stops_a_run_from_a_message_that_the_index_lacks(world):
    sends = call("send_file", filename="a.txt", content="a")
    world.claude.when("You lead.", steps(sends, Held("Thinking about it at length.")))
    await world.start(TEAM)
    thread = await world.ask("Write a file.")

    await thread.react("x", to=await thread.shows("a.txt"))

    await thread.shows("Stopped")


async def test_no_read_begins_while_a_stop_waits_to_be_judged(world):
    world.claude.when("You lead.", assign(scout="Look."))
    world.claude.when("You scout.", call("lookup", query="x"))
    looking = world.tools.hold("lookup")
    await world.start(TEAM)
    thread = await world.ask("Go.")
    await looking.reached()
    asking = world.slack.hold("users.info")

    await thread.say("stop", user=BOB)
    await asking.reached()
    looking.release()
    await eventually(lambda: len(world.claude.asked("You scout.")) == 2, "the next step")
    asking.release()

    await thread.shows("Stopped")
    assert len(world.tools.calls("lookup")) == 1


async def test_trouble_with_a_group_holds_up_only_what_needs_it_and_lets_no_stale_approver_through(world):
    world.claude.when("You lead.", "No tools needed.")
    down = world.slack.fail("usergroups.users.list", 500, math.inf)
    await world.start(GUARDED)
    await (await world.ask("Hello.")).shows("No tools needed.")

    down.clear()
    usual_run(world.claude)
    thread = await world.ask("Ship it.")
    card = await thread.card(label="Approve")
    world.workspace.groups[ONCALL]["users"] = [ALICE]
    down = world.slack.fail("usergroups.users.list", 500, math.inf)
    await card.click("Approve", BOB)
    await thread.shows("Approved")
    down.clear()

    await thread.shows("asks to run", times=2)
    assert not world.tools.calls("deploy")


async def test_passing_refusals_and_a_dead_upload_host_lose_no_answer_and_no_button(world):
    sends = Reply(calls=[("send_file", {"filename": "a.txt", "content": "a"})])
    world.claude.when("You lead.", steps(sends, assign(ops="Ship."), "All is well."))
    world.claude.when("You deploy.", steps(call("deploy", service="api"), "Shipped."))
    world.slack.fail("files.getUploadURLExternal", 500, math.inf)
    world.slack.fail("chat.postMessage", "invalid_blocks", 2, lambda args: "Approve" in json.dumps(args))
    world.slack.fail("chat.postMessage", "message_limit_exceeded", 3, lambda args: "All is well" in json.dumps(args))
    world.slack.fail("users.info", "accesslimited")
    await world.start(TEAM)
    await world.ask("Refused, since Slack will not say who I am.")
    await world.private().shows("not among")

    thread = await world.ask("Go.")
    await thread.click("Approve")

    await thread.shows("All is well.")


async def test_a_line_that_an_edit_turns_into_a_request_is_told_once(world):
    world.claude.when("You lead.", "First.", "Second.")
    await world.start(TEAM)
    thread = await world.ask("Hello.", channel=OPS)
    await thread.shows("First.")
    aside = await thread.say("check eu-west", user=BOB)

    await thread.edit(aside, f"{MENTION} check eu-west")

    await thread.shows("Second.")
    assert world.claude.requests[-1].text.count("eu-west") == 1


async def test_shutdown_waits_for_a_stopped_write_that_cannot_be_cancelled(world):
    world.claude.when("You lead.", assign(ops="Migrate."))
    world.claude.when("You deploy.", call("deploy", database="orders"))
    migrating = world.tools.hold("migrate")
    await world.start(TEAM.replace("probes:deploy", "probes:migrate"))
    thread = await world.ask("Go.")
    await thread.click("Approve")
    await migrating.reached()
    await thread.react("x")
    await thread.shows("Stopped")

    world.server.terminate()
    await eventually(lambda: "draining" in world.server.log, "the drain to begin")
    migrating.release()
    await world.server.exited()
    await world.add_replica()

    await thread.shows("migrate succeeded")
