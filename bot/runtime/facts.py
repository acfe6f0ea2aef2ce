"""Fetches what policy needs to know about one thread's people."""

import time
from collections.abc import Callable

from bot.config.schema import Config
from bot.context.people import ASKERS_AGE, GROUP_AGE, People
from bot.thread.entries import Card
from bot.thread.rights import Facts, Person
from bot.thread.state import ThreadState
from pipelines.tools.base import Tool


class FactSource:
    """Loads only the groups that the thread needs now, so that trouble with one holds up no more than it must.

    Each `age` is how many seconds old a group's list of members may be.
    """

    def __init__(
        self, config: Config, channel: str, state: ThreadState, people: People, tool: Callable[[str], Tool | None]
    ) -> None:
        self._config = config
        self._channel = channel
        self._state = state
        self._people = people
        self._tool = tool

    def current(self) -> Facts:
        return Facts(self._config, self._channel, self._people.groups, self._tool, time.time(), self._people.known)

    async def person(self, user: str) -> Person:
        """A bot's message and an operator's stop name no user."""
        return await self._people.person(user) if user else Person("", "", human=False)

    @property
    def knows_approvers(self) -> bool:
        return self._people.knows_groups(self._config.approvers_named())

    async def load_askers(self, age: float) -> None:
        await self._people.load_groups(self._askers(), age)

    async def load_groups(self, age: float = GROUP_AGE) -> None:
        """Load the askers and, once the live run has a card, the approvers."""
        has_cards = self._state.live and self._state.cards.of_run
        approvers = self._config.approvers_named() if has_cards else []
        await self._people.load_groups([*self._askers(), *approvers], age)

    async def refresh_for_click(self, card: Card, user: str) -> None:
        """Someone may have left a group, or been deactivated, since the card opened."""
        assert card.terms
        await self._people.load_groups(card.terms.approvers, age=0)
        if card.terms.as_requester:
            await self.load_askers(ASKERS_AGE)
        await self._people.refresh([voter for voter in card.votes if voter != user])

    async def refresh_for_call(self, tool: Tool, card: Card | None) -> None:
        """Likewise, as a call starts. This waits for Slack, since an old list of approvers will not do."""
        if askers := self._config.tool(tool.name).askers:
            await self._people.load_groups(askers, GROUP_AGE)
        if not (card and card.terms):
            return
        await self._people.load_groups(card.terms.approvers, age=1, strictly=True)
        if card.terms.as_requester:
            await self._people.load_groups(self._config.askers_named(self._channel), ASKERS_AGE, strictly=True)
        if time.time() - card.settled_at > 1:  # otherwise the deciding click has just done this
            await self._people.refresh(card.votes)

    def _askers(self) -> list[str]:
        return [*self._config.askers_named(self._channel), self._state.heard.owner]
