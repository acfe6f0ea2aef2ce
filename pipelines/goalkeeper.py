"""A goalkeeper: a worker tries, a validator judges, and they go round until it passes."""

import re
from copy import copy

from pipelines import events as e
from pipelines.agent import AnyTool, Toolbox
from pipelines.engine.calls import plan_calls
from pipelines.engine.driver import Driver, Plan
from pipelines.engine.records import Reply, Round
from pipelines.participant import Participant
from pipelines.tools.base import Tool, ToolError
from pipelines.tools.python import PythonTool

JUDGE = """\
You judge whether someone else's work meets the goal. Check its evidence with your own tools rather than trusting it.
A person's denial is final: never fail the work for an action that was denied, and never ask for it again.
Begin your reply with exactly `verdict: pass` or `verdict: fail`, in lower case and with nothing before it. Then say
why in a few lines and, if it fails, what must change."""
IMPOSSIBLE = "If the goal cannot be met at all, begin with exactly `verdict: impossible` instead."
_VERDICT = re.compile(r"verdict: (pass|fail|impossible)\b")


class Goalkeeper(Participant):
    """A worker, and a validator that must pass its work."""

    kind = "goalkeeper"

    def __init__(
        self,
        worker: Participant,
        validator: Participant,
        max_iterations: int = 5,
        *,
        check: AnyTool | None = None,
        stop_on_impossible: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name or type(self).__name__)
        if not isinstance(worker, Participant) or not isinstance(validator, Participant):
            raise TypeError("A goalkeeper needs both a worker and a validator: agents, teams or goalkeepers.")
        if max_iterations < 1:
            raise ValueError(f"max_iterations must be at least 1, not {max_iterations}.")
        self.worker = worker
        self.max_iterations = max_iterations
        self.stop_on_impossible = stop_on_impossible
        self.validator = validator.briefed(f"{JUDGE}\n{IMPOSSIBLE}" if stop_on_impossible else JUDGE)
        self.check = None if check is None else _check_toolbox(check)

    def briefed(self, instructions: str) -> "Goalkeeper":
        twin = copy(self)
        twin.worker = self.worker.briefed(instructions)
        return twin

    def plan(self, reply: Reply, driver: Driver) -> Plan:
        scope = f"{reply.path}/"
        validator_scope = f"{scope}validator:" if self.validator.name == self.worker.name else scope
        last = reply.rounds[-1] if reply.rounds else None
        may_try_again = len(reply.rounds) < self.max_iterations
        is_outdated = driver.state.must_read_on(reply)
        if last is None or (last.verdict == "fail" and may_try_again) or (last.verdict and is_outdated):
            yield driver.opening(self.worker, "worker", reply, scope)
        elif last.verdict:
            endings: dict[e.Verdict, e.Ending] = {"pass": "passed", "fail": "exhausted", "impossible": "impossible"}
            yield e.ReplyEndEvent(reply_id=reply.id, ending=endings[last.verdict])
        elif (latest := last.validator or last.worker).ending == "error":
            yield e.ReplyEndEvent(reply_id=reply.id, ending="error", reason=latest.reason)
        elif not last.worker.ending:
            yield from driver.plan(self.worker, last.worker, scope)
        elif not last.validator:
            yield driver.opening(self.validator, "validator", reply, validator_scope)
        elif not last.validator.ending:
            yield from driver.plan(self.validator, last.validator, validator_scope)
        else:
            yield from self._judge(reply, last, last.validator, driver)

    def _judge(self, reply: Reply, last: Round, validator: Reply, driver: Driver) -> Plan:
        found = _VERDICT.match(validator.last_words) if validator.succeeded else None
        said = found[1] if found else None
        passed = said == "pass"
        tools = self.check.current() if self.check else {}
        if reply.batch:
            yield from plan_calls(reply, {name: t for name, t in tools.items() if t.effect == "read"}, driver)
        elif passed and self.check and not last.check:
            call = e.ToolCall(id=f"check_{validator.id}", name=next(iter(tools), "check"), input={})
            yield e.CheckEvent(reply_id=reply.id, tool_call=call)
        else:
            verdict: e.Verdict = "fail"
            if passed and (not last.check or last.check.status == "ok"):
                verdict = "pass"
            elif said == "impossible" and self.stop_on_impossible:
                verdict = "impossible"
            malformed = validator.succeeded and said is None
            yield e.VerdictEvent(reply_id=reply.id, round=len(reply.rounds), verdict=verdict, malformed=malformed)


def _check_toolbox(check: AnyTool) -> Toolbox:
    toolbox = Toolbox(
        [PythonTool(function=check, effect="read") if callable(check) and not isinstance(check, Tool) else check]
    )
    for tool in toolbox.current().values():
        if tool.effect != "read":
            raise ValueError(f"The check {tool.name!r} must be a read.")
        try:
            tool.check({})
        except ToolError as error:
            raise ValueError(f"The check {tool.name!r} must need no arguments.") from error
    return toolbox
