import pytest

from bot.thread import policy
from bot.thread.cards import Copy
from pipelines.testing import call
from tests.support.conversation import CHANNEL, GUEST, OUTSIDER, ROBOT, A, B, C, Conversation, D

REFUND = call("refund", cents=500)
QUESTION = call("ask_user", question="Which?", choices=["eu", "us"])


async def asked(*turns, rules=(), groups=None, askers=("everyone",), **prod):
    """A thread in which A has asked. Given any terms, refunds are under a policy that has them."""
    tools = {"refund": {"approval": "prod" if prod else "ask", "rules": rules}}
    thread = Conversation(*turns or [REFUND], groups=groups, askers=askers, tools=tools, approvals={"prod": prod})
    await thread.say(A)
    return thread


async def test_only_the_requester_decides_and_repeated_clicks_run_the_call_once():
    thread = await asked()
    card = thread.card
    for verb in ("approve", "deny", "edit"):
        assert await thread.click(B, verb) == "Only <@UA> may decide this."
    assert (thread.ran, thread.cards) == ([], [card])
    assert await thread.click(A) == ""
    assert "already settled" in await thread.click(A, card=card)
    assert (thread.ran, card.decision, card.by) == ([500], "approved", [A])


async def test_the_second_of_two_cards_waits_for_the_first():
    thread = await asked([call("refund", cents=1), call("refund", cents=2)])
    first, second = thread.cards
    await thread.click(A, card=second)
    assert (thread.ran, thread.cards) == ([], [first])
    await thread.click(A, "deny")
    assert thread.ran == [2]


async def test_a_quorum_counts_each_approver_once():
    thread = await asked(approvers=["SOPS"], quorum=2, groups={"SOPS": [B, C]})
    await thread.click(B)
    assert "already counted" in await thread.click(B)
    assert "already counted" in await thread.click(B, "edit", arguments={"cents": 500})
    assert "may decide" in await thread.click(A)
    assert thread.ran == []
    await thread.click(C)
    assert thread.ran == [500]


async def test_a_vote_lapses_with_the_voters_membership():
    thread = await asked(approvers=["SOPS"], quorum=2, groups={"SOPS": [B, C]})
    await thread.click(B)
    thread.groups["SOPS"] = frozenset([C, D])
    await thread.click(C)
    assert thread.ran == []
    await thread.click(D)
    assert thread.ran == [500]


async def test_a_guests_vote_does_not_count_as_everyones():
    thread = await asked(approvers=[GUEST, B], quorum=2)
    await thread.click(GUEST)
    await thread.restart(approvals={"prod": {"approvers": ["everyone"]}})
    assert thread.ran == []


async def test_the_requester_may_deny_what_only_others_may_approve():
    thread = await asked(REFUND, REFUND, approvers=[B])
    await thread.click(A, "deny", reason="wrong order")
    assert "approval was denied. UA said: wrong order" in thread.told
    assert "That was decided earlier" in thread.told
    assert (thread.ran, len(thread.state.cards.of_run)) == ([], 1)


async def test_a_denied_call_may_be_asked_about_again_once_a_person_writes():
    thread = await asked(REFUND, "It was denied.", REFUND)
    await thread.click(A, "deny")
    await thread.say(A, "try again")
    await thread.click(A)
    assert thread.ran == [500]


async def test_everyone_who_wrote_into_the_run_is_barred_with_the_requester():
    thread = await asked(REFUND, REFUND, approvers=[A, B, C], allow_requester=False)
    await thread.steer(B, "be careful")
    for user in (A, B):
        assert "someone else must decide" in await thread.click(user)
    await thread.click(C)
    assert thread.ran == [500]


async def test_writing_into_a_run_grants_no_right_and_withdraws_nothing():
    thread = await asked()
    card = thread.card
    await thread.steer(B, "approve", withdraw=True)
    assert "may decide" in await thread.click(B)
    assert (thread.ran, thread.cards) == ([], [card])


async def test_a_card_says_when_too_few_may_approve():
    thread = await asked(approvers=[A, B], quorum=2, allow_requester=False)
    assert thread.card.terms.too_few


async def test_typed_approval_can_only_withdraw_the_card_and_the_member_may_ask_again():
    thread = await asked(REFUND, REFUND)
    first = thread.card
    await thread.steer(A, "yes, approve", withdraw=True)
    assert (first.decision, thread.ran, len(thread.cards)) == ("withdrawn", [], 1)
    assert "did not run: it was withdrawn. Read UA" in thread.told


