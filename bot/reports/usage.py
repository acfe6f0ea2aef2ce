"""Model calls, tokens and cost, added up from the ledger."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from bot.reports.scope import Scope
from bot.storage import spend
from bot.storage.database import Database

_Amounts = dict[str, float]  # by the ledger's measure: calls, input, output or cost


@dataclass(frozen=True)
class UsageTotal:
    """What one month, week, day, channel, user or agent has used."""

    name: str
    model_calls: int
    input_tokens: int
    output_tokens: int
    usd: float


async def totals_in(database: Database, scope: Scope, zone: ZoneInfo) -> list[spend.Total]:
    """The ledger knows only days, so each day that the scope's period touches counts whole."""

    def is_touched(day: str) -> bool:
        midnight = datetime.fromisoformat(day).replace(tzinfo=zone)
        return midnight.timestamp() < scope.until and (midnight + timedelta(days=1)).timestamp() > scope.since

    totals = await spend.read_totals(database, is_touched)
    return [total for total in totals if scope.channel in (None, total.channel) and scope.user in (None, total.user)]


async def usage_totals(database: Database, by: str, scope: Scope, zone: ZoneInfo) -> list[UsageTotal]:
    """Periods come in order of time. Channels, users and agents come with the most costly first."""
    groups: dict[str, _Amounts] = defaultdict(lambda: defaultdict(float))
    for total in await totals_in(database, scope, zone):
        groups[_group_of(total, by)][total.measure] += total.amount

    names = sorted(groups)
    if by not in ("month", "week", "day"):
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
    match by:
        case "month":
            return total.day[: len("YYYY-MM")]
        case "week":
            return date.fromisoformat(total.day).strftime("%G-W%V")
    return {"day": total.day, "channel": total.channel, "user": total.user, "agent": total.agent}[by]
