"""What Slack does late or refuses for a moment: the status, updates, files and the task list."""

import math

import pytest

from bot.sandbox.workspace import ALICE, BOB, OPS
from tests.support.claude import Held, assign, call, steps
from tests.support.teams import CHECKED_TEAM, TEAM, usual_run
from tests.support.timers import shorten
from tests.support.waiting import eventually

LONG = "OPENING " + "and so on " * 60 + "CLOSING"
TWO_VOTES = f"""
askers = ["everyone"]
agents.ops.tools = ["deploy"]
tools.deploy = {{ python = "probes:deploy", approval = "two" }}
approvals.two = {{ approvers = ["{ALICE}", "{BOB}"], quorum = 2 }}
"""


def is_plan(message):
    return any(block["type"] == "plan" for block in message.get("blocks") or [])


async def open_card(world):
    world.claude.when("", steps(call("deploy", service="api"), "It is live."))
    await world.start(TWO_VOTES)
    thread = await world.ask("Ship it.")
    return thread, await thread.card("deploy")


async def test_a_status_that_only_a_stream_has_set_is_cleared(world):
    world.claude.when("You lead.", Held(LONG))
    world.slack.fail("agents.sessions.setStatus", 429)
    await world.start(TEAM)
    thread = await world.ask("Write.")
    await thread.shows("OPENING")
    assert thread.session["status"] == "processing"

    await thread.press_stop()

    await eventually(lambda: thread.session["status"] == "active", "the status to clear")


async def test_an_update_that_fails_for_a_while_is_sent_again_as_it_was(world):
    thread, card = await open_card(world)
    world.slack.fail("chat.update", "update_failed", times=3)
    await card.click("Approve", BOB)

    await thread.card(f"so far: <@{BOB}>", "Approve")
    first, *later = [made.args for made in world.slack.called("chat.update")]
    assert later == [first] * 3


async def test_an_open_card_keeps_its_buttons_if_slack_takes_no_form_of_its_update(world):
    thread, card = await open_card(world)
    world.slack.fail("chat.update", "invalid_blocks", math.inf, when=lambda args: args["blocks"])
    await card.click("Approve", BOB)
    await eventually(lambda: len(world.slack.called("chat.update")) >= 2, "both forms to be tried")

    await thread.click("Approve")
    await thread.settled()
    assert all("Approved" in made.args["text"] for made in world.slack.called("chat.update") if not made.error)


async def test_an_update_in_an_archived_channel_is_tried_once(world):
    _, card = await open_card(world)
    world.workspace.channels[OPS]["is_archived"] = True
    await card.click("Approve", BOB)

    await eventually(lambda: world.slack.called("chat.update"), "an update")
    await card.click("Approve", BOB)
    await eventually(lambda: world.slack.called("chat.postEphemeral"), "the second click's answer")
    assert [made.error for made in world.slack.called("chat.update")] == ["is_inactive"]


def sends_files(world, *names):
    files = [call("send_file", filename=name, content="a,b") for name in names]
    world.claude.when("You lead.", steps(*files, "Here it is."))


@pytest.mark.parametrize("is_answer_lost", [False, True])
async def test_the_answer_follows_a_file_that_slack_is_slow_to_show(world, is_answer_lost):
    sends_files(world, "report.csv")
    release = world.slack.hold_shares()
    if is_answer_lost:
        world.slack.fail("files.completeUploadExternal", "drop", takes_effect=True)
    await world.start(TEAM)
    thread = await world.ask("Send it.")
    await eventually(lambda: len(world.slack.called("files.info")) > 1, "the file to be asked about")
    release()

    await thread.shows("Here it is.")
    assert [bool(post.get("files")) for post in thread.posts] == [True, False]


async def test_files_that_never_show_are_waited_for_once(world):
    sends_files(world, "a.csv", "b.csv")
    world.slack.hold_shares()
    shorten(world, SHARE_WAIT=0.5)
    await world.start(TEAM)

    await (await world.ask("Send them.")).shows("Here it is.")
    assert len({made.args["file"] for made in world.slack.called("files.info")}) == 1


@pytest.mark.parametrize("is_streamed", [False, True])
async def test_a_plan_that_was_held_up_never_follows_the_answer(world, is_streamed):
    answer = Held(LONG) if is_streamed else "OPENING and CLOSING"
    judging = Held("verdict: pass\nIt is sound.")
    world.claude.when("You lead.", steps(assign(scout="Look."), answer))
    world.claude.when("You scout.", steps(call("lookup", query="api"), "Calm."))
    world.claude.when("You review.", judging)
    looking = world.tools.hold("lookup")
    throttled = world.slack.fail("chat.postMessage", 429, math.inf, is_plan, retry_after=0)
    await world.start(CHECKED_TEAM)

    thread = await world.ask("Why?")
    await eventually(lambda: any(is_plan(made.args) for made in world.slack.calls), "the plan to be tried")
    looking.release()
    await thread.shows("OPENING")
    throttled.clear()
    await another_plan_is_posted(world)

    assert not any(map(is_plan, thread.posts))


async def another_plan_is_posted(world):
    """By then there has been quota for any plan that was still waiting."""
    world.claude.when("You lead.", steps(assign(scout="Look again."), "Done."))
    world.claude.when("You scout.", Held("Calm."))
    other = await world.ask("And now?")
    await other.until(lambda: any(map(is_plan, other.posts)), "a plan")


async def test_an_answer_waits_for_a_plan_that_is_on_its_way(world):
    usual_run(world.claude)
    world.claude.when("You lead.", steps(assign(scout="Look."), "All is well."))
    looking = world.tools.hold("lookup")
    posting = world.slack.hold("chat.postMessage", when=is_plan)
    await world.start(TEAM)
    thread = await world.ask("Why?")
    await posting.reached()
    looking.release()
    await eventually(lambda: len(world.claude.requests) == 4, "the leader's last step")
    await thread.say("Thanks.", BOB)
    posting.release()

    await thread.shows("All is well.")
    await another_plan_is_posted(world)
    assert "All is well." in thread.texts[-1]
