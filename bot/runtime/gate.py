"""What a tool call waits for before it starts. A write waits for each of these, in turn:

1. Any earlier attempt at the same call has ended, so that a write never runs beside itself.
2. No aside is under way, since it may withdraw the call.
3. No operator has paused writes.
4. If any replica may have missed an event since the run was asked for, the thread has been read again from Slack.
5. The rights of its approvers have been fetched afresh.
6. The inbox is empty, since what is in it may stop the run or bar an approver.

Then, if it has them, its preview is run again and its shares of caps are reserved. Those take time, so steps 2 to 6
follow them once more.
"""

import asyncio
import time
from dataclasses import dataclass, field
from functools import partial

from bot.runtime.caps import CapKeeper
from bot.runtime.facts import FactSource
from bot.runtime.inbox import Inbox
from bot.runtime.previews import PreviewRunner
from bot.runtime.sink import InputSink
from bot.slack.blocks import literal
from bot.slack.client import Slack
from bot.slack.errors import RefusedError, SlackError, ThrottledError
from bot.storage.database import retry_through_outage
from bot.storage.replicas import Replica
from bot.thread import compare
from bot.thread import events as t
from bot.thread.inputs import ThreadId
from bot.thread.runs import asked_at
from bot.thread.state import ThreadState
from pipelines.engine.driver import Send
from pipelines.engine.records import Call, signature
from pipelines.events import UserInterruptEvent
from pipelines.tools.base import Tool, ToolError

FRESH_FOR = 2  # seconds; if storing a write's start takes longer, a stop may have been missed meanwhile
SLOW_LOOKUP = 0.25  # seconds; after a longer wait for Slack, the pause and the gaps are checked once more
_POLL_EVERY = 0.5
_POLL_ASIDES_EVERY = 0.05


@dataclass(kw_only=True)
class Gate:
    """Holds a call until nothing that should stop it can have been overlooked."""

    thread: ThreadId
    state: ThreadState
    inbox: Inbox
    facts: FactSource
    replica: Replica
    slack: Slack
    sink: InputSink
    previews: PreviewRunner
    caps: CapKeeper
    _pauses: int = 0
    _read_at: float = 0  # when the thread was last read from Slack, by Redis's clock
    _checked_at: dict[Call, float] = field(default_factory=dict)

    async def wait(self, call: Call, tool: Tool, send: Send) -> None:
        """`send` takes any events that arise meanwhile. If they bar the call, its last review finds that."""
        if tool.has_effect:
            await self._wait_for_earlier_attempt(call, tool, send)
        await self._wait_until_clear(call, tool, send)
        while self.previews.must_recheck(call) or self.caps.applies_to(tool):
            holds = self._holds()
            if not await self.previews.recheck(call, holds, send) or not await self.caps.reserve(call, tool, send):
                return
            await self._wait_until_clear(call, tool, send)
            if holds == self._holds():
                return

    def is_still_open(self, call: Call) -> bool:
        """Whether a write whose start has just been stored may begin."""
        is_fresh = time.monotonic() - self._checked_at[call] < FRESH_FOR
        has_missed_correction = not call.definition and call.starts == 1 and self.state.has_missed_correction(call)
        return is_fresh and not (self.inbox.holds_stop or self.state.asides.waiting or has_missed_correction)

    def _holds(self) -> int:
        """Counts the times that writes were held for a person. A preview from before one of them is too old."""
        return self._pauses + self.state.asides.asked_count

    async def _wait_until_clear(self, call: Call, tool: Tool, send: Send) -> None:
        if not tool.has_effect:
            await self.facts.refresh_for_call(call, tool)
            if call in self.state.cards.latest_for or self.inbox.holds_stop:
                await self.inbox.wait_until_empty()
            return

        while True:
            while self.state.asides.waiting:
                await asyncio.sleep(_POLL_ASIDES_EVERY)
            await self._check_pause_and_gaps(tool, send)
            checked_at = time.monotonic()
            await self.facts.refresh_for_call(call, tool)
            if time.monotonic() - checked_at > SLOW_LOOKUP:
                await self._check_pause_and_gaps(tool, send)
                checked_at = time.monotonic()
            await self.inbox.wait_until_empty()
            if not self.state.asides.waiting:
                self._checked_at[call] = checked_at
                return

    async def _wait_for_earlier_attempt(self, call: Call, tool: Tool, send: Send) -> None:
        unfinished = self.state.writes.unfinished
        if not unfinished:
            return
        try:
            key = signature(tool.name, tool.check(call.arguments))
        except ToolError:  # the call is about to be refused
            return
        has_said_so = False
        while key in unfinished and await self.replica.may_be_running(self.thread, unfinished[key]):
            if not has_said_so:
                has_said_so = True
                text = f":hourglass: {literal(tool.name)} is waiting until its earlier attempt has ended."
                send(t.NoticeAdded(text=text))
            await asyncio.sleep(_POLL_EVERY)

    async def _check_pause_and_gaps(self, tool: Tool, send: Send) -> None:
        assert self.state.run
        since = asked_at(self.state.run)
        has_said_so = False
        while True:
            conditions = await self.replica.conditions()
            if conditions.latest_loss > max(since, self.state.writes.doubted_at):
                send(t.LogDoubted())
            if conditions.paused:
                if not has_said_so:
                    has_said_so = True
                    self._pauses += 1
                    text = f"An operator has paused all actions, so {literal(tool.name)} is waiting."
                    send(t.NoticeAdded(text=f":double_vertical_bar: {text}"))
                await asyncio.sleep(_POLL_EVERY)
            elif conditions.latest_gap <= max(since, self._read_at):
                return
            elif await self._read_thread(since, send):
                self._read_at = conditions.now
                return

    async def _read_thread(self, since: float, send: Send) -> bool:
        """Put what the log lacks through the inbox. If Slack does not answer, wait a little and return False."""
        began = time.time()
        try:
            messages = await self.slack.messages(self.thread.channel, self.thread.ts, since - 1)
            main_box = await self.slack.messages(self.thread.channel, None, since) if self.thread.is_direct else []
        except SlackError as error:
            if isinstance(error, RefusedError) and (error.is_about_access or error.code == "missing_scope"):
                reason = f"because Slack would not let me read this thread ({error.code})"
                send(UserInterruptEvent(reason=reason, after_writes=True))
            await asyncio.sleep(error.wait if isinstance(error, ThrottledError) else 1)
            return False
        if unknown := compare.unknown_posts(self.state, self.slack.me, messages):
            send(t.LogDoubted(posts=unknown))
        missed = compare.missed_main_box_stops(self.state, self.thread, self.slack.me, main_box)
        missed += compare.missed_inputs(self.state, self.thread, self.slack.me, messages, began)
        for given in missed:
            await retry_through_outage(partial(self.sink.submit, self.thread, given))
        return True
