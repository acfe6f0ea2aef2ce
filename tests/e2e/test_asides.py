"""A message that comes while a card is open is answered aside, and the card stays."""

import pytest

from bot.sandbox.claude import Reply
from bot.sandbox.workspace import ALICE, BOB, CAROL, OPS
from tests.support.claude import Held, HttpError, call, steps
from tests.support.shop import (
    ASIDE,
    DONE,
    PREVIEW,
    SHOP,
    ask_refunds,
    audit,
    open_shop,
    orders,
    refunded,
    rows_say,
    set_orders,
)
from tests.support.timers import shorten

MONEY = f'approval = "money"\n[approvals.money]\napprovers = ["{BOB}", "{CAROL}"]\nallow_requester = false\n'
ONLY_ALICE_ASKS = SHOP.replace('["everyone"]', f'["{ALICE}"]')
WITHDRAW = call("tell_team", withdraw=True)
PASS_ON = call("tell_team", withdraw=False)
TO_BE_SAFE = "to be safe I have withdrawn what was waiting"


async def waiting_refund(world, *aside_answers):
    """A thread with one open card."""
    world.claude.when(ASIDE, *aside_answers)
    thread = await ask_refunds(world, o1=500)
    await thread.card()
    return thread


async def test_an_answer_keeps_the_card_and_its_votes_and_bars_nobody(world):
    await open_shop(world, PREVIEW + MONEY + "quorum = 2")
    thread = await waiting_refund(world, call("order", order="o7"), "It was paid twice.", "You are welcome.")
    card = await thread.click("Approve", user=BOB)
    await thread.ask("why this one?", CAROL)
    await thread.shows("It was paid twice.")
    await thread.ask("thanks", CAROL)
    await thread.shows("You are welcome.")
    first, _, last = world.claude.asked(ASIDE)
    assert "You refund." in first.system
    assert sorted(first.tools) == ["order", "read_data", "tell_team"]
    for known in ("waiting for approval", "o1 is paid", BOB, "why this one?"):
        assert known in first.text
    assert "It was paid twice." in last.text

    await card.click("Approve", CAROL)
    await thread.shows(DONE)
    assert refunded(world) == ["o1"]
    [read] = [row for row in await audit(world) if row["tool"] == "order"]
    assert (read["asked_by"], read["agent"]) == (CAROL, "clerk (aside)")


async def test_an_aside_reads_a_file_that_is_shared_with_its_question(world):
    await open_shop(world, PREVIEW)
    thread = await waiting_refund(world, call("read_data", id="data_1"), "It is on the list.")
    await thread.ask("is it on this list?", attach={"list.txt": b"o9\no1\n"})
    await thread.shows("It is on the list.")
    assert "2: o1" in world.claude.asked(ASIDE)[-1].last


async def test_asides_go_one_at_a_time_and_no_write_starts_until_they_end(world):
    await open_shop(world, PREVIEW)
    thread = await waiting_refund(world, first := Held("The first answer."), "The second answer.")
    await thread.ask("one?")
    await first.reached()
    await thread.ask("two?")
    await thread.click("Approve")
    await thread.shows("Approved by")
    assert (len(world.claude.asked(ASIDE)), refunded(world)) == (1, [])

    set_orders(world, o1="o1 is refunded")
    first.release()
    await thread.card("The preview changed")
    assert thread.text.index("The first answer.") < thread.text.index("The second answer.")
    assert refunded(world) == []


async def test_a_withdrawal_takes_back_a_write_that_was_approved_meanwhile(world):
    await open_shop(world)
    thread = await waiting_refund(world, aside := Held(WITHDRAW))
    await thread.ask("wait, wrong order")
    await aside.reached()
    await thread.click("Approve")
    await thread.shows("Approved by")
    aside.release()
    await thread.shows("Did not run: it was withdrawn by a message")
    await thread.shows(DONE)
    assert "wait, wrong order" in world.claude.requests[-1].text
    assert refunded(world) == []


async def test_a_withdrawal_ends_the_rest_of_a_running_batch(world):
    await open_shop(world)
    world.claude.when(ASIDE, WITHDRAW)
    write = world.tools.hold("refund")
    thread = await ask_refunds(world, **orders(4))
    await thread.click("Approve all")
    await write.reached()
    await thread.ask("no more, please")
    await world.claude.hears("no more, please", ASIDE)
    write.release()
    await thread.shows("Actions: 1 ran · 3 did not run")
    await rows_say(thread, "3 rows (2-4)", "withdrawn by a message")
    assert refunded(world) == ["o1"]


async def test_a_message_that_is_passed_on_leaves_the_card_and_bars_its_author(world):
    await open_shop(world, MONEY)
    thread = await waiting_refund(world, PASS_ON)
    await thread.ask("also write to the customer", BOB)
    await thread.shows("What is waiting still stands.")
    await thread.click("Approve", user=BOB)
    await world.private(BOB).shows("someone else must decide")
    await thread.click("Approve", user=CAROL)
    await thread.shows(DONE)
    assert "also write to the customer" in world.claude.requests[-1].last
    assert refunded(world) == ["o1"]


async def test_a_message_that_is_passed_on_after_the_run_has_ended_starts_the_next(world):
    await open_shop(world)
    thread = await waiting_refund(world, aside := Held(WITHDRAW))
    await thread.ask("make that o2=700")
    await aside.reached()
    await thread.click("Deny")
    await thread.shows(DONE)
    aside.release()
    await thread.click("Approve", on="order: o2")
    await thread.shows(DONE, times=2)
    assert refunded(world) == ["o2"]


