"""What channels keep between runs: a bounded number of notes, and of schedules."""

from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from bot.storage import keys
from bot.storage.database import Database
from bot.storage.records import Note
from bot.storage.scripts import Key, Script
from pipelines.tools.base import ToolError

Item = TypeVar("Item", bound=Note)


@dataclass(kw_only=True)
class _ItemScript(Script):
    places: Key
    items: Key
    item_changes: Key
    home_changes: Key
    place: str
    id: str


@dataclass(kw_only=True)
class _Put(_ItemScript):
    item: str
    limit: int

    lua = """
    if redis.call('HEXISTS', items, id) == 0 and redis.call('HLEN', items) >= limit then return 0 end
    redis.call('HSET', items, id, item)
    redis.call('SADD', places, place)
    redis.call('INCR', item_changes)
    redis.call('INCR', home_changes)
    return 1
    """


@dataclass(kw_only=True)
class _Remove(_ItemScript):
    lua = """
    local removed = redis.call('HDEL', items, id)
    if redis.call('EXISTS', items) == 0 then redis.call('SREM', places, place) end
    redis.call('INCR', item_changes)
    redis.call('INCR', home_changes)
    return removed
    """


class ItemStore(Generic[Item]):
    """Keeps items of one kind by place. An item's place is its channel, unless it comes from the config."""

    kind: ClassVar[str]
    limit: ClassVar[int]  # in one channel
    model: type[Item]

    def __init__(self, database: Database) -> None:
        self._database = database

    async def put(self, place: str, item: Item, limit: int | None = None) -> None:
        """Add or replace an item. If the place is full, the `ToolError` says so in words for the model."""
        script = _Put(
            **self._keys(place), place=place, id=item.id, item=item.model_dump_json(), limit=limit or self.limit
        )
        if not await self._database.run(script, durably=True):
            raise ToolError(f"This channel has {self.limit} {self.kind}s, its limit. Delete one in my Home tab first.")

    async def get(self, place: str, id: str) -> Item | None:
        found = await self._database.call("HGET", keys.items(self.kind, place), id)
        return self.model.model_validate_json(found) if found else None

    async def items(self, place: str) -> list[Item]:
        """Oldest first."""
        found = await self._database.call("HVALS", keys.items(self.kind, place))
        return sorted(map(self.model.model_validate_json, found), key=lambda item: (item.made, item.id))

    async def places(self) -> set[str]:
        return {place.decode() for place in await self._database.call("SMEMBERS", keys.item_places(self.kind))}

    async def remove(self, place: str, id: str) -> bool:
        return bool(await self._database.run(_Remove(**self._keys(place), place=place, id=id), durably=True))

    def _keys(self, place: str) -> dict[str, str]:
        return {
            "places": keys.item_places(self.kind),
            "items": keys.items(self.kind, place),
            "item_changes": keys.ITEM_CHANGES,
            "home_changes": keys.HOME_CHANGES,
        }


class NoteStore(ItemStore[Note]):
    """Each channel's notes."""

    kind = "note"
    limit = 20
    model = Note
