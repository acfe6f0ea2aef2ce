"""`schedule`: has a prompt run at one time, or again and again. `intake/schedules.py` fires it."""

import asyncio
import time
from dataclasses import dataclass, field
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from docket import Cron

from bot.config.checks import is_cron
from bot.config.schema import is_group
from bot.context.naming import local_time
from bot.storage.database import retry_through_outage
from bot.storage.records import Schedule
from bot.storage.schedules import ScheduleStore, next_times
from bot.tools.base import BuiltinTool, takes
from bot.tools.times import iso_timestamp
from pipelines.tools.base import Effect, Json, ToolContext, ToolError, digest, invalid

MAX_YEARS = 10
# These are worked out for the card. They are never taken from the caller, so no card shows false ones.
_NEXT_TIMES = "next_times"
_FIRES = "fires"
_ARGUMENTS = {
    "at": {
        "type": "string",
        "maxLength": 100,
        "description": 'To run once: an ISO 8601 time on the asker\'s own clock, such as "2027-03-01T09:00".',
    },
    "cron": {
        "type": "string",
        "maxLength": 100,
        "description": (
            'To repeat: minute, hour, day, month and weekday in the team\'s timezone, such as "0 9 * * mon-fri".'
        ),
    },
    "prompt": {
        "type": "string",
        "pattern": r"\S",
        "maxLength": 2000,
        "description": "What to do then. That run sees nothing of this thread, so make it complete.",
    },
}


@dataclass(kw_only=True, eq=False)
class ScheduleTool(BuiltinTool):
    """Describes and checks a call to `schedule`."""

    timezone: str
    name: str = "schedule"
    description: str = (
        "Run a prompt later in the current channel, in a new thread and with the rights of the person who asks now. "
        "Give either `at`, for a reminder or anything else that happens once, or `cron`, to repeat it for good and at "
        "most once an hour. People delete schedules in App Home."
    )
    schema: Json = field(default_factory=lambda: takes(_ARGUMENTS, required=["prompt"]))
    effect: Effect = "idempotent"

    # Stored cards hold this value. Change it only if an approval that was given earlier should no longer count.
    definition = "8a6cda5132b17733"

    def check(self, arguments: Json) -> Json:
        """Add when it will fire. A call with `at` also has a `timezone`, which `thread/clocks.py` gives it."""
        timezone = self.timezone
        if isinstance(arguments, dict):
            arguments = {name: value for name, value in arguments.items() if name not in (_NEXT_TIMES, _FIRES)}
            if "at" in arguments:
                timezone = arguments.pop("timezone", timezone)
        arguments = super().check(arguments)
        if ("at" in arguments) == ("cron" in arguments):
            raise invalid([], "give either `at`, to run once, or `cron`, to repeat")
        if "cron" in arguments:
            return arguments | {_NEXT_TIMES: _describe_cron(arguments["cron"], self.timezone)}
        return {_FIRES: _describe_once(arguments["at"], timezone)} | arguments | {"timezone": timezone}


def _describe_cron(cron: str, timezone: str) -> str:
    """If the first time passes while the card waits, the call differs from the one approved, and asks again."""
    if not is_cron(cron):
        raise invalid(["cron"], 'it names no time. Write minute, hour, day, month and weekday, as in "0 9 * * mon"')
    minute = Cron(cron).expression.split()[0]
    if not minute.isdecimal():
        raise invalid(["cron"], "a schedule fires at most once an hour, so its minute must be one number")
    return "\n".join(local_time(each.timestamp(), timezone) for each in next_times(cron, timezone, 3))


def _describe_once(at: str, timezone: str) -> str:
    """If the time passes while the card waits, the call is refused as it starts."""
    try:
        zone = ZoneInfo(timezone)
    except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
        raise invalid(["timezone"], 'it is not a known time zone, such as "Europe/Berlin"') from None
    try:
        timestamp = iso_timestamp(at, zone)
    except (ValueError, OverflowError):
        raise invalid(["at"], 'write a date and a time of day, as in "2027-03-01T09:00"') from None
    now = time.time()
    if timestamp <= now:
        raise invalid(["at"], f"that time has passed. It is now {local_time(now, timezone)}")
    if timestamp > now + MAX_YEARS * 366 * 86400:
        raise invalid(["at"], f"it is more than {MAX_YEARS} years from now")
    return f"Once, on {local_time(timestamp, timezone, seconds=timestamp % 60 != 0)}"


async def schedule(schedules: ScheduleStore, timezone: str, arguments: Json, context: ToolContext) -> str:
    if is_group(context.user):
        raise ToolError("A schedule runs with one person's rights, and no person began this run. Someone must ask.")
    made = Schedule(
        id=digest([context.thread, context.call_id]),
        channel=context.channel,
        text=arguments["prompt"],
        maker=context.user,
        cron=arguments.get("cron", ""),
        timezone=arguments.get("timezone", timezone),
    )
    if "at" in arguments:
        made.at = iso_timestamp(arguments["at"], ZoneInfo(made.timezone))

    async def store_and_book() -> None:
        await schedules.put(made.channel, made)
        await schedules.book(made.channel, made)

    # A stop must not leave a schedule that is listed and never fires.
    await asyncio.shield(retry_through_outage(store_and_book))
    if made.at:
        return f"It is scheduled. {arguments[_FIRES]}."
    return f"It is scheduled. The next times are:\n{arguments[_NEXT_TIMES]}"
