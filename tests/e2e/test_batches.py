"""Many calls to one tool share a card, and each is still a call of its own."""

import pytest

from bot.sandbox.claude import Reply
from bot.sandbox.workspace import ALICE, BOB, CAROL
from tests.support.shop import DONE, PREVIEW, ask_refunds, audit, open_shop, orders, refunded, rows_say, set_orders
from tests.support.timers import restart_without_waiting

MONEY = f'approval = "money"\n[approvals.money]\napprovers = ["{BOB}", "{CAROL}"]\n'
CHANGED = "The preview changed after the approval"


async def test_approve_all_runs_each_row_once_with_its_own_result_and_audit_row(world):
    await open_shop(world)
    thread = await ask_refunds(world, o1=1250, closed=100, o3=1, flaky=49, o5=100)
    card = await thread.card()
    assert list(card.controls) == ["Approve all", "Deny all", "Choose", "Stop run"]
    assert "Total: *15.00 USD*" in card.text
    assert "1. Refund 12.50 USD on o1\n2. Refund 1.00 USD on closed" in card.text
    await restart_without_waiting(world)
    for _ in range(2):
        await card.click("Approve all")

    await thread.shows("Actions: 3 ran")
    await rows_say(thread, "3 rows (1, 3, 5)", "Ran")
    await rows_say(thread, "Row 2", "Failed, with no effect: `The order is closed`")
    await rows_say(thread, "Row 4", "The bank hung up")
    assert refunded(world) == ["o1", "closed", "o3", "flaky", "o5"]
    trail = [(row["arguments"]["order"], row["approved_by"], row["starts"]) for row in await audit(world)]
    assert trail == [(order, [ALICE], 1) for order in refunded(world)]


async def test_a_total_keeps_currencies_apart(world):
    config = """
entry = "payer"
askers = ["everyone"]

[agents.payer]
instructions = "You pay."
tools = ["pay"]

[tools.pay]
description = "Pay."
title = "Pay {cents:cents} {currency}"
command = ["echo", "{cents}", "{currency}"]
args.cents.type = "integer"
"""
    amounts = [(100, "usd"), (250, "EUR"), (50, "USD"), (7, "<!here>")]
    calls = [("pay", {"cents": cents, "currency": currency}) for cents, currency in amounts]
    world.claude.when("You pay.", Reply(calls=calls))
    await world.start(config)
    thread = await world.ask("Pay them.")
    card = await thread.card()
    assert "Total: *1.50 USD + 2.50 EUR + 0.07 in other currencies*" in card.text


async def test_a_batch_needs_four_calls_under_one_policy(world):
    await open_shop(
        world, f'rules = [{{ when.cents.minimum = 1000, approval = "big" }}]\n[approvals.big]\napprovers = ["{BOB}"]'
    )
    thread = await ask_refunds(world, o1=1, big1=1000, o2=1, big2=1000, o3=1, big3=1000, o4=1)
    await thread.until(lambda: len(thread.cards) == 4, "three cards and a batch")
    assert "big" not in (await thread.card("*4 times*")).text
    await thread.click("Approve all")
    for order, label in {"big1": "Deny", "big2": "Approve", "big3": "Deny"}.items():
        await thread.click(label, on=order, user=BOB)
    await thread.shows(DONE)
    assert refunded(world) == ["o1", "o2", "big2", "o3", "o4"]


async def test_the_requester_may_deny_all_but_neither_approve_nor_choose(world):
    await open_shop(world, MONEY)
    thread = await ask_refunds(world, **orders(4))
    await thread.click("Approve all")
    await world.private().shows("may decide this")
    await thread.click("Choose")
    await world.tick([1])
    await world.private().shows("may decide this", times=2)
    await thread.click("Deny all")
    await thread.shows("Actions: 4 did not run")
    await rows_say(thread, "All 4", "Did not run")
    assert refunded(world) == []


@pytest.mark.parametrize("socket_mode", [False, True], ids=["http", "socket"])
async def test_choose_approves_the_ticked_rows_and_denies_the_rest(world, socket_mode):
    await open_shop(world, socket_mode=socket_mode)
    thread = await ask_refunds(world, **orders(23))
    await thread.click("Choose")
    await world.tick([1, 10, 21, 23])
    await thread.shows("Actions: 4 ran · 19 did not run")
    await rows_say(thread, "19 rows (2-9, 11-20, 22)", f"Denied by <@{ALICE}>")
    assert refunded(world) == ["o1", "o10", "o21", "o23"]


async def test_under_a_quorum_only_the_rows_that_both_approve_run(world):
    await open_shop(world, MONEY + 'quorum = 2\nnotify = ["dm"]')
    thread = await ask_refunds(world, **orders(5))
    await world.channel(BOB).click("Choose", user=BOB)
    await world.tick([2, 3, 5], BOB)
    await thread.shows(f"so far: <@{BOB}>")
    await thread.click("Approve all", user=BOB)
    await world.private(BOB).shows("already counted")
    assert refunded(world) == []

    await world.channel(CAROL).click("Choose", user=CAROL)
    await world.tick([1, 3, 5], CAROL)
    for place in (thread, world.channel(BOB), world.channel(CAROL)):
        await rows_say(place, "2 rows (3, 5)", "Ran")
        assert place.text.count("asks to run") == 1
    assert refunded(world) == ["o3", "o5"]


