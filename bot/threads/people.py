"""Users and groups, as Slack last described them."""

import asyncio
import math
import time
from collections.abc import Iterable

from bot.delivery.slack import RefusedError, Slack, SlackError
from bot.threads.rights import Person, is_group

USER_AGE = 60  # seconds for which an answer is taken as true
GROUP_AGE = 30  # likewise, though a click always fetches its card's groups afresh
STALE_AGE = 300  # and for which it will do when Slack is not answering
MOST_USERS = 10_000
SLACKBOT = "USLACKBOT"  # Slack describes it as a person


class People:
    def __init__(self, slack: Slack) -> None:
        self._slack = slack
        self._users: dict[str, tuple[float, Person]] = {}
        self._asking: dict[str, asyncio.Task[Person]] = {}
        self._fetched: dict[str, float] = {}
        self.groups: dict[str, frozenset[str]] = {}

    async def person(self, user: str) -> Person:
        """Who this is. Rights depend on it, so it waits for Slack for as long as that takes."""
        at, known = self._users.get(user, (-math.inf, None))
        if known and time.monotonic() - at < STALE_AGE:
            if time.monotonic() - at > USER_AGE:
                self._ask(user)
            return known
        return await asyncio.shield(self._ask(user))

    async def name(self, user: str) -> str:
        """A name to quote someone by. Their id will do if Slack is slow to say."""
        if user not in self._users:
            try:
                self._remember(await self._fetch(user, patience=0))
            except SlackError:
                return user
        return self._users[user][1].name

    async def load_groups(self, names: Iterable[str], age: float) -> None:
        """Have `groups` hold these groups' members, as they were at most `age` seconds ago."""
        now = time.monotonic()
        if stale := {name for name in names if is_group(name) and now - self._fetched.get(name, -math.inf) >= age}:
            await asyncio.gather(*map(self._load_group, stale))

    async def _load_group(self, group: str) -> None:
        asked = time.monotonic()
        patience = 1 if asked - self._fetched.get(group, -math.inf) < STALE_AGE else math.inf
        try:
            members = (await self._slack.insist("usergroups.users.list", patience, usergroup=group))["users"]
        except RefusedError:
            members = []
        except SlackError:
            return
        self.groups[group], self._fetched[group] = frozenset(members), asked

    def _ask(self, user: str) -> asyncio.Task[Person]:
        async def ask() -> Person:
            try:
                return self._remember(await self._fetch(user, math.inf))
            finally:
                del self._asking[user]

        if user not in self._asking:
            self._asking[user] = asyncio.create_task(ask())
        return self._asking[user]

    def _remember(self, person: Person) -> Person:
        self._users.pop(person.id, None)
        self._users[person.id] = time.monotonic(), person
        if len(self._users) > MOST_USERS:
            del self._users[next(iter(self._users))]
        return person

    async def _fetch(self, user: str, patience: float) -> Person:
        try:
            info = (await self._slack.insist("users.info", patience, user=user))["user"]
        except RefusedError:
            return Person(user, user, insider=False)
        me, profile = self._slack.me, info.get("profile") or {}
        organisation = (info.get("enterprise_user") or {}).get("enterprise_id")
        at_home = info.get("team_id") == me.team or bool(me.enterprise and organisation == me.enterprise)
        name = profile.get("display_name") or profile.get("real_name") or info.get("name") or user
        return Person(
            id=user,
            name=name.encode(errors="replace").decode(),
            human=not (info.get("is_bot") or info.get("is_app_user") or user == SLACKBOT),
            insider=at_home and not (info.get("is_stranger") or info.get("deleted")),
            guest=bool(info.get("is_restricted") or info.get("is_ultra_restricted")),
        )
