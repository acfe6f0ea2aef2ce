"""Rights are checked when they are used, not only when the card opens."""

from bot.sandbox.workspace import ALICE, BOB, CAROL
from tests.faults.stories import CONFIG, DONE, approve, asks_to_ship, dump, start
from tests.support.claude import call, steps

TWO_VOTES = CONFIG.replace('"probes:deploy"', '"probes:deploy", approval = "two"')
TWO_VOTES += f'approvals.two = {{ approvers = ["{ALICE}", "{BOB}", "{CAROL}"], quorum = 2 }}'
WITH_VARIABLE = """
askers = ["everyone"]
agents.ops = { tools = ["deploy"] }
tools.deploy = { description = "Deploys.", http = { method = "POST", url = "${TOOL_BENCH_URL}/${STAGE}" } }
"""


async def test_a_requester_who_may_no_longer_ask_can_neither_approve_nor_edit(world):
    await start(world)
    thread = await asks_to_ship(world)
    world.write("touchline.toml", CONFIG.replace('["everyone"]', f'["{BOB}"]'))
    await world.server.restart()

    await thread.click("Approve")
    await world.private().shows("no longer ask")
    await thread.click("Edit")
    await world.submit({"service": "billing"})
    await world.private().shows("no longer ask", times=2)

    await thread.click("Deny")
    await thread.shows("Denied")
    assert not world.tools.calls("deploy")


async def test_the_vote_of_a_deactivated_account_does_not_count(world):
    await start(world, TWO_VOTES)
    thread = await asks_to_ship(world)
    await thread.click("Approve", user=BOB)
    await thread.shows(f"so far: <@{BOB}>")
    world.deactivate(BOB)

    await thread.click("Approve", user=CAROL)
    await thread.shows(f"so far: <@{CAROL}> ")
    assert not world.tools.calls("deploy")

    await thread.click("Approve", user=ALICE)
    await thread.shows(DONE)


async def test_an_approval_covers_the_values_of_the_tools_variables(world):
    world.claude.when("", steps(call("deploy"), DONE))
    await world.start(WITH_VARIABLE, env={"STAGE": "staging-cluster"})
    thread = await world.ask("ship")
    await thread.card("deploy")
    world.server.kill()
    world.env["STAGE"] = "production-cluster"
    await world.add_replica()

    await approve(thread)

    await thread.card("has changed since the last card")
    assert not world.tools.started
    assert "-cluster" not in str(dump(world))
