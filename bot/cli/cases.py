"""`touchline test`: run a file of cases, and print a line for each."""

import asyncio
import os
from collections.abc import AsyncGenerator, Iterable
from contextlib import AsyncExitStack, aclosing
from pathlib import Path

from bot.cases.calls import faults_of_call
from bot.cases.host import Budget
from bot.cases.runs import Played, describe_call, play
from bot.cases.schema import Cases, RunCase, load_cases
from bot.cases.subject import Subject
from bot.cli.output import line, warn
from bot.cli.subject import subject_of
from bot.config.clouds import connect_claude
from bot.config.load import load_config
from bot.config.schema import Config
from bot.config.settings import Settings, load_settings
from bot.errors import SetupError
from bot.slack.lengths import clip

DEFAULT_CASES = "touchline.test.toml"
RUNS_AT_ONCE = 8  # more would soon meet a small account's rate limit


def main(config_path: Path | None, cases_path: Path | None, *, calls_only: bool) -> int:
    """Returns the exit code: 1 if a case failed."""
    config, folder = load_config(config_path)
    settings = load_settings(folder)
    cases = _read_cases(cases_path or folder / DEFAULT_CASES, calls_only=calls_only)
    if cases.runs and config.claude.provider == "anthropic" and not settings.anthropic_api_key:
        raise SetupError("ANTHROPIC_API_KEY is not set, and [[runs]] cases need it: set it, or pass --calls-only.")
    return asyncio.run(_run_cases(config, folder, settings, cases))


def _read_cases(path: Path, *, calls_only: bool) -> Cases:
    """No cases is an error, because a CI job that tests nothing would pass for ever."""
    if not os.path.lexists(path):
        raise SetupError(f"There is no file {path}: write [[calls]] or [[runs]] cases in it, or name another file.")
    cases = load_cases(path)
    if calls_only:
        cases.runs = []
    if not (cases.calls or cases.runs):
        raise SetupError(
            f"{path} has no cases to run: add a [[calls]] table with a tool, its args and what you expect."
        )
    return cases


async def _run_cases(config: Config, folder: Path, settings: Settings, cases: Cases) -> int:
    budget = Budget(config, warn)
    failed = 0
    async with AsyncExitStack() as stack:
        client = await connect_claude(config.claude.provider, settings) if cases.runs else None
        if client:
            stack.push_async_callback(client.close)
        servers = set(config.mcp) if cases.runs else {case.tool.partition(".")[0] for case in cases.calls}
        subject = await stack.enter_async_context(subject_of(config, folder, settings, servers, client))

        for at, call_case in enumerate(cases.calls):
            faults = faults_of_call(subject, call_case)
            call = describe_call(call_case.tool, call_case.args)
            _print_case(f"calls[{at}]", f"{call_case.name}: {call}" if call_case.name else call, faults, [])
            if faults:
                failed += 1

        results = await stack.enter_async_context(aclosing(_play_side_by_side(subject, cases.runs, budget)))
        for at, run_case in enumerate(cases.runs):
            played = await anext(results)
            _print_case(f"runs[{at}]", _title(run_case, played), played.faults, _details(played))
            if played.faults:
                failed += 1

    passed = len(cases.calls) + len(cases.runs) - failed
    cost = f" Claude cost ${budget.spent:.2f}." if cases.runs else ""
    print(f"\n{passed} passed, {failed} failed.{cost}")
    return 1 if failed else 0


async def _play_side_by_side(subject: Subject, cases: list[RunCase], budget: Budget) -> AsyncGenerator[Played, None]:
    """The results come in the order of the cases."""
    turns = asyncio.Semaphore(min(RUNS_AT_ONCE, subject.config.limits.live_runs))

    async def play_in_turn(case: RunCase) -> Played:
        async with turns:
            return await play(subject, case, budget)

    tasks = [asyncio.create_task(play_in_turn(case)) for case in cases]
    try:
        for task in tasks:
            yield await task
    finally:
        for task in tasks:
            task.cancel()


def _print_case(key: str, title: str, faults: list[str], details: Iterable[str]) -> None:
    print(f"{'FAIL' if faults else 'ok  '}  {key}  {line(title)}", flush=True)
    for text in (*faults, *details):
        print(f"      {line(text)}", flush=True)


def _title(case: RunCase, played: Played) -> str:
    title = case.name or clip(" ".join(case.ask.split()), 80)
    if not played.run:
        return title
    run = played.run
    return f"{title} ({run.root.ending}, {run.steps} model call{'' if run.steps == 1 else 's'}, ${run.cost:.2f})"


def _details(played: Played) -> Iterable[str]:
    """All that a failed case did. For one that passed, only the calls that it had no result for."""
    if not played.run:
        return
    for call in played.run.calls:
        outcome = "the case has no result for it" if call in played.unanswered else call.status
        if played.faults or call in played.unanswered:
            yield f"{call.reply.name} called {clip(describe_call(call.name, call.arguments), 300)}: {outcome}"
    if played.faults and played.run.root.text:
        yield "The answer was:"
        yield from (f"| {text}" for text in played.run.root.text.splitlines())
