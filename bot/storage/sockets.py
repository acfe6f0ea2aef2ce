"""When each of the replicas' sockets was last known to be good, and so which stretches of time must be caught up."""

import time
from dataclasses import dataclass

from bot.storage import keys
from bot.storage.database import Database
from bot.storage.scripts import Key, Script

SILENCE = 12  # seconds without a report, after which a socket is taken for dead


@dataclass(kw_only=True)
class _Report(Script):
    """A gap is named `SOCKET@TIME`, by when its socket was last good. One replica at a time is given the gaps."""

    sockets: Key
    gaps: Key
    reader: Key
    horizon: Key
    replica: str
    time: float
    silence: int
    live: dict[str, float]
    lost: dict[str, float]
    refreshed: list[str]

    lua = """
    local function lose(socket)
      local good_at = redis.call('ZSCORE', sockets, socket)
      if good_at then
        redis.call('ZADD', gaps, good_at, socket .. '@' .. good_at)
        redis.call('ZREM', sockets, socket)
      end
    end
    redis.call('SET', horizon, time, 'NX')
    for _, socket in ipairs(refreshed) do redis.call('ZREM', sockets, socket) end
    for _, socket in ipairs(redis.call('ZRANGEBYSCORE', sockets, '-inf', time - silence)) do lose(socket) end
    for socket, good_at in pairs(lost) do
      redis.call('ZADD', sockets, 'NX', good_at, socket)  -- it may have ended before it was first reported
      lose(socket)
    end
    for socket, good_at in pairs(live) do redis.call('ZADD', sockets, good_at, socket) end

    if redis.call('EXISTS', gaps) == 0 or (redis.call('GET', reader) or replica) ~= replica then return {} end
    redis.call('SET', reader, replica, 'EX', silence)
    return redis.call('ZRANGE', gaps, 0, -1)
    """


class SocketRecords:
    """What all replicas know about their sockets."""

    def __init__(self, database: Database, replica: str) -> None:
        self._database = database
        self._replica = replica

    async def report(self, live: dict[str, float], lost: dict[str, float], refreshed: list[str]) -> list[bytes]:
        """Record this replica's sockets. Returns the gaps, oldest first, if it is this replica's turn to fill them."""
        script = _Report(
            sockets=keys.SOCKETS,
            gaps=keys.SOCKET_GAPS,
            reader=keys.SOCKET_GAPS_READER,
            horizon=keys.HORIZON,
            replica=self._replica,
            time=time.time(),
            silence=SILENCE,
            live=live,
            lost=lost,
            refreshed=refreshed,
        )
        gaps: list[bytes] = await self._database.run(script)
        return gaps

    async def mark_filled(self, gaps: list[bytes]) -> None:
        await self._database.call("ZREM", keys.SOCKET_GAPS, *gaps)

    async def horizon(self) -> float:
        """Nothing that was said before this time is caught up."""
        return float(await self._database.call("GET", keys.HORIZON) or 0)


def gap_start(gap: bytes) -> float:
    return float(gap.partition(b"@")[2])
