"""What people read of a model's words: in the thread, and in a notification."""

import math

import pytest

from bot.sandbox.claude import Reply
from bot.sandbox.workspace import BOB, CAROL, GENERAL
from tests.support.claude import Held, assign, call, steps
from tests.support.teams import CHECKED_TEAM, TEAM

FILLER = "and so on " * 60


def notified(world):
    return {who for made in world.slack.calls for who in made.notifies}


async def test_people_are_named_in_reports_questions_verdicts_and_answers(world):
    asks = call("ask_user", question=f"Shall <@{BOB}> decide?", choices=["Yes", "No"])
    world.claude.when("You lead.", steps(assign(scout=f"Find <@{BOB}>."), asks, f"<@{BOB}> is in <#{GENERAL}>."))
    world.claude.when("You scout.", f"<@{CAROL}> saw it.")
    world.claude.when("You review.", f"verdict: pass\n<@{CAROL}> agrees.")
    await world.start(CHECKED_TEAM)

    thread = await world.ask("Who?")
    question = await thread.shows("Shall Bob decide?")
    assert question["text"] == "lead has a question: Shall Bob decide?"
    await thread.click("Yes")
    await thread.shows("Verified")

    for text in ("Carol saw it.", "Shall Bob decide?", f"Bob is in <#{GENERAL}>.", "Carol agrees."):
        await thread.shows(text)
    assert BOB not in thread.text
    assert not notified(world) & {BOB, CAROL}


@pytest.mark.parametrize("hangs", [False, True])
async def test_an_answer_does_not_wait_for_a_name_that_slack_does_not_give(world, hangs):
    world.claude.when("You lead.", f"Ask <@{CAROL}>.")
    await world.start(TEAM)
    only_carol = {"times": math.inf, "when": lambda args: args["user"] == CAROL}
    if hangs:
        hold = world.slack.hold("users.info", **only_carol)
    else:
        world.slack.fail("users.info", 500, **only_carol)

    thread = await world.ask("Who?")

    assert (await thread.shows(f"Ask {CAROL}."))["text"] == f"Ask {CAROL}."
    if hangs:
        hold.release()


async def test_a_stream_shows_names_and_gives_way_to_a_post_for_code_that_would_notify(world):
    await world.start(TEAM)

    held = Held(f"Ask <@{BOB}> first. {FILLER}")
    world.claude.when("You lead.", held)
    thread = await world.ask("Write.")
    stream = await thread.shows("Ask Bob first.")
    held.release()
    assert (await thread.shows("unverified"))["ts"] == stream["ts"]

    held = Held(Reply(f"OPENING {FILLER}\n```\nnotify('<!here>')\n```"))
    world.claude.when("You lead.", held)
    thread = await world.ask("Write.")
    await thread.shows("OPENING")
    held.release()
    await thread.shows("notify('<!here>')")
    await thread.until(lambda: len(thread.posts) == 1, "the stream to be replaced")
    assert not notified(world)
