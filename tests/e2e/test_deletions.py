"""A deleted message is told to no agent, and a deleted request stops its run."""

import io
import json

import pytest
from PIL import Image

from bot.sandbox.claude import Reply
from bot.sandbox.workspace import ALICE, BOB, OPS
from tests.faults.stories import CONFIG, at_rest
from tests.support.claude import Held, assign, call, steps
from tests.support.shop import ASIDE
from tests.support.teams import CHECKED_TEAM, TEAM
from tests.support.timers import restart_without_waiting

SECRET = "hunter2"
AUTOMATIC = CONFIG.replace('"probes:deploy"', '"probes:deploy", approval = "auto"')


def picture():
    file = io.BytesIO()
    Image.new("RGB", (4, 4)).save(file, "PNG")
    return file.getvalue()


def holds(request, text=SECRET):
    return text in json.dumps(request.messages)


def kinds(request):
    return {block["type"] for message in request.messages for block in message["content"]}


async def test_a_reply_that_is_deleted_before_the_next_run_is_never_sent(world):
    await world.start(CONFIG)
    thread = await world.ask("hello")
    await thread.shows("Done.")
    pasted = await thread.say(f"my password is {SECRET}", BOB, attach={"env.txt": SECRET.encode()})
    await world.taken_in(thread)

    await thread.delete(pasted)
    await thread.ask("go on")

    await thread.shows("Done.", times=2)
    assert [holds(request) for request in world.claude.requests] == [False, False]
    assert "thinking" in kinds(world.claude.requests[-1])


async def test_a_message_that_was_heard_goes_with_its_files_its_versions_and_later_thinking(world):
    await world.start(CONFIG)
    thread = await world.ask("hello")
    await thread.shows("Done.")
    pasted = await thread.ask(f"try {SECRET}", attach={"env.txt": SECRET.encode(), "screen.png": picture()})
    await thread.shows("Done.", times=2)
    await thread.edit(pasted, f"try {SECRET} again")
    await thread.ask("and now?")
    await thread.shows("Done.", times=3)
    assert {"image", "thinking"} <= kinds(world.claude.requests[-1])

    await thread.delete(pasted)
    await thread.ask("go on")
    await thread.shows("Done.", times=4)
    await at_rest(world)
    await restart_without_waiting(world)
    await thread.ask("once more")
    await thread.shows("Done.", times=5)

    *_, after, after_restart = world.claude.requests
    assert kinds(after) == {"text"}
    assert kinds(after_restart) == {"text", "thinking"}
    assert not holds(after)
    assert not holds(after_restart)
    assert holds(after_restart, "and now?")


async def test_a_members_call_in_flight_is_made_again_without_the_message(world):
    first, in_flight = Held(call("lookup", query="api")), Held(f"I used {SECRET}.")
    world.claude.when("You lead.", steps(assign(scout="Look."), "All is well."))
    world.claude.when("You scout.", first, in_flight, "It is calm.")
    await world.start(TEAM)
    thread = await world.ask("look at the api")
    await first.reached()
    pasted = await thread.ask(f"log in with {SECRET}")
    await world.taken_in(thread)
    first.release()
    await in_flight.reached()
    assert holds(world.claude.requests[-1])
    before = len(world.claude.requests)

    await thread.delete(pasted)

    await thread.shows("All is well.")
    await at_rest(world)
    assert [holds(request) for request in world.claude.requests[before:]] == [False, False]
    assert SECRET not in thread.text


async def test_a_deleted_question_ends_its_aside_and_is_kept_from_the_next(world):
    world.claude.when("", call("deploy", service="api"))
    unfinished = Held("Too late.")
    world.claude.when(ASIDE, "It is safe.", unfinished, "It takes a minute.")
    await world.start(CONFIG)
    thread = await world.ask("ship the api")
    await thread.card()
    answered = await thread.ask(f"is {SECRET} safe?")
    await thread.shows("It is safe.")
    waiting = await thread.ask(f"is {SECRET} long enough?")
    await unfinished.reached()

    await thread.delete(waiting)
    await thread.delete(answered)
    await thread.ask("how long does it take?")

    await thread.shows("It takes a minute.")
    assert not holds(world.claude.requests[-1])
    assert len(thread.cards) == 1


