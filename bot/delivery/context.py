"""What the delivery jobs of one thread share."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from bot.context.people import People
from bot.slack.blocks import Piece
from bot.slack.client import Slack
from bot.storage.journal import Journal
from bot.storage.quota import Quota
from bot.thread.entries import Entry, TaskList
from bot.thread.events import DataKept
from bot.thread.inputs import StrayPost, ThreadId
from bot.thread.runs import requester
from bot.thread.state import ThreadState
from bot.views import posts
from pipelines.engine.driver import Driver
from pipelines.events import Event

PROGRESS_TIMEOUT = 2  # seconds; nothing that matters waits longer than this for a call that only shows progress
MAX_NAME_LOOKUPS = 50  # for one post; rights are checked with the same method, which allows a hundred a minute


@dataclass
class DeliveryContext:
    """A thread's state and log, and the way to Slack."""

    thread: ThreadId
    state: ThreadState
    driver: Driver
    journal: Journal
    slack: Slack
    quota: Quota
    people: People
    report_stray: Callable[[StrayPost], None]  # to whichever worker has the thread by then
    read_data: Callable[[DataKept], Awaitable[bytes]]
    names: dict[str, str] = field(default_factory=dict)  # by id; none changes, since a stream cannot take one back
    stream_set_status: bool = False  # starting a stream sets `processing`; true until the status's job has noted it
    _last_drawn: tuple[Entry, str, int] | None = None  # the entry, its look, and how many names were known
    _last_pieces: list[Piece] = field(default_factory=list)

    def log(self, event: Event) -> None:
        self.driver.append(event)

    async def log_and_store(self, event: Event) -> None:
        """Call this before anything is sent, since it also shows that the lease is still held."""
        self.log(event)
        await self.journal.flush()

    async def look_up_names_in(self, entries: Iterable[Entry]) -> bool:
        """Call this before drawing them. Returns whether it waited for Slack."""
        return await self.look_up_names(
            user for entry in entries if not self._is_drawn(entry) for user in posts.people_named(entry)
        )

    async def look_up_names(self, users: Iterable[str]) -> bool:
        """Add these people to `names`. An id stands for a name that Slack does not give at once."""
        wanted = [user for user in dict.fromkeys(users) if user not in self.names]
        unknown = [user for user in wanted if not self.people.known(user)][:MAX_NAME_LOOKUPS]
        if unknown:
            with suppress(TimeoutError):
                async with asyncio.timeout(PROGRESS_TIMEOUT):
                    await asyncio.gather(*map(self.people.name, unknown))
        for user in wanted:
            person = self.people.known(user)
            self.names.setdefault(user, person.name if person else user)
        return bool(unknown)

    def pieces(self, entry: Entry) -> list[Piece]:
        """Draw an entry. The last one is remembered, or a long answer would be split again for each of its posts."""
        if not self._is_drawn(entry):
            self._last_pieces = posts.pieces(entry, self.thread, self._permalink, self.names)
            self._last_drawn = entry, entry.look, len(self.names)
        return self._last_pieces

    def plan_posted_by(self) -> float:
        """If the task list is on its way to Slack, the time until which an answer waits for it. Otherwise 0."""
        outbox = self.state.outbox
        started = outbox.unconfirmed.get("progress")
        if started and any(isinstance(entry, TaskList) for entry in outbox.in_lane("progress")):
            return started.at + PROGRESS_TIMEOUT
        return 0

    def requesters(self) -> list[str]:
        """Who asked for the latest run: one person, or the members of the group that owns its alert."""
        assert self.state.run
        name = requester(self.state.run)
        return sorted(self.people.groups.get(name, [name]))

    def _is_drawn(self, entry: Entry) -> bool:
        return self._last_drawn == (entry, entry.look, len(self.names))

    def _permalink(self, ts: str) -> str:
        return self.slack.permalink(self.thread.channel, ts, self.thread.ts)
