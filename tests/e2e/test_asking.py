import pytest

from bot.sandbox.workspace import ALICE, BOB, BOT, CAROL, OPS
from tests.support.claude import HttpError, assign, steps
from tests.support.screen import MENTION

TEAM = """
    entry = "checked"
    goalkeepers.checked = { worker = "crew", validator = "reviewer" }
    teams.crew = { leader = "lead", members = ["ops"] }
    agents.lead.instructions = "You lead."
    agents.ops = { description = "Inspects.", instructions = "You inspect." }
    agents.reviewer.instructions = "You review."
"""
ALONE = 'agents.lead.instructions = "You lead."\nentry = "lead"'


@pytest.mark.parametrize("socket_mode", [False, True], ids=["http", "socket"])
async def test_a_team_answers_a_mention_a_follow_up_and_a_direct_message(world, socket_mode):
    world.claude.when("You lead", steps(assign(ops="Look at the disk"), "The disk is full."))
    world.claude.when("You inspect", "db-2 is at 98%.")
    world.claude.when("You review", "verdict: pass")
    await world.start(TEAM, socket_mode=socket_mode)

    thread = await world.ask("what is wrong?")
    for text in ("db-2 is at 98%.", "The disk is full.", "verdict: pass"):
        await thread.shows(text)
    assert len(world.claude.asked("You review")) == 1

    await thread.say("and since when?")
    await thread.shows("verdict: pass", times=2)
    await world.claude.hears("and since when?", "You lead")

    world.claude.when("You review", HttpError(400, "No such model"))
    direct = await world.dm("are you there?")
    await direct.shows("I could not finish")
    assert "No such model" in direct.text
    assert len(world.claude.asked("You inspect")) == 3


async def test_one_message_makes_one_run_however_often_it_arrives(world):
    await world.start(ALONE)
    lookup = world.slack.hold("users.info")
    thread = await world.ask("see <https://example.com>")
    await lookup.reached()
    world.workspace.update(thread.root, {"attachments": [{"from_url": "https://example.com"}]})
    await world.slack.dispatcher.tried()
    lookup.release()
    await thread.shows("Done.")

    await world.server.restart()
    for delivery in reversed(world.slack.dispatcher.deliveries):
        await world.slack.dispatcher.send(delivery.payload, attempt=1)
    await thread.edit(thread.root, f"{MENTION} a correction")
    aside = await thread.say("is it the disk?", user=BOB)
    await thread.edit(aside, f"{MENTION} is it the disk?")
    await thread.shows("Done.", times=2)
    assert len(world.claude.requests) == 2
    assert "is it the disk?" in world.claude.requests[1].last


async def test_bots_get_silence_and_people_who_may_not_ask_are_told_so_privately(world):
    guest = world.workspace.add_user("Guest", is_restricted=True)
    outsider = world.workspace.add_user("Outsider", team_id="T0ELSEWHERE")
    robot = world.workspace.add_user("Robot", is_bot=True)
    world.workspace.add_user("Slackbot", "USLACKBOT")
    world.workspace.members[OPS] += [guest, outsider, robot]
    shared = world.workspace.add_channel("partners", (BOT, ALICE), is_ext_shared=True)
    await world.start(f'askers = ["everyone"]\n{ALONE}\nchannels.{OPS}.askers = ["@oncall", "{outsider}", "{robot}"]')

    ignored = [
        await world.alert(f"{MENTION} status", channel=OPS),
        await world.ask("status", user=robot),
        await world.dm("hi", user="USLACKBOT"),
        await world.say("just chatting"),
    ]
    for user in (guest, outsider, CAROL):
        ignored.append(await world.ask("status", user=user))
        await world.private(user).shows("not among the people who may ask")
    usual = world.slack.dispatcher.deliveries[-1].payload
    event = {"type": "app_mention", "channel": shared, "user": ALICE, "text": MENTION, "ts": world.workspace.now()}
    await world.slack.dispatcher.send(usual | {"event": event, "is_ext_shared_channel": True})
    await world.private(ALICE).shows("shared with another organisation")

    await (await world.ask("status", user=BOB)).shows("Done.")
    assert len(world.claude.requests) == 1
    assert [thread.posts for thread in ignored if thread.posts] == []
    assert world.private(robot).posts == world.private("USLACKBOT").posts == []
