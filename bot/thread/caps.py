"""What a call counts for under its tool's caps. `storage/caps.py` keeps the totals, and `runtime/caps.py` uses them.

A cap counts in *buckets*: one for the whole tool, or one for each value of its `by` arguments. A call's *share* is what
it adds to a bucket. Shares and totals are whole numbers of ten-thousandths, so that adding them is exact.
"""

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from bot.config.schema import MAX_CAP, Cap, in_units
from bot.thread.amounts import as_number, show_amount
from bot.thread.events import CapUse
from pipelines.tools.base import Json, Tool, digest, invalid

SCALE = 10_000


class Share(NamedTuple):
    """What one call adds under one cap."""

    cap: Cap
    bucket: str
    amount: int

    @property
    def limit(self) -> int:
        return math.floor(Decimal(str(self.cap.max)) * SCALE)

    def use(self, total: int) -> CapUse:
        """How this share stands against its cap, if its bucket holds `total` already."""
        return CapUse(
            key=cap_key(self.cap),
            sum=self.cap.sum,
            by=self.cap.by,
            max=self.cap.max,
            per=self.cap.per,
            over=self.cap.over,
            left=max(self.limit - total, 0) / SCALE,
            passes=total + self.amount > self.limit,
        )


def cap_key(cap: Cap) -> str:
    """Names one of a tool's caps in the log. An approval to pass it holds only while the key stays the same."""
    return digest([cap.sum, sorted(cap.by), cap.per, cap.max])


def describe_cap(cap: Cap) -> str:
    calls = "call" if cap.max == 1 else "calls"
    counted = f"in {cap.sum}" if cap.sum else calls
    each = f" for each {' and '.join(cap.by)}" if cap.by else ""
    return f"{show_amount(cap.max)} {counted}{each} per {in_units(cap.per)}"


def shares_of(caps: Sequence[Cap], tool: Tool, arguments: Json) -> list[Share]:
    """The shares of a call with these checked arguments. A `ToolError` says that it lacks an amount."""
    if not caps:
        return []
    values = tool.comparable(arguments)
    return [Share(cap, _bucket(cap, tool, values), _amount(cap, values)) for cap in caps]


def look_ahead(calls: Sequence[Sequence[Share]], totals: Mapping[str, int]) -> list[list[CapUse]]:
    """How each call will stand in its turn, if those before it run only where they fit."""
    expected = dict(totals)
    standings = []
    for shares in calls:
        uses = [share.use(expected[share.bucket]) for share in shares]
        if not any(use.passes for use in uses):
            for bucket, amount in amounts_by_bucket(shares).items():
                expected[bucket] += amount
        standings.append(uses)
    return standings


def amounts_by_bucket(shares: Sequence[Share]) -> dict[str, int]:
    """Caps that differ only in `max` and `over` have the same bucket, and a call is added to it once."""
    return {share.bucket: share.amount for share in shares}


def _bucket(cap: Cap, tool: Tool, values: Json) -> str:
    """The values are hashed, because totals outlive the threads that they came from."""
    by = {name: _canonical(values.get(name)) for name in cap.by}
    return digest([tool.name, cap.sum, cap.per, by])


def _canonical(value: object) -> object:
    """5, 5.0 and "5" are one value, or a model could get past a cap by spelling it another way."""
    if isinstance(value, dict):
        return {key: _canonical(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_canonical(item) for item in value]
    number = _number(value)
    return value if number is None else show_amount(number)


def _amount(cap: Cap, values: Json) -> int:
    if cap.sum is None:
        return SCALE
    number = _number(values.get(cap.sum))
    if number is None:
        raise invalid([cap.sum], "a cap adds this argument up, so it must be given, as a number")
    counted = min(max(number, Decimal(0)), Decimal(MAX_CAP + 1))  # a larger amount would pass no more caps
    return math.ceil(counted * SCALE)


def _number(value: object) -> Decimal | None:
    """Text is no number here, since `comparable` has already converted any that the tool reads as one."""
    if isinstance(value, str):
        return None
    return as_number(str(value) if isinstance(value, Decimal) else value)
