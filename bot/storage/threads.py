"""A thread in Redis: its inbox, its log and its lease, under one hash tag."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from bot.storage.database import Database, Result, Script
from bot.thread.inputs import INPUT, Input, ThreadId
from pipelines import log
from pipelines.events import Event

LEASE = 5.0  # seconds
HANDED_OVER, FAILED = "-", "!"  # in place of a worker, as the scripts write them
Leaving = Literal["stay", "park", "queue", "hand_over", "crash", "set_aside"]

# `meta` holds the lease: `owner` and `until`. A thread with no owner is parked. A lapsed owner may go on writing
# for as long as nobody has taken over. `queued` is the length of the inbox when the thread joined the queue, and
# `server` is the run id of the Redis that took the latest record.
_RECEIVE = Script("""
local meta, inbox, seen, log = unpack(KEYS)
local candidate, ours, lease, id, entry, most, wake, server = unpack(ARGV)
local fields = redis.call('HMGET', meta, 'owner', 'until', 'last', 'strikes', 'aside', 'queued', 'server')
local owner, expiry, last, strikes, aside, queued, last_server = unpack(fields)
if aside then return {'aside'} end
local status = 'stored'
if id == '' then
  if redis.call('EXISTS', log, inbox) == 0 and not owner then return {'unknown'} end
elseif redis.call('SISMEMBER', seen, id) == 0 then
  if redis.call('LLEN', inbox) >= tonumber(most) then status = 'full' else
    redis.call('RPUSH', inbox, id .. ' ' .. entry)
    redis.call('SADD', seen, id)
    redis.call('PERSIST', seen)
  end
end
if owner == ours then return {status, owner, lease + 0, id ~= '' and redis.call('LRANGE', inbox, 0, -1) or {}} end
if owner and tonumber(expiry) > now then return {status, owner, expiry - now} end
if not owner and wake == '0' and redis.call('LLEN', inbox) == tonumber(queued) then
  return {status == 'full' and status or 'queued'}
end
local entries = redis.call('LRANGE', inbox, 0, -1)
if not owner and #entries == 0 and wake == '0' then return {status} end
if candidate == '' then return {status, '-', 0} end
local length = redis.call('LLEN', log)
server = owner and last_server or server
redis.call('HSET', meta, 'owner', candidate, 'until', now + lease, 'server', server)
if queued then redis.call('HDEL', meta, 'queued') end
return {
  status, candidate, lease + 0, entries, owner or '', tonumber(strikes or 0), length, last or '', tonumber(queued or 0),
  server
}
""")

_UPDATE = Script("""
local meta, inbox, seen, log = unpack(KEYS)
local worker, lease, id, record, length, strikes, leaving, waiting, server = unpack(ARGV)
local owner, last = unpack(redis.call('HMGET', meta, 'owner', 'last'))
if owner ~= worker then return {'lost'} end
if last ~= id then
  -- After a failover, Redis may have lost the end of the log that the worker's state was folded from.
  if redis.call('LLEN', log) ~= tonumber(length) then return {'lost'} end
  if record ~= '' then
    redis.call('RPUSH', log, record)
    redis.call('HSET', meta, 'server', server)
    last = id
  end
