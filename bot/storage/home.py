"""Who may have App Home open, and what each of them was last shown."""

from dataclasses import dataclass

from bot.storage import keys
from bot.storage.database import Database
from bot.storage.scripts import Key, Script

# Slack does not say when Home is closed. So it is taken to be open for this long, for those who opened it last.
OPEN_FOR = 8 * 3600  # seconds
MAX_VIEWERS = 50
TURN = 5  # seconds for which a replica that has stopped asking keeps its turn


@dataclass(kw_only=True)
class _NoteShown(Script):
    viewers: Key
    shown: Key
    changes: Key
    user: str
    digest: str
    has_opened: bool
    most: int

    lua = """
    if has_opened then redis.call('ZADD', viewers, now, user) end
    if redis.call('ZSCORE', viewers, user) then redis.call('HSET', shown, user, digest) end
    for _, other in ipairs(redis.call('ZRANGE', viewers, 0, -1 - most)) do
      redis.call('ZREM', viewers, other)
      redis.call('HDEL', shown, other)
    end
    redis.call('INCR', changes)  -- what was shown may be out of date already
    """


@dataclass(kw_only=True)
class _TakeTurn(Script):
    """Returns the count of changes, and then each viewer and their digest, the latest to open it first."""

    viewers: Key
    shown: Key
    changes: Key
    updater: Key
    replica: str
    open_for: int
    turn: int

    lua = """
    local users = redis.call('ZREVRANGEBYSCORE', viewers, '+inf', now - open_for * 1000)
    if #users == 0 or (redis.call('GET', updater) or replica) ~= replica then return {''} end
    redis.call('SET', updater, replica, 'EX', turn)
    local found = {redis.call('GET', changes) or ''}
    for _, user in ipairs(users) do
      table.insert(found, user)
      table.insert(found, redis.call('HGET', shown, user) or '')
    end
    return found
    """


class HomeViewers:
    """One replica at a time keeps their views up to date."""

    def __init__(self, database: Database, replica: str) -> None:
        self._database = database
        self._replica = replica

    async def note_shown(self, user: str, digest: str, *, has_opened: bool) -> None:
        script = _NoteShown(**_KEYS, user=user, digest=digest, has_opened=has_opened, most=MAX_VIEWERS)
        await self._database.run(script)

    async def take_turn(self) -> tuple[str, dict[str, str]]:
        """A value that changes with anything that Home lists, and each viewer's digest. Out of turn, there are none."""
        script = _TakeTurn(**_KEYS, updater=keys.HOME_UPDATER, replica=self._replica, open_for=OPEN_FOR, turn=TURN)
        changes, *found = (each.decode() for each in await self._database.run(script))
        return changes, dict(zip(found[::2], found[1::2], strict=True))

    async def item_changes(self) -> int:
        """How many times a note or a schedule has been stored or removed."""
        return int(await self._database.call("GET", keys.ITEM_CHANGES) or 0)


_KEYS = {"viewers": keys.HOME_VIEWERS, "shown": keys.HOME_SHOWN, "changes": keys.HOME_CHANGES}
