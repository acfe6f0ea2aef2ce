"""The totals of caps, for all threads and replicas. `thread/caps.py` says what buckets and shares are.

Each bucket's total is kept beside its shares, so a call costs the same however many came before it. Every script first
takes off the shares whose period is over, by Redis's clock. No key has a time to live or belongs to a thread, so totals
outlast `forget` and `retention`.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from bot.storage import keys
from bot.storage.database import Database, retry_through_outage
from bot.storage.scripts import Key, Script
from bot.thread.caps import Share

_REMOVE_EXPIRED = """
local function remove(share)
  local amount = redis.call('HGET', amounts, share)
  if not amount then return end
  local bucket = string.match(share, '^%S+')
  redis.call('HDEL', amounts, share)
  redis.call('ZREM', expiries, share)
  if redis.call('HINCRBY', totals, bucket, '-' .. amount) <= 0 then redis.call('HDEL', totals, bucket) end
end
for _, share in ipairs(redis.call('ZRANGEBYSCORE', expiries, '-inf', now)) do remove(share) end
"""


@dataclass(kw_only=True)
class _OnCaps(Script):
    totals: Key = keys.CAP_TOTALS
    amounts: Key = keys.CAP_SHARES
    expiries: Key = keys.CAP_EXPIRIES


@dataclass(kw_only=True)
class _Read(_OnCaps):
    buckets: list[str]

    lua = f"""{_REMOVE_EXPIRED}
    local found = {{}}
    for at, bucket in ipairs(buckets) do found[at] = redis.call('HGET', totals, bucket) or 0 end
    return found
    """


@dataclass(kw_only=True)
class _Reserve(_OnCaps):
    """Adds all the shares and returns nothing, or else adds none and returns the total of each one's bucket."""

    id: str
    shares: list[dict[str, object]]

    lua = f"""{_REMOVE_EXPIRED}
    local others, fits = {{}}, true
    for at, share in ipairs(shares) do
      local held = redis.call('HGET', amounts, share.bucket .. ' ' .. id)
      others[at] = (redis.call('HGET', totals, share.bucket) or 0) - (held or 0)
      if not held and not share.may_pass and others[at] + share.amount > share.limit then fits = false end
    end
    if not fits then return others end
    for _, share in ipairs(shares) do
      local name = share.bucket .. ' ' .. id
      if share.amount ~= '0' then
        if redis.call('HSETNX', amounts, name, share.amount) == 1 then
          redis.call('HINCRBY', totals, share.bucket, share.amount)
        end
        redis.call('ZADD', expiries, now + share.period_ms, name)
      end
    end
    return {{}}
    """


@dataclass(kw_only=True)
class _GiveBack(_OnCaps):
    shares: list[str]

    lua = f"""{_REMOVE_EXPIRED}
    for _, share in ipairs(shares) do remove(share) end
    """


class CapLedger:
    """Each method waits through any outage, and does no harm if it is called twice."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def totals(self, buckets: Iterable[str]) -> dict[str, int]:
        script = _Read(buckets=list(set(buckets)))
        found = await retry_through_outage(lambda: self._database.run(script))
        return dict(zip(script.buckets, map(int, found), strict=True))

    async def reserve(self, id: str, shares: Sequence[Share], may_pass: Collection[Share]) -> dict[str, int] | None:
        """Reserve all the shares, durably. If one would pass its cap, reserve none and return the buckets' totals."""
        rows: list[dict[str, object]] = [
            {
                "bucket": share.bucket,
                "amount": str(share.amount),  # Lua would write a large number with an exponent, which Redis refuses
                "limit": share.limit,
                "period_ms": round(share.cap.per * 1000),
                "may_pass": share in may_pass,
            }
            for share in shares
        ]
        totals = await retry_through_outage(lambda: self._database.run(_Reserve(id=id, shares=rows), durably=True))
        return {share.bucket: total for share, total in zip(shares, totals, strict=True)} if totals else None

    async def give_back(self, reservations: dict[str, Iterable[str]]) -> None:
        """`reservations` holds the buckets of each, by its id."""
        names = [f"{bucket} {id}" for id, buckets in reservations.items() for bucket in buckets]
        await retry_through_outage(lambda: self._database.run(_GiveBack(shares=names)))
