"""Names in place of ids, and local times in place of timestamps, for any message that a model reads."""

import asyncio
import math
import re
from collections.abc import Iterable
from datetime import datetime
from zoneinfo import ZoneInfo

from bot.context.people import People
from bot.slack.client import Slack
from bot.slack.errors import SlackError
from bot.slack.payloads import storable

MAX_MENTIONS = 20  # people looked up for one message
MAX_CHANNELS = 10  # looked up in all, because Slack allows some fifty a minute
_TIMEOUT = 2  # seconds
_USER = re.compile(r"<@(\w+)>")
_GROUP = re.compile(r"<!subteam\^(\w+)>")
_CHANNEL = re.compile(r"<#([CDG][A-Z0-9]+)>")


class Names:
    """Looks up each id once, so that a lookup that fails is not tried again for every message."""

    def __init__(self, slack: Slack, people: People, channel: str, max_lookups: float = math.inf) -> None:
        """`channel` is where the names will be used. Past `max_lookups`, a user is shown by their id."""
        self._slack = slack
        self._people = people
        self._channel = channel
        self._max_lookups = max_lookups
        self._names: dict[str, str] = {}
        self._channels: dict[str, str] = {}
        self._groups: dict[str, str] | None = None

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
        """The text with `@Name`, `@group` or `#channel` for each mention."""
        await self.look_up(_ids(_USER, text)[:MAX_MENTIONS])
        await self._look_up_channels(_ids(_CHANNEL, text))
        if self._groups is None and _GROUP.search(text):
            self._groups = await self._group_handles()
        text = _with_names(text, _CHANNEL, "#", self._channels)
        text = _with_names(text, _GROUP, "@", self._groups or {})
        return _with_names(text, _USER, "@", self._names)

    async def _look_up_channels(self, channels: list[str]) -> None:
        room = MAX_CHANNELS - len(self._channels)
        if wanted := [channel for channel in channels if channel not in self._channels][:room]:
            self._channels |= zip(wanted, await asyncio.gather(*map(self._channel_name, wanted)), strict=True)

    async def _channel_name(self, channel: str) -> str:
        """The bot may be in a private channel that the readers here are not, and even its name can be a secret."""
        try:
            about = (await self._slack.call("conversations.info", _TIMEOUT, channel=channel))["channel"]
        except SlackError:
            return channel
        is_private = any(about.get(flag) for flag in ("is_private", "is_group", "is_im", "is_mpim"))
        if is_private and channel != self._channel:
            return channel
        return storable(about.get("name") or channel)

    async def _group_handles(self) -> dict[str, str]:
        """Slack describes groups only all at once."""
        try:
            groups = (await self._slack.call("usergroups.list", _TIMEOUT, include_disabled="true"))["usergroups"]
        except SlackError:
            return {}
        return {group["id"]: storable(group.get("handle") or group.get("name") or group["id"]) for group in groups}

    def _reserve(self, user: str) -> bool:
        """Whether the user should be looked up now. Their id stands for their name meanwhile."""
        if not user or user in self._names or len(self._names) >= self._max_lookups:
            return False
        self._names[user] = user
        return True


def _ids(mention: re.Pattern[str], text: str) -> list[str]:
    return list(dict.fromkeys(mention.findall(text)))


def _with_names(text: str, mention: re.Pattern[str], sign: str, names: dict[str, str]) -> str:
    return mention.sub(lambda found: sign + names.get(found[1], found[1]), text)


def local_time(timestamp: str | float, timezone: str, *, seconds: bool = False) -> str:
    """Such as "Mon 2027-01-04 09:30 CET"."""
    time = datetime.fromtimestamp(float(timestamp), ZoneInfo(timezone))
    return time.strftime("%a %Y-%m-%d %H:%M:%S %Z" if seconds else "%a %Y-%m-%d %H:%M %Z")
