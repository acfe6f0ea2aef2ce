"""Which thread an alert belongs to."""

from dataclasses import dataclass

from bot.storage import keys
from bot.storage.database import Database
from bot.storage.scripts import Key, Script
from bot.thread.inputs import Trigger


@dataclass(kw_only=True)
class _Group(Script):
    """A redelivery gets the answer that it got before, for as long as Slack may retry."""

    group: Key
    alert: Key
    ts: str
    group_for: float

    lua = """
    local first = redis.call('GET', alert)
    if first then return first end
    first = redis.call('GET', group)
    if not first or tonumber(ts) - tonumber(first) > group_for then
      first = ts
      redis.call('SET', group, first, 'EX', math.ceil(group_for) + 600)
    end
    redis.call('SET', alert, first, 'EX', 90000)
    return first
    """


async def thread_ts_for(database: Database, channel: str, alert: Trigger, group_for: float) -> str:
    """The ts of the trigger's first alert within `group_for` seconds, which may be this one."""
    group = keys.alert_group(channel, alert.name)
    script = _Group(group=group, alert=keys.alert(channel, alert.ts), ts=alert.ts, group_for=group_for)
    first: bytes = await database.run(script)
    return first.decode()
