"""App Home, for someone who keeps it open."""

from bot.sandbox.limits import objects
from bot.sandbox.workspace import ALICE, BOB, BOT, CAROL, OPS
from bot.storage import home as stored_home
from bot.storage.home import HomeViewers
from bot.storage.items import NoteStore
from bot.storage.records import Note
from tests.intake.test_home import CONFIG
from tests.support.claude import call, steps


def published_for(world, user):
    return [made for made in world.slack.called("views.publish") if made.args["user_id"] == user]


async def test_home_follows_a_card_and_its_run_on_any_replica(world):
    secret = world.workspace.add_channel("secret", [BOT, ALICE], is_private=True)
    world.claude.when("", steps(call("deploy", service="api"), "It is live."))
    await world.start(CONFIG, replicas=2)
    alices, bobs = await world.open_home(ALICE), await world.open_home(BOB)
    await world.open_home(CAROL)
    world.slack.fail("views.publish", 429)

    await (await world.ask("hush", channel=secret)).card("deploy")
    thread = await world.ask("ship the api\nand say so")
    await bobs.shows("Open the card")
    await alices.shows("`ship the api`\nWaiting for a decision")

    await thread.click("Approve", user=BOB)
    await bobs.shows("Nothing is waiting for you.")
    await thread.click("Approve", user=ALICE)
    await alices.shows("`ship the api`\nAnswered")
    assert secret not in str([made.args for made in published_for(world, BOB)])
    assert len(published_for(world, CAROL)) == 1

    await thread.delete(thread.root)
    await alices.until(lambda: "ship the api" not in alices.text, "the deleted words to go")


async def test_delete_asks_first_and_two_clicks_delete_one_note(world, world_database):
    notes = NoteStore(world_database)
    await world.start(CONFIG)
    home = await world.open_home()
    for id in "ab":
        await notes.put(OPS, Note(id=id, channel=OPS, text=f"Note {id} " + "🎉" * 400, maker=ALICE))
    await home.until(lambda: len(home.cards) == 2, "both notes")
    questions = [part["confirm"] for part in objects(home.posts) if part.get("type") == "button"]
    assert [question["text"]["text"][:6] for question in questions] == ["Note b", "Note a"]

    row = await home.card("Note b")
    await row.click("Delete")
    await row.click("Delete")

    await home.until(lambda: len(home.cards) == 1, "one note to go")
    await world.channel(OPS).shows("deleted this note")
    assert [note.id for note in await notes.items(OPS)] == ["a"]


async def test_one_replica_follows_those_who_opened_it_last(database, monkeypatch):
    monkeypatch.setattr(stored_home, "MAX_VIEWERS", 2)
    first, second = HomeViewers(database, "first"), HomeViewers(database, "second")
    for user in ("U1", "U2", "U3"):
        await second.note_shown(user, "old", has_opened=True)
    for user in ("U1", "U2"):
        await first.note_shown(user, "new", has_opened=False)

    assert (await first.take_turn())[1] == {"U3": "old", "U2": "new"}
    assert (await second.take_turn())[1] == {}
    monkeypatch.setattr(stored_home, "OPEN_FOR", -1)
    assert (await first.take_turn())[1] == {}
