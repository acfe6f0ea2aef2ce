"""App Home: gathers what one person may see, keeps that up to date, and deletes what they may delete.

Workers count each change to a card or a run in Redis. One replica at a time watches that count. When it moves, the
replica works out from Redis alone whose Home has changed, and publishes only those, on spare quota.
"""

import asyncio
import math
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

from bot import observe
from bot.config.names import people_named
from bot.config.schema import Config, is_group
from bot.context.people import GROUP_AGE, STALE_AGE, People
from bot.slack import rates
from bot.slack.client import Slack
from bot.slack.errors import RefusedError, SlackError
from bot.storage.catalog import RECENT_RUNS, Catalog
from bot.storage.database import OUTAGE
from bot.storage.home import HomeViewers
from bot.storage.items import Item, ItemStore, NoteStore
from bot.storage.quota import Quota
from bot.storage.records import Note, OpenCard
from bot.storage.schedules import ScheduleStore, next_time
from bot.thread import rights
from bot.thread.inputs import ThreadId
from bot.thread.rights import Facts, Person
from bot.views import home as view
from pipelines.tools.base import digest

LOOK_EVERY = 1  # seconds
_RETRY_FOR = 10  # seconds

_OpenCards = dict[ThreadId, list[OpenCard]]


class _Viewer(NamedTuple):
    person: Person
    channels: set[str]  # those that they are in; they are shown nothing from any other


class _Activity(NamedTuple):
    """What concerns one person, in any channel. Their Home is published again when its digest changes."""

    waiting: list[tuple[ThreadId, OpenCard]]
    recent: list[view.RecentThread]
    item_changes: int


