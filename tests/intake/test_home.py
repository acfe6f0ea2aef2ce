from bot.sandbox.webapi import checked_view
from bot.sandbox.workspace import ALERT_BOT, ALICE, BOB, BOT, CAROL, ONCALL, OPS, TEAM
from bot.storage.items import NoteStore
from bot.storage.records import LatestRun, Note, OpenCard, Schedule
from bot.storage.schedules import ScheduleStore
from bot.thread.inputs import ThreadId
from bot.views.home import Contents, RecentThread, home
from tests.support.claude import call, steps
from tests.support.screen import words
from tests.support.waiting import eventually

CONFIG = f"""
    askers = ["@oncall"]
    [agents.ops]
    tools = ["deploy", "remember", "schedule"]
    [tools.deploy]
    python = "probes:deploy"
    approval = "prod"
    [approvals.prod]
    approvers = ["@oncall"]
    quorum = 2
    [triggers.alerts]
    channel = "#alerts"
    bots = ["{ALERT_BOT}"]
    owner = "@oncall"
"""


async def home_with(world, user, cards):
    """The catalog follows a card by a moment, so open it until it has caught up."""

    async def caught_up():
        text = (await world.open_home(user)).text
        return text.count("Open the card") == cards and text

    return await eventually(caught_up, f"{cards} cards in App Home")


async def test_home_shows_what_waits_for_me_and_my_runs_from_my_channels_only(world):
    secret = world.workspace.add_channel("secret", [BOT, ALICE], is_private=True)
    world.claude.when("", steps(call("deploy", service="api"), "It is live."))
    await world.start(CONFIG)
    threads = asked, hidden, alert = (
        await world.ask("ship"),
        await world.ask("ship", channel=secret),
        await world.alert("!"),
    )
    cards = [await thread.card("deploy") for thread in threads]

    text = await home_with(world, ALICE, cards=3)
    assert f"/archives/{OPS}/p{cards[0].source['ts'].replace('.', '')}?thread_ts={asked.ts}" in text
    assert text.count("|Thread>") == 3
    text = await home_with(world, BOB, cards=2)
    assert hidden.channel not in text
    assert text.count("|Thread>") == 1
    assert f"p{alert.ts.replace('.', '')}|Thread>" in text
    assert "archives" not in await home_with(world, CAROL, cards=0)

    await cards[0].click("Approve", BOB)
    await home_with(world, BOB, cards=1)

    world.slack.fail("users.conversations", "missing_scope")
    text = (await world.open_home(ALICE)).text
    assert "missing_scope" in text
    assert "archives" not in text


async def test_notes_and_schedules_are_deleted_only_by_those_who_may_at_the_click(world, world_database):
    notes, schedules = NoteStore(world_database), ScheduleStore(world_database)
    secret = world.workspace.add_channel("secret", [BOT, ALICE], is_private=True)
    await notes.put(OPS, Note(id="n", channel=OPS, text="Frozen <!channel>", maker=ALICE))
    await notes.put(secret, Note(id="s", channel=secret, text="The merger", maker=ALICE))
    yearly = Schedule(id="y", channel=OPS, text="Report", maker=ALICE, cron="0 9 1 1 *", timezone="UTC")
    await schedules.put(OPS, yearly)
    await world.start(CONFIG)
    assert (await world.open_home(CAROL)).cards == []
    bobs, alices = await world.open_home(BOB), await world.open_home(ALICE)
    assert (len(bobs.cards), len(alices.cards)) == (2, 3)

    await bobs.click("Delete", "Report", BOB)
    await bobs.until(lambda: len(bobs.cards) == 1)
    await world.channel(OPS).shows(f"<@{BOB}> deleted this schedule")
    assert await schedules.places() == set()

    world.workspace.groups[ONCALL]["users"].clear()
    await bobs.click("Delete", "Frozen", BOB)
    await bobs.settled()
    world.workspace.members[secret].remove(ALICE)
    await alices.click("Delete", "The merger")
    await alices.until(lambda: "The merger" not in alices.text)
    assert await notes.places() == {OPS, secret}

    await alices.click("Delete", "Frozen")
    await alices.settled()
    assert await notes.places() == {secret}


def test_a_crowded_home_fits_slack_and_says_what_it_left_out():
    thread = ThreadId(TEAM, OPS, "1.0")
    card = OpenCard(title="ops asks", ts="2.0", approvers=[ALICE], excluded=[], expires=0)
    note = Note(id="n", channel=OPS, text="&" * 500, maker=ALICE)
    schedule = Schedule(id="s", channel=OPS, text="<" * 2000, maker=ALICE, cron="0 9 * * *", timezone="UTC")
    recent = RecentThread(thread, 0, LatestRun(title="<" * 200, status="passed"))
    schedules = [(schedule.model_copy(update={"id": str(number)}), 0) for number in range(99)]
    notes = [note.model_copy(update={"id": str(number)}) for number in range(99)]
    contents = Contents([(thread, card)] * 10_000, [recent] * 10, schedules, notes)
    view = checked_view(home(contents, lambda *_: "https://example.slack.com/archives"))
    assert "and 9,975 more" in words(view["blocks"])
