"""The caps' totals, from a call's arguments to a real Redis."""

import asyncio
from decimal import Decimal

import pytest

from bot.config.schema import MAX_CAP, Cap
from bot.storage import keys
from bot.storage.caps import CapLedger
from bot.storage.database import connect
from bot.thread.caps import SCALE, shares_of
from pipelines import Tool, tool
from pipelines.tools.base import ToolError

REFUND = Tool(name="refund", schema={"type": "object"})
ALL_KEYS = keys.CAP_TOTALS, keys.CAP_SHARES, keys.CAP_EXPIRIES


@pytest.fixture
async def database(database):
    await database.require_durability(allow_volatile=False)
    return database


def cap(most, per="1h", **fields):
    return Cap(**{"sum": "cents", "max": most, "per": per} | fields)


class Till:
    """Reserves for calls to one tool."""

    def __init__(self, database, *caps, tool=REFUND):
        self.ledger, self.caps, self.tool = CapLedger(database), caps, tool

    def shares(self, cents=1, **arguments):
        return shares_of(self.caps, self.tool, {"cents": cents} | arguments)

    async def fits(self, id, cents=1, *, may_pass=(), **arguments):
        shares = self.shares(cents, **arguments)
        return await self.ledger.reserve(id, shares, [share for share in shares if share.cap in may_pass]) is None

    async def give_back(self, id, **arguments):
        await self.ledger.give_back({id: [share.bucket for share in self.shares(**arguments)]})

    async def totals(self, **arguments):
        buckets = [share.bucket for share in self.shares(**arguments)]
        found = await self.ledger.totals(buckets)
        return [Decimal(found[bucket]) / SCALE for bucket in buckets]


async def age(database, seconds):
    """Make every share this much older."""
    for share in await database.call("ZRANGE", keys.CAP_EXPIRIES, 0, -1):
        await database.call("ZINCRBY", keys.CAP_EXPIRIES, -1000 * seconds, share)


async def test_a_cap_can_be_filled_exactly_and_not_passed(database):
    till = Till(database, cap(1000))
    assert [await till.fits(f"c{n}", cents) for n, cents in enumerate([600, 401, 400, 1])] == [True, False, True, False]
    [share] = till.shares(5)
    assert await till.ledger.reserve("late", [share], []) == {share.bucket: 1000 * SCALE}


async def test_the_period_rolls_and_nothing_is_left_behind(database):
    till = Till(database, cap(1000))
    await till.fits("first", 600)
    await age(database, 1800)
    await till.fits("second", 400)
    await age(database, 1500)
    assert not await till.fits("early", 1)
    await age(database, 301)
    assert await till.totals() == [400]
    assert (await till.fits("more", 601), await till.fits("enough", 600)) == (False, True)
    await age(database, 3601)
    assert await till.totals() == [0]
    assert await database.call("EXISTS", *ALL_KEYS) == 0


async def test_reserving_again_counts_once_and_holds_even_if_the_cap_has_been_passed_since(database):
    till = Till(database, cap(1000))
    assert await till.fits("a", 700) and await till.fits("a", 700)
    assert await till.fits("b", 700, may_pass=till.caps)
    assert await till.fits("a", 700)
    assert await till.totals() == [1400]


async def test_a_share_counts_from_its_latest_reservation(database):
    till = Till(database, cap(1000))
    await till.fits("a", 700)
    await age(database, 3000)
    await till.fits("a", 700)
    await age(database, 3000)
    assert await till.totals() == [700]


async def test_giving_back_frees_only_that_share_however_often_it_is_done(database):
    till = Till(database, cap(1000), cap(5, sum=None))
    await till.fits("a", 700)
    await till.fits("b", 200)
    for id in ("a", "a", "never reserved"):
        await till.give_back(id)
    assert await till.totals() == [200, 1]
    await age(database, 3601)
    await till.fits("c", 50)
    await till.give_back("b")
    assert await till.totals() == [50, 1]
    await till.give_back("c")
    assert await database.call("EXISTS", *ALL_KEYS) == 0


async def test_a_call_that_passes_one_cap_takes_nothing_from_the_others(database):
    till = Till(database, cap(1000), cap(1, sum=None, by=["order"]))
    assert await till.fits("a", 100, order="o1")
    assert not await till.fits("b", 100, order="o1")
    assert not await till.fits("c", 901, order="o2")
    assert (await till.totals(order="o1"), await till.totals(order="o2")) == ([100, 1], [100, 0])


