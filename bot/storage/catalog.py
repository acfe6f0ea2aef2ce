"""What is kept about all threads together: which to watch, which exist, who waits, and whose message is whose."""

import time
from collections.abc import Iterable, Sequence

from pydantic import BaseModel, TypeAdapter

from bot.storage.database import SHARED, Database, Script
from bot.storage.threads import LEASE, ThreadStore
from bot.thread.inputs import ThreadId
from bot.thread.state import ThreadState

RECENT_RUNS = 10
WATCHED, _THREADS, _WAITING = f"{SHARED}:watched", f"{SHARED}:threads", f"{SHARED}:waiting"
QUEUED = f"{SHARED}:queued"
HORIZON = f"{SHARED}:horizon"  # nothing said before it is caught up: the first start, or a forgotten thread's end

_NOTE = Script("""
local watched, waiting, recent, messages = unpack(KEYS)
local thread, root, due, cards, began, keep, added = unpack(ARGV)
redis.call('ZADD', watched, due, thread)
if cards == '' then redis.call('HDEL', waiting, thread) else redis.call('HSET', waiting, thread, cards) end
if began ~= '' then
  redis.call('ZADD', recent, began, thread)
  redis.call('ZREMRANGEBYRANK', recent, 0, -1 - keep)
end
for i = 8, #ARGV do
  if i < 8 + added then redis.call('HSET', messages, ARGV[i], root) else redis.call('HDEL', messages, ARGV[i]) end
end
""")

# A score that has moved since it was read means that an input came meanwhile, so the thread stays as it is.
_LOOKED = Script("""
local watched, threads, queued = unpack(KEYS)
for i = 1, #ARGV, 3 do
  local thread, score, verdict = ARGV[i], ARGV[i + 1], ARGV[i + 2]
  local current = redis.call('ZSCORE', watched, thread)  -- none if it was forgotten meanwhile
  if current and (verdict == 'parked' or verdict == 'queued') then redis.call('ZADD', threads, now / 1000, thread) end
  if current and verdict == 'queued' then redis.call('ZADD', queued, 'NX', 0, thread) end
  if tonumber(current or -1) == tonumber(score) then
    if tonumber(verdict) then redis.call('ZADD', watched, verdict, thread) else redis.call('ZREM', watched, thread) end
  end
end
""")

# It deletes before it sets, because a full Redis lets a script go on once it has begun.
_FORGET = Script("""
local waiting, messages, horizon = unpack(KEYS)
local thread, last = ARGV[1], tonumber(ARGV[2])
redis.call('HDEL', waiting, thread)
for i = 3, #ARGV do redis.call('HDEL', messages, ARGV[i]) end
for i = 4, #KEYS do redis.call('ZREM', KEYS[i], thread) end
if tonumber(redis.call('GET', horizon) or last) < last then redis.call('SET', horizon, ARGV[2]) end
""")


class Waiting(BaseModel):
    """An open card, as far as a list of them needs to know it."""

    title: str
    ts: str
    approvers: list[str]
    excluded: list[str]  # barred, or counted already
    expires: float


_CARDS = TypeAdapter(list[Waiting])


