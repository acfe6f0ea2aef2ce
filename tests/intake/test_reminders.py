"""Schedules that fire once."""

from datetime import UTC, datetime
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest

from bot.sandbox.workspace import ALICE, OPS
from bot.storage.schedules import ScheduleStore
from bot.tools import schedule as schedule_module
from pipelines.tools import ToolError
from tests.intake.test_schedules import TEAM, bookings, make_due, roots, schedule_tool
from tests.support.claude import call, steps
from tests.support.waiting import eventually

NEXT_YEAR = datetime.now(UTC).year + 1


@pytest.fixture
def check(monkeypatch):
    now = datetime.fromisoformat("2027-03-20T12:00Z").timestamp()
    monkeypatch.setattr(schedule_module, "time", SimpleNamespace(time=lambda: now))
    return lambda **arguments: schedule_tool().check({"prompt": "Renew it."} | arguments)


@pytest.mark.parametrize(
    ("arguments", "fires"),
    [
        ({"at": "2027-03-22T09:00"}, "Mon 2027-03-22 09:00 CET"),
        ({"at": "2027-03-22 09:00:30.5", "timezone": "Asia/Tokyo"}, "Mon 2027-03-22 09:00:30 JST"),
        ({"at": "2027-03-22T09:00Z", "timezone": "Asia/Tokyo"}, "Mon 2027-03-22 18:00 JST"),
        ({"at": "2027-03-20T09:00", "timezone": "America/Denver"}, "Sat 2027-03-20 09:00 MDT"),
        ({"at": "2027-03-28T02:30"}, "Sun 2027-03-28 03:30 CEST"),
        ({"at": "2027-10-31T02:30", "fires": "Never"}, "Sun 2027-10-31 02:30 CEST"),
    ],
)
def test_the_card_says_when_it_will_fire_on_the_askers_clock(check, arguments, fires):
    checked = check(**arguments)
    assert checked["fires"] == f"Once, on {fires}"
    assert check(**checked) == checked


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({}, "either"),
        ({"at": "2027-03-22T09:00", "cron": "0 9 * * *"}, "either"),
        ({"at": "2027-03-22"}, "time of day"),
        ({"at": "Monday"}, "time of day"),
        ({"at": "2027-02-30T09:00"}, "time of day"),
        ({"at": "2027-03-20T12:59"}, "has passed. It is now Sat 2027-03-20 13:00 CET"),
        ({"at": "0001-01-01T00:00+14:00"}, "has passed"),
        ({"at": "9999-12-31T23:59"}, "10 years"),
        ({"at": "2027-03-22T09:00", "timezone": "Mars"}, "time zone"),
        ({"at": "2027-03-22T09:00", "timezone": 9}, "time zone"),
        ({"cron": "0 9 * * *", "timezone": "UTC"}, "timezone"),
    ],
)
def test_a_time_that_could_be_misread_is_refused(check, arguments, complaint):
    with pytest.raises(ToolError, match=complaint):
        check(**arguments)


async def test_what_was_approved_fires_once_and_is_then_gone(world, world_database):
    schedules = ScheduleStore(world_database)
    world.workspace.users[ALICE]["tz"] = "Asia/Tokyo"
    world.claude.when("", steps(call("schedule", at=f"{NEXT_YEAR}-06-01T09:00", prompt="Renew it."), "It is booked."))
    await world.start(TEAM, replicas=2)
    thread = await world.ask("remind me")
    card = await thread.card("schedule")
    assert f"{NEXT_YEAR}-06-01 09:00 JST" in card.text

    world.workspace.users[ALICE]["tz"] = "America/Denver"
    await card.click("Edit")
    assert await world.submit({"at": f"{NEXT_YEAR}-06-01T10:00"}) == {}
    await thread.shows("It is booked.")
    assert f"{NEXT_YEAR}-06-01 10:00 JST" in thread.text
    await world.server.restart()
    [schedule] = await schedules.items(OPS)
    approved = datetime(NEXT_YEAR, 6, 1, 10, tzinfo=ZoneInfo("Asia/Tokyo")).timestamp()
    assert await bookings(world_database) == {schedule.id: approved}
    assert f"next <!date^{approved:.0f}^" in (await world.open_home()).text

    async def is_gone():
        return not await schedules.places() and not await bookings(world_database)

    world.claude.when("", "Time to renew it.")
    due = datetime.now(UTC)
    for _ in range(2):  # the second time is as after a crash just before the schedule was removed
        await schedules.put(OPS, schedule)
        await make_due(world_database, OPS, schedule, due)
        await eventually(is_gone, "the schedule to go")
    await world.channel(OPS).shows("Time to renew it.")
    assert (len(roots(world)), len(world.claude.requests)) == (1, 3)
