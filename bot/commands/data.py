"""How a command reaches what is stored, whether or not `serve` is running."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar
from zoneinfo import ZoneInfo

import structlog

from bot.config.load import load_config
from bot.config.settings import load_settings
from bot.database import OUTAGE, Database, connect
from bot.embedded import redis_url
from bot.errors import SetupError
from bot.threads.inputs import ThreadId
from pipelines.log import UnknownFormatError
from pipelines.tools import describe

T = TypeVar("T")
_AT_ONCE = 32


class UnreadableError(SetupError):
    """A thread's log cannot be folded."""


def with_database(config_path: Path | None, work: Callable[[Database], Awaitable[T]]) -> T:
    """Only the config's folder matters here, so that a broken config never stands in the way of `pause` or `stop`."""
    if config_path and not config_path.is_file():
        raise SetupError(f"There is no file {config_path}: give --config the file that `touchline serve` was given.")
    settings = load_settings(config_path.parent.resolve() if config_path else Path.cwd())
    structlog.configure(logger_factory=structlog.WriteLoggerFactory(sys.stderr))

    async def connected() -> T:
        async with redis_url(settings, create=False) as url, connect(url) as database:
            return await work(database)

    try:
        return asyncio.run(connected())
    except BrokenPipeError:  # of our output; the client reports its own as a ConnectionError
        raise
    except OUTAGE as error:
        raise SetupError(f"The command did not finish ({describe(error)}): check Redis, and run it again.") from None


def zone_of(config_path: Path | None) -> ZoneInfo:
    return ZoneInfo(load_config(config_path)[0].timezone)


async def for_each(threads: Sequence[ThreadId], read: Callable[[ThreadId], Awaitable[T]]) -> AsyncIterator[T]:
    """Results in order, with a few threads being read at any time."""
    for start in range(0, len(threads), _AT_ONCE):
        for result in await asyncio.gather(*map(read, threads[start : start + _AT_ONCE])):
            yield result


@contextmanager
def reading(thread: ThreadId) -> Iterator[None]:
    try:
        yield
    except OUTAGE:
        raise
    except UnknownFormatError as error:
        raise UnreadableError(f"The log of {thread} cannot be read, since {error}: use a newer release.") from error
    except Exception as error:  # a damaged log can break the fold in any way
        raise UnreadableError(f"The log of {thread} is damaged ({type(error).__name__}).") from error
