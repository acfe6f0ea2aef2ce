"""The script of the incident: a lead, two members and a reviewer."""

import re

from bot.sandbox.claude import Reply, Request
from bot.sandbox.stories.common import ONLY_A_SCRIPT, apology, is_over, why_not_run
from bot.sandbox.stories.shop import BROKEN
from pipelines.engine.records import ASSIGN

_CHECKOUT = {"service": "checkout"}
_ROLL_BACK = "Ask to roll checkout back"
_MEASURE = "Measure checkout again"
_CAUSE = f"{BROKEN} cut the database pool from 50 connections to 5"
_TABLE_HEAD = "| checkout | At first | Now |\n|---|--:|--:|"
_FIGURES = re.compile(r"runs (v\d+): ([\d.]+%) of requests fail, and p95 latency is ([\d,]+ ms)")
_DRAFT = re.compile(r"<reply .*?</reply>", re.DOTALL)
_NOTE = f"The errors are pool timeouts, and they began when {_CAUSE}."


def lead(request: Request) -> Reply:
    if is_over(request, _TABLE_HEAD):
        return Reply(ONLY_A_SCRIPT)
    match request.results:
        case []:
            return _assign(investigator="Find what is failing in checkout", operator="Check what changed lately")
        case [_, _]:
            return _assign(operator=_ROLL_BACK)
        case [_, _, action] if request.step:
            return Reply(f"The errors began when {_CAUSE}. {action}")
        case [symptoms, _, action, measured]:
            return Reply(_answer(symptoms, action, measured) + apology(request), pace=0.15)
    return _assign(investigator=_MEASURE)


def _assign(**tasks: str) -> Reply:
    return Reply(calls=[(ASSIGN, {"member": member, "prompt": prompt}) for member, prompt in tasks.items()])


def _answer(symptoms: str, action: str, measured: str) -> str:
    before = _FIGURES.findall(symptoms)[0]
    now = _FIGURES.findall(measured)[0]
    rows = zip(("Version", "Failed requests", "p95 latency"), before, now, strict=True)
    table = "\n".join([_TABLE_HEAD, *(f"| {' | '.join(row)} |" for row in rows)])
    if now[0] == BROKEN:
        state = "Checkout is still failing"
        advice = "someone needs to restore the pool size, or roll back"
    else:
        state = "Checkout has recovered"
        advice = f"restore the pool size before {BROKEN} ships again"
    cause = f"Deploy {_CAUSE}, so requests timed out waiting for one."
    return f"**{state}.** {cause} {action}\n\n{table}\n\n**Next:** {advice}."


def investigator(request: Request) -> Reply:
    again = _MEASURE in request.text
    if not request.step:
        return Reply(calls=[("metrics", _CHECKOUT)] + ([] if again else [("logs", _CHECKOUT)]))
    if again:
        return Reply(request.results[-1])
    return Reply(f"{request.results[0]} Queries time out.")


def operator(request: Request) -> Reply:
    if _ROLL_BACK not in request.text:
        found = f"Twelve minutes ago, deploy {_CAUSE}."
        return Reply(found) if request.step else Reply(calls=[("deploys", _CHECKOUT)])
    if not request.step:
        return Reply(calls=[("roll_back", _CHECKOUT | {"version": "v41", "note_for_approver": _NOTE})])
    result = request.results[-1]
    if reason := why_not_run(result):
        return Reply(f"The rollback did not run: {reason}")
    edited = " That is the call as a person edited it." if result.startswith("A person edited") else ""
    return Reply(result.rpartition("\n")[2] + edited)


def reviewer(request: Request) -> Reply:
    draft = _DRAFT.findall(request.text)[-1]
    if ONLY_A_SCRIPT in draft:
        return Reply("verdict: pass\nThe reply claims nothing that needs checking.")
    if _TABLE_HEAD not in draft:
        return Reply("verdict: fail\nThe draft does not say whether checkout works now. Measure it, and give figures.")
    if not request.step:
        return Reply(calls=[("metrics", _CHECKOUT)])
    return Reply("verdict: pass\nI measured checkout myself, and the figures match.")
