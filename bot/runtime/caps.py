"""Holds calls to their tools' caps. A call goes through these steps just before its start is logged:

1. `SharesReserved` is logged and stored, so that whatever happens next, the log knows of the reservation.
2. One script reserves all of its shares, or none if one would pass its cap.
3. If none was reserved, `CapsReached` is logged, and the call's next review refuses it or asks for the cap's `over`.

The fold lists a reservation to be given back once its call has certainly failed, or has ended without starting. In any
doubt the shares stay counted, so a crash can only make a cap stricter.
"""

import asyncio
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field

from bot.runtime.facts import FactSource
from bot.storage.caps import CapLedger
from bot.storage.journal import Journal
from bot.thread import approvals
from bot.thread import events as t
from bot.thread.caps import Share, amounts_by_bucket, look_ahead, shares_of
from bot.thread.cards import Card
from bot.thread.state import ThreadState
from pipelines.engine.driver import Send
from pipelines.engine.records import Call
from pipelines.tools.base import Tool, ToolError


@dataclass(kw_only=True)
class CapKeeper:
    """One thread's dealings with the caps' totals."""

    state: ThreadState
    facts: FactSource
    ledger: CapLedger
    journal: Journal
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def applies_to(self, tool: Tool) -> bool:
        return bool(self.facts.current().config.tool(tool.name).caps)

    async def read(self, cards: Sequence[Card]) -> list[list[t.CapUse]]:
        """How each new card's call stands against its caps."""
        facts = self.facts.current()
        return await self._look_ahead(
            [self._shares(card.call, facts.tool(card.call.name)) for card in cards if card.call]
        )

    async def reserve(self, call: Call, tool: Tool, send: Send) -> bool:
        """Returns False if the call would pass a cap."""
        shares = self._shares(call, tool)
        if not shares:
            return True
        amounts = amounts_by_bucket(shares)
        reservation = self.state.caps.held.get(call)
        if not reservation or reservation.amounts != amounts:
            reservation = t.SharesReserved(
                reply_id=call.reply.id, call_id=call.id, id=uuid.uuid4().hex[:16], amounts=amounts
            )
            send(reservation)
        await self.give_back(send)  # the call before this one may just have failed, and left room
        await self.journal.flush()

        facts = self.facts.current()
        allowed = [share for share in shares if approvals.may_pass(self.state, facts, call, share.cap)]
        totals = await self.ledger.reserve(reservation.id, shares, may_pass=allowed)
        if totals is None:
            return True
        uses = [share.use(totals[share.bucket]) for share in shares]
        events = [_reached(call, uses)]
        if not any(use.passes and use.over == "deny" for use in uses):
            events += await self._later_calls_that_pass(call, tool)
        send(*(event for event in events if self.state.call(event.reply_id, event.call_id)))
        return False

    async def give_back(self, send: Send) -> None:
        async with self._lock:
            due = list(self.state.caps.to_return.values())
            if not due:
                return
            await self.journal.flush(durably=True)  # or the log could lose the very failure that frees the shares
            await self.ledger.give_back({reservation.id: reservation.amounts for reservation in due})
            send(*(t.SharesReturned(id=reservation.id) for reservation in due))

    async def _later_calls_that_pass(self, call: Call, tool: Tool) -> list[t.CapsReached]:
        """Find the rest of a reply's calls that will pass a cap too, so that they are asked about together."""
        calls = list(call.reply.batch.values())
        later = [
            other
            for other in calls[calls.index(call) + 1 :]
            if other.asked_for == call.asked_for and other.stage in ("new", "approved")
        ]
        events = []
        standings = await self._look_ahead([self._shares(other, tool) for other in later])
        for other, uses in zip(later, standings, strict=True):
            overs = {use.over for use in uses if use.passes}
            if overs and "deny" not in overs:  # a call is refused only in its turn, since room may appear by then
                events.append(_reached(other, uses))
        return events

    async def _look_ahead(self, calls: Sequence[Sequence[Share]]) -> list[list[t.CapUse]]:
        totals = await self.ledger.totals(share.bucket for shares in calls for share in shares)
        return look_ahead(calls, totals)

    def _shares(self, call: Call, tool: Tool | None) -> list[Share]:
        """A call that has no tool or no amount has no shares, and its next review refuses it."""
        if not tool:
            return []
        try:
            return shares_of(self.facts.current().config.tool(tool.name).caps, tool, tool.check(call.arguments))
        except ToolError:
            return []


class ShareReturner:
    """The job that gives shares back when no later call of the thread has done so."""

    def __init__(self, state: ThreadState, caps: CapKeeper, send: Send) -> None:
        self._state = state
        self._caps = caps
        self._send = send

    def due(self) -> float | None:
        return 0 if self._state.caps.to_return else None

    async def run(self) -> None:
        await self._caps.give_back(self._send)


def _reached(call: Call, uses: Sequence[t.CapUse]) -> t.CapsReached:
    return t.CapsReached(reply_id=call.reply.id, call_id=call.id, caps=[use for use in uses if use.passes])
