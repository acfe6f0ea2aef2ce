"""The newest version of a message counts, and a change starts no run."""

from bot.sandbox.workspace import BOB
from tests.faults.stories import CONFIG, at_rest
from tests.support.claude import Held, HttpError, assign, call, steps
from tests.support.screen import MENTION
from tests.support.shop import ASIDE
from tests.support.teams import CHECKED_TEAM, TEAM

PREVIEW = [{"title": "Incident 7", "text": "The cache was cold.", "from_url": "https://example.com/7"}]
TRACE = {"trace.txt": b"KeyError in checkout"}


def without_files(events):
    """A mention's two events, with `app_mention` first and as bare as Slack may send it."""
    message, mention = events
    return {key: value for key, value in mention.items() if key not in ("files", "subtype")}, message


async def test_an_edited_request_withdraws_its_card_and_the_new_text_is_acted_on(world):
    world.claude.when("", call("deploy", service="api"), call("deploy", service="web"), "It is live.")
    await world.start(CONFIG, replicas=2)
    thread = await world.ask("ship the api")
    old_card = await thread.card("api")

    await thread.edit(thread.root, f"{MENTION} ship the web")

    await thread.card("web")
    await old_card.click("Approve")
    await thread.click("Approve", on="web")
    await thread.shows("It is live.")
    await at_rest(world)
    assert [each["service"] for each in world.tools.calls("deploy")] == ["web"]
    _, corrected, last = world.claude.requests
    assert "changed their request" in corrected.results[0]
    assert corrected.last.count("ship the web") == last.text.count("ship the web") == 1


async def test_a_run_does_not_end_before_an_edit_is_read_even_after_a_pass(world):
    verdict = Held("verdict: pass")
    world.claude.when("You lead.", "Friday is free.", "Monday is free.")
    world.claude.when("You review.", verdict, "verdict: pass")
    await world.start(CHECKED_TEAM)
    thread = await world.ask("is Friday free?")
    await verdict.reached()

    await thread.edit(thread.root, f"{MENTION} is Monday free?")
    await world.taken_in(thread)
    verdict.release()

    assert "Monday is free." in str(await thread.shows("Verified in round 2"))
    await at_rest(world)
    for agent in ("You lead.", "You review."):
        _, second = world.claude.asked(agent)
        assert "is Monday free?" in second.last


async def test_a_busy_member_hears_of_an_edit_before_it_can_write(world):
    stale = Held(call("deploy", service="api"))
    world.claude.when("You lead.", steps(assign(ops="Ship it."), "Nothing was shipped."))
    world.claude.when("You deploy.", stale, "I held back.")
    await world.start(TEAM + 'approval = "auto"')
    thread = await world.ask("ship the api")
    await stale.reached()

    await thread.edit(thread.root, f"{MENTION} ship nothing")
    await world.taken_in(thread)
    stale.release()

    await thread.shows("Nothing was shipped.")
    assert world.tools.started == []
    assert "ship nothing" in world.claude.asked("You deploy.")[-1].last


async def test_a_late_preview_is_read_at_the_next_step_and_leaves_the_card_alone(world):
    world.claude.when("", steps(call("deploy", service="api"), "It is live."))
    await world.start(CONFIG)
    thread = await world.ask("fix <https://example.com/7>")
    card = await thread.card()

    await thread.update(thread.root, attachments=PREVIEW)
    await card.click("Approve")

    await thread.shows("Actions: 1 ran")
    _, second = world.claude.requests
    assert "The cache was cold." in second.last


async def test_of_changes_after_the_run_only_the_newest_is_told_however_they_arrive(world):
    await world.start(CONFIG)
    thread = await world.ask("version one")
    await thread.shows("Done.")
    with world.held_back() as events:
        for number in ("two", "three", "four"):
            await thread.edit(thread.root, f"{MENTION} version {number}")

    await world.deliver(*events[:2], *reversed(events), *events)
    await at_rest(world)
    assert len(world.claude.requests) == 1

    await thread.ask("go on")
    told = (await world.claude.hears("go on")).last
    assert [told.count(f"version {number}") for number in ("two", "three", "four")] == [0, 0, 1]


async def test_an_edit_that_overtakes_its_message_is_the_request(world):
    await world.start(CONFIG)
    with world.held_back() as events:
        thread = await world.ask("the old text")
        await thread.edit(thread.root, f"{MENTION} the new text")

    await world.deliver(*reversed(events))

    await thread.shows("Done.")
    await at_rest(world)
    [request] = world.claude.requests
    assert "the new text" in request.text
    assert "the old text" not in request.text


