"""The script of the refunds. Its answer's figures are read back from the payments, so they hold whatever people did."""

import json
from collections import Counter

from bot.sandbox.claude import Reply, Request
from bot.sandbox.local import Json
from bot.sandbox.stories.common import ONLY_A_SCRIPT, apology, is_over, why_not_run
from bot.sandbox.stories.payments import dollars

_NOTE = "Each of these orders was charged twice during the outage. I am refunding only the second charge."
_TABLE_HEAD = "| Order | Refunded | Still owed |\n|---|--:|--:|"
_LOOK_UP = Reply(calls=[("double_charges", {})])


def billing(request: Request) -> Reply:
    if is_over(request, _TABLE_HEAD):
        return Reply(ONLY_A_SCRIPT)
    match request.step:
        case 0:
            return _LOOK_UP
        case 1:
            return Reply(calls=[_refund(order) for order in json.loads(request.results[-1])], pace=0.01)
        case 2:
            return _LOOK_UP
    orders = json.loads(request.results[-1])
    results = request.results[-len(orders) - 1 : -1]
    return Reply(_answer(orders, results) + apology(request), pace=0.1)


def _refund(order: Json) -> tuple[str, Json]:
    return "refund", {"order": order["order"], "cents": order["owed_cents"], "note_for_approver": _NOTE}


def _answer(orders: list[Json], results: list[str]) -> str:
    refunded = sum(order["refunded_cents"] for order in orders)
    owed = sum(order["owed_cents"] for order in orders)
    if not owed:
        summary = f"**All {len(orders)} orders are refunded,** {dollars(refunded)} in all."
    elif refunded:
        summary = f"**{dollars(refunded)} is refunded, and {dollars(owed)} is still owed.**"
    else:
        summary = f"**Nothing was refunded.** {dollars(owed)} is still owed."
    rows = [
        f"| {each['order']} | {dollars(each['refunded_cents'])} | {dollars(each['owed_cents'])} |" for each in orders
    ]
    return "\n\n".join([summary, "\n".join([_TABLE_HEAD, *rows]), *_refusals(results)])


def _refusals(results: list[str]) -> list[str]:
    """A sentence for each reason why refunds did not run."""
    reasons = [reason for reason in map(why_not_run, results) if reason]
    counts: Counter[str] = Counter()
    for reason in reasons:
        # Only the first row of a batch quotes the message that withdrew it.
        counts[next(fuller for fuller in reasons if fuller.startswith(reason))] += 1
    return [f"{count} of {len(results)} did not run: {reason}" for reason, count in counts.items()]
