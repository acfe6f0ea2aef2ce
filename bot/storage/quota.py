"""An estimate of how much of Slack's rate limits is left, shared by all replicas.

What matters is never held back on the estimate alone. The estimate tells progress and summaries to make way.
"""

import time
from dataclasses import dataclass
from typing import Literal

from cachetools import TLRUCache, TTLCache

from bot.slack.rates import POSTS, Bucket, channel_posts
from bot.storage import keys
from bot.storage.database import OUTAGE, Database
from bot.storage.scripts import Keys, Script

_TAKE_TURNS_FOR = 60  # seconds after Slack has throttled a post in a channel
_MAX_REMEMBERED = 10_000

# spare: take only if every bucket has some to spare. use: always take. queue: take, and wait for a turn in the first.
_Mode = Literal["spare", "use", "queue"]


@dataclass(kw_only=True)
class _Take(Script):
    """Returns the milliseconds to wait. Each key holds the time at which its bucket will be full again."""

    buckets: Keys
    sizes: list[dict[str, float]]
    mode: str

    lua = """
    local wait, full_at = 0, {}
    for i, bucket in ipairs(buckets) do
      local size = sizes[i]
      local before = math.max(tonumber(redis.call('GET', bucket) or 0), now)
      full_at[i] = before + size.interval
      if mode == 'spare' then
        wait = math.max(wait, full_at[i] - now - (size.burst - size.reserve) * size.interval)
      elseif mode == 'queue' and i == 1 then
        wait = full_at[i] - now - size.burst * size.interval
      else
        -- Slack may allow more than it promises, so no debt is run up.
        full_at[i] = math.max(before, math.min(full_at[i], now + size.burst * size.interval))
      end
    end
    if mode ~= 'spare' or wait <= 0 then
      for i, bucket in ipairs(buckets) do redis.call('SET', bucket, full_at[i], 'PX', full_at[i] - now + 1) end
    end
    return math.max(wait, 0)
    """


class Quota:
    """Counts calls against Slack's limits. While Redis is away, only calls that matter are made."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._throttled_channels = TTLCache[str, bool](_MAX_REMEMBERED, _TAKE_TURNS_FOR)
        # When buckets that had nothing to spare may have some again. It saves asking Redis what is known.
        self._empty_until = TLRUCache[tuple[Bucket, ...], float](_MAX_REMEMBERED, lambda key, until, now: until)

    async def take_spare(self, *buckets: Bucket) -> float:
        """Take from the buckets and return 0, if all have some to spare. Otherwise, return the seconds to wait."""
        now = time.monotonic()
        if until := self._empty_until.get(buckets):
            return until - now
        if wait := await self._take("spare", buckets):
            self._empty_until[buckets] = now + wait
        return wait

    async def take(self, *buckets: Bucket) -> None:
        """Count a call that is made whatever the estimate says."""
        await self._take("use", buckets)

    async def take_turn(self, channel: str) -> float:
        """How long a post that matters should wait: not at all, unless Slack has lately refused one in this channel."""
        mode: _Mode = "queue" if channel in self._throttled_channels else "use"
        return await self._take(mode, (channel_posts(channel), POSTS))

    def note_throttled(self, channel: str) -> None:
        self._throttled_channels[channel] = True

    async def _take(self, mode: _Mode, buckets: tuple[Bucket, ...]) -> float:
        sizes = [{"interval": round(60_000 / b.per_minute), "burst": b.burst, "reserve": b.reserve} for b in buckets]
        script = _Take(buckets=[keys.quota(bucket.name) for bucket in buckets], sizes=sizes, mode=mode)
        try:
            return float(await self._database.run(script)) / 1000
        except OUTAGE:
            return 1 if mode == "spare" else 0