end
redis.call('HSET', meta, 'until', now + lease, 'strikes', strikes, 'last', last or '')
for i = 10, #ARGV do
  local head = redis.call('LINDEX', inbox, 0)
  if head and head:sub(1, #ARGV[i] + 1) == ARGV[i] .. ' ' then redis.call('LPOP', inbox) end
end
local entries = redis.call('LRANGE', inbox, 0, -1)
if leaving == 'stay' or ((leaving == 'park' or leaving == 'queue') and #entries > tonumber(waiting)) then
  return {'held', entries}
end
if leaving == 'hand_over' or leaving == 'crash' then
  redis.call('HSET', meta, 'owner', leaving == 'crash' and '!' or '-', 'until', 0)
elseif leaving == 'set_aside' then
  redis.call('HDEL', meta, 'owner', 'until')
  redis.call('HSET', meta, 'aside', 1)
elseif leaving == 'queue' then
  redis.call('HDEL', meta, 'owner', 'until', 'strikes')
  redis.call('HSET', meta, 'queued', #entries)
elseif redis.call('EXISTS', log) == 1 then
  redis.call('HDEL', meta, 'owner', 'until', 'strikes', 'server')
else  -- nothing came of it, so keep only what recognises Slack's retries, for as long as they can come
  redis.call('DEL', meta)
  redis.call('EXPIRE', seen, 90000)
end
return {'left'}
""")

_FORGET = Script("""
local owner, expiry = unpack(redis.call('HMGET', KEYS[1], 'owner', 'until'))
if owner and tonumber(expiry) > now then return -1 end
return redis.call('DEL', unpack(KEYS))
""")


@dataclass
class Receipt:
    status: Literal["stored", "queued", "full", "unknown", "aside"]
    holder: str = ""  # the worker, if the thread has or needs one
    lapses_in: float = 0
    inbox: list[bytes] = field(default_factory=list)
    # Only for a worker that has just taken the lease:
    predecessor: str = ""
    strikes: int = 0
    length: int = 0
    last: str = ""
    queued: int = 0  # how many of the inbox's entries were there when the thread last joined the queue
    server: str = ""

    @property
    def after_crash(self) -> bool:
        return self.predecessor not in ("", HANDED_OVER)


@dataclass(frozen=True)
class Update:
    id: str
    record: bytes
    length: int  # of the log before it
    consumed: list[str]
    strikes: int
    leaving: Leaving
    waiting: int = 0  # how many entries a thread that joins the queue knows to be in its inbox


class ThreadStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def knows(self, thread: ThreadId) -> bool:
        _, inbox, _, records = keys(thread)
        return bool(await self._database.call("EXISTS", inbox, records))

    async def receive(
        self, thread: ThreadId, entry: Input | None, *, candidate: str, ours: str, most: int = 0, wake: bool = False
    ) -> Receipt:
        """Store an input, once. If the thread has work and no worker, `candidate` gets the lease.

        `ours` is the worker that this process already has for the thread. It keeps even a lapsed lease.
        """
        stored = (entry.id, entry.model_dump_json()) if entry else ("", "")
        arguments = (candidate, ours, int(LEASE * 1000), *stored, most, int(wake), self._run_id(thread))
        answer = await self._database.run(_RECEIVE, keys(thread), *arguments)
        fields: list[Any] = [value.decode() if isinstance(value, bytes) else value for value in answer]
        receipt = Receipt(*fields)
        receipt.lapses_in /= 1000
        return receipt

    async def replicated(self, thread: ThreadId) -> None:
        await self._database.replicated(_scratch_key(thread))

    async def persist(self, thread: ThreadId, attempt: Callable[[], Awaitable[Result]], size: int) -> Result:
        """Try a write to one of the thread's keys until it succeeds, or proves to be incurable."""
        return await self._database.persist(attempt, _scratch_key(thread), size)

    async def has_restarted(self, thread: ThreadId, lease: Receipt) -> bool:
        """Whether Redis has restarted or failed over since the worker before this one last stored a record."""
        return await self._database.current_run_id(_scratch_key(thread)) != lease.server

    def _run_id(self, thread: ThreadId) -> str:
        return self._database.run_id(_scratch_key(thread))

    async def update(self, thread: ThreadId, worker: str, update: Update, *, durably: bool) -> tuple[str, list[bytes]]:
        """`held`, `left` or `lost`, and what is in the inbox."""
        arguments = (update.id, update.record, update.length, update.strikes, update.leaving, update.waiting)
        lease = int(LEASE * 1000)
        status, *inbox = await self._database.run(
            _UPDATE, keys(thread), worker, lease, *arguments, self._run_id(thread), *update.consumed, durably=durably
        )
        return status.decode(), inbox[0] if inbox else []

    async def records(self, thread: ThreadId, start: int = 0) -> list[bytes]:
        records: list[bytes] = await self._database.call("LRANGE", keys(thread)[3], start, -1, patience=60)
        return records

    async def events(self, thread: ThreadId) -> list[Event]:
        return [event for record in await self.records(thread) for event in log.decode(record)]

    async def is_set_aside(self, thread: ThreadId) -> bool:
        return bool(await self._database.call("HEXISTS", keys(thread)[0], "aside"))

    async def is_queued(self, thread: ThreadId) -> bool:
        return bool(await self._database.call("HEXISTS", keys(thread)[0], "queued"))

    async def forget(self, thread: ThreadId) -> bool:
        """Delete the thread's keys, unless a worker has it."""
        return bool(await self._database.run(_FORGET, keys(thread)) >= 0)


def keys(thread: ThreadId) -> list[str]:
    prefix = f"touchline:{{{thread}}}"
    return [f"{prefix}:meta", f"{prefix}:inbox", f"{prefix}:seen", f"{prefix}:log"]


def _scratch_key(thread: ThreadId) -> str:
    return f"{keys(thread)[0]}:touch"


def entry_id(entry: bytes) -> str:
    return entry[: entry.index(b" ")].decode()


def read_entry(entry: bytes) -> Input:
    return INPUT.validate_json(entry[entry.index(b" ") :])
