"""Finds threads by their words, and brings the index up to date on the way.

The index only chooses the threads. What is shown of them is read from their logs, so it is never out of date.
"""

import asyncio
import heapq
import math
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from bot.reports.history import History, Moment, read_history
from bot.reports.logs import UnreadableLogError
from bot.reports.words import words_of
from bot.storage.database import Database
from bot.storage.search_index import IndexEntry, SearchIndex, Words
from bot.storage.threads import ThreadStore
from bot.thread.inputs import ThreadId

MAX_QUERY_WORDS = 30
MAX_THREAD_WORDS = 5_000  # Past this many different words, a thread is found only by its newest.
MAX_TEXT = 20_000  # characters of one message or answer
INDEXING_SECONDS = 20  # for one search; the next goes on from there
_THREADS_AT_ONCE = 8  # Few, because runs share the event loop and the connections to Redis.
_INTERNAL_WEIGHT = 0.7  # A word in a request or an answer says more about a thread than one in a report or a call.
_USUAL_SIZE = 1_000  # characters of a thread's words


@dataclass(frozen=True)
class Found:
    """The best threads, best first, and how complete the search was."""

    histories: list[History]
    matching: int  # how many threads have any of the words
    unindexed: int  # the oldest threads, for which there was no time
    unreadable: int


class _Match(NamedTuple):
    weights: tuple[float, ...]  # for each word of the query; 0 if the thread lacks it
    size: int


def words_of_moments(moments: Iterable[Moment]) -> list[str]:
    return words_of("\n".join(f"{moment.call}\n{moment.text[:MAX_TEXT]}" for moment in moments))


class Search:
    """One search of a channel for some words, which come from `words_of`."""

    def __init__(self, database: Database, words: list[str], channel: str, *, for_outsiders: bool) -> None:
        self._store = ThreadStore(database)
        self._index = SearchIndex(database, channel)
        self._needles = [f" {word} " for word in words[:MAX_QUERY_WORDS]]
        self._for_outsiders = for_outsiders
        self._deadline = time.monotonic() + INDEXING_SECONDS
        self._matches: dict[ThreadId, _Match] = {}
        self._unreadable = 0

    async def run(self, limit: int, leave_out: ThreadId | None = None) -> Found:
        threads = await self._index.threads()
        if leave_out:
            threads.pop(leave_out, None)
        total = len(threads)
        async for entry in self._index.entries():
            if threads.get(entry.thread) == entry.parked_at:
                del threads[entry.thread]
                self._match(entry.thread, entry.words)
        unindexed = await self._add_to_index(threads)
        best = await asyncio.gather(*map(self._read, self._best(limit, total)))
        histories = [history for history in best if history and history.moments]
        return Found(histories, len(self._matches), unindexed, self._unreadable)

    async def _add_to_index(self, threads: dict[ThreadId, float | None]) -> int:
        """Read and match these threads, newest first, and return how many there was no time for."""
        waiting = sorted(threads, key=lambda thread: threads[thread] or math.inf)
        while waiting:
            batch = waiting[-_THREADS_AT_ONCE:]
            del waiting[-_THREADS_AT_ONCE:]
            entries = []
            for history in filter(None, await asyncio.gather(*map(self._read, batch))):
                words = _words_of_history(history)
                self._match(history.thread, words)
                if parked_at := threads[history.thread]:  # The words of a thread that is at work would not last.
                    entries.append(IndexEntry(history.thread, parked_at, words))
            await self._index.put(entries)
            if time.monotonic() > self._deadline:
                break
        return len(waiting)

    async def _read(self, thread: ThreadId) -> History | None:
        try:
            return await read_history(self._store, thread)
        except UnreadableLogError:
            self._unreadable += 1
            return None

    def _match(self, thread: ThreadId, words: Words) -> None:
        internal = "" if self._for_outsiders else words.internal
        weights = tuple(_weight(needle, words.public, internal) for needle in self._needles)
        if any(weights):
            self._matches[thread] = _Match(weights, len(words.public) + len(internal))

    def _best(self, limit: int, total: int) -> list[ThreadId]:
        """As in BM25, a rare word counts for more, and a very long thread for less. Of equals, the newest is first."""
        counts = Counter(at for match in self._matches.values() for at, weight in enumerate(match.weights) if weight)
        rarities = [math.log(1 + total / max(counts[at], 1)) for at in range(len(self._needles))]

        def rank(thread: ThreadId) -> tuple[float, float]:
            weights, size = self._matches[thread]
            score = sum(weight * rarity for weight, rarity in zip(weights, rarities, strict=True))
            return score / max(size / _USUAL_SIZE, 1) ** 0.1, float(thread.ts)

        return heapq.nlargest(limit, self._matches, key=rank)


def _weight(needle: str, public: str, internal: str) -> float:
    if needle in public:
        return 1
    return _INTERNAL_WEIGHT if needle in internal else 0


def _words_of_history(history: History) -> Words:
    newest_first = history.moments[::-1]
    public = words_of_moments(moment for moment in newest_first if moment.is_public)[:MAX_THREAD_WORDS]
    internal = words_of_moments(moment for moment in newest_first if not moment.is_public)[:MAX_THREAD_WORDS]
    return Words(_spaced(public), _spaced(set(internal).difference(public)))


def _spaced(words: Iterable[str]) -> str:
    return f" {' '.join(words)} "
