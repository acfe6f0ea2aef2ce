"""`note_for_approver` is for the card alone."""

import pytest

from bot.config.schema import ToolSettings
from bot.thread.agent_notes import offer_note
from pipelines import tool
from pipelines.testing import call
from tests.support.conversation import A, Conversation


def noted(note, cents=500):
    return call("refund", cents=cents, note_for_approver=note)


def probe(**fields):
    def lookup(query: str): ...

    return tool(lookup, **fields)


@pytest.mark.parametrize(
    ("effect", "settings", "is_offered"),
    [
        ("write", {}, True),
        ("read", {}, False),
        ("read", {"approval": "prod"}, True),
        ("write", {"approval": "auto"}, False),
        ("write", {"approval": "deny", "rules": [{"when": {}, "approval": "auto"}]}, False),
        ("write", {"approval": "auto", "rules": [{"when": {}, "approval": "ask"}]}, True),
        ("write", {"approval": "auto", "caps": [{"max": 1, "per": "1h"}]}, False),
        ("write", {"approval": "auto", "caps": [{"max": 1, "per": "1h", "over": "ask"}]}, True),
    ],
)
def test_it_is_offered_where_a_person_may_be_asked_and_changes_nothing_else(effect, settings, is_offered):
    plain = probe(effect=effect)
    offered = offer_note(plain, ToolSettings(**settings))
    schema = offered.spec["input_schema"]
    assert ("note_for_approver" in schema["properties"], schema["required"]) == (is_offered, ["query"])
    assert (offered.definition, offered.schema) == (plain.definition, plain.schema)
    assert list(plain.spec["input_schema"]["properties"]) == ["query"]


async def test_the_card_has_it_after_a_restart_and_the_tool_does_not():
    given = []

    @tool
    async def pay(cents: int):
        given.append(cents)

    thread = Conversation(call("pay", cents=5, note_for_approver=" Charged twice. "), real=pay)
    await thread.say(A)
    await thread.restart()
    assert (thread.card.agent_note, thread.card.arguments) == ("Charged twice.", {"cents": 5})
    await thread.click(A)
    assert given == [5]
    assert "It ran with" not in thread.told
    assert "Charged twice." in thread.told  # the model's own turn is sent back as it was written


async def test_no_rule_sees_it():
    rules = [{"when": {"note_for_approver": {}}, "approval": "auto"}]
    thread = Conversation(noted("Trust me."), tools={"refund": {"rules": rules}})
    await thread.say(A)
    assert (thread.ran, len(thread.cards)) == ([], 1)


async def test_another_note_does_not_make_a_denied_call_a_new_one():
    thread = Conversation(noted("Please."), noted("It is urgent."), call("refund", cents=500))
    await thread.say(A)
    await thread.click(A, "deny")
    assert (thread.ran, thread.cards, thread.told.count("That was decided earlier")) == ([], [], 2)


async def test_another_note_does_not_hide_that_the_same_call_has_run():
    thread = Conversation(noted("First."), noted("Second."))
    await thread.say(A)
    await thread.click(A)
    assert (thread.card.warning, thread.card.agent_note) == ("ran", "Second.")


@pytest.mark.parametrize("note", ["Small.", 5, None, {"cents": 1}])
async def test_an_automatic_call_runs_without_it_whatever_it_is(note):
    thread = Conversation(noted(note), tools={"refund": {"approval": "auto"}})
    await thread.say(A)
    assert (thread.ran, thread.state.run.calls[0].arguments) == ([500], {"cents": 500, "order": "o1"})


async def test_an_edit_drops_it_and_cannot_add_one():
    thread = Conversation(
        noted("Five dollars."),
        tools={"refund": {"approval": "two"}},
        approvals={"two": {"quorum": 2, "approvers": ["everyone"]}},
    )
    await thread.say(A)
    assert "not applied" in await thread.click(A, "edit", arguments={"cents": 7, "note_for_approver": "Mine."})
    await thread.click(A, "edit", arguments={"cents": 7})
    assert (thread.card.arguments["cents"], thread.card.agent_note) == (7, "")
