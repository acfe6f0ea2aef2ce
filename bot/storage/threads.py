"""A thread in Redis: its inbox, its log and its lease.

How the lease works:

- Only the worker that holds a thread's lease may add to its log. The lease is two fields of the thread's `meta` hash:
  `owner`, which is the worker's id, and `until`. A thread with no owner is parked.
- `receive` stores an input, and in the same script gives the lease to the caller if nobody holds it. So a stored input
  always has a worker, or a lease that will lapse.
- `update` adds a record to the log, removes the inputs that caused it and renews the lease, all in one script, and only
  if the caller is still the owner. So each input takes effect once, and a worker that was replaced can store nothing.
- A lease lapses after five seconds without an update. That only lets another worker take over: the old owner may go on
  until one does, so results outlive a long Redis outage.
- A worker leaves with its last update. Parking is refused if the inbox has gained an input meanwhile.

The other fields of `meta`:

    last     the id of the last record, by which an update that is sent twice is applied once
    strikes  how many workers have crashed on the thread since it last made progress
    aside    set when that has happened too often; the thread then takes no more inputs
    queued   the length of the inbox when the thread joined the queue of those that wait for a place
    server   the run id of the Redis that took the last record, by which a restart is noticed
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from bot.storage.database import Command, Database, Result
from bot.storage.keys import ThreadKeys
from bot.storage.scripts import Key, Script
from bot.thread.inputs import INPUT, Input, ThreadId
from pipelines import log
from pipelines.events import Event

LEASE = 5.0  # seconds
DATA_LIFETIME = 7 * 86_400  # seconds for which a thread's data outlives its last update
# In place of a worker's id, as the scripts write them:
HANDED_OVER = "-"  # the last worker left work for the next, as on shutdown
FAILED = "!"  # the last worker ended in an exception
NOBODY = "nobody"  # never an owner

Leaving = Literal["stay", "park", "queue", "hand_over", "crash", "set_aside"]


@dataclass(kw_only=True)
class _ThreadScript(Script):
    meta: Key
    inbox: Key
    seen: Key
    log: Key


@dataclass(kw_only=True)
class _Receive(_ThreadScript):
    """Returns the fields of a `Claim`, as names and values in turn."""

    input_id: str  # empty if there is no input, and the thread is only looked at
    input: str
    max_inputs: int
    candidate: str
    ours: str
    wake: bool
    lease_ms: int
    server: str

    lua = """
    local fields = redis.call('HMGET', meta, 'owner', 'until', 'last', 'strikes', 'aside', 'queued', 'server')
    local owner, expiry, last, crashes, aside, queued, last_server = unpack(fields)
    if aside then return {'status', 'aside'} end

    local status = 'stored'
    if input_id == '' then
      if not owner and redis.call('EXISTS', log, inbox) == 0 then return {'status', 'unknown'} end
    elseif redis.call('SISMEMBER', seen, input_id) == 0 then
      if redis.call('LLEN', inbox) >= max_inputs then
        status = 'full'
      else
        redis.call('RPUSH', inbox, input_id .. ' ' .. input)
        redis.call('SADD', seen, input_id)
        redis.call('PERSIST', seen)
      end
    end

    -- The thread has a worker.
    if owner == ours then
      local entries = input_id ~= '' and redis.call('LRANGE', inbox, 0, -1) or {}
      return {'status', status, 'holder', owner, 'lapses_in_ms', lease_ms, 'inbox', entries}
    end
    if owner and tonumber(expiry) > now then
      return {'status', status, 'holder', owner, 'lapses_in_ms', expiry - now}
    end

    -- The thread needs no worker.
    if not owner and not wake then
      local waiting = redis.call('LLEN', inbox)
      if waiting == tonumber(queued) and status == 'stored' then return {'status', 'queued'} end
      if waiting == tonumber(queued) or waiting == 0 then return {'status', status} end
    end

    -- The thread needs a worker.
    if candidate == '' then return {'status', status, 'holder', '-'} end
    server = last_server or server
    redis.call('HSET', meta, 'owner', candidate, 'until', now + lease_ms, 'server', server)
    if queued then redis.call('HDEL', meta, 'queued') end
    return {
      'status', status, 'holder', candidate, 'lapses_in_ms', lease_ms, 'inbox', redis.call('LRANGE', inbox, 0, -1),
      'predecessor', owner or '', 'crashes', tonumber(crashes or 0), 'length', redis.call('LLEN', log),
      'last', last or '', 'queued', tonumber(queued or 0), 'server', server
    }
    """


@dataclass(kw_only=True)
class _Update(_ThreadScript):
    """Returns a status and the inbox. The fields are those of an `Update`."""

    data: Key
    data_lifetime: int
    worker: str
    id: str
    record: bytes
    length: int
    consumed: list[str]
    crashes: int
    leaving: str
    waiting: int
    lease_ms: int
    server: str

    lua = """
    local owner, last = unpack(redis.call('HMGET', meta, 'owner', 'last'))
    if owner ~= worker then return {'lost', {}} end
    if last ~= id then
      -- After a failover, Redis may have lost the end of the log that the worker's state was folded from.
      if redis.call('LLEN', log) ~= length then return {'lost', {}} end
      if record ~= '' then
        redis.call('RPUSH', log, record)
        redis.call('HSET', meta, 'server', server)
        last = id
      end
    end
    redis.call('HSET', meta, 'until', now + lease_ms, 'strikes', crashes, 'last', last or '')
    redis.call('EXPIRE', data, data_lifetime)
    for _, input_id in ipairs(consumed) do
      local first = redis.call('LINDEX', inbox, 0)
      if first and first:sub(1, #input_id + 1) == input_id .. ' ' then redis.call('LPOP', inbox) end
    end

    local entries = redis.call('LRANGE', inbox, 0, -1)
    local has_news = #entries > waiting
    if leaving == 'stay' or (has_news and (leaving == 'park' or leaving == 'queue')) then return {'held', entries} end

    if leaving == 'hand_over' then
      redis.call('HSET', meta, 'owner', '-', 'until', 0)
    elseif leaving == 'crash' then
      redis.call('HSET', meta, 'owner', '!', 'until', 0)
    elseif leaving == 'set_aside' then
      redis.call('HDEL', meta, 'owner', 'until')
      redis.call('HSET', meta, 'aside', 1)
    elseif leaving == 'queue' then
      redis.call('HDEL', meta, 'owner', 'until', 'strikes')
      redis.call('HSET', meta, 'queued', #entries)
    elseif redis.call('EXISTS', log) == 1 then
      redis.call('HDEL', meta, 'owner', 'until', 'strikes')
    else
      -- Nothing was ever logged, so keep only what recognises Slack's retries, for as long as they can come.
      redis.call('DEL', meta)
      redis.call('EXPIRE', seen, 90000)
    end
    return {'left', {}}
    """


@dataclass(kw_only=True)
class _Forget(_ThreadScript):
    data: Key
    patches: Key

    lua = """
    local owner, expiry = unpack(redis.call('HMGET', meta, 'owner', 'until'))
    if owner and tonumber(expiry) > now then return 0 end
    redis.call('DEL', meta, inbox, seen, log, data, patches)
    return 1
    """


@dataclass
class Claim:
    """What came of storing an input and asking for the thread's lease."""

    status: Literal["stored", "queued", "full", "unknown", "aside"]
    holder: str = ""  # the worker, if the thread has or needs one
    lapses_in_ms: int = 0
    inbox: list[bytes] = field(default_factory=list)
    # The rest is only for a worker that has just taken the lease.
    predecessor: str = ""  # the owner before it; empty if the thread was parked
    crashes: int = 0
    length: int = 0  # of the log
    last: str = ""  # the id of the log's last record
    queued: int = 0  # how many of the inbox's entries were there when the thread last joined the queue
    server: str = ""

    @property
    def is_after_crash(self) -> bool:
        return self.predecessor not in ("", HANDED_OVER)


@dataclass(frozen=True)
class Update:
    """One change to a thread, which is applied whole or not at all."""

    id: str
    record: bytes  # empty if there are no events to add
    length: int  # of the log before it
    consumed: list[str]  # the ids of the inputs that it takes off the inbox
    crashes: int
    leaving: Leaving
    waiting: int = 0  # how many entries a thread that joins the queue knows to be in its inbox


class UpdateResult(NamedTuple):
    """What became of the lease, and what is now in the inbox."""

    status: Literal["held", "left", "lost"]
    inbox: list[bytes]


class ThreadStore:
    """Reads and changes the keys of any thread."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def receive(
        self,
        thread: ThreadId,
        given: Input | None,
        *,
        candidate: str = "",
        ours: str = NOBODY,
        max_inputs: int = 0,
        wake: bool = False,
        first: Command | None = None,
    ) -> Claim:
        """Store an input, once. If the thread has work and no worker, `candidate` gets the lease.

        `ours` is the worker that this replica already has for the thread, which keeps even a lapsed lease. With `wake`,
        a parked or queued thread counts as having work. The command `first` is run before all this.
        """
        keys = ThreadKeys.of(thread)
        script = _Receive(
            **keys._asdict(),
            input_id=given.id if given else "",
            input=given.model_dump_json() if given else "",
            max_inputs=max_inputs,
            candidate=candidate,
            ours=ours,
            wake=wake,
            lease_ms=int(LEASE * 1000),
            server=self._database.run_id(keys.scratch),
        )
        fields = await self._database.run(script, first=first)
        answer = [value.decode() if isinstance(value, bytes) else value for value in fields]
        return Claim(**dict(zip(answer[::2], answer[1::2], strict=True)))

    async def update(self, thread: ThreadId, worker: str, update: Update, *, durably: bool) -> UpdateResult:
        keys = ThreadKeys.of(thread)
        script = _Update(
            **keys._asdict(),
            **vars(update),
            data=keys.data,
            data_lifetime=DATA_LIFETIME,
            worker=worker,
            lease_ms=int(LEASE * 1000),
            server=self._database.run_id(keys.scratch),
        )
        status, inbox = await self._database.run(script, durably=durably)
        return UpdateResult(status.decode(), inbox)

    async def forget(self, thread: ThreadId) -> bool:
        """Delete the thread's keys, unless a worker has it."""
        keys = ThreadKeys.of(thread)
        return bool(await self._database.run(_Forget(**keys._asdict(), data=keys.data, patches=keys.patches)))

    async def persist(self, thread: ThreadId, attempt: Callable[[], Awaitable[Result]], size: int) -> Result:
        """Try a write to one of the thread's keys until it succeeds, or proves to be incurable."""
        return await self._database.persist(attempt, ThreadKeys.of(thread).scratch, size)

    async def wait_for_replication(self, thread: ThreadId) -> None:
        """Wait until a replica of Redis, where there is one, has all that was written to the thread."""
        await self._database.wait_for_replication(ThreadKeys.of(thread).scratch)

    async def has_restarted(self, thread: ThreadId, claim: Claim) -> bool:
        """Whether Redis has restarted or failed over since the worker before this one last stored a record."""
        return await self._database.current_run_id(ThreadKeys.of(thread).scratch) != claim.server

    async def knows(self, thread: ThreadId) -> bool:
        keys = ThreadKeys.of(thread)
        return bool(await self._database.call("EXISTS", keys.inbox, keys.log))

    async def records(self, thread: ThreadId, start: int = 0) -> list[bytes]:
        records: list[bytes] = await self._database.call("LRANGE", ThreadKeys.of(thread).log, start, -1, timeout=60)
        return records

    async def length(self, thread: ThreadId) -> int:
        """How many records its log has."""
        return int(await self._database.call("LLEN", ThreadKeys.of(thread).log))

    async def events(self, thread: ThreadId) -> list[Event]:
        return [event for record in await self.records(thread) for event in log.decode(record)]

    async def inbox_ids(self, thread: ThreadId) -> list[str]:
        return [entry_id(entry) for entry in await self._database.call("LRANGE", ThreadKeys.of(thread).inbox, 0, -1)]

    async def is_set_aside(self, thread: ThreadId) -> bool:
        return bool(await self._database.call("HEXISTS", ThreadKeys.of(thread).meta, "aside"))

    async def is_queued(self, thread: ThreadId) -> bool:
        return bool(await self._database.call("HEXISTS", ThreadKeys.of(thread).meta, "queued"))


def entry_id(entry: bytes) -> str:
    """An entry of the inbox is an input's id, a space, and the input as JSON."""
    return entry[: entry.index(b" ")].decode()


def read_entry(entry: bytes) -> Input:
    return INPUT.validate_json(entry[entry.index(b" ") :])
