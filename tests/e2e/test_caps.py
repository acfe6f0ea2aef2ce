"""Caps hold across threads and replicas."""

import asyncio

from bot.sandbox.workspace import ALICE, BOB, CAROL
from bot.storage import keys
from tests.faults.stories import dump
from tests.support.shop import (
    AUTO,
    DONE,
    PREVIEW,
    ask_refunds,
    open_shop,
    orders,
    refunded,
    reserved_but_not_started,
    runs_unasked,
    set_orders,
)
from tests.support.waiting import eventually

FINANCE = f'[approvals.finance]\napprovers = ["{CAROL}"]\n'
ONCE_PER_ORDER = 'caps = [{ by = ["order"], max = 1, per = "30d" }]\n'


def cap(cents, over="deny"):
    return f'caps = [{{ sum = "cents", max = {cents}, per = "24h", over = "{over}" }}]\n'


async def test_threads_that_race_on_two_replicas_get_no_more_than_the_cap(world):
    await open_shop(world, AUTO + cap(500), replicas=2)
    threads = await asyncio.gather(*(ask_refunds(world, **{order: 100}) for order in orders(12)))
    for thread in threads:
        await thread.shows(DONE)
    assert len(refunded(world)) == 5
    assert sum("would exceed a cap" in request.last for request in world.claude.requests) == 7


async def test_a_negative_amount_makes_no_room_and_a_missing_one_is_refused(world):
    await open_shop(world, AUTO + cap(500))
    assert await runs_unasked(world, o1=400, o2=-400, o3=101, o4="all", o5=100, o6=1) == ["o1", "o2", "o5"]
    assert "must be given, as a number" in world.claude.requests[-1].results[3]


async def test_each_value_of_by_has_its_own_cap_and_is_stored_hashed(world):
    await open_shop(world, AUTO + ONCE_PER_ORDER)
    assert await runs_unasked(world, canary=1) == ["canary"]
    assert await runs_unasked(world, canary=2, other=2) == ["other"]
    stored = dump(world)
    assert len(stored[keys.CAP_TOTALS]["value"]) == 2
    assert "canary" not in str([stored[key] for key in (keys.CAP_TOTALS, keys.CAP_SHARES, keys.CAP_EXPIRIES)])


async def test_a_share_counts_until_its_period_is_over(world):
    await open_shop(world, AUTO + cap(500))
    assert await runs_unasked(world, o1=300, o2=200) == ["o1", "o2"]
    with world.redis.client() as client:
        oldest = client.zrange(keys.CAP_EXPIRIES, 0, 0)[0]
        client.zincrby(keys.CAP_EXPIRIES, -24 * 3600 * 1000, oldest)
    assert await runs_unasked(world, o3=301, o4=300) == ["o4"]


async def test_a_call_that_one_cap_refuses_takes_nothing_from_another(world):
    caps = 'caps = [{ sum = "cents", max = 500, per = "24h" }, { by = ["order"], max = 1, per = "30d" }]'
    await open_shop(world, AUTO + caps)
    assert await runs_unasked(world, o1=100, o2=401) == ["o1"]
    assert await runs_unasked(world, o1=400, o2=400) == ["o2"]


async def test_an_open_card_holds_no_share_and_its_approval_does_not_lift_the_cap(world):
    await open_shop(world, cap(500))
    slow, quick = await ask_refunds(world, o1=400), await ask_refunds(world, o2=300)
    assert "5.00 of 5.00 USD left" in (await slow.card()).text
    await quick.click("Approve")
    await quick.shows(DONE)
    await slow.click("Approve")
    await slow.shows("Did not run: it would exceed a cap")
    late = await ask_refunds(world, o3=300)
    assert "2.00 of 5.00 USD left. This would exceed it" in (await late.card()).text
    assert refunded(world) == ["o2"]


