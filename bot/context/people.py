"""Users and groups, as Slack last described them."""

import asyncio
import math
import time
from collections.abc import Iterable
from typing import NamedTuple

from cachetools import FIFOCache

from bot.config.schema import is_group
from bot.slack.client import Slack
from bot.slack.errors import RefusedError, SlackError
from bot.slack.payloads import SLACKBOT, Identity, storable
from bot.thread.rights import Person
from pipelines.tools.base import Json

# For how many seconds an answer from Slack is taken as true
USER_AGE = 60
GROUP_AGE = 30  # a click always fetches its card's groups afresh
ASKERS_AGE = 5  # for the askers' groups, when a requester decides a card
STALE_AGE = 300  # for any of these, while Slack is not answering
MAX_USERS = 10_000


class _Fetched(NamedTuple):
    person: Person
    at: float


class People:
    """Asks Slack about users and groups, and remembers the answers for all threads."""

    def __init__(self, slack: Slack) -> None:
        self._slack = slack
        self._users = FIFOCache[str, _Fetched](MAX_USERS)
        self._fetching: dict[str, asyncio.Task[Person]] = {}
        self.groups: dict[str, frozenset[str]] = {}
        self._groups_fetched_at: dict[str, float] = {}
        self._failed_groups: set[str] = set()  # those whose last fetch failed

    # Users

    async def person(self, user: str) -> Person:
        """Who this is. Rights depend on it, so it waits for Slack for as long as that takes."""
        if fetched := self._users.get(user):
            age = time.monotonic() - fetched.at
            if age > USER_AGE:
                self._start_fetching(user)
            if age < STALE_AGE:
                return fetched.person
        return await asyncio.shield(self._start_fetching(user))

    def known(self, user: str) -> Person | None:
        """Who this was when Slack was last asked, if it has been."""
        fetched = self._users.get(user)
        return fetched.person if fetched else None

    async def refresh(self, users: Iterable[str], age: float = 0) -> None:
        """Ask Slack again about those who were fetched `age` seconds ago or more, however long that takes."""
        for user in users:
            fetched = self._users.get(user)
            if not fetched or time.monotonic() - fetched.at >= age:
                await asyncio.shield(self._start_fetching(user))

    async def name(self, user: str) -> str:
        """A name to quote someone by. Their id will do if Slack does not say at once."""
        try:
            person = self.known(user) or await self._fetch(user, retry_for=0)
        except SlackError:
            return user
        return person.name

    def _start_fetching(self, user: str) -> asyncio.Task[Person]:
        """Everyone who wants the same user at once shares one call."""

        async def fetch() -> Person:
            try:
                return await self._fetch(user, retry_for=math.inf)
            finally:
                del self._fetching[user]

        if user not in self._fetching:
            self._fetching[user] = asyncio.create_task(fetch())
        return self._fetching[user]

    async def _fetch(self, user: str, retry_for: float) -> Person:
        try:
            answer = await self._slack.call_with_retry("users.info", retry_for, user=user)
            person = _person(user, answer["user"], self._slack.me)
        except RefusedError as error:
            person = Person(user, user, insider=False)
            if error.code not in ("user_not_found", "user_not_visible"):
                return person  # this refusal may pass, so it is not held against them next time
        self._users[user] = _Fetched(person, time.monotonic())
        return person

    # Groups

    def knows_groups(self, names: Iterable[str]) -> bool:
        return all(name in self.groups for name in names if is_group(name))

    async def load_groups(self, names: Iterable[str], age: float, *, strictly: bool = False) -> None:
        """Have `groups` hold these groups' members, as they were at most `age` seconds ago. Users are passed over.

        Unless `strictly`, an older list will do while Slack is not answering.
        """
        groups = {name for name in names if is_group(name)}
        stale = {group for group in groups if self._age_of(group) >= age}
        if strictly:
            stale |= groups & self._failed_groups
        if stale:
            await asyncio.gather(*(self._load_group(group, strictly) for group in stale))

    def _age_of(self, group: str) -> float:
        return time.monotonic() - self._groups_fetched_at.get(group, -math.inf)

    async def _load_group(self, group: str, strictly: bool) -> None:
        asked_at = time.monotonic()
        has_fallback = not strictly and self._age_of(group) < STALE_AGE
        retry_for = 1 if has_fallback else math.inf
        try:
            members = (await self._slack.call_with_retry("usergroups.users.list", retry_for, usergroup=group))["users"]
        except RefusedError:
            members = []
        except SlackError:
            self._failed_groups.add(group)
            return
        self._failed_groups.discard(group)
        self.groups[group] = frozenset(members)
        self._groups_fetched_at[group] = asked_at


def _person(user: str, info: Json, me: Identity) -> Person:
    profile = info.get("profile") or {}
    organisation = (info.get("enterprise_user") or {}).get("enterprise_id")
    is_colleague = info.get("team_id") == me.team or bool(me.enterprise and organisation == me.enterprise)
    return Person(
        id=user,
        name=storable(profile.get("display_name") or profile.get("real_name") or info.get("name") or user),
        human=not (info.get("is_bot") or info.get("is_app_user") or user == SLACKBOT),
        insider=is_colleague and not (info.get("is_stranger") or info.get("deleted")),
        guest=bool(info.get("is_restricted") or info.get("is_ultra_restricted")),
        timezone=storable(info.get("tz") or ""),
    )
