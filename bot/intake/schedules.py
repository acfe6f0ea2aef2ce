"""Runs that the clock starts. Each schedule is one Docket task, which books itself again after each firing."""

import asyncio
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from docket import Cron, Perpetual

from bot import observe
from bot.config.checks import is_cron
from bot.config.schema import is_group
from bot.services import Services
from bot.slack.blocks import literal, mention
from bot.slack.client import RefusedError, SlackError
from bot.storage.database import OUTAGE, SHARED, Database, Script, retry_through_outage
from bot.storage.items import SCHEDULES, Schedule
from bot.thread.inputs import ThreadId, Trigger
from bot.tools.read_channel import shown, works_in
from pipelines.tools.base import Json, Output, Tool, ToolContext, ToolError, digest, invalid

if TYPE_CHECKING:
    from bot.runtime.pool import Workers

CONFIG = "config"  # the place on the shelf of the config's schedules
RETRY = timedelta(seconds=3)
_CLOCK_SKEW = 300  # seconds by which Slack's clock may be behind ours
_TIMES = "next_times"
_ARGUMENTS = {
    "cron": {
        "type": "string",
        "maxLength": 100,
        "description": 'Minute, hour, day, month and weekday in the team\'s timezone, such as "0 9 * * mon-fri".',
    },
    "prompt": {
        "type": "string",
        "pattern": r"\S",
        "maxLength": 2000,
        "description": "What to do each time. That run sees nothing of this thread, so make it complete.",
    },
}

_FIRST = Script("return redis.call('SET', KEYS[1], ARGV[1], 'NX', 'GET', 'EX', 604800) or ARGV[1]")


def next_times(cron: str, timezone: str, count: int) -> list[datetime]:
    times = Cron(cron, tz=ZoneInfo(timezone))
    return [times.next_time() for _ in range(count)]


@dataclass(kw_only=True, eq=False)
class ScheduleTool(Tool):
    services: Services
    name: str = "schedule"
    description: str = (
        "Run a prompt again and again in the current channel, at most once an hour, each time in a new thread and "
        "with the rights of the person who asks now. People delete schedules in App Home."
    )
    schema: Json = field(
        default_factory=lambda: {
            "type": "object",
            "properties": _ARGUMENTS,
            "required": [*_ARGUMENTS],
            "additionalProperties": False,
        }
    )

    def check(self, arguments: Json) -> Json:
        """Add the next three times, for the card. They are never taken from the caller, so no card shows false ones.

        If the first passes while the card waits, the call differs from the one approved and is asked about again.
        """
        if isinstance(arguments, dict):
            arguments = {name: value for name, value in arguments.items() if name != _TIMES}
        cron = super().check(arguments)["cron"]
        if not is_cron(cron):
            raise invalid(["cron"], 'it names no time. Write minute, hour, day, month and weekday, as in "0 9 * * mon"')
        if not Cron(cron).expression.split()[0].isdecimal():
            raise invalid(["cron"], "a schedule fires at most once an hour, so its minute must be one number")
        return arguments | {_TIMES: "\n".join(map(shown, next_times(cron, self.services.config.timezone, 3)))}

    async def run(self, arguments: Json, context: ToolContext) -> Output:
        if is_group(context.user):
            raise ToolError("A schedule runs with one person's rights, and no person began this run. Someone must ask.")
        database = self.services.database
        schedule = Schedule(
            id=digest([context.thread, context.call_id]),
            channel=context.channel,
            text=arguments["prompt"],
            maker=context.user,
            cron=arguments["cron"],
            timezone=self.services.config.timezone,
        )

        async def make() -> None:
            await SCHEDULES.put(database, schedule.channel, schedule)
            await book(database, schedule.channel, schedule)

        await asyncio.shield(retry_through_outage(make))  # a stop must not leave one that is listed and never fires
        return Output(f"It is scheduled. The next times are:\n{arguments[_TIMES]}")


async def start(services: Services, workers: "Workers") -> None:
    """Register the task that fires schedules, and book those of the config."""
    database = services.database

    async def fire(place: str, id: str, due: str, again: Perpetual = Perpetual(every=RETRY)) -> None:  # noqa: B008
        try:
            if not (schedule := await SCHEDULES.get(database, place, id)):
                again.cancel()
                return
            await _fire(services, workers, schedule, due)
        except RefusedError as error:
            observe.logger.error("schedule skipped", schedule=id, error=error.code)
        except (SlackError, *OUTAGE) as error:
            observe.logger.warning("schedule delayed", schedule=id, **observe.fault(error))
            again.after(RETRY)
            return
        assert schedule
        # Counted from now, so that the times missed in an outage are not made up for.
        [time] = next_times(schedule.cron, schedule.timezone, 1)
        again.at(time)
        again.perpetuate(place, id, time.isoformat())

    database.docket.register(fire)
    await _shelve_config(services)
    for place in await SCHEDULES.places(database):
        for schedule in await SCHEDULES.items(database, place):
            await book(database, place, schedule)


async def book(database: Database, place: str, schedule: Schedule) -> None:
    """This does nothing to a schedule that is booked already, so a firing that is overdue stays."""
    [time] = next_times(schedule.cron, schedule.timezone, 1)
    await database.docket.add("fire", time, f"schedule:{schedule.id}")(place, schedule.id, time.isoformat())


async def _shelve_config(services: Services) -> None:
    """Firings read the shelf, so that during a deploy old replicas follow the new config too."""
    config, database = services.config, services.database
    wanted = {digest([name, table.cron, config.timezone]): name for name, table in config.schedules.items()}
    for old in await SCHEDULES.items(database, CONFIG):
        if old.id not in wanted:
            await SCHEDULES.remove(database, CONFIG, old.id)
    for id, name in wanted.items():
        table = config.schedules[name]
        fields = table.model_dump(exclude={"prompt"})
        schedule = Schedule(id=id, name=name, text=table.prompt, timezone=config.timezone, **fields)
        await SCHEDULES.put(database, CONFIG, schedule, most=len(wanted) + SCHEDULES.most)


async def _fire(services: Services, workers: "Workers", schedule: Schedule, due: str) -> None:
    """Each step bears being done again, since a task that was cut short is delivered again."""
    slack, channel, key = services.slack, schedule.channel, f"{schedule.id}:{due}"
    if not await works_in(services, channel):
        raise RefusedError("the channel is shared with another organisation")
    owner = schedule.maker or schedule.owner
    text = f":calendar: Scheduled for {mention(owner)}: {literal(schedule.text, 300)}"
    posted = await slack.announce(channel, key, text, since=datetime.fromisoformat(due).timestamp() - _CLOCK_SKEW)
    root = (await services.database.run(_FIRST, [f"{SHARED}:fired:{key}"], posted)).decode()
    if posted != root:  # two replicas had the task, as when one was frozen
        services.spawn(slack.call_with_retry("chat.delete", channel=channel, ts=posted))
    fields = {"name": schedule.name, "prompt": schedule.text, "owner": owner, "maker": schedule.maker}
    await workers.submit(ThreadId(slack.me.team, channel, root), Trigger(id=f"fire:{root}", ts=root, **fields))
