"""`touchline runs`: list, show, stop and forget threads."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator
from typing import Literal
from zoneinfo import ZoneInfo

from bot.cli.output import Format, Row, as_json, line, moment, print_rows, warn
from bot.errors import SetupError
from bot.reports.logs import UnreadableLogError, reading
from bot.reports.scope import Scope, id_parts
from bot.reports.threads import ThreadSummary, latest_threads, thread_status
from bot.reports.transcript import Step, transcript
from bot.slack.lengths import clip
from bot.slack.text import visible
from bot.storage.cache import fold_log
from bot.storage.catalog import Catalog
from bot.storage.database import Database
from bot.storage.threads import LEASE, ThreadStore
from bot.thread.inputs import Stop, ThreadId
from bot.thread.runs import requests
from bot.thread.state import ThreadState
from pipelines.engine.records import Run
from pipelines.events import Usage

_COLUMNS = ("thread", "began", "state", "asked_by", "usd", "runs", "request")
_TIMEOUT = 3 * LEASE  # long enough for another replica to take over from one that has died
_POLL = 0.05


async def list_threads(
    database: Database, zone: ZoneInfo, limit: int, scope: Scope, status: str | None, format: Format
) -> None:
    latest = await latest_threads(database, limit, scope, status)

    async def rows() -> AsyncIterator[Row]:
        for summary in latest.summaries:
            yield _row(summary, zone, is_whole=format != "table")

    await print_rows(rows(), _COLUMNS, format)
    if latest.unread:
        warn(f"These were last at work. {latest.unread} more were not looked at: raise --limit for those.")


def _row(summary: ThreadSummary, zone: ZoneInfo, *, is_whole: bool) -> Row:
    row: dict[str, object] = dict.fromkeys(_COLUMNS)
    row["thread"] = str(summary.thread)
    row["state"] = summary.status
    if summary.runs:
        first = summary.runs[0]
        row["began"] = moment(summary.began, zone)
        row["asked_by"] = first.asked_by
        row["runs"] = len(summary.runs)
        row["usd"] = round(float(sum(run.cost for run in summary.runs)), 6)
        row["request"] = first.title if is_whole else clip(first.title, 60)
    return row


async def show(database: Database, zone: ZoneInfo, name: str, format: Literal["text", "json", "jsonl"]) -> None:
    store = ThreadStore(database)
    thread = await find(database, name)
    state = ThreadState()
    steps = []
    with reading(thread):
        for step in transcript(await store.events(thread), state):
            steps.append(step)
            # Steps are printed as they come, so that a damaged log is shown up to the damage.
            if format == "text":
                _print_step(step, zone)
            elif format == "jsonl":
                print(as_json(_step_fields(step, zone)))

    status = await thread_status(store, thread, state)
    usd = round(float(sum(step.usage.cost for step in steps if step.usage)), 6)
    if format == "text":
        print(f"\n{thread}: {status}, ${usd:.4f} in all")
    elif format == "json":
        fields = [_step_fields(step, zone) for step in steps]
        print(as_json({"thread": str(thread), "state": status, "usd": usd, "steps": fields}))


def _print_step(step: Step, zone: ZoneInfo) -> None:
    """What people, models and tools wrote goes behind a bar, so that it cannot pass for a step."""
    usage = step.usage
    cost = f"  (${usage.cost:.4f}, {usage.input:,} tokens in, {usage.output:,} out)" if usage else ""
    print(f"{moment(step.at, zone)}  {line(step.headline)}{cost}")
    for detail in step.detail.splitlines():
        print(f"    | {visible(detail.expandtabs())}")
    for call in step.calls:
        print(f"    | {as_json(call.input)}")


def _step_fields(step: Step, zone: ZoneInfo) -> Row:
    usage = step.usage or Usage()
    return {
        "time": moment(step.at, zone),
        "step": step.headline,
        "text": step.detail,
        "calls": [{"id": call.id, "tool": call.name, "arguments": call.input} for call in step.calls],
        "model": usage.model or None,
        "input_tokens": usage.input,
        "output_tokens": usage.output,
        "usd": usage.cost,
    }


async def stop(database: Database, name: str) -> int:
    """Stop the thread's run, and return the exit code: 1 if it is still running."""
    store = ThreadStore(database)
    thread = await find(database, name)
    queued = await store.inbox_ids(thread)  # A run that has only just been asked for is not in the log yet.
    with reading(thread):
        folded = await fold_log(store, thread)
    live_run = folded.state.live
    latest_run = folded.state.run
    earlier_stop = folded.state.heard.last_stop
    if not (live_run or queued) or await store.is_set_aside(thread):
        print(f"Nothing is running in {thread} ({await thread_status(store, thread, folded.state)}).")
        return 0

    order = await _send_stop(database, thread, live_run)
    if not await _wait_until_handled(database, thread, order):
        warn(f"{thread} has not stopped yet. The stop is stored, and takes effect when a running server reads it.")
        return 1

    state = (await fold_log(store, thread, folded)).state
    new_run = None if state.run is latest_run else state.run
    for run in (live_run, new_run):
        if run and run.stop:
            _print_stopped(thread, run)
            return 0
    if state.heard.last_stop is not earlier_stop:
        print(f"Stopped {thread} before its run began.")
        return 0
    print(f"The stop found nothing to end in {thread} ({await thread_status(store, thread, state)}).")
    return 1 if state.live else 0


