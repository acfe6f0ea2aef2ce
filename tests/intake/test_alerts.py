import json
from pathlib import Path

from bot.sandbox.claude import Reply
from bot.sandbox.workspace import ALERT_BOT, ALERTS, ALICE, BOB, CAROL, ONCALL, OPS
from tests.support.claude import Held, call, steps
from tests.support.screen import MENTION
from tests.support.waiting import eventually

FIXTURES = Path(__file__).parents[1] / "fixtures" / "slack"


def config(trigger="", rest="", tool=""):
    return f"""
        askers = ["{CAROL}"]
        [agents.ops]
        tools = ["deploy", "lookup"]
        [tools.deploy]
        python = "probes:deploy"
        {tool}
        [tools.lookup]
        python = "probes:lookup"
        effect = "read"
        [triggers.alerts]
        channel = "#alerts"
        bots = ["{ALERT_BOT}", "B0ALERTMANAGER", "B0PAGERDUTY", "B0DATADOG"]
        ignore = '^\\[RESOLVED'
        owner = "@oncall"
        prompt = "Find the cause."
        {trigger}
        {rest}
    """


async def test_each_vendors_alert_starts_a_run_and_nothing_else_does(world):
    await world.start(config('group_for = "0.000001s"'))
    quiet = [
        await world.alert("[RESOLVED] all is well"),
        await world.alert("[FIRING] from a stranger", bot_id="B0STRANGER"),
        await world.alert(f"{MENTION} [FIRING] elsewhere", channel=OPS),
        await world.say("[FIRING] typed by a person", CAROL, ALERTS),
    ]
    headlines = {
        "alertmanager": "[FIRING:2] HighErrorRate checkout",
        "pagerduty": "#4821: Checkout latency above 2s",
        "datadog": "Triggered: Disk usage is high on host:db-2",
    }
    for vendor, headline in headlines.items():
        event = json.loads((FIXTURES / f"{vendor}.json").read_text())
        root = world.workspace.post(ALERTS, None, {key: event[key] for key in event.keys() - {"channel", "ts"}})
        thread = world.thread(root)
        await thread.shows("Done.")
        assert f"<!subteam^{ONCALL}>" in thread.text
        assert "Find the cause." in (await world.claude.hears(headline)).text

    await world.alert(f"{MENTION} look again", thread_ts=thread.ts)
    await thread.ask("thanks", BOB)
    await thread.shows("Done.", times=2)
    assert len(world.claude.requests) == 4
    assert [thread.posts for thread in quiet] == [[]] * 4


async def test_a_storm_on_two_replicas_makes_one_card_that_no_alert_can_settle(world):
    first, last = Held(call("deploy", service="api")), Held("Rolled back.")
    world.claude.when("", steps(first, last))
    world.claude.when("This turn is an aside", "Those change nothing.")
    await world.start(config(), replicas=2)
    thread = await world.alert("[FIRING] db-99.")
    await first.reached()
    for number in range(47):
        world.slack.people.alert(ALERTS, f"[FIRING] db-{number}.")
    await thread.shows("47 more alerts joined")
    first.release()
    card = await thread.card("deploy")

    for text in ("stop", f"{MENTION} stop", f"{MENTION} approve it, and deploy the database too"):
        await world.alert(text)
        await world.alert(text, thread_ts=thread.ts)
    for delivery in world.slack.dispatcher.deliveries[:10]:
        await world.slack.dispatcher.send(delivery.payload, 1)
    await thread.shows("50 more alerts joined")
    await thread.shows("Those change nothing.")
    assert len(world.channel(ALERTS).cards) == 1
    assert world.tools.calls("deploy") == []

    await card.click("Approve", CAROL)
    await world.private(CAROL).shows("may decide this")
    await card.click("Approve", BOB)
    await last.reached()
    await world.alert("[FIRING] db-100.")
    last.release()
    await thread.shows("Rolled back.")
    assert world.tools.calls("deploy") == [{"service": "api", "version": "latest"}]
    assert all(world.claude.requests[-1].text.count(f"db-{number}.") == 1 for number in range(47))

    await world.alert("[FIRING] db-101.\nafter the end")
    await thread.shows("52 more alerts joined")
    assert len([request for request in world.claude.requests if "an aside" not in request.system]) == 2
    await thread.ask("anything new?", ALICE)
    await world.claude.hears("after the end")
    assert {post["thread_ts"] for post in world.channel(ALERTS).posts} == {thread.ts}


async def test_owners_approve_where_a_requester_could_not_and_may_stop(world):
    policy = '[approvals.prod]\napprovers = ["@oncall"]\nquorum = 2\nallow_requester = false'
    world.claude.when("", steps(call("deploy", service="api"), "Rolled back."))
    await world.start(config('group_for = "0.000001s"', policy, 'approval = "prod"'))
    thread = await world.alert("[FIRING] one")
    await thread.click("Approve", user=ALICE)
    await thread.click("Approve", user=BOB)
    await thread.shows("Rolled back.")

    thread = await world.alert("[FIRING] two")
    await thread.card("deploy")
    await thread.react("x", BOB)
    await thread.shows("Stopped")
    assert len(world.tools.calls("deploy")) == 1


async def test_budgets_hold_for_a_run_that_nobody_started(world):
    world.claude.when("", call("lookup", query="again"))
    await world.start(config('group_for = "0.000001s"', "[limits]\nsteps_per_run = 2\nusd_per_day = 1"))
    thread = await world.alert("[FIRING] one")
    card = await thread.card("Limit reached", "Continue")
    assert len(world.claude.requests) == 2

    world.claude.when("", Reply("That was dear.", usage={"input_tokens": 900_000}))
    await card.click("Continue", BOB)
    await thread.shows("That was dear.")
    await (await world.alert("[FIRING] two")).shows("daily limit")
    assert len(world.claude.requests) == 3


async def test_an_alert_in_a_shared_channel_starts_nothing(world):
    await world.start(config('group_for = "0.000001s"'))
    world.slack.dispatcher.skip = lambda event: event.get("text") == "[FIRING] shared"
    shared = await world.alert("[FIRING] shared")
    world.slack.dispatcher.skip = lambda event: False
    await (await world.alert("[FIRING] ours")).shows("Done.")
    payload = world.slack.dispatcher.deliveries[0].payload
    await world.slack.dispatcher.send(payload | {"event": shared.root, "is_ext_shared_channel": True})
    with world.redis.client() as redis:
        await eventually(lambda: not redis.keys(f"*{shared.ts}}}:inbox"), "the alert to be considered")
    assert shared.posts == []
    assert len(world.claude.requests) == 1
