"""What is kept about all threads together: which to watch, which exist, who waits, and whose message is whose."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from pydantic import TypeAdapter

from bot.storage import keys
from bot.storage.database import Command, Database
from bot.storage.records import LatestRun, OpenCard
from bot.storage.scripts import Key, Keys, Script
from bot.storage.threads import LEASE, ThreadStore
from bot.thread.inputs import ThreadId
from bot.thread.state import ThreadState

RECENT_RUNS = 10
MAX_DIRECT_THREADS = 100  # that are listed for one direct message
_CARDS = TypeAdapter(list[OpenCard])


class Finding(NamedTuple):
    """What the watchdog found when it looked at a thread."""

    thread: ThreadId
    was_due_at: float
    status: Literal["working", "parked", "queued", "unknown"]
    look_again_at: float = 0  # for a thread that is working


@dataclass(kw_only=True)
class _Record(Script):
    watched: Key
    open_cards: Key
    latest_runs: Key
    home_changes: Key
    recent: Key
    messages: Key
    thread: str
    thread_ts: str
    due_at: float
    cards: bytes  # empty if none is open
    run: str  # empty if it is not known
    began_at: float  # 0 unless a run has just begun
    max_recent: int
    added: list[str]
    removed: list[str]

    lua = """
    redis.call('ZADD', watched, due_at, thread)
    if cards == '' then redis.call('HDEL', open_cards, thread) else redis.call('HSET', open_cards, thread, cards) end
    if run == '' then redis.call('HDEL', latest_runs, thread) else redis.call('HSET', latest_runs, thread, run) end
    redis.call('INCR', home_changes)
    if began_at > 0 then
      redis.call('ZADD', recent, began_at, thread)
      redis.call('ZREMRANGEBYRANK', recent, 0, -1 - max_recent)
    end
    for _, ts in ipairs(added) do redis.call('HSET', messages, ts, thread_ts) end
    for _, ts in ipairs(removed) do redis.call('HDEL', messages, ts) end
    """


@dataclass(kw_only=True)
class _RecordFindings(Script):
    watched: Key
    parked: Key
    queued: Key
    findings: list[dict[str, Any]]

    lua = """
    for _, found in ipairs(findings) do
      local due_at = redis.call('ZSCORE', watched, found.thread)  -- there is none if it was forgotten meanwhile
      if due_at and (found.status == 'parked' or found.status == 'queued') then
        redis.call('ZADD', parked, now / 1000, found.thread)
      end
      if due_at and found.status == 'queued' then redis.call('ZADD', queued, 'NX', 0, found.thread) end
      -- A score that has moved since it was read means that an input came meanwhile, so the thread stays watched.
      if tonumber(due_at) == found.was_due_at then
        if found.status == 'working' then
          redis.call('ZADD', watched, found.look_again_at, found.thread)
        else
          redis.call('ZREM', watched, found.thread)
        end
      end
    end
    """


@dataclass(kw_only=True)
class _NoteDirect(Script):
    threads: Key
    thread: str
    most: int

    lua = """
    redis.call('ZADD', threads, now / 1000, thread)
    redis.call('ZREMRANGEBYRANK', threads, 0, -1 - most)
    """


@dataclass(kw_only=True)
class _ReadLive(Script):
    """Returns each thread that may have a live run, and its open cards, in turn."""

    threads: Key
    watched: Key
    queued: Key
    open_cards: Key

    lua = """
    local found = {}
    for _, thread in ipairs(redis.call('ZRANGE', threads, 0, -1)) do
      local cards = redis.call('HGET', open_cards, thread)
      if cards or redis.call('ZSCORE', watched, thread) or redis.call('ZSCORE', queued, thread) then
        table.insert(found, thread)
        table.insert(found, cards or '[]')
      end
    end
    return found
    """


@dataclass(kw_only=True)
class _Forget(Script):
    open_cards: Key
    latest_runs: Key
    search_index: Key
    home_changes: Key
    messages: Key
    horizon: Key
    lists: Keys
    thread: str
    run_messages: list[str]
    last_said_at: float

    # It deletes before it sets, because a full Redis lets a script go on once it has begun.
    lua = """
    redis.call('HDEL', open_cards, thread)
    redis.call('HDEL', latest_runs, thread)
    redis.call('HDEL', search_index, thread)
    for _, ts in ipairs(run_messages) do redis.call('HDEL', messages, ts) end
    for _, list in ipairs(lists) do redis.call('ZREM', list, thread) end
    local current = tonumber(redis.call('GET', horizon))
    if current and current < last_said_at then redis.call('SET', horizon, last_said_at) end
    if redis.call('EXISTS', home_changes) == 1 then redis.call('INCR', home_changes) end
    """


class Catalog:
    """The lists of threads. Each log remains the truth about its own thread."""

    def __init__(self, database: Database) -> None:
        self._database = database

    # The watchdog's list

    async def watch(self, thread: ThreadId, after: float = LEASE) -> None:
        """Have the watchdog look at the thread after this many seconds, whatever becomes of this process."""
        await self._database.call(*watch_command(thread, after))

    async def due(self, limit: int) -> list[tuple[ThreadId, float]]:
        """The threads that the watchdog should look at now, each with the time at which it became due."""
        command = "ZRANGEBYSCORE", keys.WATCHED, "-inf", time.time(), "WITHSCORES", "LIMIT", 0, limit
        return _scored(await self._database.call(*command))

    async def record_findings(self, findings: Sequence[Finding]) -> None:
        rows = [finding._asdict() | {"thread": str(finding.thread)} for finding in findings]
        script = _RecordFindings(watched=keys.WATCHED, parked=keys.PARKED, queued=keys.QUEUED, findings=rows)
        await self._database.run(script)

    # What a worker keeps up to date

    async def record(
        self,
        thread: ThreadId,
        cards: list[OpenCard],
        *,
        run: LatestRun | None = None,
        requester: str = "",
        added: Sequence[str] = (),
        removed: Sequence[str] = (),
    ) -> None:
        """Record a thread's open cards and latest run, who has just begun that, and changes to its messages."""
        now = time.time()
        script = _Record(
            watched=keys.WATCHED,
            open_cards=keys.OPEN_CARDS,
            latest_runs=keys.LATEST_RUNS,
            home_changes=keys.HOME_CHANGES,
            recent=keys.recent_threads(requester),
            messages=keys.run_messages(thread.channel),
            thread=str(thread),
            thread_ts=thread.ts,
            due_at=now + LEASE,
            cards=_CARDS.dump_json(cards) if cards else b"",
            run=run.model_dump_json() if run else "",
            began_at=now if requester else 0,
            max_recent=RECENT_RUNS,
            added=list(added),
            removed=list(removed),
        )
        await self._database.run(script)

    async def set_timer(self, thread: ThreadId, at: float) -> None:
        """Have Docket wake the thread at that time. A thread has one timer, which this replaces."""
        await self._database.docket.replace("wake", datetime.fromtimestamp(at, UTC), f"timer:{thread}")(str(thread))

    async def cancel_timer(self, thread: ThreadId) -> None:
        await self._database.docket.cancel(f"timer:{thread}")

    # The threads of one direct message

    async def note_direct(self, thread: ThreadId) -> None:
        """Record that something was just said in this thread."""
        threads = keys.direct_threads(thread.channel)
        await self._database.run(_NoteDirect(threads=threads, thread=str(thread), most=MAX_DIRECT_THREADS))

    async def direct_threads(self, channel: str, since: float = 0) -> list[ThreadId]:
        """Those in which something has been said since then, newest first."""
        found = await self._database.call("ZREVRANGEBYSCORE", keys.direct_threads(channel), "+inf", since)
        return [ThreadId.parse(thread.decode()) for thread in found]

    async def live_direct_threads(self, channel: str) -> dict[ThreadId, list[OpenCard]]:
        """Those that may have a live run, with their open cards. A run that ended seconds ago is still among them."""
        script = _ReadLive(
            threads=keys.direct_threads(channel), watched=keys.WATCHED, queued=keys.QUEUED, open_cards=keys.OPEN_CARDS
        )
        found = await self._database.run(script)
        pairs = zip(found[::2], found[1::2], strict=True)
        return {ThreadId.parse(thread.decode()): _CARDS.validate_json(cards) for thread, cards in pairs}

    # Lookups

    async def root_of(self, channel: str, ts: str) -> str | None:
        """The ts of the thread that holds this message of a live run."""
        root: bytes | None = await self._database.call("HGET", keys.run_messages(channel), ts)
        return root.decode() if root else None

    async def threads(self, idle_since: float | None = None) -> list[tuple[ThreadId, float]]:
        """Each thread and when it was last at work, oldest first: all of them, or those idle since that time."""
        call = self._database.call
        # They are read in this order, because a thread that parks moves from the first list to the second.
        watched = dict(_scored(await call("ZRANGE", keys.WATCHED, 0, -1, "WITHSCORES")))
        parked = await call("ZRANGEBYSCORE", keys.PARKED, "-inf", idle_since or "+inf", "WITHSCORES", timeout=60)
        idle = [(thread, at) for thread, at in _scored(parked) if thread not in watched]
        if idle_since:
            return idle
        return idle + [(thread, time.time()) for thread in watched]

    async def watched(self) -> list[str]:
        """The ids of the threads that may be at work. Any other thread's log changes only once it is among them."""
        return [thread.decode() for thread in await self._database.call("ZRANGE", keys.WATCHED, 0, -1, timeout=60)]

    async def parked(self, since: float = 0) -> dict[str, float]:
        """By id, when each thread last parked, for those that have since that time. The oldest comes first."""
        found = await self._database.call("ZRANGEBYSCORE", keys.PARKED, since, "+inf", "WITHSCORES", timeout=60)
        return dict(_scored_ids(found))

    async def count_parked(self) -> int:
        return int(await self._database.call("ZCARD", keys.PARKED))

    async def active(self, since: float, limit: int) -> list[ThreadId]:
        """Threads at work, and then those that have been since that time, newest first."""
        watched = await self._database.call("ZRANGE", keys.WATCHED, 0, limit - 1)
        parked = await self._database.call("ZREVRANGEBYSCORE", keys.PARKED, "+inf", since, "LIMIT", 0, limit)
        return [ThreadId.parse(thread.decode()) for thread in dict.fromkeys([*watched, *parked])][:limit]

    async def expired(self, idle_since: float) -> list[ThreadId]:
        """The threads idle since that time, but for those that are queued or have an open card."""
        waiting = set(await self._database.call("HKEYS", keys.OPEN_CARDS, timeout=60))
        waiting.update(await self._database.call("ZRANGE", keys.QUEUED, 0, -1, timeout=60))
        return [thread for thread, _ in await self.threads(idle_since) if str(thread).encode() not in waiting]

    async def open_cards(self) -> dict[ThreadId, list[OpenCard]]:
        found = await self._database.call("HGETALL", keys.OPEN_CARDS, timeout=60)
        return {ThreadId.parse(thread.decode()): _CARDS.validate_json(cards) for thread, cards in found.items()}

    async def recent(self, requester: str) -> list[tuple[ThreadId, float]]:
        """The threads in which this user or group last began runs, newest first."""
        return _scored(await self._database.call("ZREVRANGE", keys.recent_threads(requester), 0, -1, "WITHSCORES"))

    async def latest_runs(self, threads: Sequence[ThreadId]) -> list[LatestRun | None]:
        """A thread that an earlier release left has none."""
        found = await self._database.call("HMGET", keys.LATEST_RUNS, *map(str, threads)) if threads else []
        return [LatestRun.model_validate_json(run) if run else None for run in found]

    async def forget(self, store: ThreadStore, thread: ThreadId, state: ThreadState) -> bool:
        """Remove every trace of a thread, unless a worker has it."""
        if not await store.forget(thread):
            return False
        heard = state.heard
        lists = [keys.WATCHED, keys.PARKED, keys.QUEUED, keys.direct_threads(thread.channel)]
        script = _Forget(
            open_cards=keys.OPEN_CARDS,
            latest_runs=keys.LATEST_RUNS,
            search_index=keys.SEARCH_INDEX,
            home_changes=keys.HOME_CHANGES,
            messages=keys.run_messages(thread.channel),
            horizon=keys.HORIZON,
            lists=[*lists, *map(keys.recent_threads, {*heard.askers, heard.owner})],
            thread=str(thread),
            run_messages=heard.run_messages,
            last_said_at=max(map(float, [thread.ts, *heard.seen])) + 0.001,
        )
        await self._database.run(script)
        await self.cancel_timer(thread)
        return True


def watch_command(thread: ThreadId, after: float = LEASE) -> Command:
    return "ZADD", keys.WATCHED, time.time() + after, str(thread)


def _scored(found: list[Any]) -> list[tuple[ThreadId, float]]:
    return [(ThreadId.parse(thread), score) for thread, score in _scored_ids(found)]


def _scored_ids(found: list[Any]) -> list[tuple[str, float]]:
    """Members and scores come in pairs under RESP3, and in turn under RESP2."""
    pairs = zip(found[::2], found[1::2], strict=True) if found and isinstance(found[0], bytes) else found
    return [(member.decode(), float(score)) for member, score in pairs]
