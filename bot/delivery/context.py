"""What delivery has to work with, for one thread."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from bot.slack import blocks
from bot.slack.blocks import Piece
from bot.slack.client import Slack
from bot.slack.lengths import clip
from bot.slack.markdown import defuse
from bot.slack.text import escape
from bot.storage.quota import Quota
from bot.thread.entries import Entry, Label
from bot.thread.inputs import Stray, ThreadId
from bot.thread.state import ThreadState
from bot.views import posts
from pipelines.engine.driver import Driver
from pipelines.tools.base import Json

EVENT_TYPE = "touchline_post"
PLAINEST = 3
PROGRESS_PATIENCE = 2  # seconds; nothing that matters waits longer than this for progress


class Chore(Protocol):
    """Work that the worker runs beside the pipeline, one run at a time."""

    def due(self) -> float | None:
        """When it next has something to do, if ever."""

    async def run(self) -> None: ...


@dataclass
class Desk:
    thread: ThreadId
    state: ThreadState
    driver: Driver
    slack: Slack
    quota: Quota
    groups: Mapping[str, frozenset[str]]
    flush: Callable[[], Awaitable[None]]  # stores the log, and so checks the lease
    forward: Callable[[Stray], None]  # through the inbox, to whichever worker has the thread by then
    _drawn: tuple[Entry | None, str, list[Piece]] = field(default_factory=lambda: (None, "", []))

    def pieces(self, entry: Entry) -> list[Piece]:
        """The last one is remembered, or a long answer would be split again for each of its posts."""
        if self._drawn[:2] != (entry, entry.look):
            self._drawn = entry, entry.look, posts.pieces(entry, self.thread, self._link)
        return self._drawn[2]

    def _link(self, ts: str) -> str:
        return self.slack.permalink(self.thread.channel, ts, self.thread.ts)


def content(pieces: list[Piece], plainness: int) -> Json:
    """A message's arguments: as drawn, with plain prose, with all but its controls plain, or as bare text."""
    drawn = [block for piece in pieces for block in piece.blocks]
    if plainness == PLAINEST:
        return {"text": blocks.bare(drawn), "blocks": [], "mrkdwn": False, "parse": "none"}
    preview = escape(defuse(clip(pieces[-1].preview[:600], 150)))
    simpler = blocks.simplified(drawn, wholly=plainness > 1) if plainness else drawn
    return {"text": preview, "blocks": simpler, "parse": "none"}


def metadata(lane: str, labels: list[Label]) -> Json:
    return {"event_type": EVENT_TYPE, "event_payload": {"lane": lane, "labels": " ".join(map(str, labels))}}
