"""App Home: gathers what one person may see, and deletes what they may delete."""

import time
from dataclasses import dataclass
from typing import Any, NamedTuple

from bot.config.names import people_named
from bot.config.schema import Config, is_group
from bot.context.people import GROUP_AGE, People
from bot.slack.client import Slack
from bot.slack.errors import SlackError
from bot.storage.catalog import RECENT_RUNS, Catalog
from bot.storage.items import Item, ItemStore, NoteStore
from bot.storage.records import Note, OpenCard
from bot.storage.schedules import ScheduleStore
from bot.thread import rights
from bot.thread.inputs import ThreadId
from bot.thread.rights import Facts, Person
from bot.views import home as view

_RETRY_FOR = 10  # seconds


class _Viewer(NamedTuple):
    person: Person
    channels: set[str]  # those that they are in; they are shown nothing from any other


@dataclass(kw_only=True, frozen=True)
class AppHome:
    """Publishes the Home tab for whoever opens it."""

    config: Config
    slack: Slack
    people: People
    catalog: Catalog
    notes: NoteStore
    schedules: ScheduleStore

    async def publish(self, user: str) -> None:
        try:
            viewer = await self._viewer(user, GROUP_AGE)
        except SlackError as error:
            shown = view.unavailable(str(error))
        else:
            contents = view.Contents(
                waiting=await self._cards_waiting_for(viewer),
                recent=await self._recent_threads(viewer),
                schedules=await self._deletable(self.schedules, viewer),
                notes=await self._deletable(self.notes, viewer),
            )
            shown = view.home(contents, self.slack.permalink)
        await self.slack.call_with_retry("views.publish", _RETRY_FOR, user_id=user, view=shown)

    async def delete(self, user: str, value: str) -> None:
        """`value` is the button's. The view may be days old, so the right is checked afresh."""
        kind, channel, id = view.DeleteButton.parse(value)
        store: ItemStore[Any] = self.schedules if kind == self.schedules.kind else self.notes
        try:
            viewer = await self._viewer(user, group_age=0)
            item = await store.get(channel, id)
            if item and self._may_delete(viewer, item) and await store.remove(channel, id):
                await self.slack.announce(channel, f"deleted:{id}", view.deleted(item, user), since=time.time())
        finally:
            await self.publish(user)

    async def _viewer(self, user: str, group_age: float) -> _Viewer:
        kinds = "public_channel,private_channel,mpim,im"
        joined = await self.slack.pages("users.conversations", "channels", _RETRY_FOR, user=user, types=kinds)
        await self.people.load_groups(people_named(self.config), group_age)
        return _Viewer(await self.people.person(user), {channel["id"] for channel in joined})

    async def _cards_waiting_for(self, viewer: _Viewer) -> list[tuple[ThreadId, OpenCard]]:
        """Those that expire soonest come first."""
        facts = self._facts("")
        found = []
        for thread, cards in (await self.catalog.open_cards()).items():
            if thread.channel not in viewer.channels:
                continue
            for card in cards:
                may_vote = viewer.person.id not in card.excluded and facts.covers(card.approvers, viewer.person)
                if may_vote and card.expires > facts.now:
                    found.append((thread, card))
        return sorted(found, key=lambda pair: pair[1].expires)

    async def _recent_threads(self, viewer: _Viewer) -> list[tuple[ThreadId, float]]:
        """Where the viewer, or a group of theirs, last began runs. The newest come first."""
        facts = self._facts("")
        groups = [name for name in people_named(self.config) if is_group(name) and facts.covers([name], viewer.person)]
        latest: dict[ThreadId, float] = {}
        for name in [viewer.person.id, *groups]:
            for thread, began in await self.catalog.recent(name):
                if thread.channel in viewer.channels:
                    latest[thread] = max(began, latest.get(thread, 0))
        return sorted(latest.items(), key=lambda pair: pair[1], reverse=True)[:RECENT_RUNS]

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
