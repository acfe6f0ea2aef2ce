"""What a tool call waits for before it starts."""

import asyncio
import math
import time
from functools import partial
from typing import TYPE_CHECKING

from bot.context.people import ASKERS_AGE, GROUP_AGE
from bot.slack.blocks import literal
from bot.slack.client import NO_ACCESS, RefusedError, SlackError, ThrottledError
from bot.storage.database import retry_through_outage
from bot.thread import compare
from bot.thread import events as t
from bot.thread.entries import Attempt, Card
from bot.thread.state import requests
from pipelines.engine.records import Call, signature
from pipelines.events import UserInterruptEvent
from pipelines.tools.base import Tool, ToolError

if TYPE_CHECKING:
    from bot.runtime.worker import Worker

FRESH_FOR = 2  # seconds; if storing a write's start takes longer, a stop may have been missed meanwhile
SLOW_LOOKUP = 0.25  # seconds; after a longer wait for Slack, the pause and the gaps are checked once more
_POLL_EVERY = 0.5


class Gate:
    """Holds a call until nothing that should stop it can have been overlooked."""

    def __init__(self, worker: "Worker") -> None:
        self._worker = worker
        self._services, self._thread, self._state = worker.services, worker.thread, worker.state
        self._read_at = 0.0  # when the thread was last read from Slack, by Redis's clock
        self._checked_at: dict[Call, float] = {}

    async def wait(self, call: Call, tool: Tool) -> None:
        card = self._state.card_of.get(call)
        writes = tool.effect != "read"
        if writes:
            await self._wait_for_earlier_attempt(call, tool)
            await self._check_conditions(tool)
        checked_at = time.monotonic()
        await self._refresh_rights(tool, card)
        if writes and time.monotonic() - checked_at > SLOW_LOOKUP:
            await self._check_conditions(tool)
            checked_at = time.monotonic()
        if card or writes or self._worker.inbox.holds_stop:
            await self._worker.inbox.emptied()  # what is in it may stop the run, or bar an approver
        self._checked_at[call] = checked_at

    def is_still_open(self, call: Call) -> bool:
        """Whether a write whose start has just been stored may begin."""
        return time.monotonic() - self._checked_at[call] < FRESH_FOR and not self._worker.inbox.holds_stop

    async def _wait_for_earlier_attempt(self, call: Call, tool: Tool) -> None:
        """A write never runs beside itself, even if a person has approved it again."""
        if not self._state.unfinished:
            return
        try:
            key = signature(tool.name, tool.check(call.arguments))
        except ToolError:  # the call is about to be refused
            return
        told = False
        while attempt := self._state.unfinished.get(key):
            if not await self._services.replica.may_be_running(self._thread, attempt):
                return
            if not told:
                told = True
                self._say(f":hourglass: {literal(tool.name)} is waiting until its earlier attempt has ended.")
            await asyncio.sleep(_POLL_EVERY)

    async def _check_conditions(self, tool: Tool) -> None:
        """Wait while writes are paused, and read the thread from Slack if there has been a gap."""
        told = False
        while True:
            conditions = await self._services.replica.conditions()
            assert self._state.run
            asked_at = float(requests(self._state.run)[0].ts)
            if conditions.paused:
                if not told:
                    told = True
                    name = literal(tool.name)
                    self._say(f":double_vertical_bar: An operator has paused all actions, so {name} is waiting.")
                await asyncio.sleep(_POLL_EVERY)
            elif conditions.latest_gap <= max(asked_at, self._read_at):
                return
            elif await self._read_thread(asked_at):
                self._read_at = conditions.now
                return

    async def _read_thread(self, asked_at: float) -> bool:
        """Put what the log lacks through the inbox. If Slack does not answer, wait a little and return False."""
        slack, state, began = self._services.slack, self._state, time.time()
        query = {"channel": self._thread.channel, "ts": self._thread.ts, "include_all_metadata": "true"}
        try:
            messages = await slack.pages("conversations.replies", "messages", 0, oldest=f"{asked_at - 1:f}", **query)
        except SlackError as error:
            if isinstance(error, RefusedError) and error.code.startswith((*NO_ACCESS, "missing_scope")):
                reason = f"because Slack would not let me read this thread ({error.code})"
                self._worker.driver.send(UserInterruptEvent(reason=reason, after_writes=True))
            await asyncio.sleep(error.wait if isinstance(error, ThrottledError) else 1)
            return False
        if unknown := compare.unknown_posts(state, slack.me, messages):
            self._worker.driver.send(t.LogDoubted(posts=unknown))
        for missed in compare.missed_inputs(state, self._thread, slack.me, messages, began):
            await retry_through_outage(partial(self._worker.submit, missed))
        return True

    async def _refresh_rights(self, tool: Tool, card: Card | None) -> None:
        config, people = self._services.config, self._services.people
        if askers := config.tool(tool.name).askers:
            await people.load_groups(askers, GROUP_AGE)
        if not (card and card.terms):
            return
        await people.load_groups(card.terms.approvers, age=1, strictly=True)
        if card.terms.as_requester:
            await people.load_groups(config.askers_named(self._thread.channel), ASKERS_AGE, strictly=True)
        if time.time() - card.settled_at > 1:  # otherwise the deciding click has just done this
            await people.refresh(card.votes)

    def _say(self, text: str) -> None:
        self._worker.driver.send(t.Noticed(text=text))


class AttemptWatcher:
    """Offers `Run again` on an outcome card once the first attempt is known to be over."""

    def __init__(self, worker: "Worker") -> None:
        self._worker = worker
        self._looked_at = -math.inf

    def due(self) -> float | None:
        return self._looked_at + 1 if self._cards() else None

    async def run(self) -> None:
        worker = self._worker
        for card in self._cards():
            assert card.call
            attempt = Attempt(card.call.id, card.call.starts, card.call.process)
            if not await worker.services.replica.may_be_running(worker.thread, attempt) and not card.final:
                worker.driver.send(t.AttemptEnded(card=card.key))
        self._looked_at = time.time()

    def _cards(self) -> list[Card]:
        cards = self._worker.state.cards.values()
        return [card for card in cards if card.warning == "running" and card.call and card.call.process]
