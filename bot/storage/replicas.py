"""What replicas know of each other through Redis: who is connected, and when an event may have been missed.

Each replica subscribes to a channel of its own. Redis counts the subscribers that a message reaches, so publishing
there shows whether a replica is still connected. A frozen replica is, and a killed one is not.

Each replica also writes a heartbeat twice a second. A *gap* is any time in which an event from Slack could have been
missed: a heartbeat is late, or a replica reports that it lost a socket, lost Redis or failed to store an input. Redis
keeps the time of the latest gap for all replicas.

Each replica also counts up a *mark* of its own, and waits each time until Redis has made it durable. A mark that has
gone back shows a *loss*: Redis has lost data that it had confirmed, as in a restore. The time of the latest loss is
kept for all replicas too.
"""

import asyncio
import json
import math
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from redis.asyncio import RedisCluster

from bot.storage import keys
from bot.storage.database import OUTAGE, TIMEOUT, Database, retry_through_outage
from bot.storage.scripts import Key, Script
from bot.thread.folds.writes import Attempt
from bot.thread.inputs import ThreadId

HEARTBEAT_EVERY = 0.5  # seconds
LATE_AFTER = 1.5  # seconds without a heartbeat, after which a replica may be missing events
FORGET_AFTER = 15  # seconds without a heartbeat, after which Slack is taken to have stopped sending to a dead replica
RECOVERY = 1  # seconds after an outage of Redis, in which every replica stores the stops that it held
_ANSWER_WITHIN = 0.2  # seconds in which a replica that is not frozen answers a question


@dataclass(kw_only=True)
class _Heartbeat(Script):
    """Returns how many connections this replica's own channel reaches."""

    heartbeats: Key
    gap: Key
    replica: str
    channel_prefix: str
    missed: bool
    late_after_ms: int
    forget_after_ms: int

    lua = """
    local previous = tonumber(redis.call('ZSCORE', heartbeats, replica))
    if missed or not previous or now - previous > late_after_ms then redis.call('SET', gap, now) end
    redis.call('ZADD', heartbeats, now, replica)
    for _, other in ipairs(redis.call('ZRANGEBYSCORE', heartbeats, '-inf', now - forget_after_ms)) do
      if redis.call('SPUBLISH', channel_prefix .. other, '') == 0 then
        redis.call('ZREM', heartbeats, other)
        redis.call('SET', gap, now)
      end
    end
    return redis.call('SPUBLISH', channel_prefix .. replica, '')
    """


@dataclass(kw_only=True)
class _Leave(Script):
    heartbeats: Key
    gap: Key
    replica: str

    lua = """
    redis.call('ZREM', heartbeats, replica)
    redis.call('SET', gap, now)
    """


@dataclass(kw_only=True)
class _RaiseMark(Script):
    mark: Key
    loss: Key
    confirmed: int

    lua = """
    if (tonumber(redis.call('GET', mark)) or 0) < confirmed then redis.call('SET', loss, now) end
    redis.call('SET', mark, confirmed + 1, 'EX', 86400)
    """


@dataclass(kw_only=True)
class _ReadConditions(Script):
    """While any replica's heartbeat is late, the latest gap is now. Likewise for a loss that is not recorded yet."""

    heartbeats: Key
    gap: Key
    paused: Key
    mark: Key
    loss: Key
    confirmed_mark: int
    late_after_ms: int

    lua = """
    local latest_gap = tonumber(redis.call('GET', gap)) or now
    if redis.call('ZCOUNT', heartbeats, '-inf', now - late_after_ms) > 0 then latest_gap = now end
    local latest_loss = tonumber(redis.call('GET', loss)) or 0
    if (tonumber(redis.call('GET', mark)) or 0) < confirmed_mark then latest_loss = now end
    return {redis.call('EXISTS', paused), latest_gap, latest_loss, now}
    """


@dataclass(kw_only=True)
class _Publish(Script):
    channel: Key  # declared as a key, so that a Cluster sends the script to the channel's shard
    message: str

    lua = "redis.call('SPUBLISH', channel, message)"


@dataclass(kw_only=True)
class _Ask(Script):
    """Returns how many connections got the message. Nothing is sent if the key `answer` exists."""

    answer: Key
    channel: str
    message: str

    lua = """
    if redis.call('EXISTS', answer) == 1 then return 0 end
    return redis.call('SPUBLISH', channel, message)
    """


class Conditions(NamedTuple):
    """What a write must know before it starts. Times are seconds since the epoch, by Redis's clock."""

    paused: bool
    latest_gap: float
    latest_loss: float
    now: float


