"""Users and groups, as Slack last described them."""

import asyncio
import math
import time
from collections.abc import Iterable

from bot.config.schema import is_group
from bot.slack.client import SLACKBOT, RefusedError, Slack, SlackError
from bot.thread.rights import Person

USER_AGE = 60  # seconds for which an answer is taken as true
GROUP_AGE = 30  # likewise, though a click always fetches its card's groups afresh
ASKERS_AGE = 5  # likewise for the askers' groups, when a requester decides a card
STALE_AGE = 300  # and for which it will do when Slack is not answering
MAX_USERS = 10_000


class People:
    def __init__(self, slack: Slack) -> None:
        self._slack = slack
        self._users: dict[str, tuple[float, Person]] = {}
        self._asking: dict[str, asyncio.Task[Person]] = {}
        self._fetched: dict[str, float] = {}
        self._unconfirmed: set[str] = set()  # groups whose last fetch failed
        self.groups: dict[str, frozenset[str]] = {}

    async def person(self, user: str) -> Person:
        """Who this is. Rights depend on it, so it waits for Slack for as long as that takes."""
        at, known = self._users.get(user, (-math.inf, None))
        if known and time.monotonic() - at < STALE_AGE:
            if time.monotonic() - at > USER_AGE:
                self._ask(user)
            return known
        return await asyncio.shield(self._ask(user))

    def known(self, user: str) -> Person | None:
        """Who this was when Slack was last asked, if it has been."""
        return self._users[user][1] if user in self._users else None

    async def refresh(self, users: Iterable[str]) -> None:
        """Ask Slack about these people again, however long that takes."""
        for user in users:
            await asyncio.shield(self._ask(user))

    async def name(self, user: str) -> str:
        """A name to quote someone by. Their id will do if Slack is slow to say."""
        if user not in self._users:
            try:
                return (await self._fetch(user, patience=0)).name
            except SlackError:
                return user
        return self._users[user][1].name

    def knows(self, names: Iterable[str]) -> bool:
        return all(name in self.groups for name in names if is_group(name))

    async def load_groups(self, names: Iterable[str], age: float, *, strictly: bool = False) -> None:
        """Have `groups` hold these groups' members, as they were at most `age` seconds ago.

        Unless `strictly`, an older list will do while Slack is not answering.
        """
        now = time.monotonic()
        groups = {name for name in names if is_group(name)}
        stale = {name for name in groups if name not in self.groups or now - self._fetched[name] >= age}
        if stale := stale | (groups & self._unconfirmed if strictly else set()):
            await asyncio.gather(*(self._load_group(name, strictly) for name in stale))

    async def _load_group(self, group: str, strictly: bool) -> None:
        asked = time.monotonic()
        patience = 1 if not strictly and asked - self._fetched.get(group, -math.inf) < STALE_AGE else math.inf
        try:
            members = (await self._slack.call_with_retry("usergroups.users.list", patience, usergroup=group))["users"]
        except RefusedError:
            members = []
        except SlackError:
            self._unconfirmed.add(group)
            return
        self._unconfirmed.discard(group)
        self.groups[group], self._fetched[group] = frozenset(members), asked

    def _ask(self, user: str) -> asyncio.Task[Person]:
        async def ask() -> Person:
            try:
                return await self._fetch(user, math.inf)
            finally:
                del self._asking[user]

        if user not in self._asking:
            self._asking[user] = asyncio.create_task(ask())
        return self._asking[user]

    def _remember(self, person: Person) -> Person:
        self._users.pop(person.id, None)
        self._users[person.id] = time.monotonic(), person
        if len(self._users) > MAX_USERS:
            del self._users[next(iter(self._users))]
        return person

    async def _fetch(self, user: str, patience: float) -> Person:
        try:
            info = (await self._slack.call_with_retry("users.info", patience, user=user))["user"]
        except RefusedError as error:  # any other refusal may pass, so it is not held against them next time
            stranger = Person(user, user, insider=False)
            return self._remember(stranger) if error.code in ("user_not_found", "user_not_visible") else stranger
        me, profile = self._slack.me, info.get("profile") or {}
        organisation = (info.get("enterprise_user") or {}).get("enterprise_id")
        at_home = info.get("team_id") == me.team or bool(me.enterprise and organisation == me.enterprise)
        name = profile.get("display_name") or profile.get("real_name") or info.get("name") or user
        person = Person(
            id=user,
            name=name.encode(errors="replace").decode(),
            human=not (info.get("is_bot") or info.get("is_app_user") or user == SLACKBOT),
            insider=at_home and not (info.get("is_stranger") or info.get("deleted")),
            guest=bool(info.get("is_restricted") or info.get("is_ultra_restricted")),
        )
        return self._remember(person)
