"""The lane for what goes outside the thread."""

from bot.config.schema import is_user
from bot.delivery.context import DeliveryContext
from bot.delivery.sender import Sender
from bot.slack.blocks import mention
from bot.slack.errors import RefusedError
from bot.thread import events as t
from bot.thread.cards import Copy
from bot.thread.entries import Entry, Redirect, Upload


class CopySender(Sender):
    """Posts copies of cards for approvers who are elsewhere, and reports that the thread would not take."""

    lane = "copies"

    def __init__(self, context: DeliveryContext) -> None:
        super().__init__(context)
        self._direct_channels: dict[str, str] = {}  # by user

    async def _send_next(self) -> None:
        entry = self._waiting()[0]
        assert isinstance(entry, Copy | Redirect)
        if isinstance(entry, Copy) and not entry.original.is_open and not entry.posted:  # settled before its turn
            self._context.log(t.Dropped(keys=[entry.key]))
            return
        try:
            channel = await self._channel_of(entry.place)
        except RefusedError as error:
            self._give_up(error, [entry])
            return
        if isinstance(entry, Redirect) and isinstance(entry.entry, Upload):
            await self._upload(entry, entry.entry.file, channel)
        elif await self._take_turn(channel):
            await self._post([entry], channel)

    async def _channel_of(self, place: str) -> str:
        if not is_user(place):
            return place
        if place not in self._direct_channels:
            opened = await self._slack.call("conversations.open", users=place)
            self._direct_channels[place] = opened["channel"]["id"]
        return self._direct_channels[place]

    def _give_up(self, error: RefusedError, entries: list[Entry]) -> None:
        super()._give_up(error, entries)
        if isinstance(copy := entries[0], Copy):
            where = mention(copy.place) if is_user(copy.place) else f"<#{copy.place}>"
            self._context.log(t.NoticeAdded(text=f"I could not send a copy of the card to {where} ({error.code})."))
