"""Daily totals of spend, which hold no content and outlive the logs, and the switch that pauses writes."""

import asyncio
import time
import uuid
from collections import defaultdict
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from bot.config.schema import Config
from bot.storage.database import OUTAGE, SHARED, Database, Script
from pipelines.events import Usage

_DAYS, PAUSED = f"{SHARED}:usage:days", f"{SHARED}:paused"
_ALL = "*"

_ADD = Script("""
local days, usage, spent, batch = unpack(KEYS)
if #ARGV > 1 and redis.call('SET', batch, 1, 'NX', 'EX', 3600) then
  redis.call('SADD', days, ARGV[1])
  for i = 2, #ARGV, 2 do
    redis.call('HINCRBYFLOAT', string.find(ARGV[i], '|', 1, true) and usage or spent, ARGV[i], ARGV[i + 1])
  end
  redis.call('EXPIRE', spent, 172800)
end
return redis.call('HGETALL', spent)
""")


class Total(NamedTuple):
    day: str
    channel: str
    user: str
    agent: str
    measure: str  # calls, input, output or cost
    amount: float


class SpendLedger:
    """Spend is added up here and stored each second, so replicas see each other's that much later."""

    def __init__(self, database: Database, config: Config) -> None:
        self._database, self._config, self._zone = database, config, ZoneInfo(config.timezone)
        self._unsent: dict[str, float] = defaultdict(float)
        self._sending: tuple[str, str, dict[str, float]] | None = None
        self._spent: dict[str, float] = {}
        self._lock = asyncio.Lock()

    def add(self, channel: str, user: str, agent: str, usage: Usage) -> None:
        for measure, amount in (("calls", 1), ("input", usage.input), ("output", usage.output), ("cost", usage.cost)):
            self._unsent[f"{channel}|{user}|{measure}|{agent}"] += amount
        self._unsent[_ALL] += usage.cost
        self._unsent[channel] += usage.cost

    def exhausted(self, channel: str) -> str | None:
        """Which daily limit is spent, in plain words."""
        limits = ((_ALL, self._config.limits.usd_per_day), (channel, self._config.channel(channel).usd_per_day))
        for key, limit in limits:
            in_flight = self._sending[2].get(key, 0) if self._sending else 0
            if limit and self._spent.get(key, 0) + in_flight + self._unsent.get(key, 0) >= limit:
                whose = "The" if key == _ALL else "This channel's"
                return f"{whose} daily limit of ${limit:g} is spent. It starts again at midnight ({self._zone})."
        return None

    async def keep(self) -> None:
        while True:
            await asyncio.sleep(1)
            with suppress(*OUTAGE):
                await self.flush()

    async def flush(self) -> None:
        """Store all that was added. A batch that got no answer goes first, as it was, so that it counts once."""
        async with self._lock:
            if self._sending:
                await self._send(*self._sending)
            today = datetime.now(self._zone).date().isoformat()
            self._sending, self._unsent = (uuid.uuid4().hex, today, self._unsent), defaultdict(float)
            await self._send(*self._sending)

    async def _send(self, batch: str, day: str, amounts: dict[str, float]) -> None:
        keys = [_DAYS, f"{SHARED}:usage:{day}", f"{SHARED}:spent:{day}", f"{SHARED}:usage:batch:{batch}"]
        spent = await self._database.run(_ADD, keys, day, *(value for pair in amounts.items() for value in pair))
        self._spent = {key.decode(): float(amount) for key, amount in zip(spent[::2], spent[1::2], strict=True)}
        self._sending = None


async def read_totals(database: Database) -> list[Total]:
    totals = []
    for day in sorted(day.decode() for day in await database.call("SMEMBERS", _DAYS)):
        for key, amount in (await database.call("HGETALL", f"{SHARED}:usage:{day}")).items():
            channel, user, measure, agent = key.decode().split("|", 3)
            totals.append(Total(day, channel, user, agent, measure, float(amount)))
    return totals


async def is_paused(database: Database) -> bool:
    return bool(await database.call("EXISTS", PAUSED))


async def set_paused(database: Database, paused: bool) -> None:
    await database.call(*(("SET", PAUSED, time.time()) if paused else ("DEL", PAUSED)))
