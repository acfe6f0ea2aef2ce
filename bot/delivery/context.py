"""What the delivery jobs of one thread share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from bot.slack.blocks import Piece
from bot.slack.client import Slack
from bot.storage.journal import Journal
from bot.storage.quota import Quota
from bot.thread.entries import Entry
from bot.thread.inputs import StrayPost, ThreadId
from bot.thread.runs import requester
from bot.thread.state import ThreadState
from bot.views import posts
from pipelines.engine.driver import Driver
from pipelines.events import Event

PROGRESS_TIMEOUT = 2  # seconds; nothing that matters waits longer than this for a call that only shows progress


@dataclass
class DeliveryContext:
    """A thread's state and log, and the way to Slack."""

    thread: ThreadId
    state: ThreadState
    driver: Driver
    journal: Journal
    slack: Slack
    quota: Quota
    groups: Mapping[str, frozenset[str]]
    report_stray: Callable[[StrayPost], None]  # to whichever worker has the thread by then
    _last_drawn: tuple[Entry, str] | None = None  # the entry and its look
    _last_pieces: list[Piece] = field(default_factory=list)

    def log(self, event: Event) -> None:
        self.driver.append(event)

    async def log_and_store(self, event: Event) -> None:
        """Call this before anything is sent, since it also shows that the lease is still held."""
        self.log(event)
        await self.journal.flush()

    def pieces(self, entry: Entry) -> list[Piece]:
        """Draw an entry. The last one is remembered, or a long answer would be split again for each of its posts."""
        if self._last_drawn != (entry, entry.look):
            self._last_pieces = posts.pieces(entry, self.thread, self._permalink)
            self._last_drawn = entry, entry.look
        return self._last_pieces

    def requesters(self) -> list[str]:
        """Who asked for the latest run: one person, or the members of the group that owns its alert."""
        assert self.state.run
        name = requester(self.state.run)
        return sorted(self.groups.get(name, [name]))

    def _permalink(self, ts: str) -> str:
        return self.slack.permalink(self.thread.channel, ts, self.thread.ts)
