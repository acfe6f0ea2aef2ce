"""App Home: gathers what one person may see, and deletes what they may delete."""

import time

from bot.context.people import GROUP_AGE
from bot.services import Services
from bot.slack.client import SlackError
from bot.storage.catalog import RECENT_RUNS, Waiting
from bot.storage.items import NOTES, SCHEDULES, Item, Note, Shelf
from bot.thread import rights
from bot.thread.inputs import ThreadId
from bot.thread.state import ThreadState
from bot.views import home as view

_PATIENCE = 10


async def publish(services: Services, user: str) -> None:
    try:
        viewer = await _Viewer.find(services, user, GROUP_AGE)
    except SlackError as error:
        shown = view.unavailable(str(error))
    else:
        contents = view.Contents(
            await viewer.waiting(), await viewer.recent(), await viewer.kept(SCHEDULES), await viewer.kept(NOTES)
        )
        shown = view.home(contents, services.slack.permalink)
    await services.slack.call_with_retry("views.publish", _PATIENCE, user_id=user, view=shown)


async def delete(services: Services, user: str, value: str) -> None:
    """`value` is the button's. The view may be days old, so the right is checked afresh."""
    kind, channel, id = value.split(" ")
    shelf = SCHEDULES if kind == SCHEDULES.kind else NOTES
    try:
        viewer = await _Viewer.find(services, user, group_age=0)
        item = await shelf.get(services.database, channel, id)
        if item and viewer.may_delete(item) and await shelf.remove(services.database, channel, id):
            await services.slack.announce(channel, f"deleted:{id}", view.deleted(item, user), since=time.time())
    finally:
        await publish(services, user)


class _Viewer:
    def __init__(self, services: Services, person: rights.Person, channels: set[str]) -> None:
        self._services, self._person, self._channels = services, person, channels

    @classmethod
    async def find(cls, services: Services, user: str, group_age: float) -> "_Viewer":
        kinds = "public_channel,private_channel,mpim,im"
        joined = await services.slack.pages("users.conversations", "channels", _PATIENCE, user=user, types=kinds)
        await services.people.load_groups(services.groups, group_age)
        return cls(services, await services.people.person(user), {channel["id"] for channel in joined})

    async def waiting(self) -> list[tuple[ThreadId, Waiting]]:
        """Those that expire soonest come first."""
        facts = self._services.facts("")
        cards = [
            (thread, card)
            for thread, cards in (await self._services.catalog.waiting()).items()
            if thread.channel in self._channels
            for card in cards
            if card.expires > facts.now and self._person.id not in card.excluded
        ]
        lists = {tuple(card.approvers) for _, card in cards}
        mine = {approvers for approvers in lists if facts.covers(approvers, self._person)}
        return sorted((pair for pair in cards if tuple(pair[1].approvers) in mine), key=lambda pair: pair[1].expires)

    async def recent(self) -> list[tuple[ThreadId, float]]:
        facts = self._services.facts("")
        names = [self._person.id, *(group for group in self._services.groups if facts.covers([group], self._person))]
        runs = [run for name in names for run in await self._services.catalog.recent(name)]
        latest = dict(sorted((run for run in runs if run[0].channel in self._channels), key=lambda run: run[1]))
        return sorted(latest.items(), key=lambda run: -run[1])[:RECENT_RUNS]

    async def kept(self, shelf: Shelf[Item]) -> list[Item]:
        """The viewer's own come first."""
        database = self._services.database
        channels = await shelf.places(database) & self._channels
        items = [item for channel in channels for item in await shelf.items(database, channel)]
        return sorted(filter(self.may_delete, items), key=lambda item: (item.maker != self._person.id, -item.made))

    def may_delete(self, item: Note) -> bool:
        """As with stopping a run, anyone who may ask may, so that nothing outlasts a maker who has left."""
        may_ask = rights.may_ask(ThreadState(), self._services.facts(item.channel), self._person)
        return item.channel in self._channels and (may_ask or item.maker == self._person.id)
