"""The stored threads, each with its first request and its whole cost."""

from dataclasses import dataclass, field

from bot.reports.logs import UnreadableLogError, for_each, reading, threads_in
from bot.reports.scope import Scope
from bot.reports.timeline import RunTimeline, Timeline
from bot.storage.database import Database
from bot.storage.threads import ThreadStore
from bot.thread.inputs import ThreadId
from bot.thread.state import ThreadState


@dataclass(frozen=True)
class ThreadSummary:
    """A thread's status, and those of its runs that can be read, oldest first."""

    thread: ThreadId
    status: str
    runs: list[RunTimeline] = field(default_factory=list)

    @property
    def began(self) -> float:
        return self.runs[0].run.began if self.runs else float(self.thread.ts)

    def is_in(self, scope: Scope) -> bool:
        """Whether one of its runs began in the scope's period, at the request of the scope's user."""
        beginnings = [(each.run.began, each.asked_by) for each in self.runs] or [(self.began, "")]
        return any(scope.since <= began < scope.until and scope.user in (None, user) for began, user in beginnings)


@dataclass(frozen=True)
class LatestThreads:
    """The wanted threads that were last at work, newest first, and how many others were not looked at."""

    summaries: list[ThreadSummary]
    unread: int


async def latest_threads(database: Database, limit: int, scope: Scope, status: str | None = None) -> LatestThreads:
    """Logs are read from the newest back, and only until enough have matched."""
    store = ThreadStore(database)
    threads = await threads_in(database, scope)
    threads.reverse()
    summaries = []
    unread = len(threads)
    async for summary in for_each(threads, lambda thread: _summarise(store, thread)):
        unread -= 1
        if summary and summary.is_in(scope) and status in (None, summary.status):
            summaries.append(summary)
        if len(summaries) == limit:
            break
    summaries.sort(key=lambda summary: summary.began, reverse=True)
    return LatestThreads(summaries, unread)


async def _summarise(store: ThreadStore, thread: ThreadId) -> ThreadSummary | None:
    """Returns None if the catalog lists a thread of which nothing is stored."""
    try:
        with reading(thread):
            timeline = Timeline(await store.events(thread))
    except UnreadableLogError:
        return ThreadSummary(thread, "unreadable")
    if not timeline.runs and not await store.knows(thread):
        return None
    return ThreadSummary(thread, await thread_status(store, thread, timeline), list(timeline.runs.values()))


async def thread_status(store: ThreadStore, thread: ThreadId, state: ThreadState) -> str:
    """What the thread is doing, or else how its latest run ended."""
    if await store.is_set_aside(thread):
        return "set aside"
    if await store.is_queued(thread):
        return "queued"
    if not state.run:
        return "interrupted" if state.heard.last_stop else "queued"
    return state.run.root.ending or ("waiting" if state.cards.open else "running")
