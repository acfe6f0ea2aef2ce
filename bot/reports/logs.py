"""Reading the logs of many threads, any of which may be damaged."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from bot.errors import SetupError
from bot.storage.database import OUTAGE
from bot.thread.inputs import ThreadId
from pipelines.log import UnknownFormatError

T = TypeVar("T")
_THREADS_AT_ONCE = 32


class UnreadableError(SetupError):
    """A thread's log cannot be folded."""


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
