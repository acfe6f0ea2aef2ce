"""Schedules, and their bookings with Docket. Each schedule is one task, which books itself again if it repeats."""

from dataclasses import dataclass
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from docket import Cron

from bot.storage import keys
from bot.storage.items import ItemStore
from bot.storage.records import Schedule
from bot.storage.scripts import Key, Script


@dataclass(kw_only=True)
class _KeepFirst(Script):
    firing: Key
    ts: str

    lua = "return redis.call('SET', firing, ts, 'NX', 'GET', 'EX', 604800) or ts"


class ScheduleStore(ItemStore[Schedule]):
    """Each channel's schedules, and the config's."""

    kind = "schedule"
    limit = 10
    model = Schedule

    async def book(self, place: str, schedule: Schedule) -> None:
        """Book the next firing. This does nothing to a schedule that is booked already, so an overdue firing stays."""
        time = next_time(schedule)
        await self._database.docket.add("fire", time, f"schedule:{schedule.id}")(place, schedule.id, time.isoformat())

    async def first_post(self, firing: str, ts: str) -> str:
        """Of all the posts that were made for one firing, the ts of the first to be reported here."""
        first: bytes = await self._database.run(_KeepFirst(firing=keys.firing(firing), ts=ts))
        return first.decode()


def next_time(schedule: Schedule) -> datetime:
    """For one that fires once, this may be in the past."""
    if schedule.at:
        return datetime.fromtimestamp(schedule.at, UTC)
    return next_times(schedule.cron, schedule.timezone, 1)[0]


def next_times(cron: str, timezone: str, count: int) -> list[datetime]:
    times = Cron(cron, tz=ZoneInfo(timezone))
    return [times.next_time() for _ in range(count)]