async def test_tiers_share_one_total_and_each_must_be_allowed_by_itself(database):
    soft, hard = cap(100, over="ask"), cap(500)
    till = Till(database, soft, hard)
    assert await till.fits("a", 100)
    assert not await till.fits("b", 300)
    assert await till.fits("b", 300, may_pass=[soft])
    assert not await till.fits("c", 101, may_pass=[soft])
    assert await till.totals() == [400, 400]
    await till.give_back("b")
    assert await till.totals() == [100, 100]


async def test_a_total_outlives_a_change_of_max_but_belongs_to_one_tool_and_period(database):
    await Till(database, cap(100)).fits("a", 100)
    other_tool = Till(database, cap(100), tool=Tool(name="credit", schema={"type": "object"}))
    assert await Till(database, cap(150, over="ask"), cap(100, per="2h")).totals() == [100, 0]
    assert await other_tool.totals() == [0]


async def test_fractions_add_up_exactly_and_the_tiniest_still_counts(database):
    till = Till(database, cap(0.3))
    assert [await till.fits(id, 0.1) for id in "abc"] == [True] * 3
    assert not await till.fits("d", 1e-9)


async def test_a_python_tools_decimal_is_added_as_a_number(database):
    @tool
    def pay(cents: Decimal): ...

    till = Till(database, cap(20), tool=pay)
    assert await till.fits("a", **pay.check({"cents": "19.99"}))
    assert not await till.fits("b", **pay.check({"cents": 0.02}))


async def test_negative_amounts_and_zero_make_no_room(database):
    till = Till(database, cap(100))
    assert await till.fits("a", 100) and await till.fits("b", -100) and await till.fits("c", 0)
    assert not await till.fits("d", 1)
    await till.give_back("b")
    assert await till.totals() == [100]


@pytest.mark.parametrize("huge", [MAX_CAP + 1, 2**63, 10**30, 1e300])
async def test_a_huge_amount_passes_the_largest_cap_and_can_be_given_back(database, huge):
    till = Till(database, cap(MAX_CAP))
    assert not await till.fits("a", huge)
    assert await till.fits("small", 0.0001)
    assert await till.fits("a", huge, may_pass=till.caps)
    assert not await till.fits("b", 1)
    await till.give_back("a")
    assert await till.totals() == [Decimal("0.0001")]


async def test_the_largest_cap_is_exact_to_its_last_place(database):
    till = Till(database, cap(MAX_CAP))
    assert await till.fits("a", MAX_CAP - 1) and await till.fits("b", 0.9999)
    assert (await till.fits("c", 0.0002), await till.fits("d", 0.0001)) == (False, True)


@pytest.mark.parametrize("amount", [None, "5", True, [5], float("nan"), float("inf")])
def test_a_call_without_an_amount_is_refused(amount):
    for arguments in ({}, {"cents": amount}):
        with pytest.raises(ToolError, match=r"cents.*must be given, as a number"):
            shares_of([cap(100)], REFUND, arguments)


async def test_one_value_of_by_is_one_bucket_however_it_is_spelled_and_is_never_stored(database):
    till = Till(database, cap(1, sum=None, by=["order"]))
    fitted = [await till.fits(f"c{n}", order=order) for n, order in enumerate([5, 5.0, "5", "ann@example.com"])]
    assert fitted == [True, False, False, True]
    stored = [await database.call("HGETALL", key) for key in ALL_KEYS[:2]]
    assert "example.com" not in str(stored)


async def test_replicas_that_race_never_pass_a_cap_together(database, redis_url):
    async with connect(redis_url) as other:
        await other.require_durability(allow_volatile=False)
        tills = [Till(each, cap(1000), cap(20, sum=None)) for each in (database, other)]
        fitted = await asyncio.gather(*(tills[n % 2].fits(f"c{n}", 70) for n in range(60)))
        assert (sum(fitted), await tills[0].totals()) == (14, [980, 14])
        await asyncio.gather(*(till.give_back(f"c{n}") for n in range(60) for till in tills))
        assert await tills[1].totals() == [0, 0]
