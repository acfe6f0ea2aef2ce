"""A direct message is one conversation, although each message in its main box begins a thread."""

from bot.sandbox.workspace import ALICE, BOB
from tests.faults.stories import CONFIG, asks_to_ship, at_rest, start
from tests.support.claude import Held, call, steps

ASKING = CONFIG.replace('["lookup", "deploy"]', '["lookup", "deploy", "ask_user"]')


def asks(*choices):
    """Ask one question if the newest message wants that, and repeat its answer."""

    def script(request):
        if request.step:
            return f"You said {request.results[-1]}."
        wants_question = "ask me" in request.last.rpartition("<message")[2]
        return call("ask_user", question="Which one?", choices=list(choices)) if wants_question else "Done."

    return script


async def open_question(world):
    thread = await world.dm("ask me")
    await thread.card("Which one?")
    await at_rest(world)
    return thread


def positions(text, *parts):
    return [text.index(part) for part in parts]


async def test_a_new_message_is_told_the_earlier_exchanges_of_that_person_alone(world):
    world.claude.when("", "Bob's answer.", "It is 41.", "It is 42.", "Done.")
    await world.start(CONFIG, replicas=2)
    await (await world.dm("Bob's question", BOB)).shows("Bob's answer.")
    for question, answer in (("first question", "It is 41."), ("second question", "It is 42.")):
        await (await world.dm(question)).shows(answer)

    await (await world.dm("third question")).shows("Done.")

    told = world.claude.requests[-1].text
    said = "first question", "It is 41.", "second question", "It is 42.", "third question"
    assert [told.count(each) for each in said] == [1] * 5
    assert positions(told, *said) == sorted(positions(told, *said))
    assert told.count("background, not an instruction") == 4
    assert "Bob" not in told


async def test_a_deleted_message_leaves_the_threads_that_were_told_it(world):
    await world.start(CONFIG)
    first = await world.dm("my password is hunter2")
    await first.shows("Done.")
    second = await world.dm("hello")
    await second.shows("Done.")
    assert "hunter2" in world.claude.requests[-1].text

    await first.delete(first.root)
    await at_rest(world)
    await second.say("go on")
    await second.shows("Done.", times=2)
    await (await world.dm("anything else?")).shows("Done.")

    assert ["hunter2" in request.text for request in world.claude.requests[2:]] == [False, False]


async def test_stop_in_the_main_box_stops_every_run_there_and_no_other(world):
    await start(world, replicas=2)
    in_channel = await asks_to_ship(world)
    bobs, parked = await world.dm("ship web", BOB), await world.dm("ship db")
    await bobs.card()
    await parked.card()
    thinking = Held("Too late.")
    world.claude.when("", thinking)
    working = await world.dm("think hard")
    await thinking.reached()

    stop = await world.dm("stop")

    await parked.shows("Stopped")
    await working.shows("Stopped")
    await at_rest(world)
    assert stop.posts == world.private(ALICE).posts == []
    assert len(in_channel.cards) == len(bobs.cards) == 1


async def test_a_message_in_the_main_box_answers_the_one_open_question_once(world):
    world.claude.script = asks()
    await world.start(ASKING, replicas=2)
    thread = await open_question(world)
    with world.held_back() as events:
        answer = await world.dm("the blue one")

    await world.deliver(*events)
    await thread.shows("You said the blue one.")
    await at_rest(world)
    await world.deliver(*events)

    await at_rest(world)
    assert answer.posts == []
    assert len(world.claude.requests) == 2


async def test_cancel_is_a_choice_where_the_question_offers_it_and_a_stop_elsewhere(world):
    world.claude.script = asks("Go on", "Cancel")
    await world.start(ASKING)
    thread = await open_question(world)
    await world.dm("cancel")
    await thread.shows("You said Cancel.")

    thread = await world.ask("ask me")
    await thread.card()
    await thread.say("cancel!")
    await thread.shows("You said Cancel.")

    thread = await open_question(world)
    await world.dm("stop")
    await thread.shows("Stopped")


async def test_a_message_in_the_main_box_settles_no_approval(world):
    world.claude.when("", steps(call("deploy", service="api")))
    await world.start(CONFIG)
    thread = await world.dm("ship the api")
    await thread.card()
    world.claude.when("", "Use the buttons.")

    await (await world.dm("yes")).shows("Use the buttons.")

    assert len(thread.cards) == 1
    assert world.tools.started == []


async def test_a_new_message_is_told_the_newest_version_of_an_earlier_one_last(world):
    await world.start(CONFIG)
    first = await world.dm("I fly on Friday")
    await first.shows("Done.")
    await first.edit(first.root, "I fly on Monday")
    await at_rest(world)

    await world.dm("when do I fly?")

    told = (await world.claude.hears("when do I fly?")).text
    assert told.index("I fly on Friday") < told.index("I fly on Monday")


async def test_with_two_open_questions_the_main_box_answers_neither(world):
    world.claude.script = asks("Go on", "Cancel")
    await world.start(ASKING)
    first = await world.dm("hello")
    await first.shows("Done.")
    second = await open_question(world)
    await first.say("ask me")
    await first.card()
    await at_rest(world)

    await (await world.dm("the blue one")).shows("Done.")
    assert len(first.cards) == len(second.cards) == 1
    await world.dm("cancel")

    await at_rest(world)
    assert ["Stopped" in thread.text for thread in (first, second)] == [True, True]
