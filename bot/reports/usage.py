"""Model calls, tokens and cost, added up from the ledger."""

from collections import defaultdict
from dataclasses import dataclass

from bot.storage import spend
from bot.storage.database import Database

_Amounts = dict[str, float]  # by the ledger's measure: calls, input, output or cost


@dataclass(frozen=True)
class UsageTotal:
    """What one month, day, channel, user or agent has used."""

    name: str
    model_calls: int
    input_tokens: int
    output_tokens: int
    usd: float


async def usage_totals(database: Database, by: str) -> list[UsageTotal]:
    """Months and days come in order of time. Channels, users and agents come with the most costly first."""
    groups: dict[str, _Amounts] = defaultdict(lambda: defaultdict(float))
    for total in await spend.read_totals(database):
        groups[_group_of(total, by)][total.measure] += total.amount

    names = sorted(groups)
    if by not in ("month", "day"):
        names.sort(key=lambda name: groups[name]["cost"], reverse=True)
    return [_rounded(name, groups[name]) for name in names]


def _rounded(name: str, amounts: _Amounts) -> UsageTotal:
    return UsageTotal(
        name=name,
        model_calls=round(amounts["calls"]),
        input_tokens=round(amounts["input"]),
        output_tokens=round(amounts["output"]),
        usd=round(amounts["cost"], 6),
    )


def _group_of(total: spend.Total, by: str) -> str:
    month = total.day[: len("YYYY-MM")]
    groups = {"month": month, "day": total.day, "channel": total.channel, "user": total.user, "agent": total.agent}
    return groups[by]