async def test_an_asker_who_may_not_deny_a_card_cannot_withdraw_it(world):
    await open_shop(world)
    thread = await waiting_refund(world, WITHDRAW)
    await thread.ask("do not do that", BOB)
    await thread.shows("What is waiting still stands.")
    await thread.click("Approve")
    await thread.shows(DONE)
    assert refunded(world) == ["o1"]


async def test_an_approver_who_may_not_ask_gets_answers_and_can_only_withdraw(world):
    await open_shop(world, MONEY, config=ONLY_ALICE_ASKS)
    thread = await waiting_refund(world, "Because it broke.", PASS_ON, WITHDRAW)
    stranger = world.workspace.add_user("Dave")
    world.workspace.members[OPS].append(stranger)
    await thread.ask("what is this?", stranger)
    await world.private(stranger).shows("not among the people who may ask")
    await thread.ask("why?", BOB)
    await thread.shows("Because it broke.")
    await thread.ask("refund me too", BOB)
    await thread.shows("I have not passed that on")
    await thread.ask("that is too much", BOB)
    await thread.shows(f"Withdrawn by a message from <@{BOB}>")
    await thread.shows(DONE)
    assert "Bob wrote: that is too much" in world.claude.requests[-1].results[0]
    assert (len(world.claude.asked(ASIDE)), refunded(world)) == (3, [])


@pytest.mark.parametrize(
    ("answer", "model_calls"),
    [(HttpError(400), 1), (call("order", order="o1"), 5), (call("refund", order="o9", cents=1), 5)],
    ids=["an error", "endless reads", "a write"],
)
async def test_an_aside_that_fails_or_runs_out_of_steps_withdraws(world, answer, model_calls):
    await open_shop(world)
    thread = await waiting_refund(world, answer)
    await thread.ask("is that right?")
    await thread.shows(TO_BE_SAFE)
    await thread.shows(DONE)
    assert "is that right?" in world.claude.requests[-1].text
    assert (len(world.claude.asked(ASIDE)), refunded(world)) == (model_calls, [])


async def test_an_aside_that_runs_out_of_time_withdraws(world):
    shorten(world, MAX_SECONDS=0.3)
    await open_shop(world)
    thread = await waiting_refund(world, Held("This never comes."))
    await thread.ask("is that right?")
    await thread.shows(TO_BE_SAFE)
    await thread.settled()
    assert refunded(world) == []


async def test_a_stop_ends_an_aside_and_its_message_is_only_context(world):
    await open_shop(world)
    thread = await waiting_refund(world, aside := Held(PASS_ON))
    await thread.ask("what about the other order?")
    await aside.reached()
    await thread.ask("stop")
    await aside.hung_up()
    await thread.shows("Stopped")
    await thread.ask("hello again")
    await thread.shows(DONE)
    assert len(world.claude.requests) == 3
    assert "what about the other order?" in world.claude.requests[-1].text


async def test_an_aside_counts_as_spend(world):
    await open_shop(world, "[limits]\nusd_per_day = 3")
    thread = await waiting_refund(world, Reply("It is due.", usage={"input_tokens": 2_000_000}))
    await thread.ask("why?")
    await thread.shows("It is due.")
    await thread.click("Approve")
    await thread.shows("$2.00")

    other = await waiting_refund(world, Reply("It is due.", usage={"input_tokens": 2_000_000}))
    await other.ask("why?")
    await other.shows("It is due.")
    await (await world.ask("hello")).shows("The daily limit of $3 is spent")


async def test_an_aside_has_only_the_reads_that_its_author_may_use_unasked(world):
    reads = f"""
        [tools.secret]
        python = "probes:lookup"
        effect = "read"
        askers = ["{ALICE}"]
        [tools.guarded]
        python = "probes:healthy"
        effect = "read"
        approval = "ask"
    """
    await open_shop(world, reads, config=SHOP.replace('["order", ', '["order", "secret", "guarded", '))
    thread = await waiting_refund(world, steps(call("secret", query="salaries"), "I have tried."))
    await thread.ask("look it up", BOB)
    await thread.shows("I have tried.")
    assert sorted(world.claude.requests[-1].tools) == ["order", "read_data", "tell_team"]
    assert world.tools.started == []

    await thread.ask("look it up", ALICE)
    await thread.shows("I have tried.", times=2)
    assert sorted(world.claude.requests[-1].tools) == ["order", "read_data", "secret", "tell_team"]
    assert world.tools.calls("lookup") == [{"query": "salaries"}]


async def test_a_message_that_answers_a_question_starts_no_aside(world):
    await open_shop(world, config=SHOP.replace('["order", ', '["ask_user", '))
    both = Reply(calls=[("ask_user", {"question": "Which card?"}), ("refund", {"order": "o1"})])
    world.claude.when("", steps(both, DONE))
    thread = await world.ask("go")
    await thread.card("Which card?")
    card = await thread.card(label="Approve")
    await thread.ask("the Visa")
    await thread.shows("Answered")
    await card.click("Approve")
    await thread.shows(DONE)
    assert (world.claude.asked(ASIDE), refunded(world)) == ([], ["o1"])
