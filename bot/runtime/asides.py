"""Runs asides. `thread/policy/asides.py` says when one starts, and what follows from its ending.

An aside is an ordinary agent with a driver of its own, on a state that is never stored. It has the outermost leader's
model and instructions, and can only read. So after a crash it simply starts again.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from bot.context.briefing import ALERT_INSTRUCTIONS, INSTRUCTIONS, briefing
from bot.runtime.facts import FactSource
from bot.runtime.host import ThreadHost
from bot.runtime.registry import Registry
from bot.thread import events as t
from bot.thread import policy, rights
from bot.thread.rules import approval_for
from bot.thread.state import ThreadState
from bot.tools.tell_team import TELL_TEAM
from pipelines import Agent
from pipelines import events as e
from pipelines.engine.driver import Driver
from pipelines.engine.host import Host, Result, Ruling
from pipelines.engine.records import Call, Run
from pipelines.engine.state import State
from pipelines.tools.base import Json, Output, Tool, ToolContext

MAX_STEPS = 5
MAX_SECONDS = 60
GATHER_ALERTS_FOR = 1  # seconds, so that alerts that are sent together are read together
_POLL_EVERY = 0.1  # seconds within which a stop ends the model call


@dataclass(kw_only=True, eq=False)
class AsideJob:
    """Takes the waiting asides, one at a time."""

    state: ThreadState
    host: ThreadHost
    facts: FactSource
    registry: Registry
    entry: str

    def due(self) -> float | None:
        driver = self.host.driver
        if driver.halted:
            return None
        if self.state.asides.waiting:
            return 0
        unread = self.state.alerts.unread() if self.state.live and driver.idle else []
        return float(unread[0].ts) + GATHER_ALERTS_FOR if unread else None

    async def run(self) -> None:
        if not self.state.asides.waiting:
            self.host.driver.send(*policy.aside_for_alerts(self.state))
            return
        asked = next(iter(self.state.asides.waiting.values()))
        await self.facts.load_groups()
        await self.host.load_instructions()
        agent = self._agent(asked)
        aside = _AsideHost(self.host, agent, asked.msg.user or asked.msg.owner)
        deleted = len(self.state.heard.deleted)
        try:
            aside.driver.send(*(e.MessageEvent(msg=each) for each in [*briefing(self.state, asked.alerts), asked.msg]))
            await self._wait_for(aside, until=lambda: self._is_dropped(asked, deleted))
        finally:
            await aside.driver.drain(0)

        person = await self.facts.person(asked.msg.user)
        if self._is_dropped(asked, deleted):
            return
        facts = self.facts.current()
        if aside.answer:
            events = policy.on_aside_answered(asked, agent.name, aside.answer)
        elif aside.withdraw is None:
            events = policy.on_aside_failed(self.state, facts, person, asked)
        else:
            events = policy.on_aside_told(self.state, facts, person, asked, withdraws=aside.withdraw)
        self.host.driver.send(*events)

    def _is_dropped(self, asked: t.AsideAsked, deleted: int) -> bool:
        """A stop ends an aside. It starts again if its message changes, or if one that it may know is deleted."""
        return self.state.asides.waiting.get(asked.msg.ts) is not asked or len(self.state.heard.deleted) != deleted

    async def _wait_for(self, aside: "_AsideHost", until: Callable[[], bool]) -> None:
        deadline = time.monotonic() + MAX_SECONDS
        while not aside.is_over.is_set() and time.monotonic() < deadline and not until():
            with suppress(TimeoutError):
                await asyncio.wait_for(aside.is_over.wait(), _POLL_EVERY)

    def _agent(self, asked: t.AsideAsked) -> Agent:
        user = asked.msg.user or asked.msg.owner
        config = self.facts.current().config
        leader = self.registry.agent(config.leader(self.entry))
        reads: dict[str, Tool] = {}
        for name in config.within(self.entry):
            if name in config.agents:
                tools = self.registry.agent(name).toolbox.current()
                reads = {key: tool for key, tool in tools.items() if self._may_offer(tool, user)} | reads
        if not asked.alerts:
            reads[TELL_TEAM.name] = TELL_TEAM
        instructions = f"{leader.instructions}\n\n{ALERT_INSTRUCTIONS if asked.alerts else INSTRUCTIONS}".strip()
        return Agent(leader.name, instructions, reads.values(), leader.model)

    def _may_offer(self, tool: Tool, user: str) -> bool:
        """A read that has caps is left out, because an aside keeps no log from which to give shares back."""
        facts = self.facts.current()
        if facts.config.is_workspace_tool(tool.name):  # an aside must not change or hold up the team's folder
            return False
        settings = facts.config.tool(tool.name)
        approvals = [settings.approval or tool.default_approval, *(rule.approval for rule in settings.rules)]
        is_plain_read = tool.effect == "read" and not tool.external and not settings.caps
        return is_plain_read and "auto" in approvals and rights.may_use(self.state, facts, tool, [user])


class _AsideHost(Host):
    """Notes how the aside ends, and puts its spend and its calls in the thread's log."""

    def __init__(self, thread_host: ThreadHost, agent: Agent, user: str) -> None:
        assert thread_host.state.run
        self._thread_host = thread_host
        self._run_id = thread_host.state.run.root.id
        self._agent_name = agent.name
        self._user = user
        self.instructions = thread_host.instructions
        self.secrets = thread_host.secrets
        self.answer = ""
        self.withdraw: bool | None = None  # as given to `tell_team`, if it was called
        self.is_over = asyncio.Event()
        self.driver = Driver(agent, State(), self)

    def shorten(self, event: Result) -> None:
        self._thread_host.shorten(event)

    async def load_media(self, messages: list[Json]) -> list[Json]:
        return await self._thread_host.load_media(messages)

    def record(self, event: e.Event) -> None:
        match event:
            case e.ModelReplyEvent() | e.RetryEvent() | e.SummaryEvent() | e.ExtraSpendEvent() if event.usage.model:
                self._log(e.ExtraSpendEvent(agent=self._agent_name, run_id=self._run_id, usage=event.usage))
            case e.ToolResultEvent():
                self._log_call(event)
            case e.RequireExternalExecutionEvent():
                self.withdraw = self.withdraw or event.tool_calls[0].input["withdraw"]
            case e.ReplyEndEvent(ending="completed"):
                self.answer = event.text

    def changed(self) -> None:
        if self.driver.idle or self.withdraw is not None:
            self.is_over.set()

    def review(self, call: Call, tool: Tool, arguments: Json) -> Ruling:
        assert self.driver.state.run
        config = self._thread_host.facts().config
        if tool is TELL_TEAM or approval_for(self.driver.state.run, config, call, tool, arguments) == "auto":
            return Ruling("auto")
        return Ruling("deny", "With these arguments it needs approval, which an aside cannot ask for.")

    def context(self, call: Call) -> ToolContext:
        thread = self._thread_host.thread
        return ToolContext(call.id, self._user, thread.channel, thread.ts)

    async def run_tool(self, call: Call, tool: Tool) -> Output:
        return await self._thread_host.run_in_thread(call, tool, self.context(call))

    def limit_reached(self, run: Run, thinking: int) -> str | None:
        return "An aside has no more steps." if run.steps >= MAX_STEPS else None

    def out_of_budget(self) -> str | None:
        return self._thread_host.out_of_budget()

    def _log_call(self, result: e.ToolResultEvent) -> None:
        assert self.driver.state.run
        call = next(call for call in reversed(self.driver.state.run.calls) if call.id == result.call_id)
        if call.starts:
            self._log(
                t.AsideCalled(
                    agent=self._agent_name,
                    user=self._user,
                    tool_call=e.ToolCall(id=call.id, name=call.name, input=call.arguments),
                    status=result.status,
                    content=result.content,
                )
            )

    def _log(self, event: e.Event) -> None:
        self._thread_host.driver.append(event)
        self._thread_host.changed()
