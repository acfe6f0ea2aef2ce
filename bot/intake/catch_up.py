"""Catches up on what was said while a socket was dead. Slack may send an event to any socket, so each one counts."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from bot import observe
from bot.config.names import channels_named
from bot.config.schema import Config
from bot.intake.sockets import Sockets
from bot.runtime.tasks import BackgroundTasks
from bot.slack import rates
from bot.slack.client import Slack
from bot.slack.errors import RefusedError
from bot.storage.catalog import Catalog
from bot.storage.database import OUTAGE
from bot.storage.quota import Quota
from bot.storage.sockets import SocketRecords, gap_start
from bot.thread.inputs import Message
from bot.thread.parse import parse_event
from pipelines.tools.base import Json

OLDEST = 6 * 3600  # seconds; an older request is more likely stale than wanted
MAX_CALLS = 300
MAX_THREADS = 100  # of the last day's, which may have begun before a channel's newest page
PAGE = 200
REPORT_EVERY = 2  # seconds
MARGIN = 10  # seconds, for Slack's clock, and for events that were on their way


class _OutOfCallsError(Exception):
    pass


@dataclass(kw_only=True)
class CatchUp:
    """Reads Slack's history after a gap, and passes each message on as the event that Slack would have sent."""

    config: Config
    slack: Slack
    quota: Quota
    catalog: Catalog
    records: SocketRecords
    sockets: Sockets
    tasks: BackgroundTasks
    on_event: Callable[[Json], Awaitable[None]]  # it ignores an event that it has had
    _calls: int = 0

    async def keep_running(self) -> None:
        filling: asyncio.Task[None] | None = None
        while True:
            live = dict(self.sockets.live)
            if live:
                with suppress(*OUTAGE):
                    gaps = await self._report(live)
                    if gaps and (not filling or filling.done()):
                        filling = self.tasks.spawn(self._fill(gaps))
            await asyncio.sleep(REPORT_EVERY if live else 0.1)

    async def _report(self, live: dict[str, float]) -> list[bytes]:
        lost = dict(self.sockets.lost)
        refreshed = list(self.sockets.refreshed)
        gaps = await self.records.report(live, lost, refreshed)
        self.sockets.refreshed.difference_update(refreshed)
        for name in lost:
            del self.sockets.lost[name]
        return gaps

    async def _fill(self, gaps: list[bytes]) -> None:
        """If Slack or Redis fails meanwhile, the gaps stay for the next attempt."""
        since = max(gap_start(gaps[0]) - MARGIN, time.time() - OLDEST)
        self._calls = 0
        try:
            await self._replay_all(since)
            observe.logger.info("caught up", seconds=round(time.time() - since), calls=self._calls)
        except _OutOfCallsError:
            observe.logger.warning("caught up in part", seconds=round(time.time() - since), calls=MAX_CALLS)
        await self.records.mark_filled(gaps)

    async def _replay_all(self, since: float) -> None:
        active_threads = defaultdict[str, list[str]](list)  # by channel
        for thread in await self.catalog.active(time.time() - 86400, MAX_THREADS):
            active_threads[thread.channel].append(thread.ts)
        joined = await self._joined_conversations()
        busiest_first = dict.fromkeys([*active_threads, *channels_named(self.config), *joined])
        for channel in busiest_first:
            with suppress(RefusedError):
                about = joined.get(channel) or await self._describe(channel)
                await self._replay(about, await self._said(channel, active_threads[channel], since))

    async def _joined_conversations(self) -> dict[str, Json]:
        """By id, with direct messages last."""
        kinds = "public_channel,private_channel,mpim,im"
        try:
            found = await self.slack.pages("users.conversations", "channels", types=kinds, exclude_archived="true")
        except RefusedError:
            return {}
        return {about["id"]: about for about in sorted(found, key=lambda about: bool(about.get("is_im")))}

    async def _describe(self, channel: str) -> Json:
        await self._wait_for_quota()
        about: Json = (await self.slack.call_with_retry("conversations.info", channel=channel))["channel"]
        return about

    async def _said(self, channel: str, active_threads: list[str], since: float) -> list[Json]:
        """A channel's messages since then, oldest first. History shows a reply only as its thread's `latest_reply`."""
        roots = await self._read("conversations.history", back_to=since, channel=channel)
        said = {root["ts"]: root for root in roots}
        threads = [root["ts"] for root in roots if float(root.get("latest_reply", 0)) > since]
        threads += [ts for ts in active_threads if ts not in said]
        for ts in threads:
            with suppress(RefusedError):
                replies = await self._read(
                    "conversations.replies", back_to=0, channel=channel, ts=ts, oldest=f"{since:f}"
                )
                said |= {reply["ts"]: reply for reply in replies}
        since = max(since, await self.records.horizon())
        return [said[ts] for ts in sorted(said, key=float) if float(ts) > since]

    async def _replay(self, about: Json, said: list[Json]) -> None:
        shared = bool(about.get("is_ext_shared"))
        place = {"type": "message", "channel": about["id"], "channel_type": "im" if about.get("is_im") else "channel"}
        newest_first: list[Json] = []
        asked_later = set()
        for raw in reversed(said):
            event = raw | place
            if event.get("thread_ts") == event["ts"]:  # it had no replies when it was sent
                del event["thread_ts"]
            thread, given = parse_event(event, self.slack.me, shared=shared) or (None, None)
            if isinstance(given, Message) and given.direct:
                asked_later.add(thread)
            elif isinstance(given, Message) and thread in asked_later:
                continue  # that mention reads it as context; coming after it, it would pass for a follow-up
            newest_first.append(event)
        for event in reversed(newest_first):
            await self.on_event({"event": event, "is_ext_shared_channel": shared})

    async def _read(self, method: str, *, back_to: float, **query: object) -> list[Json]:
        def is_enough(messages: list[Json]) -> bool:
            return bool(messages) and float(messages[-1]["ts"]) <= back_to

        return await self.slack.pages(
            method, "messages", before_each=self._wait_for_quota, is_enough=is_enough, limit=PAGE, **query
        )

    async def _wait_for_quota(self) -> None:
        if self._calls == MAX_CALLS:
            raise _OutOfCallsError
        self._calls += 1
        while wait := await self.quota.take_spare(rates.CATCH_UP_READS):
            await asyncio.sleep(wait)
