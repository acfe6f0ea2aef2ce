"""Fetches what policy needs to know about one thread's people."""

import time
from collections.abc import Callable

from bot.config.schema import Config
from bot.context.people import ASKERS_AGE, GROUP_AGE, People
from bot.thread.cards import Card
from bot.thread.rights import Facts, Person
from bot.thread.state import ThreadState
from pipelines.engine.records import Call
from pipelines.tools.base import Tool

MAX_AGE_IN_BATCH = 10  # seconds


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

    async def refresh_for_click(self, cards: list[Card], user: str) -> None:
        """Someone may have left a group, or been deactivated, since these cards opened."""
        await self._people.load_groups(_approvers(cards), age=0)
        if _stand_for_requester(cards):
            await self.load_askers(ASKERS_AGE)
        await self._people.refresh({voter for card in cards for voter in card.votes} - {user})

    async def refresh_for_call(self, call: Call, tool: Tool) -> None:
        """Likewise, as a call starts. This waits for Slack, since an old list of approvers will not do."""
        if askers := self._config.tool(tool.name).askers:
            await self._people.load_groups(askers, GROUP_AGE)
        cards = list(self._state.approvals.of(call).values())
        if not cards:
            return
        since_approval = time.time() - max(card.settled_at for card in cards)
        age = 1.0
        if any(card.batch for card in cards):
            # Slack lists a group only 20 times a minute, so a long batch asks less often as it goes on.
            age = min(max(since_approval / 2, 1), MAX_AGE_IN_BATCH)
        await self._people.load_groups(_approvers(cards), age, strictly=True)
        if _stand_for_requester(cards):
            await self._people.load_groups(
                self._config.askers_named(self._channel), max(age, ASKERS_AGE), strictly=True
            )
        # The deciding click has just fetched the other voters of its own card.
        older = [card for card in cards if time.time() - card.settled_at > 1]
        await self._people.refresh({voter for card in older for voter in card.votes}, age)

    def _askers(self) -> list[str]:
        return [*self._config.askers_named(self._channel), self._state.heard.owner]


def _approvers(cards: list[Card]) -> set[str]:
    return {name for card in cards if card.terms for name in card.terms.approvers}


def _stand_for_requester(cards: list[Card]) -> bool:
    return any(card.terms and card.terms.as_requester for card in cards)