async def test_an_edit_that_adds_the_mention_is_one_request(world):
    await world.start(CONFIG)
    thread = await world.say("what is the load?")
    await thread.edit(thread.root, f"{MENTION} what is the load?")
    await thread.shows("Done.")
    reply = await thread.say("and the disk?", BOB)
    await thread.edit(reply, f"{MENTION} and the disk?")
    await thread.shows("Done.", times=2)
    await at_rest(world)
    _, second = world.claude.requests
    assert second.text.count("what is the load?") == second.text.count("and the disk?") == 1


async def test_a_file_that_only_the_second_event_has_is_read_before_the_run_ends(world):
    blind = Held("I see no file.")
    world.claude.when("", blind, "It is a KeyError.")
    await world.start(CONFIG)
    with world.held_back() as events:
        thread = await world.ask("what is this?", attach=TRACE)
    bare, full = without_files(events)

    await world.deliver(bare)
    await blind.reached()
    await world.deliver(full)
    await world.taken_in(thread)
    blind.release()

    await thread.shows("It is a KeyError.")
    await at_rest(world)
    assert "I see no file." not in thread.text
    _, second = world.claude.requests
    assert second.text.count("KeyError in checkout") == 1


async def test_an_edit_starts_no_run_when_the_run_fails_before_reading_it(world):
    world.claude.when("", call("lookup", query="api"), "Done.")
    lookup = world.tools.hold("lookup")
    await world.start(CONFIG)
    thread = await world.ask("look at the api")
    await lookup.reached()
    await thread.edit(thread.root, f"{MENTION} look at the web")
    await world.taken_in(thread)

    world.claude.when("", HttpError(400, "That will not do"), "Done.")
    lookup.release()

    await thread.shows("That will not do")
    await at_rest(world)
    assert len(world.claude.requests) == 2


async def test_an_aside_starts_again_with_the_new_version_of_its_message(world):
    stale = Held(call("tell_team", withdraw=True))
    world.claude.when("", call("deploy", service="api"), "I will wait.")
    world.claude.when(ASIDE, stale, call("tell_team", withdraw=True))
    await world.start(CONFIG)
    thread = await world.ask("ship the api")
    await thread.card()
    message = await thread.ask("wait until Friday", attach=TRACE)
    await stale.reached()

    await thread.edit(message, f"{MENTION} wait until Monday")
    await world.taken_in(thread)
    stale.release()

    await thread.shows("I will wait.")
    for request in (world.claude.asked(ASIDE)[-1], world.claude.requests[-1]):
        assert "wait until Friday" not in request.text
        assert request.text.count("wait until Monday") == request.text.count("KeyError in checkout") == 1


async def test_a_file_that_only_the_second_event_of_an_answer_has_is_read(world):
    world.claude.when("You lead.", steps(call("ask_user", question="Which error?"), "Thank you."))
    await world.start(TEAM)
    thread = await world.ask("help")
    await thread.card("Which error?")
    with world.held_back() as events:
        await thread.ask("this one", attach=TRACE)
    bare, full = without_files(events)

    await world.deliver(bare)
    await thread.shows("Thank you.")
    await world.deliver(full)
    await thread.ask("go on")

    assert "KeyError in checkout" in (await world.claude.hears("go on")).text


async def test_a_comment_that_is_edited_into_a_request_is_not_told_again_in_its_old_words(world):
    working = Held(call("lookup", query="api"))
    world.claude.when("", working, "Done.")
    await world.start(CONFIG)
    thread = await world.ask("look at the api")
    await working.reached()
    comment = await thread.say("use eu-west", BOB, attach=TRACE)
    await world.taken_in(thread)

    await thread.edit(comment, f"{MENTION} use eu-north")
    await world.taken_in(thread)
    working.release()
    await thread.shows("Done.")
    await thread.ask("go on")

    told = (await world.claude.hears("go on")).text
    assert (told.count("use eu-west"), told.count("use eu-north")) == (0, 1)
    assert told.count("KeyError in checkout") == 1


async def test_a_mention_that_is_added_after_a_stop_is_a_request(world):
    world.claude.when("", call("deploy", service="api"), "The disk is fine.")
    await world.start(CONFIG)
    thread = await world.ask("ship the api")
    await thread.card()
    comment = await thread.say("check the disk first", BOB)
    await thread.say("stop")
    await thread.shows("Stopped")

    await thread.edit(comment, f"{MENTION} check the disk first")

    await thread.shows("The disk is fine.")
