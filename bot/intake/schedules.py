"""Runs that the clock starts."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from docket import Docket, Perpetual

from bot import observe
from bot.config.schema import Config
from bot.runtime.pool import WorkerPool
from bot.runtime.tasks import BackgroundTasks
from bot.slack.blocks import literal, mention
from bot.slack.channels import is_shared
from bot.slack.client import Slack
from bot.slack.errors import RefusedError, SlackError
from bot.storage.database import OUTAGE
from bot.storage.records import Schedule
from bot.storage.schedules import ScheduleStore, next_time
from bot.thread.inputs import ThreadId, Trigger
from pipelines.tools.base import digest

CONFIG = "config"  # the place under which the config's schedules are stored
RETRY = timedelta(seconds=3)
_CLOCK_SKEW = 300  # seconds by which Slack's clock may be behind ours


@dataclass(kw_only=True, frozen=True)
class Scheduler:
    """Fires each schedule: it posts a message, and starts a run in that message's thread."""

    config: Config
    slack: Slack
    schedules: ScheduleStore
    pool: WorkerPool
    tasks: BackgroundTasks

    async def start(self, docket: Docket) -> None:
        """Register the task that fires schedules, and book any schedule that is not booked."""

        # Redis holds this task by its name and its arguments, so those stay as they are.
        async def fire(place: str, id: str, due: str, again: Perpetual = Perpetual(every=RETRY)) -> None:  # noqa: B008
            await self._fire_and_book_again(place, id, due, again)

        docket.register(fire)
        await self._store_configured()
        for place in await self.schedules.places():
            for schedule in await self.schedules.items(place):
                await self.schedules.book(place, schedule)

    async def _store_configured(self) -> None:
        """A firing reads its schedule from Redis, so that during a deploy old replicas follow the new config too."""
        timezone = self.config.timezone
        wanted = {digest([name, table.cron, timezone]): name for name, table in self.config.schedules.items()}
        for old in await self.schedules.items(CONFIG):
            if old.id not in wanted:
                await self.schedules.remove(CONFIG, old.id)
        for id, name in wanted.items():
            table = self.config.schedules[name]
            fields = table.model_dump(exclude={"prompt"})
            schedule = Schedule(id=id, name=name, text=table.prompt, timezone=timezone, **fields)
            await self.schedules.put(CONFIG, schedule, limit=len(wanted) + self.schedules.limit)

    async def _fire_and_book_again(self, place: str, id: str, due: str, again: Perpetual) -> None:
        try:
            schedule = await self.schedules.get(place, id)
            if not schedule:
                again.cancel()
                return
            await self._fire(schedule, due)
            if schedule.at:
                await self.schedules.remove(place, id)
                again.cancel()
                return
        except (SlackError, *OUTAGE) as error:
            observe.logger.warning("schedule delayed", schedule=id, **observe.fault(error))
            again.after(RETRY)
            return
        # The next time is counted from now, so that the times missed in an outage are not made up for.
        time = next_time(schedule)
        again.at(time)
        again.perpetuate(place, id, time.isoformat())

    async def _fire(self, schedule: Schedule, due: str) -> None:
        """Each step bears being done again, since a task that was cut short is delivered again."""
        owner = schedule.maker or schedule.owner
        try:
            shared = await is_shared(self.slack, schedule.channel)
            if shared and not self.config.channel(schedule.channel).external:
                reason = "the channel is shared with another organisation"
                observe.logger.error("schedule skipped", schedule=schedule.id, error=reason)
                return
            ts = await self._post_once(schedule, owner, due, shared=shared)
        except RefusedError as error:
            observe.logger.error("schedule skipped", schedule=schedule.id, error=error.code)
            return
        trigger = Trigger(
            id=f"fire:{ts}",
            ts=ts,
            name=schedule.name,
            prompt=schedule.text,
            owner=owner,
            maker=schedule.maker,
            shared=shared,
        )
        await self.pool.submit(ThreadId(self.slack.me.team, schedule.channel, ts), trigger)

    async def _post_once(self, schedule: Schedule, owner: str, due: str, *, shared: bool) -> str:
        firing = f"{schedule.id}:{due}"
        text = f":calendar: Scheduled for {mention(owner)}"
        if not shared:  # the prompt was not written for outsiders
            text += f": {literal(schedule.text, 300)}"
        since = datetime.fromisoformat(due).timestamp() - _CLOCK_SKEW
        posted = await self.slack.announce(schedule.channel, firing, text, since=since)
        first = await self.schedules.first_post(firing, posted)
        if posted != first:  # two replicas had the task, as when one was frozen
            self.tasks.spawn(self.slack.call_with_retry("chat.delete", channel=schedule.channel, ts=posted))
        return first
