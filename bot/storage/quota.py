"""An estimate of how much of Slack's rate limits is left, shared by all replicas.

What matters is never held back on the estimate alone. The estimate tells progress and summaries to make way.
"""

import time
from typing import NamedTuple

from bot.storage.database import OUTAGE, SHARED, Database, Script


class Bucket(NamedTuple):
    name: str
    per_minute: float
    burst: float
    reserve: float = 0  # what spare uses must leave


# A burst plus a minute's refill stays within Slack's limit for any minute.
POSTS = Bucket("post", 200, 100, reserve=50)
UPDATES = Bucket("update", 24, 12, reserve=4)
STREAMS = Bucket("stream", 14, 5)
STATUSES = Bucket("status", 15, 10)  # each is followed by one that clears it
GROUPS = Bucket("groups", 3, 3)  # approvals need the rest
APPENDS = Bucket("append", 70, 25)

# Each key holds the time at which its bucket will be full again.
_TAKE = Script("""
local mode, wait, full = ARGV[1], 0, {}
for i, key in ipairs(KEYS) do
  local interval, burst, reserve = tonumber(ARGV[3 * i - 1]), tonumber(ARGV[3 * i]), tonumber(ARGV[3 * i + 1])
  local before = math.max(tonumber(redis.call('GET', key) or 0), now)
  full[i] = before + interval
  if mode == 'spare' then
    wait = math.max(wait, full[i] - now - (burst - reserve) * interval)
  elseif mode == 'queue' and i == 1 then
    wait = full[i] - now - burst * interval
  else  -- Slack may allow more than it promises, so no debt is run up
    full[i] = math.max(before, math.min(full[i], now + burst * interval))
  end
end
if mode ~= 'spare' or wait <= 0 then
  for i, key in ipairs(KEYS) do redis.call('SET', key, full[i], 'PX', full[i] - now + 1) end
end
return math.max(wait, 0)
""")


def channel_posts(channel: str) -> Bucket:
    return Bucket(f"post:{channel}", 58, 3, reserve=1)


class Quota:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._backed_up: dict[str, float] = {}  # channel -> until when its posts take turns
        self._empty: dict[tuple[Bucket, ...], float] = {}  # saves asking Redis what is known

    async def spare(self, *buckets: Bucket) -> float:
        """Take from the buckets if all have some to spare. Otherwise, how long until they might."""
        now = time.monotonic()
        self._empty = {key: until for key, until in self._empty.items() if until > now}
        if buckets in self._empty:
            return self._empty[buckets] - now
        if wait := await self._take("spare", buckets):
            self._empty[buckets] = now + wait
        return wait

    async def use(self, *buckets: Bucket) -> None:
        await self._take("use", buckets)

    async def turn(self, channel: str) -> float:
        """How long a post that matters should wait: not at all, unless Slack has lately refused one in this channel."""
        backed_up = self._backed_up.get(channel, 0) > time.monotonic()
        return await self._take("queue" if backed_up else "use", (channel_posts(channel), POSTS))

    def throttled(self, channel: str) -> None:
        now = time.monotonic()
        self._backed_up = {key: until for key, until in self._backed_up.items() if until > now} | {channel: now + 60}

    async def _take(self, mode: str, buckets: tuple[Bucket, ...]) -> float:
        keys = [f"{SHARED}:quota:{bucket.name}" for bucket in buckets]
        sizes = [value for b in buckets for value in (round(60_000 / b.per_minute), b.burst, b.reserve)]
        try:
            return float(await self._database.run(_TAKE, keys, mode, *sizes)) / 1000
        except OUTAGE:
            return 1 if mode == "spare" else 0
