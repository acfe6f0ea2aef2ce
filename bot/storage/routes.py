"""Which thread a top-level message was taken into, where that may not be its own.

An alert may join an earlier alert's thread, and a direct message may answer a question in another. The choice is kept
for as long as Slack may retry, so that a redelivery, an edit or a deletion reaches the same thread.
"""

from dataclasses import dataclass

from bot.storage import keys
from bot.storage.database import Database
from bot.storage.scripts import Key, Script

KEPT_FOR = 90_000  # seconds


@dataclass(kw_only=True)
class _Choose(Script):
    route: Key
    thread_ts: str
    kept_for: int

    lua = "return redis.call('SET', route, thread_ts, 'NX', 'GET', 'EX', kept_for) or thread_ts"


@dataclass(kw_only=True)
class _RouteAlert(Script):
    group: Key
    route: Key
    ts: str
    group_for: float
    kept_for: int

    lua = """
    local first = redis.call('GET', route)
    if first then return first end
    first = redis.call('GET', group)
    if not first or tonumber(ts) - tonumber(first) > group_for then
      first = ts
      redis.call('SET', group, first, 'EX', math.ceil(group_for) + 600)
    end
    redis.call('SET', route, first, 'EX', kept_for)
    return first
    """


@dataclass(kw_only=True)
class _EndGroup(Script):
    group: Key
    ts: str

    lua = "if redis.call('GET', group) == ts then redis.call('DEL', group) end"


class Routes:
    """Messages and threads are named by their ts."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def find(self, channel: str, ts: str) -> str | None:
        thread_ts: bytes | None = await self._database.call("GET", keys.route(channel, ts))
        return thread_ts.decode() if thread_ts else None

    async def choose(self, channel: str, ts: str, thread_ts: str) -> str:
        """Take the message into this thread, unless one was chosen before. Returns the one that holds."""
        script = _Choose(route=keys.route(channel, ts), thread_ts=thread_ts, kept_for=KEPT_FOR)
        chosen: bytes = await self._database.run(script)
        return chosen.decode()

    async def choose_for_alert(self, channel: str, ts: str, trigger: str, group_for: float) -> str:
        """The trigger's first alert within `group_for` seconds, which may be this one."""
        group = keys.alert_group(channel, trigger)
        script = _RouteAlert(group=group, route=keys.route(channel, ts), ts=ts, group_for=group_for, kept_for=KEPT_FOR)
        first: bytes = await self._database.run(script)
        return first.decode()

    async def end_group(self, channel: str, ts: str, trigger: str) -> None:
        """If this alert began the trigger's current thread, let the next one begin another."""
        await self._database.run(_EndGroup(group=keys.alert_group(channel, trigger), ts=ts))
