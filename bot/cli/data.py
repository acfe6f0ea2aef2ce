"""How a command reaches what is stored, whether or not `serve` is running."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar
from zoneinfo import ZoneInfo

import structlog

from bot.config.load import load_config
from bot.config.settings import load_settings
from bot.errors import SetupError
from bot.storage.database import OUTAGE, Database, connect
from bot.storage.embedded import redis_url
from pipelines.tools.base import describe

T = TypeVar("T")


def with_database(config_path: Path | None, work: Callable[[Database], Awaitable[T]]) -> T:
    """Connect to Redis, run `work`, and return its result.

    The config is not parsed, and only its folder is used, so that a broken config cannot block `pause` or `stop`.
    """
    if config_path and not config_path.is_file():
        raise SetupError(f"There is no file {config_path}: give --config the file that `touchline serve` was given.")
    folder = config_path.parent.resolve() if config_path else Path.cwd()
    settings = load_settings(folder)
    structlog.configure(logger_factory=structlog.WriteLoggerFactory(sys.stderr))  # Standard output may be piped.

    async def connect_and_work() -> T:
        async with redis_url(settings, create=False) as url, connect(url) as database:
            return await work(database)

    try:
        return asyncio.run(connect_and_work())
    except BrokenPipeError:
        raise  # Our output was closed, as by `| head`. The Redis client raises ConnectionError for its own pipe.
    except OUTAGE as error:
        raise SetupError(f"The command did not finish ({describe(error)}): check Redis, and run it again.") from None


def zone_of(config_path: Path | None) -> ZoneInfo:
    config, _ = load_config(config_path)
    return ZoneInfo(config.timezone)
