"""`touchline usage`, `pause` and `resume`: the commands that read or change the ledger."""

from collections import defaultdict
from collections.abc import AsyncIterator

from bot.cli.output import Format, Row, print_rows
from bot.storage import spend
from bot.storage.database import Database
from bot.storage.pause import is_paused, set_paused

_Amounts = dict[str, float]  # by the ledger's measure: calls, input, output or cost


async def usage(database: Database, by: str, format: Format) -> None:
    """Print one row for each month, day, channel, user or agent."""
    groups: dict[str, _Amounts] = defaultdict(lambda: defaultdict(float))
    for total in await spend.read_totals(database):
        groups[_group_of(total, by)][total.measure] += total.amount

    names = sorted(groups)
    if by not in ("month", "day"):
        names.sort(key=lambda name: groups[name]["cost"], reverse=True)

    async def rows() -> AsyncIterator[Row]:
        for name in names:
            amounts = groups[name]
            yield {
                by: name,
                "model_calls": round(amounts["calls"]),
                "input_tokens": round(amounts["input"]),
                "output_tokens": round(amounts["output"]),
                "usd": round(amounts["cost"], 6),
            }

    await print_rows(rows(), [by, "model_calls", "input_tokens", "output_tokens", "usd"], format)


def _group_of(total: spend.Total, by: str) -> str:
    month = total.day[: len("YYYY-MM")]
    groups = {"month": month, "day": total.day, "channel": total.channel, "user": total.user, "agent": total.agent}
    return groups[by]


async def pause(database: Database) -> None:
    await set_paused(database, True)
    print("Paused: only reads start, on every replica, until `touchline resume`. Calls under way will finish.")


async def resume(database: Database) -> None:
    was_paused = await is_paused(database)
    await set_paused(database, False)
    print("Resumed: the calls that were held start now." if was_paused else "Nothing was paused.")
