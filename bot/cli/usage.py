"""`touchline usage`, `pause` and `resume`: the commands that read or change the ledger."""

from collections.abc import AsyncIterator
from dataclasses import asdict
from zoneinfo import ZoneInfo

from bot.cli.output import Format, Row, print_rows
from bot.reports.scope import Scope
from bot.reports.usage import usage_totals
from bot.storage.database import Database
from bot.storage.pause import is_paused, set_paused


async def usage(database: Database, by: str, format: Format, scope: Scope, zone: ZoneInfo) -> None:
    """Print one row for each month, week, day, channel, user or agent."""
    totals = await usage_totals(database, by, scope, zone)

    async def rows() -> AsyncIterator[Row]:
        for total in totals:
            yield asdict(total) | {by: total.name}

    await print_rows(rows(), [by, "model_calls", "input_tokens", "output_tokens", "usd"], format)


async def pause(database: Database) -> None:
    await set_paused(database, True)
    print("Paused: only reads start, on every replica, until `touchline resume`. Calls under way will finish.")


async def resume(database: Database) -> None:
    was_paused = await is_paused(database)
    await set_paused(database, False)
    print("Resumed: the calls that were held start now." if was_paused else "Nothing was paused.")
