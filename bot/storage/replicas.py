"""What replicas know of each other through Redis: who is connected, and when an event may have been missed.

Each replica subscribes to a channel of its own. Redis counts the subscribers that a message reaches, so publishing
there shows whether a replica is still connected. A frozen replica is, and a killed one is not.

Each replica also writes a heartbeat twice a second. A *gap* is any time in which an event from Slack could have been
missed: a heartbeat is late, or a replica reports that it lost a socket, lost Redis or failed to store an input. Redis
keeps the time of the latest gap for all replicas.
"""

import asyncio
import json
import math
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from redis.asyncio import RedisCluster

from bot.storage.database import OUTAGE, SHARED, TIMEOUT, Database, Script, retry_through_outage
from bot.storage.spend import PAUSED
from bot.thread.entries import Attempt
from bot.thread.inputs import ThreadId

HEARTBEAT_EVERY = 0.5  # seconds
LATE_AFTER = 1.5  # seconds without a heartbeat, after which a replica may be missing events
FORGET_AFTER = 15  # seconds without a heartbeat, after which Slack is taken to have stopped sending to a dead replica
RECOVERY = 1  # seconds after an outage of Redis, in which every replica stores the stops that it held
_ANSWER_WITHIN = 0.2  # seconds in which a replica that is not frozen answers a question
_HEARTBEATS, _GAP = f"{SHARED}:replicas", f"{SHARED}:gap"
_CHANNEL = f"{SHARED}:replica:"

_HEARTBEAT = Script("""
local heartbeats, gap = unpack(KEYS)
local replica, channel, missed, late_after, forget_after = unpack(ARGV)
local previous = tonumber(redis.call('ZSCORE', heartbeats, replica))
if missed == '1' or not previous or now - previous > tonumber(late_after) then redis.call('SET', gap, now) end
redis.call('ZADD', heartbeats, now, replica)
for _, other in ipairs(redis.call('ZRANGEBYSCORE', heartbeats, '-inf', now - forget_after)) do
  if redis.call('SPUBLISH', channel .. other, '') == 0 then
    redis.call('ZREM', heartbeats, other)
    redis.call('SET', gap, now)
  end
end
return redis.call('SPUBLISH', channel .. replica, '')
""")

_LEAVE = Script("""
local heartbeats, gap = unpack(KEYS)
redis.call('ZREM', heartbeats, ARGV[1])
redis.call('SET', gap, now)
""")

_CONDITIONS = Script("""
local heartbeats, gap, paused = unpack(KEYS)
local latest_gap = tonumber(redis.call('GET', gap)) or now
if redis.call('ZCOUNT', heartbeats, '-inf', now - ARGV[1]) > 0 then latest_gap = now end
return {redis.call('EXISTS', paused), latest_gap, now}
""")

# Returns how many connections got the question, or 0 if it has been answered. `answer` may be a key that is never set.
_SEND = Script("""
local answer = KEYS[1]
local channel, message = unpack(ARGV)
if redis.call('EXISTS', answer) == 1 then return 0 end
return redis.call('SPUBLISH', channel, message)
""")


class Conditions(NamedTuple):
    """What a write must know before it starts. Times are seconds since the epoch, by Redis's clock."""

    paused: bool
    latest_gap: float
    now: float


