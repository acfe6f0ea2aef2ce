"""The host of a `[[runs]]` case. It has the server's policy, and the case in place of people and tools."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from bot.cases.schema import CallPattern, Result, RunCase, has_at_least
from bot.cases.subject import Subject
from bot.config.schema import Config
from bot.context.instructions import configured_instructions
from bot.context.naming import local_time
from bot.thread import events as t
from bot.thread.caps import Share, amounts_by_bucket, shares_of
from bot.thread.cards import Card
from bot.thread.host import PolicyHost
from bot.thread.inputs import ThreadId
from bot.thread.policy import settle
from bot.thread.rights import Facts
from bot.thread.state import ThreadState
from pipelines import events as e
from pipelines.engine.driver import Driver, Planner
from pipelines.engine.records import Call, Run
from pipelines.tools.base import Output, Tool, ToolError

OUTAGE_TIMEOUT = 60  # seconds; the server waits ten minutes for Claude, which would hold up a CI job
_USER = "U0CASE"


class Budget:
    """What all the cases of one command may spend together, and how long they wait for Claude."""

    def __init__(self, config: Config, warn: Callable[[str], None]) -> None:
        self.spent = 0.0
        self._config = config
        self._warn = warn
        self._spent_in: dict[str, float] = {}  # by channel
        self._outage: e.RetryEvent | None = None

    def count(self, channel: str, event: e.Event) -> None:
        if isinstance(event, e.ModelReplyEvent | e.RetryEvent | e.SummaryEvent | e.ExtraSpendEvent):
            self.spent += event.usage.cost
            self._spent_in[channel] = self._spent_in.get(channel, 0) + event.usage.cost
        if isinstance(event, e.ModelReplyEvent):
            self._outage = None
        elif isinstance(event, e.RetryEvent) and event.down and not self._outage:
            self._outage = event
            self._warn(f"Waiting up to {OUTAGE_TIMEOUT} s for Claude. {event.reason}")

    def why_exhausted(self, channel: str) -> str | None:
        if self._outage and time.time() - self._outage.at > OUTAGE_TIMEOUT:
            return self._outage.reason
        limit = self._config.limits.usd_per_day
        if self.spent >= limit:
            return f"The cases have spent limits.usd_per_day, which is ${limit:g}."
        channel_limit = self._config.channel(channel).usd_per_day
        if channel_limit and self._spent_in.get(channel, 0) >= channel_limit:
            return f"The cases in {channel} have spent its usd_per_day, which is ${channel_limit:g}."
        return None


class CaseHost(PolicyHost):
    """Plays one case. Nothing is stored, and no tool runs."""

    def __init__(self, subject: Subject, case: RunCase, entry: Planner, budget: Budget) -> None:
        facts = Facts(subject.config, case.channel, groups={}, tool=subject.registry.tool, now=time.time())
        thread = ThreadId("", case.channel, f"{facts.now:.6f}")
        super().__init__(thread, ThreadState(), lambda: facts, hash_key="")
        self.instructions = configured_instructions(subject.config, case.channel)
        self.secrets = subject.registry.secrets
        self.limit = ""  # which limit stopped the run, if one did
        self.unanswered: list[Call] = []  # the calls for which the case has no result
        self._subject = subject
        self._case = case
        self._budget = budget
        self._used_results: set[int] = set()  # by position
        self._cap_totals: Counter[str] = Counter()  # by bucket
        self._changed = asyncio.Event()
        self._driver = Driver(entry, self.state, self)

    async def play(self) -> Run:
        """Ask, decide each card as it opens, and return the run once it has ended."""
        driver = self._driver
        driver.send(*self._messages())
        try:
            while self.state.live:
                self._changed.clear()
                if driver.failure:
                    raise driver.failure
                if card := next(iter(self.state.cards.open.values()), None):
                    driver.send(*self._decide(card))
                else:
                    await self._changed.wait()
        finally:
            await driver.drain(0)
        assert self.state.run
        return self.state.run

    def matches(self, pattern: CallPattern, call: Call) -> bool:
        """A `Decimal` argument is stored as text, and matches both that text and its number."""
        if self._subject.real_name(call.name) != pattern.tool:
            return False
        forms = [call.arguments]
        if tool := self._subject.tools.get(pattern.tool):
            with suppress(ToolError):
                forms.append(tool.comparable(call.arguments))
        return any(has_at_least(form, pattern.args) for form in forms)

    def _messages(self) -> list[t.MessageHeard]:
        now = local_time(self.thread.ts, self._subject.config.timezone, seconds=True)
        messages = [t.SlackMsg(name="thread", content=text, role="context") for text in self._case.context]
        messages.append(t.SlackMsg(name="user", content=self._case.ask, time=now, ts=self.thread.ts, user=_USER))
        return [t.MessageHeard(msg=msg) for msg in messages]

    def _decide(self, card: Card) -> list[e.Event]:
        match card.kind:
            case "approval":
                return settle.approve(card, [_USER])
            case "question":
                assert card.call
                result = self._result_for(card.call)
                answer = e.ExternalResult(call_id=card.call.id, content=result.text)
                answer.status = "error" if result.error else "ok"
                return [e.ExternalExecutionResultEvent(reply_id=card.reply_id, execution_results=[answer])]
            case "limit":
                self.limit = card.reason
        return settle.expire(card)

    def _result_for(self, call: Call) -> Result:
        """Of the results that name the most of the call's arguments, the first that is unused, or else the last."""
        results = self._case.results
        matching = [at for at, result in enumerate(results) if self.matches(result, call)]
        if not matching:
            self.unanswered.append(call)
            text = f"This is a test, and its case has no result for this call to {call.name}."
            return Result(tool=call.name, text=text, error=True)
        most = max(len(results[at].args) for at in matching)
        closest = [at for at in matching if len(results[at].args) == most]
        chosen = next((at for at in closest if at not in self._used_results), closest[-1])
        self._used_results.add(chosen)
        return results[chosen]

    def _shares(self, call: Call, tool: Tool) -> list[Share]:
        return shares_of(self._subject.config.tool(tool.name).caps, tool, tool.check(call.arguments))

    # What the driver asks

    def record(self, event: e.Event) -> None:
        self._budget.count(self._case.channel, event)

    def changed(self) -> None:
        self._changed.set()

    def out_of_budget(self) -> str | None:
        return self._budget.why_exhausted(self._case.channel)

    def is_still_approved(self, call: Call) -> bool:
        return True

    async def before_call(self, call: Call, tool: Tool) -> None:
        """Each case has caps of its own, which start empty."""
        with suppress(ToolError):  # the review that follows refuses such a call
            uses = [share.use(self._cap_totals[share.bucket]) for share in self._shares(call, tool)]
            if passed := [use for use in uses if use.passes]:
                self._driver.append(t.CapsReached(reply_id=call.reply.id, call_id=call.id, caps=passed))

    async def run_tool(self, call: Call, tool: Tool) -> Output:
        result = self._result_for(call)
        if result.error:
            raise ToolError(result.text)
        self._cap_totals.update(amounts_by_bucket(self._shares(call, tool)))
        return Output(result.text)
