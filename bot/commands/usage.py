"""`touchline usage`, `pause` and `resume`: the commands of the ledger."""

from collections import defaultdict
from collections.abc import AsyncIterator

from bot.commands.output import Format, Row, print_rows
from bot.database import Database
from bot.threads import ledger

_COUNTS = {"model_calls": "calls", "input_tokens": "input", "output_tokens": "output"}


async def usage(database: Database, by: str, format: Format) -> None:
    sums: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for total in await ledger.read_totals(database):
        sums[total.day[:7] if by == "month" else getattr(total, by)][total.measure] += total.amount

    async def rows() -> AsyncIterator[Row]:
        for key in sorted(sums, key=lambda key: (0 if by in ("month", "day") else -sums[key]["cost"], key)):
            counts = {column: round(sums[key][measure]) for column, measure in _COUNTS.items()}
            yield {by: key, **counts, "usd": round(sums[key]["cost"], 6)}

    await print_rows(rows(), [by, *_COUNTS, "usd"], format)


async def pause(database: Database) -> None:
    await ledger.set_paused(database, True)
    print("Paused: only reads start, on every replica, until `touchline resume`. Calls under way will finish.")


async def resume(database: Database) -> None:
    was_paused = await ledger.is_paused(database)
    await ledger.set_paused(database, False)
    print("Resumed: the calls that were held start now." if was_paused else "Nothing was paused.")