class Replica:
    """This process, as the other replicas see it."""

    def __init__(self, database: Database, is_running: Callable[[ThreadId, Attempt], bool]) -> None:
        """`is_running` says whether an attempt at a write is in progress in this process."""
        self.id = uuid.uuid4().hex[:12]
        self._database = database
        self._is_running = is_running
        self._gaps_noted = 0
        self._gaps_stored = 0
        self._redis_lost_at = -math.inf
        self._resubscribe = False
        self._confirmed_mark = 0

    def note_gap(self) -> None:
        """Record that this replica may have missed an event. The next heartbeat tells the others."""
        self._gaps_noted += 1

    async def conditions(self) -> Conditions:
        """It waits until Redis is back, and a moment longer."""
        script = _ReadConditions(
            heartbeats=keys.HEARTBEATS,
            gap=keys.LATEST_GAP,
            paused=keys.PAUSED,
            mark=keys.mark(self.id),
            loss=keys.LATEST_LOSS,
            confirmed_mark=self._confirmed_mark,
            late_after_ms=int(LATE_AFTER * 1000),
        )
        while True:
            try:
                paused, latest_gap, latest_loss, now = await self._database.run(script)
            except OUTAGE:
                self._note_outage()
            if time.monotonic() - self._redis_lost_at > RECOVERY:
                break
            await asyncio.sleep(0.25)
        if self._gaps_noted != self._gaps_stored:
            latest_gap = now
        return Conditions(bool(paused), latest_gap / 1000, latest_loss / 1000, now / 1000)

    async def notify(self, replica: str, thread: ThreadId) -> None:
        """Tell a replica that the inbox of one of its threads has something new."""
        await self._database.run(_Publish(channel=keys.REPLICA_CHANNEL + replica, message=json.dumps([str(thread)])))

    async def may_be_running(self, thread: ThreadId, attempt: Attempt) -> bool:
        """Whether the replica that began a write is still connected, and has not said that the write is over."""
        if not attempt.process:
            return False
        if attempt.process == self.id:
            return self._is_running(thread, attempt)

        question = _Ask(
            answer=_ended_key(thread, attempt),
            channel=keys.REPLICA_CHANNEL + attempt.process,
            message=json.dumps([str(thread), *attempt]),
        )

        async def ask() -> bool:
            return bool(await self._database.run(question))

        await self.conditions()  # after an outage, the other replica needs a moment to connect again
        if not await retry_through_outage(ask):
            return False
        await asyncio.sleep(_ANSWER_WITHIN)
        return await retry_through_outage(ask)

    async def beat(self) -> bool:
        """Write one heartbeat. Returns whether this replica's subscription is in place."""
        noted = self._gaps_noted
        script = _Heartbeat(
            heartbeats=keys.HEARTBEATS,
            gap=keys.LATEST_GAP,
            replica=self.id,
            channel_prefix=keys.REPLICA_CHANNEL,
            missed=noted != self._gaps_stored,
            late_after_ms=int(LATE_AFTER * 1000),
            forget_after_ms=FORGET_AFTER * 1000,
        )
        subscribed = await self._database.run(script)
        self._gaps_stored = noted
        return bool(subscribed)

    async def keep_beating(self, may_have_missed_events: Callable[[], bool]) -> None:
        """Write heartbeats, and subscribe anew whenever Redis does not count the subscription, as after a failover."""
        while True:
            await asyncio.sleep(HEARTBEAT_EVERY)
            if may_have_missed_events():
                self.note_gap()
            try:
                if not await self.beat():
                    self._resubscribe = True
            except OUTAGE:
                self._note_outage()

    async def keep_marking(self) -> None:
        """This is apart from the heartbeat, because waiting for the disk could make a heartbeat late."""
        while True:
            script = _RaiseMark(mark=keys.mark(self.id), loss=keys.LATEST_LOSS, confirmed=self._confirmed_mark)
            with suppress(*OUTAGE):
                await self._database.run(script, durably=True)
                self._confirmed_mark += 1
            await asyncio.sleep(HEARTBEAT_EVERY)

    async def keep_listening(self, on_input: Callable[[ThreadId], None]) -> None:
        """Answer other replicas' questions, and pass on their word that a thread here has a new input."""
        while True:
            with suppress(*OUTAGE):
                await self._listen(on_input)
            self._note_outage()
            await asyncio.sleep(0.1)

    async def leave(self) -> None:
        with suppress(*OUTAGE):
            await self._database.run(_Leave(heartbeats=keys.HEARTBEATS, gap=keys.LATEST_GAP, replica=self.id))

    def _note_outage(self) -> None:
        self.note_gap()
        self._redis_lost_at = time.monotonic()

    async def _listen(self, on_input: Callable[[ThreadId], None]) -> None:
        client = self._database.client
        async with client.pubsub() as subscription:
            await asyncio.wait_for(subscription.ssubscribe(keys.REPLICA_CHANNEL + self.id), TIMEOUT)
            self._resubscribe = False
            read = subscription.get_sharded_message if isinstance(client, RedisCluster) else subscription.get_message
            while not self._resubscribe:
                message = await read(ignore_subscribe_messages=True, timeout=2 * HEARTBEAT_EVERY)
                if not message or not message["data"]:  # an empty message only counts the subscribers
                    continue
                thread, *question = json.loads(message["data"])
                if question:
                    await self._answer(ThreadId.parse(thread), Attempt(*question))
                else:
                    on_input(ThreadId.parse(thread))

    async def _answer(self, thread: ThreadId, attempt: Attempt) -> None:
        """Only "it is over" is ever said. Silence, as from a frozen replica, means that it may be running."""
        if not self._is_running(thread, attempt):
            await self._database.call("SET", _ended_key(thread, attempt), 1, "EX", 60)


def _ended_key(thread: ThreadId, attempt: Attempt) -> str:
    return keys.ended_attempt(attempt.process, thread, attempt.call_id, attempt.number)
