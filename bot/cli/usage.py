"""`touchline usage`: print model calls, tokens and cost."""

from collections.abc import AsyncIterator
from dataclasses import asdict
from zoneinfo import ZoneInfo

from bot.cli.output import Format, Row, print_rows
from bot.reports.scope import Scope
from bot.reports.usage import usage_totals
from bot.storage.database import Database


async def usage(database: Database, by: str, format: Format, scope: Scope, zone: ZoneInfo) -> None:
    """Print one row for each month, week, day, channel, user or agent."""
    totals = await usage_totals(database, by, scope, zone)

    async def rows() -> AsyncIterator[Row]:
        for total in totals:
            yield asdict(total) | {by: total.name}

    await print_rows(rows(), [by, "model_calls", "input_tokens", "output_tokens", "usd"], format)
