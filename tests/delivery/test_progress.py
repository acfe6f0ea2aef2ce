"""Signs of life: the status, the plan card and the stream. None of them may cost the answer anything."""

import math

from bot.sandbox.claude import Reply
from tests.support.claude import Cut, Held, steps
from tests.support.teams import CHECKED_TEAM, TEAM, usual_run
from tests.support.waiting import eventually

LONG = "OPENING " + "and so on " * 60 + "CLOSING"


def plan_of(thread):
    plans = [block for post in thread.posts for block in post.get("blocks", []) if block["type"] == "plan"]
    assert len(plans) <= 1
    return {task["title"].partition(":")[0]: task["status"] for plan in plans for task in plan["tasks"]}


async def test_the_status_and_one_plan_card_follow_the_run(world):
    usual_run(world.claude)
    looking = world.tools.hold("lookup")
    await world.start(TEAM)

    thread = await world.ask("Ship the api, please.")
    await eventually(lambda: thread.session.get("status") == "processing", "the status")
    assert thread.session["title"] == "Ship the api, please."
    await thread.until(lambda: plan_of(thread) == {"scout": "in_progress", "ops": "pending"}, "the plan")
    looking.release()
    await eventually(lambda: thread.session["status"] == "suspended", "the run to park")
    await thread.click("Approve")
    await thread.shows("All is well.")

    await thread.until(lambda: plan_of(thread) == {"scout": "complete", "ops": "complete"}, "the plan to end")
    await eventually(lambda: thread.session["status"] == "active", "the status to clear")


async def test_a_finished_stream_is_the_answer_and_any_other_is_replaced(world):
    await world.start(TEAM)

    async def streamed(reply, *then):
        held = Held(reply)
        world.claude.when("You lead.", held, *then)
        thread = await world.ask("Write.")
        stream = await thread.shows("OPENING")
        assert thread.is_streaming
        return thread, stream, held

    thread, stream, held = await streamed(LONG)
    held.release()
    assert (await thread.shows("unverified"))["ts"] == stream["ts"]
    assert thread.text.count(LONG) == 1
    assert not thread.is_streaming

    thread, stream, held = await streamed(Reply(LONG, stop_reason="max_tokens"), "Second thoughts.")
    held.release()
    await thread.shows("Second thoughts.")
    await thread.until(lambda: "OPENING" not in thread.text, "the discarded stream to go")

    too_large = "OPENING " + "漢" * 4000 + " CLOSING"
    thread, stream, held = await streamed(too_large)
    held.release()
    await thread.shows(too_large)
    await thread.until(lambda: len(thread.posts) == 1, "the stream to be replaced")

    thread, stream, held = await streamed(LONG)
    await thread.press_stop()
    await thread.shows("Stopped")
    await thread.until(lambda: "OPENING" not in thread.text, "the stopped stream to go")


async def test_a_stream_is_not_doubled_by_a_lost_answer_or_a_kill(world):
    held = Held(LONG)
    world.claude.when("You lead.", held)
    world.slack.fail("chat.stopStream", "drop", takes_effect=True)
    await world.start(TEAM)
    thread = await world.ask("Write.")
    await thread.shows("OPENING")
    held.release()
    await eventually(lambda: thread.session.get("status") == "active" and "CLOSING" in thread.text, "the answer")
    await eventually(lambda: world.slack.called("conversations.replies"), "the answer to be looked for")
    assert thread.text.count("OPENING") == 1

    world.claude.when("You lead.", Held(LONG), Cut(LONG), "From the top. CLOSING")
    starting = world.slack.hold("chat.startStream", takes_effect=True)
    killed = await world.ask("Write.")
    await starting.reached()
    await world.server.restart()
    await killed.shows("From the top.")
    await killed.until(lambda: "OPENING" not in killed.text, "the orphaned stream to go")
    assert thread.text.count("OPENING") == 1


async def test_a_draft_is_labelled_until_it_passes(world):
    writing, judging = Held("SECOND " + LONG), Held("verdict: pass\nIt now cites the graph, as it should.")
    world.claude.when("You lead.", "FIRST try.", writing)
    world.claude.when("You review.", "verdict: fail\nCite the graph.", judging)
    await world.start(CHECKED_TEAM)

    thread = await world.ask("Why?")
    await thread.shows("SECOND")
    writing.release()
    await judging.reached()
    await thread.shows("CLOSING")
    assert all("Draft" in text for text in thread.texts if "FIRST" in text or "SECOND" in text)
    judging.release()
    await thread.shows("Verified")
    await thread.shows("It now cites the graph")

    [first], [second] = ([text for text in thread.texts if word in text] for word in ("FIRST", "SECOND"))
    assert "Draft" in first
    assert "Draft" not in second
    assert "Verified" in second.splitlines()[-1]
    assert "round 1" in thread.text
    assert "round 2" in thread.text


async def test_a_workspace_without_the_agent_features_gets_a_reaction_and_the_answer(world):
    held = Held(LONG)
    usual_run(world.claude, held)
    looking = world.tools.hold("lookup")
    for method in ("agents.*", "chat.startStream"):
        world.slack.fail(method, "feature_disabled", math.inf)
    is_plan = lambda args: any(block["type"] == "plan" for block in args.get("blocks") or [])  # noqa: E731
    world.slack.fail("chat.postMessage", "invalid_blocks", math.inf, is_plan)
    await world.start(TEAM)

    thread = await world.ask("Ship it.")
    await eventually(lambda: any(is_plan(made.args) for made in world.slack.called("chat.postMessage")), "a plan")
    looking.release()
    await thread.click("Approve")
    await eventually(lambda: world.slack.called("chat.startStream"), "a stream to be tried")
    held.release()
    await thread.shows(LONG)

    assert [reaction["name"] for reaction in thread.root["reactions"]] == ["eyes"]
    assert len(world.slack.called("agents.*")) == 1


async def test_progress_that_hangs_holds_up_no_card_or_answer(world):
    held = Held(LONG)
    usual_run(world.claude)
    world.claude.when("You lead.", steps(held))
    for method in ("agents.*", "chat.update", "chat.appendStream"):
        world.slack.hold(method, times=math.inf)
    starting = world.slack.hold("chat.startStream", times=math.inf)
    await world.start(TEAM)

    thread = await world.ask("Write.")
    await starting.reached()
    held.release()
    await thread.shows(LONG)

    usual_run(world.claude)
    other = await world.ask("Ship it.")
    await other.click("Approve")
    await other.shows("All is well.")
