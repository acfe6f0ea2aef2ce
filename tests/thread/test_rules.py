from decimal import Decimal

import pytest

from bot.config.conditions import Condition
from bot.sandbox.pretend import pretending
from pipelines import Tool, tool
from pipelines.testing import call
from tests.support.conversation import A, B, Conversation

ANYTHING = Tool(name="act", schema={"properties": {"x": {}}}, approval="ask")


async def ruled(real, when, approval, **arguments):
    """A thread in which A has asked for one call. Calls that the rule does not match go to B."""
    settings = {"approval": "finance", "rules": [{"when": when, "approval": approval}]}
    turn = call(real.name, **arguments)
    thread = Conversation(turn, real=real, tools={real.name: settings}, approvals={"finance": {"approvers": [B]}})
    await thread.say(A)
    return thread


def approvers(thread):
    return [card.terms.approvers for card in thread.cards]


@pytest.mark.parametrize(("cents", "approver"), [([100], A), (["100"], A), (["9999999"], B)])
async def test_a_rule_on_a_list_sees_quoted_numbers_as_numbers(cents, approver):
    @tool
    def refund(cents: list[int]): ...

    thread = await ruled(refund, {"cents": {"items": {"maximum": 4999}}}, "ask", cents=cents)
    assert approvers(thread) == [[approver]]


@pytest.mark.parametrize("wrap", [lambda real: real, lambda real: pretending(real, None)], ids=["real", "sandbox"])
@pytest.mark.parametrize(("amount", "approver"), [("9.50", A), (49.99, A), ("100", B), ("49.990000000000000001", B)])
async def test_decimals_compare_as_numbers(wrap, amount, approver):
    @tool
    def pay(amount: Decimal): ...

    thread = await ruled(wrap(pay), {"amount": {"maximum": 49.99}}, "ask", amount=amount)
    assert approvers(thread) == [[approver]]


@pytest.mark.parametrize("approval", ["auto", "deny", "ask"])
@pytest.mark.parametrize(
    ("condition", "value", "told"),
    [
        ({"maximum": 0}, "0", "Send a number"),
        ({"maximum": 0}, True, "Send a number"),
        ({"not": {"minimum": 1}}, "0", "Send a number"),
        ({"items": {"maximum": 5}}, [1, "9"], "x.1: a rule cannot"),
        ({"contains": {"minimum": 5}}, ["9"], "Send a number"),
        ({"properties": {"n": {"maximum": 5}}}, {"n": None}, "x.n: a rule cannot"),
        ({"items": {"maximum": 5}}, 9, "Send an array"),
        ({"pattern": "^prod"}, ["prod"], "Send a string"),
        ({"const": True}, "true", "Send a boolean"),
        ({"enum": ["all", 0]}, "0", "Send a number"),
        ({"anyOf": [{"maximum": 0}, {"minimum": 9}]}, "0", "Send a number"),
        ({"if": {"maximum": 0}, "then": False}, "0", "Send a number"),
    ],
)
async def test_a_rule_that_cannot_be_applied_refuses_the_call_and_names_the_type(condition, value, told, approval):
    thread = await ruled(ANYTHING, {"x": condition}, approval, x=value)
    assert thread.cards == []
    assert told in thread.told


@pytest.mark.parametrize(
    ("condition", "value", "approver"),
    [
        ({"anyOf": [{"const": "all"}, {"maximum": 5}]}, "all", A),
        ({"anyOf": [{"const": "all"}, {"maximum": 5}]}, 6, B),
        ({"maximum": 5}, None, B),  # null stands for an optional argument that is left out
        ({"multipleOf": 0.01}, 0.07, A),
    ],
)
async def test_a_rule_may_provide_for_several_types(condition, value, approver):
    assert approvers(await ruled(ANYTHING, {"x": condition}, "ask", x=value)) == [[approver]]


async def test_an_mcp_tool_whose_rule_has_a_typo_is_refused():
    settings = {"approval": "auto", "rules": [{"when": {"cent": {"minimum": 9}}, "approval": "deny"}]}
    mcp = {"shop": {"tools": {"refund": settings}}}
    thread = Conversation(call("shop__refund", cents=10), tool="shop.refund", mcp=mcp)
    await thread.say(A)
    assert thread.ran == []
    assert "did you mean" in thread.told


async def test_a_cap_on_a_rule_tests_each_call_only_a_few_times(monkeypatch):
    tested = []
    is_met_by = Condition.is_met_by
    monkeypatch.setattr(Condition, "is_met_by", lambda self, value: tested.append(value) or is_met_by(self, value))
    rules = [{"when": {"cents": {"minimum": 0}}, "approval": "auto", "max_per_run": 3}]
    calls = [call("refund", cents=cents) for cents in range(1000)]
    thread = Conversation(calls, tools={"refund": {"approval": "deny", "rules": rules}})
    await thread.say(A)
    assert thread.ran == [0, 1, 2]
    assert len(tested) < 10 * len(calls)
