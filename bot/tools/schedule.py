"""`schedule`: has a prompt run again and again. `intake/schedules.py` fires it."""

import asyncio
from dataclasses import dataclass, field

from docket import Cron

from bot.config.checks import is_cron
from bot.config.schema import is_group
from bot.context.naming import local_time
from bot.storage.database import retry_through_outage
from bot.storage.records import Schedule
from bot.storage.schedules import ScheduleStore, next_times
from bot.tools.base import BuiltinTool, takes
from pipelines.tools.base import Effect, Json, ToolContext, ToolError, digest, invalid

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


@dataclass(kw_only=True, eq=False)
class ScheduleTool(BuiltinTool):
    """Describes and checks a call to `schedule`."""

    timezone: str
    name: str = "schedule"
    description: str = (
        "Run a prompt again and again in the current channel, at most once an hour, each time in a new thread and "
        "with the rights of the person who asks now. People delete schedules in App Home."
    )
    schema: Json = field(default_factory=lambda: takes(_ARGUMENTS, required=["cron", "prompt"]))
    effect: Effect = "idempotent"

    def check(self, arguments: Json) -> Json:
        """Add the next three times, for the card. They are never taken from the caller, so no card shows false ones.

        If the first passes while the card waits, the call differs from the one approved and is asked about again.
        """
        if isinstance(arguments, dict):
            arguments = {name: value for name, value in arguments.items() if name != _TIMES}
        cron = super().check(arguments)["cron"]
        if not is_cron(cron):
            raise invalid(["cron"], 'it names no time. Write minute, hour, day, month and weekday, as in "0 9 * * mon"')
        minute = Cron(cron).expression.split()[0]
        if not minute.isdecimal():
            raise invalid(["cron"], "a schedule fires at most once an hour, so its minute must be one number")
        times = [local_time(time.timestamp(), self.timezone) for time in next_times(cron, self.timezone, 3)]
        return arguments | {_TIMES: "\n".join(times)}


async def schedule(schedules: ScheduleStore, timezone: str, arguments: Json, context: ToolContext) -> str:
    if is_group(context.user):
        raise ToolError("A schedule runs with one person's rights, and no person began this run. Someone must ask.")
    made = Schedule(
        id=digest([context.thread, context.call_id]),
        channel=context.channel,
        text=arguments["prompt"],
        maker=context.user,
        cron=arguments["cron"],
        timezone=timezone,
    )

    async def store_and_book() -> None:
        await schedules.put(made.channel, made)
        await schedules.book(made.channel, made)

    # A stop must not leave a schedule that is listed and never fires.
    await asyncio.shield(retry_through_outage(store_and_book))
    return f"It is scheduled. The next times are:\n{arguments[_TIMES]}"
