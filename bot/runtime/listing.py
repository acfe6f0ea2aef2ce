"""Keeps a thread's entries in the catalog, and its timer, in step with its state."""

import asyncio
import time
from datetime import UTC, datetime

from bot.services import Services
from bot.storage.catalog import Waiting, timer_key
from bot.storage.database import OUTAGE, TIMEOUT
from bot.thread import policy
from bot.thread.inputs import ThreadId
from bot.thread.state import ThreadState, requester
from bot.views.cards import heading


class Listing:
    def __init__(self, services: Services, thread: ThreadId, state: ThreadState, *, known: bool) -> None:
        """`known` is whether the last worker left everything in order."""
        self._services, self._thread, self._state = services, thread, state
        self._listed = self._summary() if known else None
        self._marks = set(state.marks) if state.live or not known else set()
        self._indexed = self._marks if known else set()
        self._run = state.run if known else None
        self._has_timer = bool(state.cards) or not known
        self._not_before = 0.0

    def due(self) -> float | None:
        return None if self._summary() == self._listed else self._not_before

    def _summary(self) -> object:
        state = self._state
        cards = [(card.key, card.revision, card.ts) for card in state.cards.values() if card.ts]
        return state.run, len(state.marks) if state.live else 0, cards

    async def run(self) -> None:
        state, run, summary = self._state, self._state.run, self._summary()
        marks = set(state.marks) - {self._thread.ts} if state.live else set()
        cards = [
            Waiting(
                title=heading(card)[0],
                ts=card.ts,
                approvers=card.terms.approvers,
                excluded=[*card.terms.barred, *card.votes],
                expires=card.terms.expires,
            )
            for card in state.cards.values()
            if card.terms and card.ts
        ]
        began_by = requester(run) if run and run is not self._run else ""
        try:
            await self._services.catalog.note(
                self._thread, cards, began_by, [*marks - self._indexed], [*self._marks - marks]
            )
        except OUTAGE:
            self._marks, self._not_before = self._marks | marks, time.time() + 0.5
            return
        self._listed, self._run, self._marks, self._indexed = summary, run, marks, marks

    async def set_timer(self) -> bool:
        """Have Docket wake the parked thread when a card expires or needs a reminder. False if Redis is away."""
        docket, key = self._services.database.docket, timer_key(self._thread)
        deadline = policy.next_deadline(self._state)
        try:
            async with asyncio.timeout(TIMEOUT):
                if deadline:
                    await docket.replace("wake", datetime.fromtimestamp(deadline, UTC), key)(str(self._thread))
                elif self._has_timer:
                    await docket.cancel(key)
        except OUTAGE:
            return False
        self._has_timer = bool(deadline)
        return True
