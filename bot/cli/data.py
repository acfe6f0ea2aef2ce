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
from bot.errors import SetupError
from bot.storage.database import OUTAGE, Database, connect
from bot.storage.embedded import redis_url
from bot.thread.inputs import ThreadId
from pipelines.log import UnknownFormatError
from pipelines.tools.base import describe

T = TypeVar("T")
_THREADS_AT_ONCE = 32


class UnreadableError(SetupError):
    """A thread's log cannot be folded."""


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


async def for_each(threads: Sequence[ThreadId], read: Callable[[ThreadId], Awaitable[T]]) -> AsyncIterator[T]:
    """Read the threads in concurrent batches, and yield the results in order."""
    for start in range(0, len(threads), _THREADS_AT_ONCE):
        batch = threads[start : start + _THREADS_AT_ONCE]
        results = await asyncio.gather(*(read(thread) for thread in batch))
        for result in results:
            yield result


@contextmanager
def reading(thread: ThreadId) -> Iterator[None]:
    """Turn any failure to read this thread's log into `UnreadableError`, unless it is an outage of Redis."""
    try:
        yield
    except OUTAGE:
        raise
    except UnknownFormatError as error:
        raise UnreadableError(f"The log of {thread} cannot be read, since {error}: use a newer release.") from error
    except Exception as error:  # A damaged log can break the fold in any way.
        raise UnreadableError(f"The log of {thread} is damaged ({type(error).__name__}).") from error
