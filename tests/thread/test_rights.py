import pytest

from bot.thread.policy import Refusal
from pipelines.testing import call
from tests.support.conversation import CHANNEL, GUEST, OUTSIDER, ROBOT, A, B, C, Conversation

REFUND = call("refund", cents=500)


@pytest.mark.parametrize(
    ("config", "allowed"),
    [
        ({}, {A, B}),
        ({"askers": []}, set()),
        ({"askers": [A, GUEST, OUTSIDER, ROBOT]}, {A, GUEST}),
        ({"askers": ["SOPS", "SUNKNOWN"]}, {B, GUEST}),
        ({"channels": {CHANNEL: {"askers": ["SOPS"]}}}, {B}),
        ({"askers": [A], "channels": {CHANNEL: {"askers": ["everyone"]}}}, {A}),
    ],
)
async def test_who_may_ask(config, allowed):
    for user in (A, B, GUEST, OUTSIDER, ROBOT):
        thread = Conversation(groups={"SOPS": [B, GUEST]}, **config)
        told = await thread.say(user)
        assert bool(thread.records) == (user in allowed)
        assert told == ("" if user in (*allowed, ROBOT) else Refusal.NOT_AN_ASKER.value)


async def test_a_shared_channel_must_be_listed_and_even_then_outsiders_may_not_ask():
    assert await Conversation().say(A, shared=True) == Refusal.SHARED.value
    thread = Conversation(channels={CHANNEL: {"external": True}})
    assert await thread.say(OUTSIDER, shared=True) == Refusal.NOT_AN_ASKER.value
    assert await thread.say(A, shared=True) == ""


def fate(thread):
    return "ran" if thread.ran else "asked" if thread.cards else "refused"


@pytest.mark.parametrize(
    ("when", "arguments", "expected"),
    [
        ({"cents": {"maximum": 5}}, {"cents": 5}, "ran"),
        ({"cents": {"maximum": 5}}, {"cents": 6}, "asked"),
        ({"cents": {"maximum": 1000}}, {"cents": 900}, "refused"),  # the first match wins
        ({"order": {"maximum": 5}}, {"cents": 1, "order": "99999"}, "refused"),
        ({"order": {"const": "o1"}}, {"cents": 1}, "ran"),  # by its default
        ({"absent": {}}, {"cents": 1}, "asked"),
        ({"order": {"pattern": "^test$"}}, {"cents": 1, "order": "test"}, "ran"),
        ({"order": {"pattern": "^test$"}}, {"cents": 1, "order": "test\n"}, "asked"),
    ],
)
async def test_rules_decide_by_argument(when, arguments, expected):
    rules = [{"when": {"cents": {"minimum": 900}}, "approval": "deny"}, {"when": when, "approval": "auto"}]
    thread = Conversation(call("refund", **arguments), tools={"refund": {"rules": rules}})
    await thread.say(A)
    assert fate(thread) == expected


async def test_a_rule_is_skipped_past_its_uses_in_one_run():
    small = [call("refund", cents=cents) for cents in (1, 2, 3)]
    rules = [{"when": {"cents": {"maximum": 5}}, "approval": "auto", "max_per_run": 1}]
    thread = Conversation(small[:2], "Done.", small[2], tools={"refund": {"rules": rules}})
    await thread.say(A)
    await thread.click(A, "deny")
    await thread.say(A)
    assert thread.ran == [1, 3]


@pytest.mark.parametrize(("approval", "expected"), [("auto", "ran"), ("deny", "refused"), (None, "asked")])
async def test_settings_apply_to_a_tool_that_the_model_knows_by_another_name(approval, expected):
    mcp = {"shop": {"tools": {"ref*": {"approval": approval}}}}
    thread = Conversation(call("shop__refund", cents=1), tool="shop.refund", mcp=mcp)
    await thread.say(A)
    assert fate(thread) == expected


@pytest.mark.parametrize(
    ("askers", "user", "expected"),
    [(["SOPS"], B, "ran"), (["SOPS"], A, "refused"), (["everyone"], A, "ran"), (["everyone"], GUEST, "refused")],
)
async def test_a_tool_narrows_who_may_ask(askers, user, expected):
    tools = {"refund": {"approval": "auto", "askers": askers}}
    thread = Conversation(REFUND, askers=["everyone", GUEST], tools=tools, groups={"SOPS": [B]})
    await thread.say(user)
    assert fate(thread) == expected


async def test_steering_a_run_does_not_borrow_the_requesters_tools():
    thread = Conversation(REFUND, tools={"refund": {"askers": [A]}})
    await thread.say(A)
    await thread.steer(B)
    await thread.click(A)
    assert thread.ran == []
    assert "may not use refund" in thread.told


@pytest.mark.parametrize(("owners", "expected"), [([B], "ran"), ([B, C], "refused"), ([], "refused")])
async def test_an_alert_may_use_a_narrowed_tool_only_if_all_its_owners_may(owners, expected):
    thread = Conversation(REFUND, tools={"refund": {"approval": "auto", "askers": [B]}}, groups={"SOPS": owners})
    await thread.alert("SOPS")
    assert fate(thread) == expected
