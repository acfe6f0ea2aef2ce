"""Lists of groups' members that one replica has just fetched, so that the others need not while quota is short."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from bot.storage import keys
from bot.storage.database import OUTAGE, Database
from bot.storage.scripts import Key, Script


class GroupList(NamedTuple):
    """A group's members, and for how many more seconds the list may be used."""

    members: list[str]
    good_for: float


@dataclass(kw_only=True)
class _Read(Script):
    group: Key

    lua = "return {redis.call('GET', group) or '', redis.call('PTTL', group)}"


class GroupLists:
    """While Redis is away, it keeps nothing and has nothing."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def put(self, group: str, listed: GroupList) -> None:
        if (milliseconds := int(listed.good_for * 1000)) > 0:
            with suppress(*OUTAGE):
                await self._database.call("SET", keys.group(group), json.dumps(listed.members), "PX", milliseconds)

    async def get(self, group: str) -> GroupList | None:
        try:
            members, milliseconds = await self._database.run(_Read(group=keys.group(group)))
        except OUTAGE:
            return None
        return GroupList(json.loads(members), milliseconds / 1000) if members else None
