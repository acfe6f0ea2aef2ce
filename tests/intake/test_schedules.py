from datetime import UTC, datetime, timedelta

import pytest

from bot.intake.schedules import CONFIG
from bot.sandbox.workspace import ALICE, BOB, GENERAL, ONCALL, OPS
from bot.storage.schedules import ScheduleStore, next_times
from bot.tools.builtins import builtins
from pipelines.tools import ToolContext, ToolError
from tests.support.claude import call, steps
from tests.support.waiting import eventually

YEARLY = "0 9 1 1 *"
TEAM = """
    askers = ["@oncall"]
    timezone = "Europe/Berlin"
    [agents.lead]
    tools = ["schedule"]
"""


def with_report(cron=YEARLY):
    return (
        f'{TEAM}\n[schedules.report]\ncron = "{cron}"\nchannel = "#ops"\nowner = "{BOB}"\nprompt = "Write the report."'
    )


def schedule_tool(database=None):
    return builtins("Europe/Berlin", slack=None, people=None, database=database)["schedule"]


@pytest.fixture
def database(world_database):
    return world_database


@pytest.fixture
def schedules(database):
    return ScheduleStore(database)


@pytest.fixture
def clock(monkeypatch):
    def set_to(instant):
        class Stopped(datetime):
            @classmethod
            def now(cls, tz=None):
                return datetime.fromisoformat(instant).astimezone(tz)

        monkeypatch.setattr("docket.dependencies._cron.datetime", Stopped)

    return set_to


async def make_due(database, place, schedule, due):
    async def fire(place, id, due): ...

    await database.docket.replace(fire, due, f"schedule:{schedule.id}")(place, schedule.id, due.isoformat())


async def bookings(database):
    """When each schedule's task is due, by the schedule's id. One that is running still counts."""
    keys = await database.call("KEYS", database.docket.runs_key("schedule:*"))
    return {key.decode().rpartition(":")[2]: float(await database.call("HGET", key, "when") or 0) for key in keys}


async def booked_ahead(database, schedule):
    async def ahead():
        return (await bookings(database)).get(schedule.id, 0) > datetime.now(UTC).timestamp()

    await eventually(ahead, "the next firing to be booked")


def roots(world):
    return [post for post in world.channel(OPS).posts if post.get("thread_ts", post["ts"]) == post["ts"]]


@pytest.mark.parametrize(
    ("now", "cron", "expected"),
    [
        ("2027-03-26T12:00Z", "0 9 * * *", ["03-27 08:00", "03-28 07:00", "03-29 07:00"]),
        ("2027-03-26T12:00Z", "30 2 * * *", ["03-27 01:30", "03-28 01:00", "03-29 00:30"]),
        ("2027-10-29T12:00Z", "30 2 * * *", ["10-30 00:30", "10-31 00:30", "11-01 01:30"]),
        ("2027-10-31T00:30:01Z", "30 2 * * *", ["11-01 01:30", "11-02 01:30", "11-03 01:30"]),
    ],
    ids=["keeps to the wall clock", "a skipped time", "a repeated time", "just after its first pass"],
)
def test_a_daily_schedule_fires_once_a_day_through_daylight_saving(clock, now, cron, expected):
    clock(now)
    assert [f"{time.astimezone(UTC):%m-%d %H:%M}" for time in next_times(cron, "Europe/Berlin", 3)] == expected


def test_the_times_on_a_card_are_true_whatever_the_model_gives(clock):
    clock("2027-03-20T12:00Z")
    checked = schedule_tool().check({"cron": "0 9 * * mon", "prompt": "Report.", "next_times": "never"})
    assert checked["next_times"] == "Mon 2027-03-22 09:00 CET\nMon 2027-03-29 09:00 CEST\nMon 2027-04-05 09:00 CEST"
    assert schedule_tool().check(checked) == checked


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"cron": "* * * * *"}, "once an hour"),
        ({"cron": "0,1 9 * * *"}, "once an hour"),
        ({"cron": "0 * * * * *"}, "names no time"),
        ({"cron": "0 9 31 2 *"}, "names no time"),
        ({"cron": "every day"}, "names no time"),
        ({"prompt": " "}, "prompt"),
        ({"channel": GENERAL}, "channel"),
    ],
)
def test_a_bad_schedule_is_refused_before_anyone_is_asked(arguments, complaint):
    with pytest.raises(ToolError, match=complaint):
        schedule_tool().check({"cron": "@daily", "prompt": "Report."} | arguments)


