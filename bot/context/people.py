"""Users and groups, as Slack last described them."""

import asyncio
import math
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from cachetools import FIFOCache

from bot.config.schema import is_group
from bot.slack import rates
from bot.slack.client import Slack
from bot.slack.errors import RefusedError, SlackError, ThrottledError
from bot.slack.payloads import SLACK_ITSELF, Identity, storable
from bot.storage.groups import GroupList, GroupLists
from bot.storage.quota import Quota
from bot.thread.rights import Person
from pipelines.tools.base import Json

# For how many seconds an answer from Slack is taken as true
USER_AGE = 60
GROUP_AGE = 30  # a click fetches its card's groups afresh
BUSY_AGE = 5  # for a group that should be fetched afresh, while there is no quota to spare
ASKERS_AGE = 5  # for the askers' groups, when a requester decides a card
STALE_AGE = 300  # for any of these, while Slack is not answering
MAX_USERS = 10_000


class _Fetched(NamedTuple):
    person: Person
    at: float


class People:
    """Asks Slack about users and groups, and remembers the answers for all threads."""

    def __init__(self, slack: Slack, quota: Quota | None = None, group_lists: GroupLists | None = None) -> None:
        """Without `quota` and `group_lists`, as in `doctor`, each list that is due is fetched."""
        self._slack = slack
        self._quota = quota
        self._group_lists = group_lists
        self._users = FIFOCache[str, _Fetched](MAX_USERS)
        self._fetching: dict[str, asyncio.Task[Person]] = {}
        self.groups: dict[str, frozenset[str]] = {}
        self._groups_fetched_at: dict[str, float] = {}
        self._failed_groups: set[str] = set()  # those whose last fetch failed
        self._groups_on_their_way: dict[str, asyncio.Event] = {}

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

        Slack lists a group only 20 times a minute. Near that limit, a list of up to `BUSY_AGE` will always do.
        Unless `strictly`, an older one will do while Slack is not answering.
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
        is_busy = bool(self._quota and await self._quota.take_spare(rates.GROUP_LISTS))
        if is_busy and await self._find_recent_list(group):
            return
        done = self._groups_on_their_way[group] = asyncio.Event()
        try:
            if is_busy and self._quota:
                await self._quota.take(rates.GROUP_LISTS)
            await self._fetch_group(group, strictly)
        finally:
            done.set()
        if is_busy and self._group_lists and group in self.groups:
            await self._group_lists.put(group, GroupList(list(self.groups[group]), BUSY_AGE - self._age_of(group)))

    async def _find_recent_list(self, group: str) -> bool:
        """Whether there is a list younger than `BUSY_AGE`: here, at another replica, or about to arrive."""
        if self._age_of(group) >= BUSY_AGE and self._group_lists:
            asked_at = time.monotonic()
            listed = await self._group_lists.get(group)
            if listed and self._age_of(group) >= BUSY_AGE:
                self._keep_group(group, listed.members, asked_at + listed.good_for - BUSY_AGE)
        if self._age_of(group) >= BUSY_AGE and (done := self._groups_on_their_way.get(group)):
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await done.wait()
        return self._age_of(group) < BUSY_AGE

    async def _fetch_group(self, group: str, strictly: bool) -> None:
        if self._age_of(group) < BUSY_AGE:
            try:
                await self._ask_for_members(group, retry_for=0)
                return
            except SlackError as error:
                if isinstance(error, ThrottledError) and error.code == "ratelimited":
                    return
        has_fallback = not strictly and self._age_of(group) < STALE_AGE
        try:
            await self._ask_for_members(group, retry_for=1 if has_fallback else math.inf)
        except SlackError:
            self._failed_groups.add(group)

    async def _ask_for_members(self, group: str, retry_for: float) -> None:
        asked_at = time.monotonic()
        try:
            members = (await self._slack.call_with_retry("usergroups.users.list", retry_for, usergroup=group))["users"]
        except RefusedError:
            members = []
        self._failed_groups.discard(group)
        self._keep_group(group, members, asked_at)

    def _keep_group(self, group: str, members: list[str], fetched_at: float) -> None:
        self.groups[group] = frozenset(members)
        self._groups_fetched_at[group] = fetched_at


def _person(user: str, info: Json, me: Identity) -> Person:
    profile = info.get("profile") or {}
    organisation = (info.get("enterprise_user") or {}).get("enterprise_id")
    is_colleague = info.get("team_id") == me.team or bool(me.enterprise and organisation == me.enterprise)
    return Person(
        id=user,
        name=storable(profile.get("display_name") or profile.get("real_name") or info.get("name") or user),
        human=not (info.get("is_bot") or info.get("is_app_user") or user in SLACK_ITSELF),
        insider=is_colleague and not (info.get("is_stranger") or info.get("deleted")),
        guest=bool(info.get("is_restricted") or info.get("is_ultra_restricted")),
        timezone=storable(info.get("tz") or ""),
    )
