"""`touchline test --history`: print the stored calls whose ruling would change."""

from collections import Counter
from collections.abc import AsyncIterator
from pathlib import Path
from zoneinfo import ZoneInfo

from bot.cases.history import NO_TOOL, changes_since
from bot.cases.subject import Subject
from bot.cli.data import with_database
from bot.cli.output import Row, line, moment, print_rows, warn
from bot.cli.subject import subject_of
from bot.config.load import load_config
from bot.config.settings import load_settings
from bot.reports.scope import parse_time_option
from bot.storage.database import Database

_COLUMNS = ("time", "thread", "tool", "was", "now", "needs", "arguments")


def main(config_path: Path | None, period: str) -> int:
    """Returns the exit code: 1 if a call would need less, or could not be judged."""
    config, folder = load_config(config_path)
    since = parse_time_option("--history", period, ZoneInfo(config.timezone))

    async def build_and_compare(database: Database) -> int:
        async with subject_of(config, folder, load_settings(folder), servers=config.mcp) as subject:
            return await _compare(database, subject, since)

    return with_database(config_path, build_and_compare)


async def _compare(database: Database, subject: Subject, since: float) -> int:
    zone = ZoneInfo(subject.config.timezone)
    calls = 0
    changes: Counter[tuple[str, str, str, str]] = Counter()
    errors: Counter[str] = Counter()

    async def rows() -> AsyncIterator[Row]:
        nonlocal calls
        async for found in changes_since(database, subject, since):
            calls += found.calls
            errors.update(found.errors)
            for call in found.changes:
                needs = str(call.change)
                now = ", ".join([call.now, *call.loosened])
                changes[call.tool, call.was, now, needs] += 1
                cells = (moment(call.at, zone), str(found.thread), call.tool, call.was, now, needs, call.arguments)
                yield dict(zip(_COLUMNS, cells, strict=True))

    await print_rows(rows(), _COLUMNS)
    print()
    for (tool, was, now, needs), count in changes.most_common():
        print(line(f"{tool}: {count:,} from {was} to {now} ({needs})"))
    less = sum(count for (*_, needs), count in changes.items() if needs == "less")
    counts = f"{calls:,} judged, {changes.total():,} would change, {less:,} would need less"
    print(f"Calls since {moment(since, zone)}: {counts}.")
    for tool in sorted({tool for tool, _, now, _ in changes if now == NO_TOOL}):
        warn(f"The config has no tool {tool}. If it was renamed, its new rules were not tried: give it [[calls]].")
    for error, count in errors.items():
        warn(f"Not judged ({count:,}): {error}")
    return 1 if less or errors else 0
