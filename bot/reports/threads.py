"""The stored threads, each with its latest run."""

from dataclasses import dataclass

from bot.reports.logs import UnreadableError, for_each, reading
from bot.storage.cache import fold_log
from bot.storage.catalog import Catalog
from bot.storage.database import Database
from bot.storage.threads import ThreadStore
from bot.thread.inputs import ThreadId
from bot.thread.runs import all_words, requester
from bot.thread.state import ThreadState


@dataclass(frozen=True)
class RunSummary:
    """Who asked for a run, when, in what words, and what it has cost."""

    began: float
    asked_by: str
    usd: float
    request: str


@dataclass(frozen=True)
class ThreadSummary:
    """A thread's status, and its latest run if it has one that can be read."""

    thread: ThreadId
    status: str
    run: RunSummary | None = None

    @property
    def began(self) -> float:
        return self.run.began if self.run else float(self.thread.ts)


@dataclass(frozen=True)
class LatestThreads:
    """The threads that were last at work, newest first, and how many are stored in all."""

    summaries: list[ThreadSummary]
    total: int


async def latest_threads(database: Database, limit: int) -> LatestThreads:
    store = ThreadStore(database)
    threads = [thread for thread, _ in await Catalog(database).threads()]
    results = for_each(threads[-limit:], lambda thread: _summarise(store, thread))
    summaries = [summary async for summary in results if summary]
    summaries.sort(key=lambda summary: summary.began, reverse=True)
    return LatestThreads(summaries, len(threads))


async def _summarise(store: ThreadStore, thread: ThreadId) -> ThreadSummary | None:
    """Returns None if the catalog lists a thread of which nothing is stored."""
    try:
        with reading(thread):
            state = (await fold_log(store, thread)).state
    except UnreadableError:
        return ThreadSummary(thread, "unreadable")
    status = await thread_status(store, thread, state)
    run = state.run
    if not run:
        return ThreadSummary(thread, status) if await store.knows(thread) else None
    summary = RunSummary(run.began, requester(run), float(run.cost), all_words(run.requests[0]))
    return ThreadSummary(thread, status, summary)


async def thread_status(store: ThreadStore, thread: ThreadId, state: ThreadState) -> str:
    """What the thread is doing, or else how its latest run ended."""
    if await store.is_set_aside(thread):
        return "set aside"
    if await store.is_queued(thread):
        return "queued"
    if not state.run:
        return "interrupted" if state.heard.last_stop else "queued"
    return state.run.root.ending or ("waiting" if state.cards.open else "running")
