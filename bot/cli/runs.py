"""`touchline runs`: list, show, stop and forget threads."""

import asyncio
import re
import time
import uuid
from collections.abc import AsyncIterator
from urllib.parse import parse_qs
from zoneinfo import ZoneInfo

from bot.cli.data import UnreadableError, for_each, reading
from bot.cli.output import Row, line, moment, print_rows, warn
from bot.cli.transcript import transcript, words_of
from bot.errors import SetupError
from bot.slack.lengths import clip
from bot.storage.cache import fold_log
from bot.storage.catalog import Catalog
from bot.storage.database import Database
from bot.storage.threads import LEASE, ThreadStore
from bot.thread.inputs import Stop, ThreadId
from bot.thread.runs import requester, requests
from bot.thread.state import ThreadState
from pipelines.log import UnknownFormatError

_COLUMNS = ("thread", "began", "state", "asked_by", "usd", "request")
_TIMEOUT = 3 * LEASE  # long enough for another replica to take over from one that has died
_POLL = 0.05


async def list_threads(database: Database, zone: ZoneInfo, limit: int) -> None:
    store, threads = ThreadStore(database), [thread for thread, _ in await Catalog(database).threads()]

    async def latest_run(thread: ThreadId) -> tuple[float, Row] | None:
        row: dict[str, object] = dict.fromkeys(_COLUMNS) | {"thread": str(thread)}
        try:
            with reading(thread):
                state = (await fold_log(store, thread)).state
        except UnreadableError:
            return float(thread.ts), row | {"state": "unreadable"}
        row["state"] = await _status(store, thread, state)
        if not (run := state.run):
            return (float(thread.ts), row) if await store.knows(thread) else None
        request = clip(" ".join(words_of(run.requests[0]).split()), 60)
        row |= {"began": moment(run.began, zone), "asked_by": requester(run), "usd": float(run.cost)}
        return run.began, row | {"request": request}

    async def newest_first() -> AsyncIterator[Row]:
        found = [each async for each in for_each(threads[-limit:], latest_run) if each]
        for _, row in sorted(found, key=lambda each: each[0], reverse=True):
            yield row

    await print_rows(newest_first(), _COLUMNS)
    if len(threads) > limit:
        warn(f"These are the {limit} of {len(threads)} threads that were last at work: raise --limit for more.")


async def show(database: Database, zone: ZoneInfo, name: str) -> None:
    store, thread, state = ThreadStore(database), await find(database, name), ThreadState()
    with reading(thread):
        for passage in transcript(await store.events(thread), state, zone):
            print(passage)
    print(f"\n{thread}: {await _status(store, thread, state)}")


async def stop(database: Database, name: str) -> int:
    store, catalog, thread = ThreadStore(database), Catalog(database), await find(database, name)
    queued = await store.inbox_ids(thread)  # a run's first moments are not in the log yet
    with reading(thread):
        folded = await fold_log(store, thread)
    run, latest = folded.state.live, folded.state.run
    earlier_stop = folded.state.heard.last_stop
    if not (run or queued) or await store.is_set_aside(thread):
        print(f"Nothing is running in {thread} ({await _status(store, thread, folded.state)}).")
        return 0
    # A stop affects only a run begun before it, and this machine's clock may be behind Slack's.
    now = max(time.time(), float(requests(run)[0].ts) if run else 0)
    order = Stop(id=f"stop:{uuid.uuid4().hex}", ts=f"{now:.6f}", user="")
    await catalog.watch(thread)  # not due yet, or the watchdog could find nothing to do and look no more
    claim = await store.receive(thread, order, max_inputs=5000)
    if claim.status != "stored":
        raise SetupError(f"{thread} takes no input now ({claim.status}), so it was not stopped: try again.")
    await catalog.watch(thread, after=0)

    deadline = time.monotonic() + (_TIMEOUT if await database.docket.workers() else 0)
    while order.id in await store.inbox_ids(thread):  # it leaves in the update that logs what it did
        if time.monotonic() > deadline:
            warn(f"{thread} has not stopped yet. The stop is stored, and takes effect when a running server reads it.")
            return 1
        await asyncio.sleep(_POLL)
    state = (await fold_log(store, thread, folded)).state
    stopped = [each for each in (run, None if state.run is latest else state.run) if each and each.stop]
    if not stopped and state.heard.last_stop is not earlier_stop:
        print(f"Stopped {thread} before its run began.")
        return 0
    if not stopped:
        print(f"The stop found nothing to end in {thread} ({await _status(store, thread, state)}).")
        return 1 if state.live else 0
    print(f"Stopped {thread}.")
    for call in stopped[0].calls:
        if call.status == "unknown":
            print(f"{line(call.name)} was cut short. Its outcome is unknown and must be checked.")
    return 0


async def forget(database: Database, name: str) -> None:
    store, catalog, thread = ThreadStore(database), Catalog(database), await find(database, name)
    deadline = time.monotonic() + _TIMEOUT
    while not await _forgotten(store, catalog, thread):  # a worker stays a moment after a run, to finish posting
        if time.monotonic() > deadline:
            raise SetupError(f"A server is still at work on {thread}, so it was not forgotten: try again shortly.")
        await asyncio.sleep(4 * _POLL)
    print(f"Forgot {thread}. Its messages stay in Slack, and its cost in the usage totals.")


async def _forgotten(store: ThreadStore, catalog: Catalog, thread: ThreadId) -> bool:
    try:
        with reading(thread):
            state = (await fold_log(store, thread)).state
    except UnreadableError as error:
        if isinstance(error.__cause__, UnknownFormatError):  # a newer replica may have a live run in it
            raise
        return await catalog.forget(store, thread, ThreadState())
    if state.live and not await store.is_set_aside(thread):
        raise SetupError(f"{thread} has a live run: stop it first, with `touchline runs stop {thread}`.")
    return await catalog.forget(store, thread, state)


async def find(database: Database, name: str) -> ThreadId:
    """The thread that an id, `CHANNEL:TS`, a ts or a permalink names."""
    parts = tuple(name.strip().split(":"))
    if link := re.search(r"/archives/(\w+)/p(\d+)(\d{6})\b/?\??([^#\s]*)", name):
        parts = (link[1], parse_qs(link[4]).get("thread_ts", [f"{link[2]}.{link[3]}"])[0])
    found = [thread for thread, _ in await Catalog(database).threads() if thread[-len(parts) :] == parts]
    if len(found) > 1:
        raise SetupError(f'"{line(name)}" could be {" or ".join(sorted(map(str, found)))}: give the whole id.')
    if not found or not await ThreadStore(database).knows(found[0]):
        raise SetupError(
            f'No stored thread matches "{line(name)}": '
            "give an id from `touchline runs list`, CHANNEL:TS, the thread's ts, or a link to a message in it."
        )
    return found[0]


async def _status(store: ThreadStore, thread: ThreadId, state: ThreadState) -> str:
    if await store.is_set_aside(thread):
        return "set aside"
    if await store.is_queued(thread):
        return "queued"
    if not state.run:
        return "interrupted" if state.heard.last_stop else "queued"
    return state.run.root.ending or ("waiting" if state.cards.open else "running")
