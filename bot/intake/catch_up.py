"""Catches up on what was said while a socket was dead. Slack may send an event to any socket, so each one counts."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress

from bot import observe
from bot.config.names import channels_named
from bot.intake.sockets import Sockets
from bot.services import Services
from bot.slack.client import RefusedError
from bot.storage.catalog import HORIZON
from bot.storage.database import OUTAGE, SHARED, Script
from bot.storage.quota import Bucket
from bot.thread.inputs import Message
from bot.thread.parse import parse_event
from pipelines.tools.base import Json

OLDEST = 6 * 3600  # seconds; an older request is more likely stale than wanted
MAX_CALLS = 300
MAX_THREADS = 100  # of the last day's, which may have begun before a channel's newest page
PAGE = 200
REPORT_EVERY = 2
SILENCE = 12  # seconds without a report, after which a socket is taken for dead
MARGIN = 10  # for Slack's clock, and for events that were on their way
READS = Bucket("history", 20, 25)  # leaves room in Slack's 50 a minute for threads at work
_GAPS = f"{SHARED}:gaps"
_KEYS = f"{SHARED}:sockets", _GAPS, f"{_GAPS}:reader", HORIZON

# Sockets and gaps are both scored by when the socket was last known good. One replica at a time reads the gaps.
_REPORT = Script("""
local sockets, gaps, reader, horizon = unpack(KEYS)
local replica, clock, silence = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local function lose(socket)
  local good = redis.call('ZSCORE', sockets, socket)
  if good then
    redis.call('ZADD', gaps, good, socket .. '@' .. good)
    redis.call('ZREM', sockets, socket)
  end
end
redis.call('SET', horizon, clock, 'NX')
for _, socket in ipairs(redis.call('ZRANGEBYSCORE', sockets, '-inf', clock - silence)) do lose(socket) end
for i = 4, #ARGV, 2 do
  if ARGV[i + 1] == '' then lose(ARGV[i]) else redis.call('ZADD', sockets, ARGV[i + 1], ARGV[i]) end
end
if redis.call('EXISTS', gaps) == 0 or (redis.call('GET', reader) or replica) ~= replica then return {} end
redis.call('SET', reader, replica, 'EX', silence)
return redis.call('ZRANGE', gaps, 0, -1)
""")


class _OutOfCallsError(Exception):
    pass


class Missed:
    def __init__(self, services: Services, sockets: Sockets, hear: Callable[[Json], Awaitable[None]]) -> None:
        """`hear` takes an event as Slack would have sent it, and ignores one that it has had."""
        self._services, self._sockets, self._hear = services, sockets, hear
        self._calls = 0

    async def keep(self) -> None:
        services, reported = self._services, set[str]()
        reading: asyncio.Task[None] | None = None
        while True:
            live = dict(self._sockets.live)
            if live:
                news = [value for socket in reported | live.keys() for value in (socket, live.get(socket, ""))]
                with suppress(*OUTAGE):
                    gaps = await services.database.run(_REPORT, _KEYS, services.replica.id, time.time(), SILENCE, *news)
                    reported = set(live)
                    if gaps and (not reading or reading.done()):
                        reading = services.spawn(self._fill(gaps))
            await asyncio.sleep(REPORT_EVERY if live else 0.1)

    async def _fill(self, gaps: list[bytes]) -> None:
        """If Slack or Redis fails meanwhile, the gaps stay for the next attempt."""
        since = max(float(gaps[0].partition(b"@")[2]) - MARGIN, time.time() - OLDEST)
        threads = defaultdict[str, list[str]](list)
        for thread in await self._services.catalog.active(time.time() - 86400, MAX_THREADS):
            threads[thread.channel].append(thread.ts)
        self._calls = 0
        try:
            listed = await self._conversations()
            for channel in dict.fromkeys(
                [*threads, *channels_named(self._services.config), *listed]
            ):  # the busiest first
                with suppress(RefusedError):
                    about = listed.get(channel) or (await self._ask("conversations.info", channel=channel))["channel"]
                    await self._replay(about, await self._said(channel, threads[channel], since))
            observe.logger.info("caught up", seconds=round(time.time() - since), calls=self._calls)
        except _OutOfCallsError:
            observe.logger.warning("caught up in part", seconds=round(time.time() - since), calls=MAX_CALLS)
        await self._services.database.call("ZREM", _GAPS, *gaps)

    async def _conversations(self) -> dict[str, Json]:
        kinds = "public_channel,private_channel,mpim,im"
        with suppress(RefusedError):
            found = await self._services.slack.pages(
                "users.conversations", "channels", types=kinds, exclude_archived="true"
            )
            return {about["id"]: about for about in sorted(found, key=lambda about: bool(about.get("is_im")))}
        return {}

    async def _said(self, channel: str, known: list[str], since: float) -> list[Json]:
        """A channel's messages since then, oldest first. History shows a reply only as its thread's `latest_reply`."""
        roots = await self._read("conversations.history", since, channel=channel)
        replied = {root["ts"]: float(root.get("latest_reply", 0)) > since for root in roots}
        said = {root["ts"]: root for root in roots}
        for ts in dict.fromkeys([*replied, *known]):
            if replied.get(ts, True):
                with suppress(RefusedError):
                    replies = await self._read("conversations.replies", 0, channel=channel, ts=ts, oldest=f"{since:f}")
                    said |= {reply["ts"]: reply for reply in replies}
        since = max(since, float(await self._services.database.call("GET", HORIZON) or 0))
        return [said[ts] for ts in sorted(said, key=float) if float(ts) > since]

    async def _replay(self, about: Json, said: list[Json]) -> None:
        me, shared = self._services.slack.me, bool(about.get("is_ext_shared"))
        place = {"type": "message", "channel": about["id"], "channel_type": "im" if about.get("is_im") else "channel"}
        events: list[Json] = []
        asked_later = set()
        for raw in reversed(said):
            event = raw | place
            if event.get("thread_ts") == event["ts"]:  # it had no replies when it was sent
                del event["thread_ts"]
            thread, given = parse_event(event, me, shared=shared) or (None, None)
            if isinstance(given, Message) and given.direct:
                asked_later.add(thread)
            elif isinstance(given, Message) and thread in asked_later:
                continue  # that mention reads it as context; coming after it, it would pass for a follow-up
            events.append(event)
        for event in reversed(events):
            await self._hear({"event": event, "is_ext_shared_channel": shared})

    async def _read(self, method: str, back_to: float, **query: str) -> list[Json]:
        messages: list[Json] = []
        cursor = None
        while True:
            page = await self._ask(method, **query, limit=PAGE, cursor=cursor)
            messages += page["messages"]
            cursor = (page.get("response_metadata") or {}).get("next_cursor")
            if not cursor or (messages and float(messages[-1]["ts"]) <= back_to):
                return messages

    async def _ask(self, method: str, **arguments: object) -> Json:
        if self._calls == MAX_CALLS:
            raise _OutOfCallsError
        self._calls += 1
        while wait := await self._services.quota.spare(READS):
            await asyncio.sleep(wait)
        return await self._services.slack.call_with_retry(method, **arguments)