class Replica:
    """This process, as the other replicas see it."""

    def __init__(self, database: Database) -> None:
        self.id = uuid.uuid4().hex[:12]
        self.on_input: Callable[[ThreadId], None] = lambda thread: None
        self.is_running: Callable[[ThreadId, Attempt], bool] = lambda thread, attempt: True
        self.misses_events: Callable[[], bool] = lambda: False
        self._database = database
        self._gaps_noted = 0
        self._gaps_stored = 0
        self._redis_lost_at = -math.inf
        self._resubscribe = False

    def note_gap(self) -> None:
        """Record that this replica may have missed an event. The next heartbeat tells the others."""
        self._gaps_noted += 1

    async def conditions(self) -> Conditions:
        """Whether writes are paused, and when the latest gap was. It waits until Redis is back, and a moment longer."""
        while True:
            keys = [_HEARTBEATS, _GAP, PAUSED]
            try:
                paused, latest_gap, now = await self._database.run(_CONDITIONS, keys, int(LATE_AFTER * 1000))
            except OUTAGE:
                self._note_outage()
            if time.monotonic() - self._redis_lost_at > RECOVERY:
                break
            await asyncio.sleep(0.25)
        if self._gaps_noted != self._gaps_stored:
            latest_gap = now
        return Conditions(bool(paused), latest_gap / 1000, now / 1000)

    async def notify(self, replica: str, thread: ThreadId) -> None:
        """Tell a replica that the inbox of one of its threads has something new."""
        await self._database.run(_SEND, [_CHANNEL + replica], _CHANNEL + replica, json.dumps([str(thread)]))

    async def may_be_running(self, thread: ThreadId, attempt: Attempt) -> bool:
        """Whether the replica that began a write is still connected, and has not said that the write is over."""
        if not attempt.process:
            return False
        if attempt.process == self.id:
            return self.is_running(thread, attempt)

        async def ask() -> bool:
            question = json.dumps([str(thread), *attempt])
            keys = [_ended_key(thread, attempt)]
            return bool(await self._database.run(_SEND, keys, _CHANNEL + attempt.process, question))

        await self.conditions()  # after an outage, the other replica needs a moment to connect again
        if not await retry_through_outage(ask):
            return False
        await asyncio.sleep(_ANSWER_WITHIN)
        return await retry_through_outage(ask)

    async def beat(self) -> bool:
        """Write one heartbeat. Returns whether this replica's subscription is in place."""
        if self.misses_events():
            self.note_gap()
        noted = self._gaps_noted
        missed = int(noted != self._gaps_stored)
        limits = int(LATE_AFTER * 1000), FORGET_AFTER * 1000
        subscribed = await self._database.run(_HEARTBEAT, [_HEARTBEATS, _GAP], self.id, _CHANNEL, missed, *limits)
        self._gaps_stored = noted
        return bool(subscribed)

    async def keep_beating(self) -> None:
        """Write heartbeats, and subscribe anew whenever Redis does not count the subscription, as after a failover."""
        while True:
            await asyncio.sleep(HEARTBEAT_EVERY)
            try:
                if not await self.beat():
                    self._resubscribe = True
            except OUTAGE:
                self._note_outage()

    async def keep_listening(self) -> None:
        while True:
            with suppress(*OUTAGE):
                await self._listen()
            self._note_outage()
            await asyncio.sleep(0.1)

    async def leave(self) -> None:
        with suppress(*OUTAGE):
            await self._database.run(_LEAVE, [_HEARTBEATS, _GAP], self.id)

    def _note_outage(self) -> None:
        self.note_gap()
        self._redis_lost_at = time.monotonic()

    async def _listen(self) -> None:
        client = self._database.client
        async with client.pubsub() as subscription:
            await asyncio.wait_for(subscription.ssubscribe(_CHANNEL + self.id), TIMEOUT)
            self._resubscribe = False
            read = subscription.get_sharded_message if isinstance(client, RedisCluster) else subscription.get_message
            while not self._resubscribe:
                message = await read(ignore_subscribe_messages=True, timeout=2 * HEARTBEAT_EVERY)
                if message and message["data"]:
                    await self._on_message(*json.loads(message["data"]))

    async def _on_message(self, name: str, *question: str | int) -> None:
        thread = ThreadId.parse(name)
        if not question:
            self.on_input(thread)
        elif not self.is_running(thread, attempt := Attempt._make(question)):
            await self._database.call("SET", _ended_key(thread, attempt), 1, "EX", 60)


def _ended_key(thread: ThreadId, attempt: Attempt) -> str:
    return f"{SHARED}:ended:{attempt.process}:{thread.ts}:{attempt.call_id}:{attempt.number}"
