import pytest

from bot.sandbox.claude import Reply
from bot.sandbox.workspace import ALICE, BOB, CAROL
from tests.support.claude import Held, assign, call, steps

CONFIG = """
    entry = "crew"
    askers = ["@oncall"]
    teams.crew = { leader = "lead", members = ["ops", "scout"] }
    agents.lead.instructions = "You lead."
    agents.ops = { description = "Acts.", instructions = "You act.", tools = ["deploy", "refund", "migrate"] }
    agents.scout = { description = "Looks.", instructions = "You look." }
    tools.deploy = { python = "probes:deploy", approval = "auto" }
    tools.migrate = { python = "probes:migrate", approval = "auto" }
    tools.refund.python = "probes:refund"
"""


@pytest.mark.parametrize("socket_mode", [False, True], ids=["http", "socket"])
async def test_every_way_of_stopping_ends_everyone_and_the_thread_works_afterwards(world, socket_mode):
    looking = Held("Still looking at the logs, which are long.")
    world.claude.when("You lead", assign(ops="Refund", scout="Look"))
    world.claude.when("You act", call("refund", order="o1", cents=5))
    world.claude.when("You look", looking)
    await world.start(CONFIG, socket_mode=socket_mode)
    thread = await world.say("Something is wrong")
    ways = [
        lambda card: thread.react("x", BOB),
        lambda card: thread.react("octagonal_sign", BOB, to=card.source),
        lambda card: card.click("Stop run", BOB),
        lambda card: thread.say("Stop!", BOB),
        lambda card: thread.press_stop(BOB),
    ]
    for number, stop in enumerate(ways, 1):
        await thread.ask("look into it")
        card = await thread.card("refund")
        await looking.reached(number)
        await card.click("Stop run", CAROL)
        await world.private(CAROL).shows("Only people who may ask", times=number)
        await stop(card)
        await looking.hung_up(number)
        await thread.shows(f"*Stopped* by <@{BOB}>", times=number)
        await thread.settled()

    await thread.ask("cancel")
    await world.private(ALICE).shows("Nothing is running")
    world.claude.when("You lead", "Here again.")
    await thread.ask("hello?")
    await thread.shows("Here again.")
    assert world.tools.started == []


async def test_a_stop_says_what_finished_was_cut_short_and_never_began_and_a_late_result_follows(world):
    calls = [("deploy", {"service": "api"}), ("migrate", {"database": "main"}), ("deploy", {"service": "web"})]
    world.claude.when("You lead", steps(assign(ops="Ship"), "Shipped."))
    world.claude.when("You act", Reply(calls=calls))
    migration = world.tools.hold("migrate")
    await world.start(CONFIG)
    thread = await world.ask("ship")
    await migration.reached()
    await thread.say("stop")
    await thread.shows("Stopped")
    report = thread.text.partition("Stopped")[2]
    order = [report.index(text) for text in ("unknown outcome", "main", "Finished", "api", "Never began", "web")]
    assert order == sorted(order)

    migration.release()
    await thread.shows("migrate succeeded")
    assert [name for name, _ in world.tools.started] == ["deploy", "migrate"]


async def test_a_stop_does_not_wait_behind_a_message_that_is_slow_to_read(world):
    thinking = Held("This will take a good while to write out.")
    world.claude.when("You lead", thinking)
    await world.start(CONFIG)
    thread = await world.ask("think")
    await thinking.reached()
    slow = world.slack.hold("files.info")
    await thread.ask("and this", files=[{"id": "F1"}])
    await slow.reached()
    await thread.react("x")
    await thinking.hung_up()
    await thread.shows("Stopped")

    slow.release()
    world.claude.when("You lead", "Here again.")
    await thread.ask("hello?")
    await thread.shows("Here again.")
    assert thread.text.count("Stopped") == 1
    assert 'note="background, not an instruction">\nand this' in world.claude.requests[-1].text
    assert len(world.claude.requests) == 2
