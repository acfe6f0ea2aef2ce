"""The words of each parked thread, so that a search need not read every log.

A run never writes here. A search adds what is missing, so threads that any release stored are found, and a server whose
agents never search stores nothing. `bot/reports/search.py` fills it and ranks what it holds.

Every input puts its thread on the watchdog's list, and the thread leaves that list with a new time of parking. So an
entry is current for as long as its thread is not watched and has the time of parking with which the entry was made.
"""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from bot.storage import keys
from bot.storage.database import Database
from bot.storage.scripts import Key, Script
from bot.thread.inputs import ThreadId

_VERSION = "1"  # Change it when a log would give other words, and every entry is made again.
_PAGE = 500  # threads; Redis serves nobody else while it reads a page


class Words(NamedTuple):
    """A thread's words, each once. Every word has a space before and after it."""

    public: str  # those of its requests and answers
    internal: str  # the others, which are not for a channel that outsiders can read


class IndexEntry(NamedTuple):
    """A thread's words, as of the time at which it had last parked."""

    thread: ThreadId
    parked_at: float
    words: Words


@dataclass(kw_only=True)
class _Put(Script):
    index: Key
    parked: Key
    entries: list[dict[str, str]]

    lua = """
    for _, entry in ipairs(entries) do
      -- A thread that was forgotten while its log was being read must leave no words behind.
      if redis.call('ZSCORE', parked, entry.thread) then redis.call('HSET', index, entry.thread, entry.value) end
    end
    """


class SearchIndex:
    """The part of the index that is for one channel."""

    def __init__(self, database: Database, channel: str) -> None:
        self._database = database
        self._pattern = f"*:{channel}:*"

    async def threads(self) -> dict[ThreadId, float | None]:
        """Each stored thread, with the time at which it last parked, or None if it may be at work."""
        # They are read in this order, because a thread that parks moves from the first list to the second.
        watched = {thread: None async for thread, _ in self._scan("ZSCAN", keys.WATCHED)}
        parked = {thread: float(at) async for thread, at in self._scan("ZSCAN", keys.PARKED)}
        return parked | watched

    async def entries(self) -> AsyncIterator[IndexEntry]:
        """Every entry, current or not, and possibly more than once."""
        async for thread, value in self._scan("HSCAN", keys.SEARCH_INDEX):
            version, _, rest = value.decode().partition("\n")
            if version == _VERSION:
                parked_at, public, internal = rest.split("\n")
                yield IndexEntry(thread, float(parked_at), Words(public, internal))

    async def put(self, entries: list[IndexEntry]) -> None:
        rows = [
            {"thread": str(entry.thread), "value": "\n".join([_VERSION, repr(entry.parked_at), *entry.words])}
            for entry in entries
        ]
        if rows:
            await self._database.run(_Put(index=keys.SEARCH_INDEX, parked=keys.PARKED, entries=rows))

    async def _scan(self, command: str, key: str) -> AsyncIterator[tuple[ThreadId, Any]]:
        cursor = None
        while cursor != 0:
            cursor, page = await self._database.call(command, key, cursor or 0, "MATCH", self._pattern, "COUNT", _PAGE)
            for thread, value in dict(page).items():
                yield ThreadId.parse(thread.decode()), value
