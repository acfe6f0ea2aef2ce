"""No alert goes unread: a repeat is counted, and any other is looked into."""

import pytest

from bot.sandbox.workspace import ALERT_BOT, ALERTS, BOB, ONCALL
from tests.faults.stories import at_rest
from tests.support.claude import Held, assign, call, steps
from tests.support.shop import ASIDE
from tests.support.teams import CHECKED_TEAM, TEAM
from tests.support.timers import restart_without_waiting, shorten

TRIGGER = f"""
[triggers.alerts]
channel = "#alerts"
bots = ["{ALERT_BOT}"]
owner = "@oncall"
prompt = "Find the cause."
"""
OWNER = f"<!subteam^{ONCALL}>"


@pytest.fixture(autouse=True)
def no_gathering(world):
    shorten(world, GATHER_ALERTS_FOR=0)


async def test_after_the_run_a_repeat_is_counted_and_another_severity_starts_the_next(world):
    await world.start(TEAM + TRIGGER)
    thread = await world.alert("[P3] Disk at 81.5% on db-1")
    await thread.shows("Done.")

    await world.alert("[P3] Disk at 90% on db-2\nwith other details")
    await thread.shows("1 more alert")
    await at_rest(world)
    assert (len(world.claude.requests), thread.text.count(OWNER)) == (1, 1)

    file = world.workspace.add_file("df.txt", world.slack.url, b"/var is full")
    critical = await world.alert("[P1] Disk at 99% on db-1", files=[file])
    await thread.shows("Done.", times=2)
    assert thread.text.count(OWNER) == 2
    assert critical.posts == []
    told = world.claude.requests[-1].last
    assert "[P1] Disk at 99%" in told
    assert "/var is full" in told


async def test_alerts_that_join_while_members_work_are_read_together_at_the_leaders_next_step(world):
    lookup = world.tools.hold("lookup")
    world.claude.when("You lead.", steps(assign(scout="Look."), "One cause for all."))
    world.claude.when("You scout.", steps(call("lookup", query="db"), "It is the disk."))
    await world.start(TEAM + TRIGGER, replicas=2)
    thread = await world.alert("Disk full")
    await lookup.reached()
    with world.held_back() as events:
        await world.alert("Checkout is slow")
        await world.alert("Backups fail")

    await world.deliver(*events, *events)
    await world.taken_in(thread)
    lookup.release()

    await thread.shows("One cause for all.")
    await at_rest(world)
    _, second = world.claude.asked("You lead.")
    assert second.last.count("Checkout is slow") == second.last.count("Backups fail") == 1
    assert thread.text.count(OWNER) == 2


async def test_an_alert_that_joins_during_the_verdict_starts_the_next_run_even_after_a_crash(world):
    verdict = Held("verdict: pass")
    world.claude.when("You review.", verdict, "verdict: pass")
    await world.start(CHECKED_TEAM + TRIGGER)
    thread = await world.alert("Disk full")
    await verdict.reached()
    await world.alert("Checkout is slow")
    await thread.shows("A different alert has joined")

    await restart_without_waiting(world)

    await thread.shows("Verified in round 1", times=2)
    await at_rest(world)
    _, second = world.claude.asked("You lead.")
    assert "Checkout is slow" in second.last
    assert thread.text.count("A different alert has joined") == 1


async def test_alerts_that_join_a_run_that_then_parks_get_one_aside_that_leaves_the_card(world):
    proposal = Held(call("deploy", service="db"))
    world.claude.when("You lead.", steps(assign(ops="Restart it."), "It is back."))
    world.claude.when("You deploy.", proposal, "Restarted.")
    world.claude.when(ASIDE, "Both follow from the disk.")
    await world.start(TEAM + TRIGGER)
    thread = await world.alert("Disk full")
    await proposal.reached()
    await world.alert("Checkout is slow")
    await world.alert("Backups fail")
    await world.taken_in(thread)

    proposal.release()

    await thread.shows("Both follow from the disk.")
    await thread.click("Approve", user=BOB)
    await thread.shows("It is back.")
    await at_rest(world)
    [aside] = world.claude.asked(ASIDE)
    assert {"lookup", "deploy", "tell_team"} & set(aside.tools) == {"lookup"}
    for request in (aside, world.claude.requests[-1]):
        assert request.text.count("Checkout is slow") == request.text.count("Backups fail") == 1
    assert thread.text.count("It is back.") == 1


async def test_alerts_that_are_edited_to_resolved_are_told_so_and_start_nothing(world):
    lookup = world.tools.hold("lookup")
    world.claude.when("You lead.", assign(scout="Look."), "It is over.")
    world.claude.when("You scout.", steps(call("lookup", query="db"), "It is calm."))
    await world.start(TEAM + TRIGGER)
    thread = await world.alert("Firing: disk")
    await lookup.reached()
    joined = await world.alert("Firing: checkout")

    await thread.update(thread.root, text="Resolved: disk")
    await world.taken_in(thread)
    lookup.release()
    await thread.shows("It is over.")
    assert "Resolved: disk" in world.claude.requests[-1].last

    await joined.update(joined.root, text="Resolved: checkout")
    await at_rest(world)
    assert len(world.claude.asked("You lead.")) == 2
    await thread.ask("anything new?")
    assert "Resolved: checkout" in (await world.claude.hears("anything new?")).last


async def test_once_the_first_alert_is_deleted_the_next_begins_a_thread_of_its_own(world):
    await world.start(TEAM + TRIGGER)
    first = await world.alert("Disk full")
    await first.shows("Done.")

    await first.delete(first.root)

    await (await world.alert("Disk full")).shows("Done.")
    assert all(post.get("thread_ts") for post in world.channel(ALERTS).posts)


async def test_an_alert_that_is_deleted_before_it_is_read_starts_no_run(world):
    working = Held("It is the disk.")
    world.claude.when("You lead.", working, "It is the disk.")
    await world.start(TEAM + TRIGGER)
    thread = await world.alert("Disk full")
    await working.reached()
    joined = await world.alert("Checkout is slow")
    await world.taken_in(thread)

    await joined.delete(joined.root)

    await thread.shows("It is the disk.")
    await at_rest(world)
    assert ["Checkout" in request.text for request in world.claude.requests] == [False, False]


async def test_an_alert_that_a_stop_left_unread_is_looked_into_when_it_repeats(world):
    first = Held("Never mind.")
    world.claude.when("You lead.", first, "Looked at the second.")
    await world.start(TEAM + TRIGGER)
    thread = await world.alert("Disk full")
    await first.reached()
    await world.alert("Checkout is down")
    await thread.shows("A different alert")
    await thread.say("stop", user=BOB)
    await thread.shows("Stopped")

    await world.alert("Checkout is down")

    await thread.shows("Looked at the second.")
