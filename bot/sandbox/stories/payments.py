"""The made-up shop's payments, in which some orders were charged twice. Each thread has orders of its own."""

import asyncio
import json
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from pipelines.tools import ToolContext, ToolError

REFUND_SECONDS = 0.8  # so that a batch can be watched as it runs
_PRICES = {"kettle": 4900, "desk lamp": 3450, "rucksack": 8900, "teapot": 2200, "headphones": 12900, "armchair": 24000}


@dataclass
class _Order:
    item: str
    price: int  # cents
    refunded: int = 0

    @property
    def owed(self) -> int:
        return self.price - self.refunded


_orders: dict[str, dict[str, _Order]] = {}  # by thread, then id


async def double_charges(context: ToolContext) -> str:
    """The orders that were charged twice in the outage, with what has been refunded and what is still owed."""
    orders = _orders_of(context.thread).items()
    return json.dumps([{"order": id, "refunded_cents": each.refunded, "owed_cents": each.owed} for id, each in orders])


async def charges(order: str, context: ToolContext) -> str:
    """What was charged and refunded for one order."""
    found = _find(order, context)
    refunded = dollars(found.refunded) if found.refunded else "nothing"
    return f"{found.item}, charged 2 × {dollars(found.price)}, {refunded} refunded"


async def refund(order: str, cents: Annotated[int, Field(ge=1)], context: ToolContext) -> str:
    """Refund all or part of an order's second charge."""
    found = _find(order, context)
    if cents > found.owed:
        raise ToolError(f"Only {dollars(found.owed)} is owed on {order}.")
    await asyncio.sleep(REFUND_SECONDS)
    found.refunded += cents
    return f"Refunded {dollars(cents)} on {order}."


def dollars(cents: int) -> str:
    return f"{cents / 100:,.2f} USD"


def _orders_of(thread: str) -> dict[str, _Order]:
    """No id is used twice, because the cap of one refund for each order holds across threads."""
    if thread not in _orders:
        first = 101 + 10 * len(_orders)
        _orders[thread] = {f"A{number}": _Order(*sale) for number, sale in enumerate(_PRICES.items(), first)}
    return _orders[thread]


def _find(order: str, context: ToolContext) -> _Order:
    orders = _orders_of(context.thread)
    if order not in orders:
        raise ToolError(f"{order} is not among the orders that were charged twice.")
    return orders[order]