class Catalog:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def watch(self, thread: ThreadId, after: float = LEASE) -> None:
        """Have the watchdog look at the thread, whatever becomes of this process."""
        await self._database.call("ZADD", WATCHED, time.time() + after, str(thread))

    async def due(self, most: int) -> list[tuple[ThreadId, float]]:
        found = await self._database.call("ZRANGEBYSCORE", WATCHED, "-inf", time.time(), "WITHSCORES", "LIMIT", 0, most)
        return _scored(found)

    async def looked(self, verdicts: Iterable[tuple[ThreadId, float, float | str]]) -> None:
        """For each thread and the score that it was due at: when to look again, `parked`, `queued` or `unknown`."""
        flat = [value for thread, score, verdict in verdicts for value in (str(thread), score, verdict)]
        await self._database.run(_LOOKED, [WATCHED, _THREADS, QUEUED], *flat)

    async def note(
        self, thread: ThreadId, cards: list[Waiting], requester: str, added: Sequence[str], removed: Sequence[str]
    ) -> None:
        """Record a thread's open cards, who has just begun a run in it, and the messages of its live run."""
        now = time.time()
        await self._database.run(
            _NOTE,
            [WATCHED, _WAITING, _recent(requester), _messages(thread.channel)],
            *(str(thread), thread.ts, now + LEASE, _CARDS.dump_json(cards) if cards else ""),
            *(now if requester else "", RECENT_RUNS, len(added), *added, *removed),
        )

    async def root_of(self, channel: str, ts: str) -> str | None:
        """The thread of a live run's message."""
        root: bytes | None = await self._database.call("HGET", _messages(channel), ts)
        return root.decode() if root else None

    async def threads(self, idle_since: float | None = None) -> list[tuple[ThreadId, float]]:
        """Each thread and when it was last at work, oldest first: all of them, or those idle since that time."""
        call = self._database.call
        # In this order, because a thread that parks moves from the first to the second.
        watched = {thread: time.time() for thread, _ in _scored(await call("ZRANGE", WATCHED, 0, -1, "WITHSCORES"))}
        parked = await call("ZRANGEBYSCORE", _THREADS, "-inf", idle_since or "+inf", "WITHSCORES", patience=60)
        idle = [(thread, at) for thread, at in _scored(parked) if thread not in watched]
        return idle if idle_since else [*idle, *watched.items()]

    async def active(self, since: float, most: int) -> list[ThreadId]:
        """Threads at work, and then those that have been since that time, newest first."""
        watched = await self._database.call("ZRANGE", WATCHED, 0, most - 1)
        parked = await self._database.call("ZREVRANGEBYSCORE", _THREADS, "+inf", since, "LIMIT", 0, most)
        return [ThreadId.parse(thread.decode()) for thread in dict.fromkeys([*watched, *parked])][:most]

    async def expired(self, idle_since: float) -> list[ThreadId]:
        """The threads idle since that time, but for those that are queued or have an open card."""
        waiting = set(await self._database.call("HKEYS", _WAITING, patience=60))
        waiting.update(await self._database.call("ZRANGE", QUEUED, 0, -1, patience=60))
        return [thread for thread, _ in await self.threads(idle_since) if str(thread).encode() not in waiting]

    async def waiting(self) -> dict[ThreadId, list[Waiting]]:
        found = await self._database.call("HGETALL", _WAITING, patience=60)
        return {ThreadId.parse(thread.decode()): _CARDS.validate_json(cards) for thread, cards in found.items()}

    async def recent(self, requester: str) -> list[tuple[ThreadId, float]]:
        """The threads in which this user or group last began runs, newest first."""
        return _scored(await self._database.call("ZREVRANGE", _recent(requester), 0, -1, "WITHSCORES"))

    async def forget(self, store: ThreadStore, thread: ThreadId, state: ThreadState) -> bool:
        """Remove every trace of a thread, unless a worker has it."""
        if not await store.forget(thread):
            return False
        keys = [
            _WAITING,
            _messages(thread.channel),
            HORIZON,
            WATCHED,
            _THREADS,
            QUEUED,
            *map(_recent, {*state.askers, state.owner}),
        ]
        last = max(map(float, [thread.ts, *state.seen])) + 0.001
        await self._database.run(_FORGET, keys, str(thread), last, *state.marks)
        await self._database.docket.cancel(timer_key(thread))
        return True


def timer_key(thread: ThreadId) -> str:
    return f"timer:{thread}"


def _recent(requester: str) -> str:
    return f"{SHARED}:recent:{requester}"


def _messages(channel: str) -> str:
    return f"{SHARED}:messages:{channel}"


def _scored(found: list[bytes] | list[tuple[bytes, float]]) -> list[tuple[ThreadId, float]]:
    """Members and scores come in pairs under RESP3, and in turn under RESP2."""
    flat = [value for item in found for value in ([item] if isinstance(item, bytes) else item)]
    return [(ThreadId.parse(bytes(m).decode()), float(s)) for m, s in zip(flat[::2], flat[1::2], strict=True)]  # type: ignore[arg-type]
