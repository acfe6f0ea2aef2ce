"""`touchline test --history`."""

import json
import re
import time
from pathlib import Path

import pytest

from bot.cases.history import changes_in
from bot.cases.subject import Need, Subject
from bot.config.load import parse_config
from bot.runtime.registry import Registry
from bot.sandbox.claude import Reply
from bot.sandbox.workspace import BOB
from bot.thread.inputs import ThreadId
from bot.tools.builtins import described_builtins
from pipelines import events as e
from pipelines import log
from pipelines.testing import ScriptedModel
from tests.support.claude import call, steps
from tests.support.commands import ONE_AGENT, one_call, store_logs

CONFIG = f"""
askers = ["everyone"]
agents.ops.tools = ["refund", "deploy", "lookup"]
approvals.finance.approvers = ["{BOB}"]
approvals.audit.approvers = ["@oncall"]
tools.lookup = {{ python = "probes:lookup", effect = "read", askers = ["{BOB}"] }}
tools.deploy = {{ python = "probes:deploy", approval = "auto", caps = [{{ max = 0, per = "1h" }}] }}

[tools.refund]
python = "probes:refund"
approval = "finance"
rules = [
  {{ when = {{ cents = {{ minimum = 9000 }} }}, approval = "deny" }},
  {{ when = {{ cents = {{ maximum = 10 }} }}, approval = "auto", max_per_run = 1 }},
  {{ when = {{ cents = {{ maximum = 100 }} }}, approval = "ask" }},
]
"""
THREAD = ThreadId("T1", "C1", "1.000000")


def listed(result):
    """The order, the two rulings and the direction in each row."""
    rows = [re.split(r"  +", line) for line in result.stdout.splitlines() if "{" in line]
    return [(json.loads(row[-1]).get("order"), *row[3:6]) for row in rows]


async def test_the_stored_calls_of_a_real_server_are_put_through_other_rules(world, operator):
    def refund(order, cents):
        return "refund", {"order": order, "cents": cents}

    refused = [refund("huge", 9000), refund("text", "many"), ("lookup", {"query": "x"}), ("deploy", {"service": "api"})]
    small = [refund("first", 10), refund("second", 9)]
    script = [Reply(calls=refused), Reply(calls=small), call("refund", order="large", cents=500), "Finished."]
    world.claude.when("", steps(*script))
    await world.start(CONFIG)
    thread = await world.ask("Refund them")
    await thread.click("Approve", on="second")
    await thread.click("Deny", on="large", user=BOB)
    await thread.shows("Finished.")

    async def under(old, new, code):
        assert old in CONFIG
        world.write("touchline.toml", CONFIG.replace(old, new))
        return await operator("test", "--history", "30d", code=code)

    assert ": 7 judged" in (same := await under("", "", 0)).stdout and listed(same) == []
    assert listed(await under(", max_per_run = 1", "", 1)) == [("second", "ask", "auto", "less")]
    assert listed(await under("9000", "9001", 1)) == [("huge", "deny", "finance", "less")]
    assert listed(await under(f'.approvers = ["{BOB}"]', '.expires = "1h"', 1)) == [
        ("large", "finance", "finance", "less")
    ]
    assert listed(await under('= "finance"', '= "audit"', 0)) == [("large", "finance", "audit", "others")]
    assert listed(await under('approval = "ask"', 'approval = "deny"', 0)) == [("second", "ask", "deny", "more")]
    assert [each["order"] for each in world.tools.calls("refund")] == ["first", "second"]


async def test_only_the_period_counts_and_a_damaged_log_is_no_clean_record(world, operator):
    now = time.time()
    logs = {
        ThreadId("T1", "C1", "1.000001"): one_call(now - 40 * 86400, {"service": "old"}),
        ThreadId("T1", "C1", "1.000002"): one_call(now, {"service": "new\x1b[2J"}),
        ThreadId("T1", "C1", "1.000003"): b'{"id":"x","format":2,"events":[["ToolStartEvent",{}]]}',
    }
    await store_logs(world.redis.url, logs)
    world.write("touchline.toml", ONE_AGENT)

    result = await operator("test", "--history", "30d", code=1)

    assert "deploy: 1 from auto to ask (more)" in result.stdout and '"old"' not in result.stdout
    assert "\x1b" not in result.stdout and "T1:C1:1.000003 cannot be read" in result.stderr
    world.write("touchline.toml", ONE_AGENT.replace('"deploy"', '"ship"').replace("tools.deploy", "tools.ship"))
    assert "no tool deploy. If it was renamed" in (await operator("test", "--history", "30d", code=1)).stderr
    assert "an age such as" in (await operator("test", "--history", "30", code=2)).stderr


