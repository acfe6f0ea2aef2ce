"""Where a preview, an edit and a cap meet, and what the audit and the transcript then say."""

import asyncio
from zoneinfo import ZoneInfo

import pytest

from bot.cli.audit import audit_row
from bot.reports.audit import trails
from bot.reports.transcript import transcript
from bot.thread.state import ThreadState
from pipelines import log, tool
from pipelines.testing import call
from pipelines.tools.base import ToolError
from tests.support.conversation import THREAD, A, B, Conversation, tell_team


class Shop(Conversation):
    """Refunds have a preview, which shows `paid`."""

    def __init__(self, *turns, ledger=None, **refund):
        self.paid = "paid 900"

        async def order(order: str):
            if not self.paid:
                raise ToolError("The shop is down.")
            return f"{order}: {self.paid}"

        tools = {"refund": {"preview": "order"} | refund}
        super().__init__(*turns, real=tool(order, effect="read"), ledger=ledger, tools=tools)

    @property
    def events(self):
        return [event for record in self.records for event in log.decode(record)]

    def audit(self, *columns):
        rows = [audit_row(trail, THREAD, ZoneInfo("UTC")) for trail in trails(self.events)]
        return [tuple(row[column] for column in columns) for row in rows]

    def assert_story(self, *expected):
        """These steps are in the transcript, in this order."""
        steps = iter((step[0], step[1]) for step in map(fields, transcript(self.events, ThreadState())))
        for wanted in expected:
            assert wanted in steps


def fields(step):
    return step.headline, step.detail


async def test_a_call_that_an_edit_brought_under_a_cap_is_counted_though_its_old_approval_is_outdated(ledger):
    caps = [{"sum": "cents", "max": 500, "per": "1h", "over": "ask"}]
    thread = Shop(call("refund", cents=900), call("refund", cents=400), ledger=ledger, approval="auto", caps=caps)
    await thread.say(A)
    thread.paid = "paid 300"
    await thread.click(A)
    assert thread.card.preview_has_changed
    await thread.click(A, "edit", arguments={"cents": 300})
    assert thread.ran == [300]
    assert [(use.left, use.passes) for use in thread.card.caps] == [(200, True)]


async def test_a_call_that_has_been_started_cannot_be_edited():
    thread = Shop(call("refund", cents=900))
    await thread.say(A)
    thread.may_finish.clear()
    await thread.click(A)
    await thread.restart()
    thread.paid = "paid 0"
    await thread.click(A, "again")
    assert thread.card.preview_has_changed
    assert "started before" in await thread.click(A, "edit", arguments={"cents": 1})
    assert thread.audit("arguments", "starts") == [({"cents": 900, "order": "o1"}, 1)]


@pytest.mark.parametrize(("has_aside", "ran", "asked_again"), [(False, [1, 2, 3, 4], 0), (True, [1], 3)])
async def test_a_running_batch_is_rechecked_only_after_a_wait_for_a_person(has_aside, ran, asked_again):
    thread = Shop([call("refund", cents=cents) for cents in (1, 2, 3, 4)])
    await thread.say(A)
    thread.may_finish.clear()
    await thread.click(A, card=thread.card.batch)
    thread.paid = "paid 899"
    if has_aside:
        await thread.say(A, "how is it going?")
        await thread.aside_says("The first is running.")
    thread.may_finish.set()
    await thread.settle()
    assert (thread.ran, [card.preview_has_changed for card in thread.cards]) == (ran, [True] * asked_again)
    assert len({card.post for card in thread.cards}) == bool(asked_again)


async def test_a_write_whose_start_is_being_stored_still_waits_for_an_aside_and_is_rechecked():
    thread = Shop([call("refund", cents=1), call("refund", cents=2)])
    await thread.say(A)
    is_stored = asyncio.Event()
    thread.stored = lambda durably: is_stored.wait()
    await thread.click(A)
    assert thread.state.run.calls[0].stage == "running"
    await thread.say(A, "wait, was it paid?")
    is_stored.set()
    await thread.settle()
    thread.paid = "paid 0"
    await thread.aside_says("No.")
    assert (thread.ran, [card.preview_has_changed for card in thread.cards]) == ([], [False, True])


async def test_the_audit_has_the_preview_that_was_approved_and_the_transcript_has_each_one():
    thread = Shop(call("refund", cents=900, note_for_approver="Charged twice."))
    await thread.say(A)
    assert thread.audit("status", "preview") == [("waiting", "o1: paid 900")]
    thread.paid = "paid 950"
    await thread.click(A)
    await thread.click(A)
    found = thread.audit("tool", "starts", "approved_by", "preview", "note_for_approver", "arguments")
    assert found == [("refund", 1, [A], "o1: paid 950", "Charged twice.", {"cents": 900, "order": "o1"})]
    thread.assert_story(("refund is previewed", "o1: paid 900"), ("the preview of refund has changed", "o1: paid 950"))


async def test_the_audit_says_that_a_preview_failed_and_an_automatic_call_has_none():
    rules = [{"when": {"cents": {"maximum": 5}}, "approval": "auto"}]
    thread = Shop([call("refund", cents=5), call("refund", cents=900)], rules=rules)
    thread.paid = ""
    await thread.say(A)
    await thread.click(A)
    assert thread.audit("status", "preview") == [("ok", None), ("ok", "The preview failed: The shop is down.")]
    thread.assert_story(("refund has a preview that fails", "The shop is down."))


async def test_an_asides_reads_are_audited_under_its_author_and_the_transcript_says_how_it_ended():
    thread = Shop(call("refund", cents=900))
    await thread.say(A)
    await thread.say(B, "was it paid?")
    await thread.aside_says([call("order", order="o2"), call("refund", cents=1)])
    await thread.aside_says("Yes.")
    await thread.say(A, "never mind")
    await thread.aside_says(tell_team(withdraw=True))

    assert thread.audit("tool", "asked_by", "agent", "starts", "status") == [
        ("refund", A, "ops", 0, "withdrawn"),
        ("order", B, "ops (aside)", 1, "ok"),
    ]
    assert [trail.call.name for trail in trails(thread.events) if B in trail.people] == ["order"]
    thread.assert_story(
        (f"{B} starts an aside", "was it paid?"),
        ("ops uses order in the aside: ok", "o2: paid 900"),
        ("the aside ends: answered", "Yes."),
        (f"{A} starts an aside", "never mind"),
        ("the aside ends: told", ""),
    )