@dataclass(kw_only=True, frozen=True)
class AppHome:
    """Publishes the Home tab for whoever opens it, and again when it has changed."""

    config: Config
    slack: Slack
    people: People
    catalog: Catalog
    notes: NoteStore
    schedules: ScheduleStore
    viewers: HomeViewers
    quota: Quota

    async def publish(self, user: str) -> None:
        """For someone who is looking at it now. If this fails, `keep_updating` tries again."""
        shown = ""
        try:
            viewer = await self._viewer(user, GROUP_AGE, _RETRY_FOR)
        except SlackError as error:
            unavailable = view.unavailable(str(error))
            await self.slack.call_with_retry("views.publish", _RETRY_FOR, user_id=user, view=unavailable)
        else:
            shown = await self._show(viewer, _RETRY_FOR)
        finally:
            await self.viewers.note_shown(user, shown, has_opened=True)

    async def delete(self, user: str, value: str) -> None:
        """`value` is the button's. The view may be days old, so the right is checked afresh."""
        kind, channel, id = view.DeleteButton.parse(value)
        store: ItemStore[Any] = self.schedules if kind == self.schedules.kind else self.notes
        try:
            viewer = await self._viewer(user, 0, _RETRY_FOR)
            item = await store.get(channel, id)
            if item and self._may_delete(viewer, item) and await store.remove(channel, id):
                await self.slack.announce(channel, f"deleted:{id}", view.deleted(item, user), since=time.time())
        finally:
            await self.publish(user)

    # Following changes

    async def keep_updating(self) -> None:
        handled = ""
        while True:
            await asyncio.sleep(LOOK_EVERY)
            try:
                changes, shown = await self.viewers.take_turn()
                if shown and changes != handled and await self._update_all(shown):
                    handled = changes
            except OUTAGE:
                continue
            except Exception as error:
                observe.logger.warning("App Home not updated", **observe.fault(error))

    async def _update_all(self, shown: dict[str, str]) -> bool:
        """`shown` has each viewer's digest. Returns whether all are up to date now."""
        await self.people.load_groups(people_named(self.config), age=math.inf)
        cards = await self.catalog.open_cards()
        is_done = True
        for user, old in shown.items():
            person = self.people.known(user) or await self.people.person(user)
            new = digest(await self._activity(person, cards))
            if new == old:
                continue
            if await self.quota.take_spare(rates.HOME_UPDATES):
                return False
            try:
                await self._update(user, new)
            except SlackError:
                is_done = False
        return is_done

    async def _update(self, user: str, wanted: str) -> None:
        try:
            shown = await self._show(await self._viewer(user, STALE_AGE, retry_for=0), retry_for=0)
        except RefusedError:  # it is not tried again until the next change
            shown = wanted
        await self.viewers.note_shown(user, shown, has_opened=False)

    # What a person sees

    async def _show(self, viewer: _Viewer, retry_for: float) -> str:
        """Publish their Home, and return the digest of their activity."""
        activity = await self._activity(viewer.person, await self.catalog.open_cards())
        schedules = await self._deletable(self.schedules, viewer)
        contents = view.Contents(
            waiting=[(thread, card) for thread, card in activity.waiting if thread.channel in viewer.channels],
            recent=[each for each in activity.recent if each.thread.channel in viewer.channels][:RECENT_RUNS],
            schedules=[(schedule, next_time(schedule).timestamp()) for schedule in schedules],
            notes=await self._deletable(self.notes, viewer),
        )
        home = view.home(contents, self.slack.permalink)
        await self.slack.call_with_retry("views.publish", retry_for, user_id=viewer.person.id, view=home)
        return digest(activity)

    async def _viewer(self, user: str, group_age: float, retry_for: float) -> _Viewer:
        kinds = "public_channel,private_channel,mpim,im"
        joined = await self.slack.pages("users.conversations", "channels", retry_for, user=user, types=kinds)
        await self.people.load_groups(people_named(self.config), group_age)
        return _Viewer(await self.people.person(user), {channel["id"] for channel in joined})

    async def _activity(self, person: Person, cards: _OpenCards) -> _Activity:
        waiting = self._cards_waiting_for(person, cards)
        return _Activity(waiting, await self._recent_threads(person), await self.viewers.item_changes())

    def _cards_waiting_for(self, person: Person, open_cards: _OpenCards) -> list[tuple[ThreadId, OpenCard]]:
        """Those that expire soonest come first."""
        facts = self._facts("")
        found = []
        for thread, cards in open_cards.items():
            for card in cards:
                may_vote = person.id not in card.excluded and facts.covers(card.approvers, person)
                if may_vote and card.expires > facts.now:
                    found.append((thread, card))
        return sorted(found, key=lambda pair: (pair[1].expires, pair[1].ts))

    async def _recent_threads(self, person: Person) -> list[view.RecentThread]:
        """Where the person, or a group of theirs, last began runs. The newest come first."""
        facts = self._facts("")
        groups = [name for name in people_named(self.config) if is_group(name) and facts.covers([name], person)]
        began: dict[ThreadId, float] = {}
        for name in [person.id, *groups]:
            for thread, at in await self.catalog.recent(name):
                began[thread] = max(at, began.get(thread, 0))
        threads = sorted(began, key=began.__getitem__, reverse=True)
        runs = await self.catalog.latest_runs(threads)
        return [view.RecentThread(thread, began[thread], run) for thread, run in zip(threads, runs, strict=True)]

    async def _deletable(self, store: ItemStore[Item], viewer: _Viewer) -> list[Item]:
        """The viewer's own come first, and then the newest."""
        items = []
        for channel in await store.places() & viewer.channels:
            items += [item for item in await store.items(channel) if self._may_delete(viewer, item)]
        return sorted(items, key=lambda item: (item.maker != viewer.person.id, -item.made))

    def _may_delete(self, viewer: _Viewer, item: Note) -> bool:
        """Whoever made it may. So may anyone who can use the bot there, so that nothing outlasts a maker who left."""
        if item.channel not in viewer.channels:
            return False
        return item.maker == viewer.person.id or rights.is_asker(self._facts(item.channel), viewer.person)

    def _facts(self, channel: str) -> Facts:
        return Facts(self.config, channel, self.people.groups, tool=lambda name: None, now=time.time())
