"""What channels keep between runs: a bounded number of notes, and of schedules."""

import time
from dataclasses import dataclass
from typing import Generic, TypeVar

from pydantic import BaseModel, Field

from bot.storage.database import SHARED, Database, Script
from pipelines.tools.base import ToolError

_PUT = Script("""
local places, items = unpack(KEYS)
local place, id, item, most = unpack(ARGV)
if redis.call('HEXISTS', items, id) == 0 and redis.call('HLEN', items) >= tonumber(most) then return 0 end
redis.call('HSET', items, id, item)
redis.call('SADD', places, place)
return 1
""")

_REMOVE = Script("""
local places, items = unpack(KEYS)
local removed = redis.call('HDEL', items, ARGV[2])
if redis.call('EXISTS', items) == 0 then redis.call('SREM', places, ARGV[1]) end
return removed
""")


class Note(BaseModel):
    id: str
    channel: str
    text: str
    maker: str = ""
    made: float = Field(default_factory=time.time)


class Schedule(Note):
    """Its text is its prompt. One from the config has a name and an owner, and no maker."""

    cron: str
    timezone: str
    name: str = "schedule"
    owner: str = ""


Item = TypeVar("Item", bound=Note)


@dataclass(frozen=True)
class Shelf(Generic[Item]):
    """Items are kept by place, which is their channel unless they come from the config."""

    kind: str
    model: type[Item]
    most: int  # in one channel

    async def put(self, database: Database, place: str, item: Item, most: int = 0) -> None:
        arguments = (place, item.id, item.model_dump_json(), most or self.most)
        if not await database.run(_PUT, self._keys(place), *arguments, durably=True):
            raise ToolError(f"This channel has {self.most} {self.kind}s, its limit. Delete one in my Home tab first.")

    async def get(self, database: Database, place: str, id: str) -> Item | None:
        found = await database.call("HGET", self._keys(place)[1], id)
        return self.model.model_validate_json(found) if found else None

    async def items(self, database: Database, place: str) -> list[Item]:
        """Oldest first."""
        found = await database.call("HVALS", self._keys(place)[1])
        return sorted(map(self.model.model_validate_json, found), key=lambda item: (item.made, item.id))

    async def places(self, database: Database) -> set[str]:
        return {place.decode() for place in await database.call("SMEMBERS", self._keys("")[0])}

    async def remove(self, database: Database, place: str, id: str) -> bool:
        return bool(await database.run(_REMOVE, self._keys(place), place, id, durably=True))

    def _keys(self, place: str) -> list[str]:
        return [f"{SHARED}:{self.kind}s", f"{SHARED}:{self.kind}s:{place}"]


NOTES = Shelf("note", Note, most=20)
SCHEDULES = Shelf("schedule", Schedule, most=10)