async def _send_stop(database: Database, thread: ThreadId, run: Run | None) -> Stop:
    # A stop affects only a run begun before it, and this machine's clock may be behind Slack's.
    asked_at = float(requests(run)[0].ts) if run else 0
    now = max(time.time(), asked_at)
    order = Stop(id=f"stop:{uuid.uuid4().hex}", ts=f"{now:.6f}", user="")

    catalog = Catalog(database)
    # The thread is not made due until the stop is stored, or the watchdog could find nothing to do and drop it.
    await catalog.watch(thread)
    claim = await ThreadStore(database).receive(thread, order, max_inputs=5000)
    if claim.status != "stored":
        raise SetupError(f"{thread} takes no input now ({claim.status}), so it was not stopped: try again.")
    await catalog.watch(thread, after=0)
    return order


async def _wait_until_handled(database: Database, thread: ThreadId, order: Stop) -> bool:
    """An input leaves the inbox in the same update that logs what it did. Returns False if that takes too long."""
    store = ThreadStore(database)
    timeout = _TIMEOUT if await database.docket.workers() else 0
    deadline = time.monotonic() + timeout
    while order.id in await store.inbox_ids(thread):
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(_POLL)
    return True


def _print_stopped(thread: ThreadId, run: Run) -> None:
    print(f"Stopped {thread}.")
    for call in run.calls:
        if call.status == "unknown":
            print(f"{line(call.name)} was cut short. Its outcome is unknown and must be checked.")


async def forget(database: Database, name: str) -> None:
    store = ThreadStore(database)
    catalog = Catalog(database)
    thread = await find(database, name)
    deadline = time.monotonic() + _TIMEOUT
    while not await _try_to_forget(store, catalog, thread):  # A worker stays briefly after a run, to post.
        if time.monotonic() > deadline:
            raise SetupError(f"A server is still at work on {thread}, so it was not forgotten: try again shortly.")
        await asyncio.sleep(4 * _POLL)
    print(f"Forgot {thread}. Its messages stay in Slack, and its cost in the usage totals.")


async def _try_to_forget(store: ThreadStore, catalog: Catalog, thread: ThreadId) -> bool:
    try:
        with reading(thread):
            state = (await fold_log(store, thread)).state
    except UnreadableLogError as error:
        if error.is_newer_format:  # A newer replica may have a live run in it.
            raise
        return await catalog.forget(store, thread, ThreadState())
    if state.live and not await store.is_set_aside(thread):
        raise SetupError(f"{thread} has a live run: stop it first, with `touchline runs stop {thread}`.")
    return await catalog.forget(store, thread, state)


async def find(database: Database, name: str) -> ThreadId:
    """The thread that an id, `CHANNEL:TS`, a ts or a permalink names."""
    parts = id_parts(name)
    found = [thread for thread, _ in await Catalog(database).threads() if thread[-len(parts) :] == parts]
    if len(found) > 1:
        raise SetupError(f'"{line(name)}" could be {" or ".join(sorted(map(str, found)))}: give the whole id.')
    if not found or not await ThreadStore(database).knows(found[0]):
        raise SetupError(
            f'No stored thread matches "{line(name)}": '
            "give an id from `touchline runs list`, CHANNEL:TS, the thread's ts, or a link to a message in it."
        )
    return found[0]