async def test_a_batch_has_one_reminder_and_expires_as_a_whole(world):
    await open_shop(world, MONEY + 'remind = "0.3s"\nexpires = "2.5s"')
    thread = await ask_refunds(world, **orders(6))
    await thread.shows("Actions: 6 did not run")
    await rows_say(world.channel(BOB), "All 6", "Expired")
    assert thread.text.count("Still waiting for") == 1
    assert world.channel(BOB).text.count("Reminder") == 1


async def test_a_deleted_batch_is_posted_again_with_its_votes(world):
    await open_shop(world, MONEY + "quorum = 2")
    thread = await ask_refunds(world, **orders(4))
    first = await thread.click("Approve all", user=BOB)
    await thread.shows("so far")
    await thread.delete(first.source)
    again = await thread.card(f"so far: <@{BOB}>")
    assert "4. Refund 1.00 USD on o4" in again.text
    await again.click("Approve all", CAROL)
    await rows_say(thread, "All 4", "Ran")
    assert refunded(world) == list(orders(4))


async def test_rows_are_rechecked_together_so_one_row_s_effect_does_not_void_the_next(world):
    await open_shop(world, PREVIEW)
    write = world.tools.hold("refund")
    thread = await ask_refunds(world, **orders(4))
    await thread.click("Approve all", on="Preview: o4 is paid")
    await write.reached()
    set_orders(world, o2="the customer has had a refund")
    write.release()
    await thread.shows("Actions: 4 ran")
    assert [tool for tool, _ in world.tools.started] == ["order"] * 8 + ["refund"] * 4


async def test_changed_rows_share_a_new_card_and_the_rest_are_rechecked_after_that_wait(world):
    await open_shop(world, PREVIEW)
    thread = await ask_refunds(world, **orders(5))
    card = await thread.card()
    set_orders(world, o2="o2 is disputed", o4="o4 is disputed")
    await card.click("Approve all")
    again = await thread.card(CHANGED, "Approve all")
    assert "*2 times*" in again.text
    assert "Preview: o4 is disputed\nEarlier preview: o4 is paid" in again.text
    await world.tools.called("refund")

    set_orders(world, o2="o2 is disputed", o4="o4 is disputed", o5="o5 is disputed")
    await again.click("Approve all")
    await thread.click("Deny", on="o5 is disputed")
    await thread.shows("Actions: 4 ran · 1 did not run")
    await rows_say(thread, "3 rows (2, 4, 5)", "a new card asks again")
    assert refunded(world) == ["o1", "o2", "o3", "o4"]


async def test_a_crash_in_one_row_holds_the_later_rows_until_its_outcome_is_settled(world):
    await open_shop(world)
    write = world.tools.hold("refund")
    thread = await ask_refunds(world, **orders(4))
    await thread.click("Approve all")
    await write.reached()
    await restart_without_waiting(world)
    write.release()
    card = await thread.card("Outcome unknown", "It happened")
    assert refunded(world) == ["o1"]
    await card.click("It happened")
    await rows_say(thread, "All 4", "Ran")
    assert refunded(world) == list(orders(4))


async def test_a_stop_ends_a_running_batch_and_its_card_says_how_far_it_got(world):
    await open_shop(world)
    write = world.tools.hold("refund")
    thread = await ask_refunds(world, **orders(4))
    card = await thread.click("Approve all")
    await write.reached()
    await card.click("Stop run")
    await rows_say(thread, "3 rows (2-4)", "Did not run: the run was stopped")
    await rows_say(thread, "Row 1", "Outcome unknown")
    await thread.shows("Stopped")
    assert refunded(world) == ["o1"]


async def test_more_than_a_hundred_calls_make_several_batches_that_show_every_row(world):
    await open_shop(world)
    thread = await ask_refunds(world, **orders(201))
    await thread.until(lambda: len(thread.cards) == 3, "three batches")
    assert thread.text.count("USD on o") == 201
    first, second, third = thread.cards
    await third.click("Approve all")
    await second.click("Deny all")
    assert refunded(world) == []
    await first.click("Approve all")
    await thread.shows("Actions: 134 ran · 67 did not run")
    assert refunded(world) == [f"o{number}" for number in (*range(1, 68), *range(135, 202))]
    assert len(world.slack.called("chat.update")) < 30


async def test_the_report_of_a_stopped_batch_fits_one_post_once_it_is_escaped(world):
    await open_shop(world)
    world.claude.when("", Reply(calls=[("refund", {"order": f"{row}{'&' * 150}"}) for row in range(20)]))
    thread = await world.ask("go")
    await thread.click("Stop run")
    await thread.shows("more, in `touchline audit`")
    assert not world.slack.refusals
