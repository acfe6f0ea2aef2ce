"""A message that enters a live run reaches every agent before it can write."""

from tests.support.claude import Held, assign, call, steps
from tests.support.shop import ASIDE, operator
from tests.support.teams import CHECKED_TEAM, TEAM
from tests.support.waiting import eventually

AUTO = 'approval = "auto"'
CORRECTION = "use v2, never v1"


async def correct(world, thread):
    """Send the correction, and wait until it is acknowledged."""
    message = await thread.ask(CORRECTION)

    def is_acknowledged():
        return any(each.args["timestamp"] == message["ts"] for each in world.slack.called("reactions.add"))

    await eventually(is_acknowledged, "a reaction to the message")


async def test_a_write_that_was_proposed_without_the_correction_does_not_run(world):
    stale = Held(call("deploy", service="api", version="v1"))
    world.claude.when("You lead.", steps(assign(ops="Ship v1."), "It is live."))
    world.claude.when("You deploy.", stale, call("deploy", service="api", version="v2"), "Shipped.")
    await world.start(TEAM + AUTO)
    thread = await world.ask("ship")
    await stale.reached()
    await correct(world, thread)
    stale.release()
    await thread.shows("Actions: 1 ran · 1 did not run")
    assert world.tools.calls("deploy") == [{"service": "api", "version": "v2"}]
    _, told, last = world.claude.asked("You deploy.")
    assert "call again if it still applies" in told.results[0]
    assert told.last.count(CORRECTION) == last.text.count(CORRECTION) == 1


async def test_a_write_that_waits_through_a_pause_does_not_run_after_a_correction(world):
    world.claude.when("You lead.", steps(assign(ops="Ship v1."), "Over."))
    world.claude.when("You deploy.", steps(call("deploy", service="api", version="v1"), "I did not ship."))
    await world.start(TEAM + AUTO)
    await operator(world, "pause")
    thread = await world.ask("ship")
    await thread.shows("paused")
    await correct(world, thread)
    await operator(world, "resume")
    await thread.shows("Actions: 1 did not run")
    assert world.tools.started == []


async def test_a_correction_reaches_agents_that_start_later_and_lets_a_read_go_on(world):
    looking = Held(call("lookup", query="api"))
    world.claude.when("You lead.", assign(scout="Look."), assign(ops="Ship."), "It is live.")
    world.claude.when("You scout.", looking, "It is calm.")
    world.claude.when("You deploy.", steps(call("deploy", service="api", version="v2"), "Shipped."))
    world.claude.when("You review.", "verdict: pass")
    await world.start(CHECKED_TEAM + AUTO)
    thread = await world.ask("ship")
    await looking.reached()
    await correct(world, thread)
    looking.release()
    await thread.shows("Verified in round 1")
    assert [tool for tool, _ in world.tools.started] == ["lookup", "deploy"]
    assert CORRECTION in world.claude.asked("You deploy.")[0].text
    for agent in ("You lead.", "You scout.", "You deploy.", "You review."):
        assert world.claude.asked(agent)[-1].text.count(CORRECTION) == 1, agent


async def test_a_write_that_has_a_card_is_left_to_its_approver(world):
    world.claude.when("You lead.", steps(assign(ops="Ship."), "It is live."))
    world.claude.when("You deploy.", steps(call("deploy", service="api"), "Shipped."))
    world.claude.when(ASIDE, call("tell_team", withdraw=False))
    await world.start(TEAM)
    thread = await world.ask("ship")
    card = await thread.card()
    await correct(world, thread)
    await thread.shows("still stands")
    await card.click("Approve")
    await thread.shows("Actions: 1 ran")
    assert CORRECTION in world.claude.asked("You deploy.")[-1].last


async def test_a_validator_that_gives_no_verdict_fails_the_round_and_is_told_why(world):
    world.claude.when("You review.", "Looks fine to me.", "verdict: pass")
    await world.start(CHECKED_TEAM)
    thread = await world.ask("hello")
    await thread.shows("Verified in round 2")
    assert "round 1 · :x: *no verdict*" in thread.text
    assert "did not begin with a verdict" in world.claude.asked("You review.")[1].last