def changes(settings, events):
    return [(each.was, each.now, each.needed, each.needs) for each in replayed(settings, events)]


def replayed(settings, events):
    text = f"""
        askers = ["everyone"]
        approvals.prod.approvers = ["@oncall"]
        tools.lookup = {{ command = ["echo", "{{query}}"], effect = "read" }}
        [tools.deploy]
        command = ["echo", "{{service}}", "{{version}}"]
        args.version = {{ type = "string", default = "latest" }}
        {settings}
    """
    config = parse_config(text, Path())
    model = ScriptedModel()
    registry = Registry(config, Path(), model=lambda _: model, builtins=described_builtins("UTC"), credentials=[])
    return changes_in(THREAD, events, Subject(config, registry, unlisted=set()), since=0).changes


@pytest.fixture
def format_1():
    """A thread that release 0.1.0 stored, in which `deploy` waits for a policy's approvers."""
    stored = json.loads((Path(__file__).parents[1] / "fixtures/threads/format-1.json").read_text())
    [records] = [kept["value"] for key, kept in stored["keys"].items() if key.endswith(":log")]
    return [event for record in records for event in log.decode(record.encode())]


def test_the_rulings_of_format_1_are_inferred_from_its_cards(format_1):
    assert changes('approval = "prod"', format_1) == []
    assert changes("", format_1) == [("a policy", "ask", Need.POLICY, Need.REQUESTER)]

    [terms] = [event.terms for event in format_1 if event.stored_as == "TermsSet"]
    terms.approvers = ["U0ALICE001"]
    assert changes("", format_1) == []
    assert [each.change for each in replayed('approval = "prod"', format_1)] == ["unknown"]
    for approver, expected in [("U0ALICE001", []), (BOB, ["more"])]:
        settings = f'approval = "one"\n[approvals.one]\napprovers = ["{approver}"]'
        assert [each.change for each in replayed(settings, format_1)] == expected
    assert changes('approval = "auto"', format_1) == [("ask", "auto", Need.REQUESTER, Need.NOBODY)]


@pytest.mark.parametrize("ruling", ["", "strict", "another"])
@pytest.mark.parametrize(
    ("old", "new", "change", "loosened"),
    [
        ("", "", None, []),
        ("quorum = 2", "quorum = 1", "less", ["quorum 1"]),
        ("false", "true", "less", ["allow_requester"]),
        ('"@oncall"', '"everyone"', "less", ["everyone"]),
        (BOB, "U0CAROL001", "others", []),
        ('"@oncall"', '"@oncall", "@interns"', "others", []),
    ],
)
def test_a_policy_is_held_against_the_terms_of_the_stored_card(format_1, ruling, old, new, change, loosened):
    [asked] = [event for event in format_1 if isinstance(event, e.RequireUserConfirmEvent)]
    [terms] = [event.terms for event in format_1 if event.stored_as == "TermsSet"]
    asked.ruling = ruling
    terms.approvers = ["S0ONCALL01", BOB]
    terms.quorum = 2
    terms.barred = ["U0ALICE001"]
    policy = f'[approvals.strict]\napprovers = ["@oncall", "{BOB}"]\nquorum = 2\nallow_requester = false'
    if ruling == "another":
        change = change or "others"

    found = replayed(f'approval = "strict"\n{policy.replace(old, new)}', format_1)

    assert [(each.change, each.loosened) for each in found] == ([(change, loosened)] if change else [])


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        ("The configuration forbids this call to deploy.", [("deny", "ask", Need.REFUSAL, Need.REQUESTER)]),
        ("Someone who asked for this may not use deploy.", []),
    ],
)
def test_a_denial_of_format_1_counts_only_if_a_rule_gave_it(reason, expected):
    content = f"This call did not run: approval was denied. {reason}"
    denial = e.ToolResultEvent(reply_id="r1", call_id="c1", status="denied", content=content)
    assert changes("", [*one_call(1, {"service": "db"})[:-1], denial]) == expected


def test_an_edited_call_is_judged_as_proposed_and_as_edited():
    *events, start = one_call(1, {"service": "db"})
    edited = start.tool_call.model_copy(update={"input": {"service": "api"}})
    events.append(e.RequireUserConfirmEvent(reply_id="r1", tool_calls=[start.tool_call], ruling="prod"))
    events.append(e.RequireUserConfirmEvent(reply_id="r1", tool_calls=[edited], ruling="ask"))
    events.append(e.ToolStartEvent(reply_id="r1", tool_call=edited))
    assert [change[:2] for change in changes('approval = "auto"', events)] == [
        ("prod", "auto"),
        ("ask", "auto"),
    ]
