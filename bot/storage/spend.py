"""Daily totals of spend. They hold no content, and outlive the logs."""

import asyncio
import uuid
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from bot.config.schema import Config
from bot.storage import keys
from bot.storage.database import OUTAGE, Database
from bot.storage.scripts import Key, Script
from pipelines.events import Usage

_ALL_CHANNELS = "*"


@dataclass(kw_only=True)
class _Add(Script):
    """Adds a batch once, and returns the day's dollars by channel."""

    days: Key
    usage: Key
    spent: Key
    spent_earlier: Key
    batch: Key
    day: str
    amounts: dict[str, float]
    dollars: dict[str, float]

    lua = """
    if next(amounts) and redis.call('SET', batch, 1, 'NX', 'EX', 3600) then
      redis.call('SADD', days, day)
      for field, amount in pairs(amounts) do redis.call('HINCRBYFLOAT', usage, field, amount) end
      for channel, amount in pairs(dollars) do redis.call('HINCRBYFLOAT', spent, channel, amount) end
      redis.call('DEL', spent_earlier)  -- in place of a time to live, which would let Redis evict today's
    end
    return redis.call('HGETALL', spent)
    """


class Total(NamedTuple):
    """One figure for one day, channel, requester and agent."""

    day: str
    channel: str
    user: str
    agent: str
    measure: str  # calls, input, output or cost
    amount: float


@dataclass
class _Batch:
    amounts: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # by "channel|user|measure|agent"
    dollars: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # by channel, for the daily limits


class SpendLedger:
    """Spend is added up here and stored each second, so replicas see each other's that much later."""

    def __init__(self, database: Database, config: Config) -> None:
        self._database = database
        self._config = config
        self._zone = ZoneInfo(config.timezone)
        self._unsent = _Batch()
        self._sending: _Add | None = None  # kept until Redis answers
        self._stored_dollars: dict[str, float] = {}
        self._lock = asyncio.Lock()

    def add(self, channel: str, user: str, agent: str, usage: Usage) -> None:
        for measure, amount in (("calls", 1), ("input", usage.input), ("output", usage.output), ("cost", usage.cost)):
            self._unsent.amounts[f"{channel}|{user}|{measure}|{agent}"] += amount
        self._unsent.dollars[_ALL_CHANNELS] += usage.cost
        self._unsent.dollars[channel] += usage.cost

    def exhausted(self, channel: str) -> str | None:
        """Which daily limit is spent, in plain words."""
        limits = {_ALL_CHANNELS: self._config.limits.usd_per_day, channel: self._config.channel(channel).usd_per_day}
        for where, limit in limits.items():
            if limit and self._dollars_today(where) >= limit:
                whose = "The" if where == _ALL_CHANNELS else "This channel's"
                return f"{whose} daily limit of ${limit:g} is spent. It starts again at midnight ({self._zone})."
        return None

    async def keep_storing(self) -> None:
        while True:
            await asyncio.sleep(1)
            with suppress(*OUTAGE):
                await self.flush()

    async def flush(self) -> None:
        """Store all that was added. A batch that got no answer goes first, as it was, so that it counts once."""
        async with self._lock:
            if self._sending:
                await self._send(self._sending)
            today = datetime.now(self._zone).date()
            day = today.isoformat()
            self._sending = _Add(
                days=keys.USAGE_DAYS,
                usage=keys.usage(day),
                spent=keys.spent(day),
                spent_earlier=keys.spent((today - timedelta(days=2)).isoformat()),
                batch=keys.usage_batch(uuid.uuid4().hex),
                day=day,
                amounts=self._unsent.amounts,
                dollars=self._unsent.dollars,
            )
            self._unsent = _Batch()
            await self._send(self._sending)

    def _dollars_today(self, channel: str) -> float:
        on_the_way = self._sending.dollars.get(channel, 0) if self._sending else 0
        return self._stored_dollars.get(channel, 0) + on_the_way + self._unsent.dollars.get(channel, 0)

    async def _send(self, script: _Add) -> None:
        spent = await self._database.run(script)
        pairs = zip(spent[::2], spent[1::2], strict=True)
        self._stored_dollars = {channel.decode(): float(amount) for channel, amount in pairs}
        self._sending = None


async def read_totals(database: Database, is_wanted: Callable[[str], bool] = lambda day: True) -> list[Total]:
    """The totals of the wanted days, oldest first. A day is written as 2026-01-31."""
    totals = []
    days = sorted(day.decode() for day in await database.call("SMEMBERS", keys.USAGE_DAYS))
    for day in filter(is_wanted, days):
        for key, amount in (await database.call("HGETALL", keys.usage(day))).items():
            channel, user, measure, agent = key.decode().split("|", 3)
            totals.append(Total(day, channel, user, agent, measure, float(amount)))
    return totals