async def test_one_call_makes_one_schedule_for_a_person_up_to_the_channels_limit(database, schedules):
    async def fire(): ...

    database.docket.register(fire)
    tool = schedule_tool(database)
    arguments = tool.check({"cron": YEARLY, "prompt": "Report."})
    with pytest.raises(ToolError, match="no person began this run"):
        await tool.run(arguments, ToolContext("call", ONCALL, OPS))
    for number in [*range(schedules.limit), 0]:
        await tool.run(arguments, ToolContext(f"call-{number}", ALICE, OPS))
    with pytest.raises(ToolError, match="10 schedules, its limit"):
        await tool.run(arguments, ToolContext("one more", ALICE, OPS))
    assert len(await schedules.items(OPS)) == len(await bookings(database)) == schedules.limit


async def test_a_firing_happens_once_through_replicas_lost_answers_and_redelivery(world, database, schedules):
    await world.start(with_report(), replicas=2)
    [schedule] = await schedules.items(CONFIG)
    world.slack.fail("chat.postMessage", "drop", takes_effect=True)
    due = datetime.now(UTC)
    await make_due(database, CONFIG, schedule, due)
    await world.channel(OPS).shows("Done.")
    await booked_ahead(database, schedule)
    await make_due(database, CONFIG, schedule, due)
    await booked_ahead(database, schedule)

    [root] = roots(world)
    assert f"<@{BOB}>" in root["text"]
    assert "Done." in world.thread(root).text

    # A replica that was frozen after looking does not see the other's post.
    world.slack.api.conversations_history = lambda args: {"messages": []}
    await make_due(database, CONFIG, schedule, due)
    await eventually(lambda: world.slack.called("chat.delete") and roots(world) == [root], "the double to go")
    [request] = world.claude.requests
    assert "Write the report." in request.text


async def test_an_outage_leaves_one_late_firing_and_a_changed_config_moves_the_schedule(world, database, schedules):
    await world.start(with_report(f"0 {(datetime.now(UTC).hour + 12) % 24} * * *"))
    [old] = await schedules.items(CONFIG)
    world.server.kill()
    await make_due(database, CONFIG, old, datetime.now(UTC) - timedelta(days=30))
    await world.server.start()
    await world.channel(OPS).shows("Done.")
    await booked_ahead(database, old)
    assert len(roots(world)) == 1

    world.write("touchline.toml", with_report("30 10 2 2 *"))
    await world.server.restart()
    [new] = await schedules.items(CONFIG)
    await make_due(database, CONFIG, old, datetime.now(UTC))

    async def only_the_new():
        return await bookings(database) == {new.id: next_times("30 10 2 2 *", "Europe/Berlin", 1)[0].timestamp()}

    await eventually(only_the_new, "the old schedule to end")
    assert len(roots(world)) == 1


async def test_a_schedule_made_in_slack_needs_approval_and_runs_with_its_makers_rights(world, database, schedules):
    world.claude.when("", steps(call("schedule", cron=YEARLY, prompt="Report <!channel>."), "It is booked."))
    await world.start(TEAM)
    thread = await world.ask("report every year")
    card = await thread.card("schedule")
    assert card.text.count("-01-01 09:00 CET") == 3
    assert await bookings(database) == {}
    await card.click("Approve")
    await thread.shows("It is booked.")
    [schedule] = await schedules.items(OPS)

    world.claude.when("", "The report.")
    await make_due(database, OPS, schedule, datetime.now(UTC))
    await world.channel(OPS).shows("The report.")
    await booked_ahead(database, schedule)

    world.workspace.channels[OPS]["is_ext_shared"] = True
    await make_due(database, OPS, schedule, datetime.now(UTC))
    await booked_ahead(database, schedule)
    assert len(roots(world)) == 1

    world.workspace.channels[OPS]["is_ext_shared"] = False
    world.workspace.groups[ONCALL]["users"].remove(ALICE)
    await world.server.restart()
    await make_due(database, OPS, schedule, datetime.now(UTC))
    await world.channel(OPS).shows(f"did not run, because <@{ALICE}>")
    assert len(world.claude.requests) == 3
