"""Keeps a thread's entries in the catalog, and its timer, in step with its state."""

import asyncio
import time

from bot.storage.catalog import Catalog
from bot.storage.database import OUTAGE, TIMEOUT
from bot.storage.records import LatestRun, OpenCard
from bot.thread import policy
from bot.thread.cards import CardPost
from bot.thread.events import SlackMsg
from bot.thread.inputs import ThreadId
from bot.thread.runs import own_words, requester, requests
from bot.thread.state import ThreadState
from bot.views.batches import batch_heading
from bot.views.cards import heading

MAX_TITLE = 200  # characters


class CatalogUpdater:
    """Records the cards and the run for App Home, and the run's messages, by which a reaction finds its thread."""

    def __init__(self, catalog: Catalog, thread: ThreadId, state: ThreadState, *, was_parked: bool) -> None:
        """Only a worker that parked the thread is known to have left its entries in order."""
        self._catalog = catalog
        self._thread = thread
        self._state = state
        self._not_before = 0.0
        self._recorded_summary = self._summary() if was_parked else None
        self._recorded_run = state.run if was_parked else None
        self._surely_recorded = self._live_messages() if was_parked else set()
        self._maybe_recorded = self._live_messages() if was_parked else set(state.heard.run_messages)
        self._may_have_timer = bool(state.cards.open) or not was_parked

    def due(self) -> float | None:
        return None if self._summary() == self._recorded_summary else self._not_before

    async def run(self) -> None:
        run = self._state.run
        summary = self._summary()
        messages = self._live_messages()
        try:
            await self._catalog.record(
                self._thread,
                self._open_cards(),
                run=self._latest_run(),
                requester=requester(run) if run and run is not self._recorded_run else "",
                added=list(messages - self._surely_recorded),
                removed=list(self._maybe_recorded - messages),
            )
        except OUTAGE:
            self._maybe_recorded = self._maybe_recorded | messages
            self._not_before = time.time() + 0.5
            return
        self._recorded_summary = summary
        self._recorded_run = run
        self._surely_recorded = messages
        self._maybe_recorded = messages

    async def set_timer(self) -> bool:
        """Have the parked thread woken when a card expires or needs a reminder. Returns False if Redis is away."""
        deadline = policy.next_deadline(self._state)
        try:
            async with asyncio.timeout(TIMEOUT):
                if deadline:
                    await self._catalog.set_timer(self._thread, deadline)
                elif self._may_have_timer:
                    await self._catalog.cancel_timer(self._thread)
        except OUTAGE:
            return False
        self._may_have_timer = bool(deadline)
        return True

    def _summary(self) -> object:
        """A value that is quick to make, and changes whenever the catalog should."""
        state = self._state
        message_count = len(state.heard.run_messages) if state.live else 0
        cards = [(post.key, post.revision, post.ts) for post in state.cards.open_posts() if self._ts_of(post)]
        return state.run, self._status(), len(state.heard.deleted), message_count, cards

    def _status(self) -> str:
        run = self._state.run
        return (run and run.root.ending) or ("waiting" if self._state.cards.open else "running")

    def _latest_run(self) -> LatestRun | None:
        state = self._state
        if not state.run:
            return None
        request = requests(state.run)[0]
        opening = state.messages[0] if state.heard.alerts and not request.user else request
        is_gone = not isinstance(opening, SlackMsg) or opening.ts in state.heard.deleted
        title = "" if is_gone else own_words(opening).strip()[:MAX_TITLE].partition("\n")[0]
        return LatestRun(title=title, status=self._status())

    def _live_messages(self) -> set[str]:
        return set(self._state.heard.run_messages) - {self._thread.ts} if self._state.live else set()

    def _open_cards(self) -> list[OpenCard]:
        return [self._describe(post) for post in self._state.cards.open_posts() if self._ts_of(post)]

    def _ts_of(self, post: CardPost) -> str:
        """Where a link to the card leads, once it can be seen. In a shared channel, only its copies are posted."""
        return post.ts or (self._thread.ts if self._state.outbox.is_shared and post.copied else "")

    def _describe(self, post: CardPost) -> OpenCard:
        """A batch is listed once, with the terms of its first open row."""
        card = post.open_cards[0]
        assert card.terms
        title, _ = batch_heading(card.batch) if card.batch else heading(card)
        return OpenCard(
            title=title,
            ts=self._ts_of(post),
            approvers=card.terms.approvers,
            excluded=[*card.terms.barred, *card.votes],
            expires=card.terms.expires,
            choices=card.arguments["choices"] if card.kind == "question" else None,
        )