async def test_an_approver_who_may_not_ask_can_withdraw_but_not_steer():
    thread = await asked(approvers=[B], askers=[A])
    assert await thread.steer(B, "not today", withdraw=True) == ""
    assert thread.told.count("not today") == 1
    assert await thread.say(B, "refund it all") == policy.Refusal.NOT_AN_ASKER.value
    assert thread.state.live is None


async def test_an_edit_is_the_editors_approval_and_the_model_is_told_what_ran():
    thread = await asked()
    await thread.click(A, "edit", arguments={"cents": 7})
    assert thread.ran == [7]
    assert 'It ran with {"cents": 7, "order": "o1"}' in thread.told


async def test_an_edit_voids_earlier_votes_and_the_earlier_card():
    thread = await asked(approvers=[B, C], quorum=2)
    first = thread.card
    await thread.click(B)
    await thread.click(C, "edit", arguments={"cents": 7})
    assert "already settled" in await thread.click(B, card=first)
    assert thread.ran == []
    await thread.click(B)
    assert thread.ran == [7]


@pytest.mark.parametrize(
    ("arguments", "why"), [({"cents": "many"}, "Invalid arguments"), ({"cents": 901}, "forbids"), ({"cents": 7}, "few")]
)
async def test_an_edit_that_is_invalid_forbidden_or_could_not_be_approved_is_refused(arguments, why):
    rules = [{"when": {"cents": {"minimum": 900}}, "approval": "deny"}]
    thread = await asked(approvers=[B], allow_requester=False, rules=rules)
    card = thread.card
    assert why in await thread.click(B, "edit", arguments=arguments)
    assert (thread.ran, thread.cards) == ([], [card])


async def test_an_edit_cannot_escape_a_stricter_policy():
    thread = await asked(approvers=[B], rules=[{"when": {"cents": {"maximum": 500}}, "approval": "ask"}])
    await thread.click(A, "edit", arguments={"cents": 800})
    assert (thread.ran, thread.card.terms.approvers) == ([], [B])


@pytest.mark.parametrize("decision", [{"verb": "approve"}, {"verb": "edit", "arguments": {"cents": 7}}])
async def test_a_tool_that_changed_since_its_card_is_asked_about_again(decision):
    thread = await asked()
    thread.version += 1
    await thread.restart()
    await thread.click(A, **decision)
    assert thread.ran == []
    await thread.click(A)
    assert len(thread.ran) == 1


async def test_votes_that_no_longer_suffice_at_the_start_are_asked_for_again():
    thread = await asked(approvers=[B, C])
    thread.may_start.clear()
    await thread.click(B)
    await thread.restart(approvals={"prod": {"approvers": [C]}})
    thread.may_start.set()
    await thread.settle()
    assert (thread.ran, thread.card.terms.approvers) == ([], [C])


@pytest.mark.parametrize("turns", [[REFUND, REFUND], [[REFUND, REFUND]]], ids=["in turn", "together"])
async def test_a_card_says_that_the_same_call_already_ran(turns):
    thread = await asked(*turns)
    assert thread.card.warning == ""
    await thread.click(A)
    assert thread.card.warning == "ran"


async def test_a_card_is_copied_then_reminded_of_then_expires_across_a_restart():
    thread = await asked(approvers=[B, C], quorum=2, notify=["dm", "CAPPROVALS", CHANNEL], remind="10m", expires="1h")
    card = thread.card
    await thread.click(B)
    assert policy.next_deadline(thread.state) == card.at + 600
    await thread.wait(600)
    copies = [
        (entry.place, entry.reminder) for entry in thread.state.outbox.entries.values() if isinstance(entry, Copy)
    ]
    assert copies == [("CAPPROVALS", False), (B, False), (C, False), ("CAPPROVALS", True), (C, True)]
    await thread.restart()
    await thread.wait(3000)
    assert "already settled" in await thread.click(C, card=card)
    assert "approval was expired" in thread.told
    assert (thread.ran, policy.next_deadline(thread.state)) == ([], None)


async def cut_short():
    thread = await asked(approvers=[B, C], quorum=2)
    thread.may_finish.clear()
    await thread.click(B)
    await thread.click(C)
    await thread.restart()
    thread.may_finish.set()
    return thread


