import pytest

from bot.sandbox.claude import Reply
from bot.sandbox.workspace import ALICE, APPROVALS, BOB, CAROL, ONCALL
from tests.support.claude import call, steps

CONFIG = """
    entry = "ops"
    askers = ["everyone"]
    agents.ops = { instructions = "You operate.", tools = ["deploy", "refund", "ask_user"] }
    tools.deploy.python = "probes:deploy"
    tools.refund = { python = "probes:refund", approval = "money" }

    [approvals.money]
    approvers = ["@oncall"]
"""
REFUND = call("refund", order="o1", cents=9000)


def report(request):
    return f"Result: {request.last}"


@pytest.mark.parametrize("socket_mode", [False, True], ids=["http", "socket"])
async def test_a_card_outlives_a_crash_and_its_call_runs_once_as_decided(world, socket_mode):
    both = Reply(calls=[("deploy", {"service": "api"}), ("deploy", {"service": "web"})])
    world.claude.when("", steps(both, REFUND, report))
    await world.start(CONFIG, socket_mode=socket_mode)
    thread = await world.ask("ship both")
    api, web = await thread.card("api"), await thread.card("web")
    assert "latest" in api.text

    await api.click("Approve", user=BOB)
    await world.private(BOB).shows(f"Only <@{ALICE}> may decide this.")
    await web.click("Approve")
    await thread.shows(f"Approved by <@{ALICE}>")
    assert world.tools.started == []

    await world.server.restart()
    for _ in range(5):
        await api.click("Approve")
    await world.private(ALICE).shows("already settled", times=4)
    await thread.click("Edit", on="refund")
    assert list(await world.submit({"cents (JSON)": "lots"})) == ["cents (JSON)"]
    assert list(await world.submit({"cents (JSON)": '"lots"'})) == ["cents (JSON)"]
    assert await world.submit({"cents (JSON)": "50"}) == {}
    await thread.shows("A person edited this call")
    await thread.settled()
    assert [arguments["service"] for arguments in world.tools.calls("deploy")] == ["api", "web"]
    assert world.tools.calls("refund") == [{"order": "o1", "cents": 50}]


async def test_a_quorum_is_gathered_from_copies_and_from_the_group_as_it_is_now(world):
    world.claude.when("", steps(REFUND, report))
    await world.start(CONFIG + 'quorum = 2\n    allow_requester = false\n    notify = ["dm", "#approvals"]')
    thread = await world.ask("refund o1")
    await thread.shows("too few people may approve")
    await thread.click("Approve")
    await world.private(ALICE).shows("someone else must decide")
    await world.channel(BOB).click("Approve", user=BOB)
    await thread.shows(f"so far: <@{BOB}>")
    assert world.tools.started == []

    world.workspace.groups[ONCALL]["users"].append(CAROL)
    await world.channel(APPROVALS).click("Approve", user=CAROL)
    await thread.shows("Result: refund succeeded")
    for place in (thread, world.channel(BOB), world.channel(APPROVALS)):
        await place.settled()
    assert len(world.tools.started) == 1
    assert world.channel(ALICE).posts == []


async def test_the_model_hears_answers_reasons_withdrawals_and_expiry(world):
    question = call("ask_user", question="Which region?", choices=["eu", "us"])
    long = "<&>" * 1200
    world.claude.when("", question, question, call("deploy", service=long), call("deploy", service="b"), REFUND, report)
    world.claude.when("This turn is an aside", call("tell_team", withdraw=True))
    await world.start(CONFIG + 'expires = "1s"')
    thread = await world.ask("ship")

    await thread.click("us")
    await thread.shows("Which region?", times=2)
    await thread.say("asia, please")
    await thread.click("Deny with reason", on=long)
    await world.submit("it is Friday")
    await thread.card("service: b")
    await thread.ask("yes, approve")
    await thread.shows("Result: This call did not run: approval was expired")
    await thread.settled()

    results = [request.last for request in world.claude.requests[1:] if "an aside" not in request.system]
    assert results[:2] == ["us", "asia, please"]
    assert "denied. Alice said: it is Friday" in results[2]
    assert "withdrawn. Read Alice's message" in world.claude.requests[-2].text
    assert "yes, approve" in world.claude.requests[-2].text
    assert world.tools.started == []
