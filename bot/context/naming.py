"""Names in place of user ids, and local times in place of timestamps, for any message that a model reads."""

import asyncio
import math
import re
from collections.abc import Iterable
from datetime import datetime
from zoneinfo import ZoneInfo

from bot.context.people import People

MAX_MENTIONS = 20  # looked up for one message
_MENTION = re.compile(r"<@(\w+)>")


class Names:
    """Looks up each user once, so that a lookup that fails is not tried again for every message."""

    def __init__(self, people: People, max_lookups: float = math.inf) -> None:
        """Past `max_lookups`, a user is shown by their id."""
        self._people = people
        self._max_lookups = max_lookups
        self._names: dict[str, str] = {}

    async def look_up(self, users: Iterable[str]) -> None:
        """Fetch several names at once, which is quicker than asking for each in turn."""
        wanted = []
        for user in users:
            if self._reserve(user):
                wanted.append(user)
        if wanted:
            self._names |= zip(wanted, await asyncio.gather(*map(self._people.name, wanted)), strict=True)

    async def of(self, user: str) -> str:
        if self._reserve(user):
            self._names[user] = await self._people.name(user)
        return self._names.get(user, user)

    async def in_text(self, text: str) -> str:
        """The text with `@Name` for each mention."""
        mentioned = list(dict.fromkeys(_MENTION.findall(text)))
        await self.look_up(mentioned[:MAX_MENTIONS])
        return _MENTION.sub(lambda found: f"@{self._names.get(found[1], found[1])}", text)

    def _reserve(self, user: str) -> bool:
        """Whether the user should be looked up now. Their id stands for their name meanwhile."""
        if not user or user in self._names or len(self._names) >= self._max_lookups:
            return False
        self._names[user] = user
        return True


def local_time(timestamp: str | float, timezone: str, *, seconds: bool = False) -> str:
    """Such as "Mon 2027-01-04 09:30 CET"."""
    time = datetime.fromtimestamp(float(timestamp), ZoneInfo(timezone))
    return time.strftime("%a %Y-%m-%d %H:%M:%S %Z" if seconds else "%a %Y-%m-%d %H:%M %Z")
