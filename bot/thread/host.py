"""The pure half of the server's host: what the library's driver asks that policy alone can answer."""

import hmac
import json
from collections.abc import Callable

from bot.thread import approvals
from bot.thread.inputs import ThreadId
from bot.thread.rights import Facts
from bot.thread.runs import tool_context
from bot.thread.state import ThreadState
from pipelines.engine.host import Host, Ruling
from pipelines.engine.records import Call, Run
from pipelines.tools.base import Json, Tool, ToolContext


class PolicyHost(Host):
    """Says what a call needs, and when a run is at its limit. `runtime/host.py` adds the log and the waiting."""

    def __init__(self, thread: ThreadId, state: ThreadState, facts: Callable[[], Facts], hash_key: str) -> None:
        """`hash_key` is a secret that all replicas share."""
        self.thread = thread
        self.state = state
        self.facts = facts
        self._hash_key = hash_key

    def review(self, call: Call, tool: Tool, arguments: Json) -> Ruling:
        return approvals.review(self.state, self.facts(), call, tool, arguments)

    def is_still_approved(self, call: Call) -> bool:
        return approvals.is_still_approved(self.state, self.facts(), call)

    def definition(self, tool: Tool) -> str:
        if not tool.variables:
            return tool.definition
        # The hash is keyed, so that whoever reads the log cannot test guesses at a secret against it.
        values = json.dumps(dict(tool.variables), sort_keys=True)
        digest = hmac.new(self._hash_key.encode(), values.encode(), "sha256").hexdigest()
        return f"{tool.definition}:{digest[:16]}"

    def may_have_run(self, call: Call) -> str | None:
        card = self.state.cards.latest_for.get(call)
        was_decided_knowingly = card is not None and not card.doubted
        if self.state.writes.log_doubted and not was_decided_knowingly:
            return "my records may have lost their last steps, as after a restore"
        return None

    def context(self, call: Call) -> ToolContext:
        assert self.state.run
        approvers = [user for card in self.state.approvals.of(call).values() for user in card.by]
        return tool_context(self.thread, self.state.run, call, approvers)

    def limit_reached(self, run: Run, thinking: int) -> str | None:
        limits = self.facts().config.limits
        if run.steps - run.steps_when_continued + thinking >= limits.steps_per_run:
            return f"This run has made {run.steps} model calls. Continuing allows {limits.steps_per_run} more."
        if run.cost - run.cost_when_continued >= limits.usd_per_run:
            return f"This run has cost ${run.cost:.2f}. Continuing allows ${limits.usd_per_run:g} more."
        return None