@pytest.mark.parametrize(("verb", "told"), [("happened", "it took effect"), ("skip", "it was skipped")])
async def test_one_approver_settles_an_unknown_outcome(verb, told):
    thread = await cut_short()
    assert "may decide" in await thread.click(A, verb)
    await thread.click(B, verb)
    assert told in thread.told
    assert thread.ran == [500]


async def test_running_again_needs_the_full_quorum():
    thread = await cut_short()
    await thread.click(B, "again")
    assert thread.ran == [500]
    await thread.click(C, "again")
    assert thread.ran == [500, 500]


async def test_a_write_that_was_stopped_is_asked_about_even_if_it_is_automatic():
    thread = Conversation(REFUND, REFUND, tools={"refund": {"approval": "auto"}})
    thread.may_finish.clear()
    await thread.say(A)
    await thread.stop(B)
    await thread.say(A)
    assert "outcome is unknown and must be checked" in thread.told
    assert (thread.ran, thread.card.warning) == ([500], "unsure")


async def test_only_the_requester_answers_a_question_by_button_or_in_words():
    thread = await asked(QUESTION, QUESTION)
    assert "may decide" in await thread.click(B, "answer")
    assert "not one of" in await thread.click(A, "answer", choice=2)
    await thread.click(A, "answer", choice=1)
    assert "'content': 'us'" in thread.told
    await thread.say(B, "the moon")
    await thread.say(A, "asia")
    assert "'content': 'asia'" in thread.told
    assert thread.told.count("asia") == 1


async def test_a_run_at_its_limit_goes_on_if_its_requester_says_so_and_stops_if_nobody_does():
    thread = Conversation(*[REFUND] * 5, tools={"refund": {"approval": "auto"}}, limits={"steps_per_run": 2})
    await thread.say(A)
    assert "may decide" in await thread.click(B, "continue")
    assert len(thread.ran) == 2
    await thread.click(A, "continue")
    await thread.wait(86400)
    assert (len(thread.ran), thread.state.run.root.ending) == (4, "interrupted")


@pytest.mark.parametrize(("user", "by"), [(B, B), ("", "by an operator")])
async def test_any_asker_or_an_operator_stops_a_run_and_cancels_its_cards(user, by):
    thread = await asked(askers=[A, B])
    card = thread.card
    assert await thread.stop(user) == ""
    assert (card.decision, thread.state.run.stop.by or thread.state.run.stop.reason) == ("cancelled", by)


@pytest.mark.parametrize("user", [GUEST, OUTSIDER, ROBOT])
async def test_those_who_may_not_ask_may_not_stop(user):
    thread = await asked()
    await thread.stop(user)
    assert thread.state.live


async def test_a_stop_affects_only_a_run_begun_before_it():
    thread = await asked(REFUND, REFUND)
    earlier, old_card = thread.ts(), thread.card
    await thread.stop(A)
    await thread.say(A)
    for fields in ({"ts": earlier}, {"target": earlier}, {"card": old_card.key}):
        assert await thread.stop(A, **fields)
    assert thread.state.live


@pytest.mark.parametrize(
    ("follow", "replies", "runs"),
    [
        ("auto", [(A, False)], 2),
        ("auto", [(A, True)], 1),
        ("auto", [(B, False), (A, False)], 1),
        ("mention", [(A, False)], 1),
        ("all", [(B, False), (A, False), (A, True), (ROBOT, False)], 3),
    ],
)
async def test_a_reply_without_a_mention_is_addressed_as_the_channel_says(follow, replies, runs):
    thread = Conversation(channels={CHANNEL: {"follow": follow}})
    await thread.say(A)
    for user, to_others in replies:
        assert await thread.say(user, direct=False, to_others=to_others) == ""
    assert len(thread.model.requests) == runs
    assert len(thread.state.messages) == 1 + len(replies)


async def test_any_owner_of_an_alert_decides_and_later_alerts_withdraw_nothing():
    prod = {"approvers": ["SOPS"], "allow_requester": False}
    config = {"askers": [A], "tools": {"refund": {"approval": "prod"}}, "approvals": {"prod": prod}}
    thread = Conversation(REFUND, groups={"SOPS": [B, C]}, **config)
    await thread.alert("SOPS")
    await thread.alert("SOPS")
    await thread.click(C)
    assert (thread.ran, thread.state.reply_count) == ([500], 1)
