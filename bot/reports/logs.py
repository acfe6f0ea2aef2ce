"""Reading the logs of many threads, any of which may be damaged."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from bot.errors import SetupError
from bot.reports.scope import Scope
from bot.storage.catalog import Catalog
from bot.storage.database import OUTAGE, Database
from bot.thread.inputs import ThreadId
from pipelines.log import UnknownFormatError

T = TypeVar("T")
_THREADS_AT_ONCE = 32


class UnreadableLogError(SetupError):
    """A thread's log cannot be folded, because it is damaged or a newer release wrote it."""

    def __init__(self, message: str, *, is_newer_format: bool = False) -> None:
        super().__init__(message)
        self.is_newer_format = is_newer_format


async def threads_in(database: Database, scope: Scope) -> list[ThreadId]:
    """The threads that could hold anything in this scope. Those that were last at work come last."""
    return [thread for thread, at in await Catalog(database).threads() if scope.may_hold(thread, at)]


async def for_each(threads: Sequence[ThreadId], read: Callable[[ThreadId], Awaitable[T]]) -> AsyncIterator[T]:
    """Read the threads in concurrent batches, and yield the results in order."""
    for start in range(0, len(threads), _THREADS_AT_ONCE):
        batch = threads[start : start + _THREADS_AT_ONCE]
        results = await asyncio.gather(*(read(thread) for thread in batch))
        for result in results:
            yield result


@contextmanager
def reading(thread: ThreadId) -> Iterator[None]:
    """Turn any failure to read this thread's log into `UnreadableLogError`, unless it is an outage of Redis."""
    try:
        yield
    except OUTAGE:
        raise
    except UnknownFormatError as error:
        message = f"The log of {thread} cannot be read, since {error}: use a newer release."
        raise UnreadableLogError(message, is_newer_format=True) from error
    except Exception as error:  # A damaged log can break the fold in any way.
        raise UnreadableLogError(f"The log of {thread} is damaged ({type(error).__name__}).") from error
