"""A `[[calls]]` case: what the server's policy says of one call, as the first of its run and under empty caps."""

from functools import partial

from bot.cases.schema import CallCase
from bot.cases.subject import CannotTellError, Subject
from bot.config.schema import suggest
from bot.thread.approvals import ruling_name
from bot.thread.caps import shares_of
from pipelines.engine.host import NOT_VALID
from pipelines.engine.records import Call, Memory, Reply, Run
from pipelines.tools.base import Json, Tool, ToolError


def faults_of_call(subject: Subject, case: CallCase) -> list[str]:
    """Why the case fails. There is nothing if it passes."""
    known = ["auto", "ask", "deny", *subject.config.approvals]
    if case.expect not in known:
        fix = suggest(case.expect, known, f"write one of {', '.join(known)}")
        return [f'The config has no policy "{case.expect}": {fix}']
    try:
        ruling = subject.ruling(case.tool, partial(_rule_on, subject, case.args))
    except CannotTellError as error:
        return [str(error)]
    except ToolError as error:  # this is not taken for "deny", or a misspelt argument would pass without testing a rule
        return [f"Expected {case.expect}, but the call would not reach the rules. {error}"]
    return [] if ruling == case.expect else [f"Expected {case.expect}, but the ruling is {ruling}."]


def lone_call(name: str, arguments: Json) -> tuple[Run, Call]:
    """A call, and a run that has made no other."""
    reply = Reply(id="r1", path="case", kind="agent", role="entry", parent=None, memory=Memory(), resets=False)
    call = Call(id="c1", reply=reply, asked_for=name, name=name, arguments=arguments)
    return Run(root=reply, first=0, requests=[], began=0, is_first=True, calls=[call]), call


def _rule_on(subject: Subject, given: Json, tool: Tool) -> str:
    arguments = tool.check(given)
    run, call = lone_call(tool.name, arguments)
    ruling = ruling_name(run, subject.config, call, tool, arguments)
    if ruling in ("deny", NOT_VALID):
        return "deny"
    shares = shares_of(subject.config.tool(tool.name).caps, tool, arguments)
    overs = [share.cap.over for share in shares if share.use(total=0).passes]
    # A call that passes a cap all by itself needs the cap's `over` too, and the ruling is the stricter of the two.
    return max([ruling, *overs], key=subject.need)