async def test_deleting_a_request_in_a_thread_stops_its_run_and_says_so_there(world):
    world.claude.when("", call("deploy", service="api"))
    await world.start(CONFIG)
    thread = await world.say("the api is down", BOB)
    request = await thread.ask("ship the api")
    card = await thread.card()

    await thread.delete(request)
    await card.click("Approve")

    await thread.shows("its request was deleted")
    await thread.settled()
    await at_rest(world)
    assert world.tools.started == []


@pytest.mark.parametrize("has_replies", [False, True])
async def test_deleting_the_first_message_stops_the_run_and_reports_its_write_in_private(world, has_replies):
    two_writes = Reply(calls=[("deploy", {"service": "first"}), ("deploy", {"service": "second"})])
    world.claude.when("", steps(two_writes, "It is live."))
    write = world.tools.hold("deploy")
    await world.start(AUTOMATIC)
    thread = await world.ask("ship both")
    await write.reached()
    if has_replies:
        await thread.say("good luck", BOB)

    await thread.delete(thread.root)

    await world.channel(ALICE).shows("was deleted, so this comes to you here")
    write.release()
    await at_rest(world)
    assert "first" in world.channel(ALICE).text
    assert [each["service"] for each in world.tools.calls("deploy")] == ["first"]
    assert world.channel(OPS).posts == []


async def test_an_answer_that_slack_puts_in_the_channel_itself_is_taken_back(world):
    lookup = world.tools.hold("lookup")
    world.claude.when("", steps(call("lookup", query="api"), call("deploy", service="api")))
    await world.start(CONFIG)
    thread = await world.ask("ship the api")
    await lookup.reached()
    with world.held_back():
        await thread.delete(thread.root)

    lookup.release()

    await thread.until(lambda: world.slack.called("chat.delete"), "the post to be deleted")
    await at_rest(world)
    assert len(world.slack.called("chat.postMessage")) == 1
    assert world.channel(OPS).posts == world.channel(ALICE).posts == []
    assert (await world.open_home()).cards == []


async def test_a_deletion_where_the_bot_was_never_asked_is_not_kept(world):
    await world.start(CONFIG)
    thread = await world.say("lunch?")
    await thread.delete(await thread.say("no", BOB))
    await thread.delete(thread.root)
    with world.redis.client() as client:
        assert client.keys(f"*{thread.ts}*") == []


async def test_a_deleted_answer_leaves_the_agent_that_asked_and_the_validators_evidence(world):
    world.claude.when("You lead.", call("ask_user", question="Which password?"), "Logged in.")
    world.claude.when("You review.", "verdict: pass")
    await world.start(CHECKED_TEAM)
    thread = await world.ask("log in")
    await thread.card("Which password?")
    answer = await thread.ask(SECRET)
    await thread.shows("Verified in round 1")
    assert holds(world.claude.asked("You review.")[-1])

    await thread.delete(answer)
    await thread.ask("go on")

    await thread.shows("Verified in round 1", times=2)
    assert [holds(world.claude.asked(agent)[-1]) for agent in ("You lead.", "You review.")] == [False, False]


async def test_a_request_that_arrives_after_its_deletion_starts_nothing(world):
    await world.start(CONFIG)
    with world.held_back() as events:
        thread = await world.ask(f"try {SECRET}")
        await thread.delete(thread.root)
        direct = await world.dm(f"try {SECRET}")
        await direct.delete(direct.root)

    await world.deliver(*reversed(events))

    await at_rest(world)
    assert world.claude.requests == []
    assert world.slack.called("chat.postMessage") == []
