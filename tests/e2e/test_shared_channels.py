"""In a channel that is shared with another organisation, outsiders see only answers."""

import pytest

from bot.sandbox.claude import Reply
from bot.sandbox.workspace import ALICE, BOB, CAROL, OPS
from tests.faults.stories import at_rest
from tests.support.claude import Held, HttpError, assign, call, steps
from tests.support.shop import ASIDE
from tests.support.teams import CHECKED_TEAM, TEAM, usual_run
from tests.support.timers import restart_without_waiting

EXTERNAL = f"\n[channels.{OPS}]\nexternal = true\n"
BY_BOB = f'approval = "prod"\n[approvals.prod]\napprovers = ["{BOB}"]\n'


@pytest.fixture(autouse=True)
def shared(world):
    world.share(OPS)


def ever_shown(world):
    """Each call that put something in the channel, even if it was changed or deleted later."""
    calls = [*world.slack.called("chat.*"), *world.slack.called("files.completeUploadExternal")]
    there = [each for each in calls if OPS in (each.args.get("channel"), each.args.get("channel_id"))]
    return [each.method for each in there if each.method != "chat.postEphemeral"]


async def test_of_a_checked_teams_run_only_the_answer_that_passed_is_posted(world):
    usual_run(world.claude)
    work = assign(scout="Look at the api.", ops="Ship the api.")
    slow_draft = Reply("A first draft, written slowly enough to stream.", pace=0.08)
    world.claude.when("You lead.", work, slow_draft, "All is well.")
    world.claude.when("You review.", "verdict: fail\nSay more.", "verdict: pass")
    await world.start(CHECKED_TEAM + BY_BOB + EXTERNAL)
    thread = await world.ask("ship")
    await world.channel(BOB).card("deploy")
    await at_rest(world)
    await restart_without_waiting(world)

    await world.channel(BOB).click("Approve", user=BOB)

    await thread.shows("All is well.")
    await world.channel(ALICE).shows("Actions: 1 ran")
    await world.channel(BOB).settled()
    await at_rest(world)
    assert ever_shown(world) == ["chat.postMessage"]
    assert not any(word in thread.text for word in ("draft", "calm", "deploy", "Actions", "$"))
    assert all("shared with another organisation" in request.system for request in world.claude.requests)
    assert world.channel(CAROL).posts == []


async def test_a_question_a_file_and_a_limit_go_to_the_requester(world):
    question = call("ask_user", question="Which region?", choices=["eu", "us"])
    file = call("send_file", filename="costs.txt", content="Our margins")
    world.claude.when("You lead.", steps(question, file, "It is in the eu."))
    await world.start(TEAM + EXTERNAL + "[limits]\nsteps_per_run = 2")
    thread = await world.ask("where is it?")
    direct = world.channel(ALICE)

    await direct.click("eu")
    await direct.click("Continue")

    await thread.shows("It is in the eu.")
    await direct.shows("costs.txt")
    assert ever_shown(world) == ["chat.postMessage"]


async def test_an_asides_answer_a_stop_report_and_an_error_go_by_direct_message(world):
    usual_run(world.claude)
    world.claude.when(ASIDE, "It ships build 7.")
    await world.start(TEAM + BY_BOB + EXTERNAL)
    thread = await world.ask("ship")
    await world.channel(BOB).card("deploy")
    await thread.ask("which build?", BOB)
    await world.channel(BOB).shows("It ships build 7.")
    await thread.say("stop")
    await world.channel(ALICE).shows("Stopped")

    world.claude.when("You lead.", HttpError(400, "That will not do"))
    await world.ask("again")
    await world.channel(ALICE).shows("That will not do")

    await at_rest(world)
    assert ever_shown(world) == []


async def test_an_answer_that_never_passes_goes_to_the_requester_alone(world):
    world.claude.when("You lead.", "A first guess.", "A second guess.")
    world.claude.when("You review.", "verdict: fail\nNo evidence.")
    config = CHECKED_TEAM.replace('validator = "judge"', 'validator = "judge"\nmax_iterations = 2')
    await world.start(config + EXTERNAL)
    await world.ask("why is it slow?")

    await world.channel(ALICE).shows("A second guess.")

    await at_rest(world)
    assert "A first guess." not in world.channel(ALICE).text
    assert ever_shown(world) == []


async def test_a_draft_that_is_stopped_during_its_check_is_never_posted(world):
    verdict = Held("verdict: pass")
    world.claude.when("You lead.", "An unchecked guess.", "A checked answer.")
    world.claude.when("You review.", verdict, "verdict: pass")
    await world.start(CHECKED_TEAM + EXTERNAL)
    thread = await world.ask("why is it slow?")
    await verdict.reached()

    await thread.say("stop")
    await world.channel(ALICE).shows("Stopped")
    await thread.ask("try again")

    await thread.shows("A checked answer.")
    assert ever_shown(world) == ["chat.postMessage"]
    assert "unchecked" not in thread.text


async def test_without_external_the_bot_only_says_in_private_that_it_does_not_work_there(world):
    await world.start(TEAM)
    await world.ask("hello")
    await world.private(ALICE).shows("shared with another organisation")
    await at_rest(world)
    assert world.claude.requests == ever_shown(world) == []


async def test_a_question_is_answered_in_private(world):
    world.claude.when("", steps(call("ask_user", question="Which account?"), "Noted."))
    await world.start('askers = ["everyone"]\nagents.ops.tools = ["ask_user"]' + EXTERNAL)
    thread = await world.ask("look it up")

    await world.channel(ALICE).click("Type an answer")
    await world.submit("ACME-7")

    await thread.shows("Noted.")
    assert world.claude.requests[-1].last == "ACME-7"
    assert "ACME-7" not in thread.text
