"""Runs previews: once for each new card, and again just before its call starts."""

import asyncio
import time
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import NamedTuple

from bot.config.card_checks import why_no_preview
from bot.runtime.facts import FactSource
from bot.thread import approvals
from bot.thread import events as t
from bot.thread.cards import Batch, Card
from bot.thread.inputs import ThreadId
from bot.thread.previews import differ
from bot.thread.runs import tool_context
from bot.thread.state import ThreadState
from pipelines.engine.driver import MAX_TOOL_CALLS, Send
from pipelines.engine.records import Call, signature
from pipelines.events import Event
from pipelines.tools.base import Json, Tool, ToolError, describe, digest
from pipelines.tools.declared import Declared
from pipelines.tools.results import Secrets, cut

TIMEOUT = 15  # seconds, for all the previews that are taken together
MAX_BYTES = 200_000  # that are kept of one preview
MAX_BYTES_TOGETHER = 2_000_000
MIN_BYTES = 2_000  # that are kept of each, however many there are
MAX_ERROR_BYTES = 600


class _Recheck(NamedTuple):
    at: float
    holds: int


@dataclass(kw_only=True)
class PreviewRunner:
    """One thread's previews. A new worker has no record of a recheck, and so makes it again."""

    thread: ThreadId
    state: ThreadState
    facts: FactSource
    secrets: Secrets
    _rechecks: dict[Batch, _Recheck] = field(default_factory=dict)
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def take(self, cards: Sequence[Card]) -> list[t.Preview]:
        """The preview of each card. Cards that give a preview the same arguments share one run of it."""
        room = min(max(MAX_BYTES_TOGETHER // len(cards), MIN_BYTES), MAX_BYTES)
        slots = asyncio.Semaphore(MAX_TOOL_CALLS)
        by_signature: dict[str, asyncio.Task[t.Preview]] = {}
        tasks = []
        for card in cards:
            name, arguments = self._call_for(card)
            key = signature(name, arguments)
            if key not in by_signature:
                by_signature[key] = asyncio.create_task(self._run(card, name, arguments, slots, room))
            tasks.append((name, by_signature[key]))
        try:
            finished, _ = await asyncio.wait(by_signature.values(), timeout=TIMEOUT)
        finally:
            for task in by_signature.values():
                task.cancel()
        too_slow = f"It gave no result within {TIMEOUT} s."
        return [task.result() if task in finished else t.Preview(tool=name, text=too_slow) for name, task in tasks]

    def must_recheck(self, call: Call) -> bool:
        card = self.state.cards.latest_for.get(call)
        if not (card and card.preview):
            return False
        settings = self.facts.current().config.tool(call.name)
        return bool(settings.preview) and settings.recheck

    async def recheck(self, call: Call, holds: int, send: Send) -> bool:
        """Whether the call's preview is still what its approvers saw. `holds` counts the gate's waits for people."""
        if not self.must_recheck(call):
            return True
        card = self.state.cards.latest_for[call]
        if card.batch:
            await self._recheck_batch(card.batch, call, holds, send)
        else:
            send(*await self._changes([card]))
        # An outdated approval may be one that the call no longer needs, as for a cap that an edit has brought it under.
        return approvals.is_still_approved(self.state, self.facts.current(), call)

    async def _recheck_batch(self, batch: Batch, call: Call, holds: int, send: Send) -> None:
        """Rows are rechecked together, because running one row may well change the next one's preview."""
        async with self._lock:  # the rows of a batch of reads all come here at once
            last = self._rechecks.get(batch)
            if last and last.holds == holds and not self._has_waited_for_a_card(call, since=last.at):
                return
            rows = [card for card in batch.cards if card.call is call or self._waits_to_start(card)]
            began = round(time.time(), 3)  # as events are timed; a row that is approved from now on is not covered
            send(*await self._changes(rows))
            self._rechecks[batch] = _Recheck(began, holds)

    def _waits_to_start(self, card: Card) -> bool:
        call = card.call
        return call is not None and call.stage == "approved" and self.state.cards.latest_for[call] is card

    def _has_waited_for_a_card(self, call: Call, since: float) -> bool:
        """Whether a card of this call, or of one that runs before it, has been settled since then."""
        for other in call.reply.batch.values():
            card = self.state.cards.latest_for.get(other)
            if card and card.settled_at > since:
                return True
            if other is call:
                break
        return False

    async def _changes(self, cards: Sequence[Card]) -> list[Event]:
        events: list[Event] = []
        for card, preview in zip(cards, await self.take(cards), strict=True):
            assert card.call
            # A call that has ended meanwhile has no approvals.
            given = self.state.approvals.of(card.call).values()
            seen = [it.preview for it in given if it.preview and not it.outdated and it.arguments == card.arguments]
            if any(differ(earlier, preview) for earlier in seen):
                events.append(t.PreviewChanged(reply_id=card.reply_id, call_id=card.call.id, preview=preview))
        return events

    def _call_for(self, card: Card) -> tuple[str, Json]:
        """The preview's name, and those of the card's arguments that it takes."""
        assert card.call
        facts = self.facts.current()
        name = facts.config.tool(card.call.name).preview or ""
        tool = facts.tool(name)
        if not tool:
            return name, {}
        schema = Declared.top(tool.schema)
        return name, {key: value for key, value in card.arguments.items() if schema.takes(key)}

    async def _run(self, card: Card, name: str, arguments: Json, slots: asyncio.Semaphore, room: int) -> t.Preview:
        assert card.call
        try:
            tool = self._usable(name)
            async with slots, asyncio.timeout(tool.timeout):
                output = await tool.run(tool.check(deepcopy(arguments)), tool_context(self.thread, card.run, card.call))
        except Exception as error:
            reason = str(error) if isinstance(error, ToolError) else describe(error)
            return t.Preview(tool=name, text=cut(self.secrets.mask(reason), MAX_ERROR_BYTES))
        except asyncio.CancelledError:  # nobody reads this if we cancelled it; otherwise the tool did so itself
            return t.Preview(tool=name, text="It was cancelled.")
        text = self.secrets.mask(output.text)
        return t.Preview(tool=name, text=cut(text, room), digest=digest(text))

    def _usable(self, name: str) -> Tool:
        """This was checked at the start, but an MCP server may have been down then, or have changed since."""
        facts = self.facts.current()
        tool = facts.tool(name)
        if not tool:
            raise ToolError(f"{name} is unavailable now.")
        if reason := why_no_preview(facts.config, tool):
            raise ToolError(f"{name} {reason}.")
        return tool