async def test_over_ask_gives_an_automatic_call_a_card_and_the_call_still_counts(world):
    await open_shop(world, AUTO + cap(500, over="ask"))
    assert await runs_unasked(world, o1=300) == ["o1"]
    over = await ask_refunds(world, o2=300)
    await over.click("Approve", on="Approving allows that")
    await over.shows(DONE)
    after = await ask_refunds(world, o3=1)
    await after.click("Deny", on="0.00 of 5.00 USD left")
    await after.shows(DONE)
    assert refunded(world) == ["o1", "o2"]


async def test_a_call_over_the_cap_needs_its_own_approval_and_then_the_policy_s(world):
    await open_shop(world, cap(500, over="finance") + FINANCE)
    thread = await ask_refunds(world, o1=600)
    own = await thread.card("That needs a second approval, from `finance`")
    await own.click("Approve", CAROL)
    await world.private(CAROL).shows(f"Only <@{ALICE}>")
    await own.click("Approve")
    over = await thread.card("Approving allows that")
    await thread.shows("Waiting for another approval")
    await over.click("Approve")
    await world.private(ALICE).shows(f"Only <@{CAROL}>")
    assert refunded(world) == []

    await over.click("Approve", CAROL)
    await thread.shows("Ran", times=2)
    assert refunded(world) == ["o1"]


async def test_an_edit_on_the_cap_s_card_needs_the_call_s_own_approval_again(world):
    await open_shop(world, cap(500, over="finance") + FINANCE)
    thread = await ask_refunds(world, o1=600)
    await thread.click("Approve")
    await thread.click("Edit", on="Approving allows that", user=CAROL)
    assert await world.submit({"cents (JSON)": "9000"}, CAROL) == {}
    edited = await thread.card("cents: 9000")
    assert f"Waiting for <@{ALICE}>" in edited.text
    await edited.click("Approve")
    over = await thread.card(f"Waiting for <@{CAROL}>")
    assert refunded(world) == []
    await over.click("Approve", CAROL)
    await thread.shows(DONE)
    assert world.tools.calls("refund") == [{"order": "o1", "cents": 9000}]


async def test_a_preview_that_changes_while_the_cap_s_card_is_open_voids_the_first_approval(world):
    await open_shop(world, PREVIEW + cap(500, over="finance") + FINANCE)
    thread = await ask_refunds(world, o1=600)
    await thread.click("Approve")
    over = await thread.card("Approving allows that")
    set_orders(world, o1="o1 is refunded")
    await over.click("Approve", CAROL)
    await thread.click("Approve", on="The preview changed")
    await thread.shows("Over a cap", times=2)
    over = thread.cards[-1]
    assert "o1 is refunded" in over.text
    assert refunded(world) == []
    await over.click("Approve", CAROL)
    await thread.shows(DONE)
    assert refunded(world) == ["o1"]


async def test_the_rows_of_a_batch_that_pass_the_cap_share_one_more_card(world):
    await open_shop(world, cap(300, over="finance") + FINANCE)
    thread = await ask_refunds(world, **orders(6))
    await thread.click("Approve all", on="3 rows (4-6) would exceed it")
    over = await thread.card(f"Waiting for <@{CAROL}>", "Approve all")
    assert "*3 times*" in over.text
    assert refunded(world) == ["o1", "o2", "o3"]
    await over.click("Approve all", CAROL)
    await thread.shows("Actions: 6 ran")
    assert thread.text.count("asks to run") == 2


async def test_a_share_comes_back_after_a_certain_failure_but_not_after_an_uncertain_one(world):
    await open_shop(world, AUTO + cap(500))
    assert await runs_unasked(world, closed=500, flaky=300) == ["closed", "flaky"]
    assert await runs_unasked(world, o1=201, o2=200) == ["o2"]


async def test_a_stop_gives_back_the_share_of_a_call_that_had_not_started(world):
    thread = await reserved_but_not_started(world, cap(500), cents=500)

    await thread.ask("stop")
    await thread.shows("Stopped")
    await eventually(lambda: keys.CAP_TOTALS not in dump(world), "the share to be given back")
    assert "5.00 of 5.00 USD left" in (await (await ask_refunds(world, BOB, o2=1)).card()).text
    assert refunded(world) == []
