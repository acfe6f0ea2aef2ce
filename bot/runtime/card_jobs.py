"""The jobs that change an open card when nobody has touched it."""

import math
import time
from collections.abc import Callable

from bot.runtime.caps import CapKeeper
from bot.runtime.facts import FactSource
from bot.runtime.inbox import Inbox
from bot.runtime.previews import PreviewRunner
from bot.storage.replicas import Replica
from bot.thread import events as t
from bot.thread import policy
from bot.thread.cards import Card
from bot.thread.folds.writes import Attempt
from bot.thread.inputs import ThreadId
from bot.thread.rights import Facts
from bot.thread.state import ThreadState
from pipelines.engine.driver import Driver


class CardUpdater:
    """Applies `policy.update_cards`, which gives new cards their terms, counts votes and acts on deadlines."""

    def __init__(self, state: ThreadState, driver: Driver, facts: FactSource, inbox: Inbox) -> None:
        self._state = state
        self._driver = driver
        self._facts = facts
        self._inbox = inbox
        self._changes_seen: int | None = None

    def due(self) -> float | None:
        """A later deadline is left to the thread's timer, so that the thread can park."""
        cards = self._state.cards
        if not cards.open or self._inbox.waiting:  # each input is followed by an update anyway
            return None
        if self._changes_seen != cards.changes:
            return 0
        return 0 if (policy.next_deadline(self._state) or math.inf) <= time.time() else None

    async def run(self) -> None:
        await self._facts.load_groups()
        self.update()

    def update(self) -> None:
        cards = self._state.cards
        if not cards.open or not self._facts.knows_approvers:  # in that case it stays due, and `run` fetches them
            return
        while events := policy.update_cards(self._state, self._facts.current()):
            self._driver.send(*events)
        self._changes_seen = cards.changes


class CardPreparer:
    """Fetches what a new card must show before it can be posted: its preview, and what is left of its caps."""

    def __init__(
        self, state: ThreadState, driver: Driver, facts: FactSource, previews: PreviewRunner, caps: CapKeeper
    ) -> None:
        self._state = state
        self._driver = driver
        self._facts = facts
        self._previews = previews
        self._caps = caps

    def due(self) -> float | None:
        if self._driver.halted or all(card.terms for card in self._state.cards.open.values()):
            return None
        return 0 if self._lacking(policy.lacks_preview) or self._lacking(policy.lacks_caps) else None

    async def run(self) -> None:
        """A card may be closed meanwhile, as by a stop."""
        if cards := self._lacking(policy.lacks_preview):
            previews = zip(cards, await self._previews.take(cards), strict=True)
            self._driver.send(*(t.PreviewTaken(card=card.key, preview=it) for card, it in previews if card.is_open))
        if cards := self._lacking(policy.lacks_caps):
            standings = zip(cards, await self._caps.read(cards), strict=True)
            self._driver.send(*(t.CapsRead(card=card.key, caps=uses) for card, uses in standings if card.is_open))

    def _lacking(self, lacks: Callable[[Facts, Card], bool]) -> list[Card]:
        facts = self._facts.current()
        return [card for card in self._state.cards.open.values() if lacks(facts, card)]


class AttemptWatcher:
    """Offers `Run again` on an outcome card once the first attempt is known to be over."""

    def __init__(self, thread: ThreadId, state: ThreadState, driver: Driver, replica: Replica) -> None:
        self._thread = thread
        self._state = state
        self._driver = driver
        self._replica = replica
        self._looked_at = -math.inf

    def due(self) -> float | None:
        return self._looked_at + 1 if self._watched_cards() else None

    async def run(self) -> None:
        for card in self._watched_cards():
            assert card.call
            is_running = await self._replica.may_be_running(self._thread, Attempt.latest(card.call))
            if not is_running and card.is_open:
                self._driver.send(t.AttemptEnded(card=card.key))
        self._looked_at = time.time()

    def _watched_cards(self) -> list[Card]:
        cards = self._state.cards.open.values()
        return [card for card in cards if card.warning == "running" and card.call and card.call.process]
