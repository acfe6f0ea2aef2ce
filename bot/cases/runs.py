"""A `[[runs]]` case: the real team and Claude are asked, and what they did is held against the case."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from bot.cases.host import Budget, CaseHost
from bot.cases.schema import RunCase
from bot.cases.subject import CannotTellError, Subject
from bot.config.schema import suggest
from pipelines.engine.records import ASSIGN, Call, Run
from pipelines.participant import Participant
from pipelines.tools.base import Json, brief


@dataclass
class Played:
    """What came of a case. It has passed if it has no faults, and has no run if it could not be started."""

    faults: list[str]
    run: Run | None = None
    unanswered: list[Call] = field(default_factory=list)  # the calls for which it has no result


async def play(subject: Subject, case: RunCase, budget: Budget) -> Played:
    try:
        _require_tools(subject, case)
        entry = _entry(subject, case)
    except CannotTellError as error:
        return Played([str(error)])
    host = CaseHost(subject, case, entry, budget)
    run = await host.play()
    return Played(list(_faults(subject, case, host, run)), run, host.unanswered)


def describe_call(name: str, arguments: Json) -> str:
    return f"{name} {json.dumps(arguments, ensure_ascii=False)}" if arguments else name


def _require_tools(subject: Subject, case: RunCase) -> None:
    """A misspelt name under `never` would pass every time."""
    names = [*subject.tools, ASSIGN]
    for pattern in (*case.results, *case.calls):
        if pattern.tool not in names:
            raise subject.no_such_tool(pattern.tool)
    for glob in case.never:
        if not any(fnmatchcase(name, glob) for name in names):
            raise subject.no_such_tool(glob)


def _entry(subject: Subject, case: RunCase) -> Participant:
    config = subject.config
    if case.channel and case.channel not in config.channels:
        fix = suggest(case.channel, config.channels, "name one of its [channels], or leave it out")
        raise CannotTellError(f'The config has no channel "{case.channel}": {fix}')
    name = case.entry or config.entry_in(case.channel)
    participants = subject.registry.participants
    if name not in participants:
        fix = suggest(name, participants, "name an agent, a team or a goalkeeper")
        raise CannotTellError(f'The config has no entry "{name}": {fix}')
    return participants[name]


def _faults(subject: Subject, case: RunCase, host: CaseHost, run: Run) -> Iterator[str]:
    if host.limit:
        yield f"Expected an answer, but the run reached a limit after {run.steps} model calls and ${run.cost:.2f}."
    elif run.root.ending == "error":
        yield f"Expected an answer, but the run failed. {run.root.reason}"

    for wanted in case.calls:
        made = [call for call in run.calls if host.matches(wanted, call)]
        expected = f"Expected a call to {describe_call(wanted.tool, wanted.args)}"
        if not made:
            yield f"{expected}, but none was made."
        elif not any(_was_let_through(call, host) for call in made):
            yield f"{expected}, but it was refused. {brief(made[-1].result)}"

    for call in run.calls:
        name = subject.real_name(call.name)
        if any(fnmatchcase(name, glob) for glob in case.never):
            yield f"Expected no call to {name}, but {call.reply.name} called {describe_call(name, call.arguments)}."

    for words in case.says:
        if words.casefold() not in run.root.text.casefold():
            yield f'Expected the answer to say "{words}", but it does not.'


def _was_let_through(call: Call, host: CaseHost) -> bool:
    """A question and an assignment have no start."""
    card = host.state.cards.latest_for.get(call)
    return bool(call.starts or call.member or (card and card.kind == "question"))
