"""A shop's tools. `shop.open_shop` copies this file beside the config, and each call goes to the test's `ToolBench`."""

import json

from probes import report

from pipelines import ToolError


async def order(order: str) -> str:
    """Show an order."""
    return json.loads(await report("order", order=order)).get(order, f"{order} is paid")


async def refund(order: str, cents: int | None = None) -> str:
    """Refund part of an order, or all of it."""
    result = await report("refund", order=order, cents=cents)
    if order.startswith("closed"):
        raise ToolError("The order is closed")
    if order.startswith("flaky"):
        raise RuntimeError("The bank hung up")
    return result
