"""The answer as it is written. A finished stream is the answer; any other is deleted, and a post replaces it."""

import time
from contextlib import suppress
from dataclasses import dataclass, field

from bot.delivery.context import PROGRESS_PATIENCE, Desk, metadata
from bot.slack.client import RefusedError, SlackError, ThrottledError, UnclearError
from bot.slack.markdown import defuse, settled_prefix
from bot.storage import quota
from bot.thread import entries as shown
from bot.thread import events as t
from bot.thread.entries import Entry, Label
from bot.thread.state import requester
from bot.views import posts
from pipelines.engine.records import Reply
from pipelines.tools.base import Json

FIRST_AFTER = 0.4  # seconds; a reply that is done sooner is simply posted
EVERY = 1.0
MAX_BYTES = 9_000
_UNAVAILABLE = ("feature_disabled", "unknown_method", "missing_scope", "not_allowed_token_type", "not_authorized")


@dataclass(eq=False)
class _Writing:
    reply: Reply
    step: int
    next_at: float | None
    parts: list[str] = field(default_factory=list)
    pushed: int = 0  # how many of the parts
    ts: str = ""
    sent: str = ""


class Stream:
    def __init__(self, desk: Desk) -> None:
        self._desk, self._state, self._slack = desk, desk.state, desk.slack
        self._writing: _Writing | None = None

    def add(self, reply: Reply, delta: str) -> bool:
        """Whether this gives it something to do that it did not have."""
        writing = self._writing
        if not writing or writing.reply is not reply or writing.step != reply.steps:
            writing = self._writing = _Writing(reply, reply.steps, time.time() + FIRST_AFTER)
        writing.parts.append(delta)
        return len(writing.parts) == writing.pushed + 1

    def discard(self, reply_id: str) -> None:
        if self._writing and self._writing.reply.id == reply_id:
            self._writing = None

    @property
    def abandoned(self) -> bool:
        """Whether Slack shows a stream that will never be finished. While a post is in doubt, it may have been."""
        writing = self._current
        return bool(self._state.stream) and not (writing and writing.ts) and "thread" not in self._state.doubts

    def shows(self, entry: Entry) -> bool:
        writing = self._current
        return bool(writing and writing.ts and isinstance(entry, shown.Answer) and entry.reply is writing.reply)

    def due(self) -> float | None:
        writing = self._current
        if not writing or writing.reply.ending or writing.pushed == len(writing.parts) or self.abandoned:
            return None
        return None if "stream" in self._slack.missing else writing.next_at

    async def push(self) -> None:
        if not (writing := self._current):
            return
        pushed, text = len(writing.parts), defuse(settled_prefix("".join(writing.parts)))
        if len(text.encode()) > MAX_BYTES:
            writing.next_at = None
            return
        news = text[len(writing.sent) :]
        wait = await self._desk.quota.spare(quota.APPENDS if writing.ts else quota.STREAMS) if news.strip() else 0
        writing.next_at = time.time() + max(wait, EVERY)
        if wait or writing.reply.ending:
            return
        try:
            if news.strip():
                await (self._append(writing, news) if writing.ts else self._start(writing, news))
                writing.sent = text
            writing.pushed = pushed
        except ThrottledError as error:
            writing.next_at = time.time() + error.wait
        except SlackError:  # nobody can say what it shows now
            writing.ts, writing.next_at = "", None

    async def finish(self, waiting: list[Entry]) -> bool:
        """Make the stream the answer, if one of these is the answer that it shows."""
        answer = next((entry for entry in waiting if self.shows(entry)), None)
        if not isinstance(answer, shown.Answer) or not (writing := self._writing):
            return False
        desk, text = self._desk, defuse(answer.reply.text)
        if len(text.encode()) > MAX_BYTES or not text.startswith(writing.sent) or len(desk.pieces(answer)) > 1:
            self._writing = None
            return False
        # Under a goalkeeper the stream began with a label, which only drawing it again can take off.
        labels = [Label(answer.key, 0, 1, "draft" if answer.reply.parent else "")]
        ending: Json = {"chunks": _chunks(text[len(writing.sent) :]), "metadata": metadata("thread", labels)}
        if not answer.reply.parent:
            ending["blocks"] = posts.answer_foot(answer)
        elif "status" not in self._slack.missing:
            ending["session_status"] = "processing"
        desk.driver.append(t.Posting())
        await desk.flush()
        self._writing = None
        try:
            await self._slack.call("chat.stopStream", 2 * PROGRESS_PATIENCE, **self._place(writing.ts), **ending)
        except (RefusedError, ThrottledError):
            labels = []
        desk.driver.append(t.Posted(ts=writing.ts, labels=list(map(str, labels))))
        return True

    async def clear(self) -> None:
        """Delete an abandoned stream."""
        place = self._place(self._state.stream)
        await self._desk.flush()
        try:
            await self._slack.call("chat.delete", **place)
        except RefusedError:  # perhaps because it is still open
            for method in ("chat.stopStream", "chat.delete"):
                with suppress(RefusedError):
                    await self._slack.call(method, **place)
        self._desk.driver.append(t.Streaming())

    @property
    def _current(self) -> _Writing | None:
        """The text being written, unless it turned out not to be the answer."""
        if (writing := self._writing) and writing.reply.ending != "completed":
            return writing if writing.reply.steps == writing.step and not writing.reply.ending else None
        return writing

    async def _start(self, writing: _Writing, text: str) -> None:
        desk, run = self._desk, self._state.run
        assert run
        # Slack wants one person as the recipient, though all see the stream, and an alert's owner may be a group.
        user = min(desk.groups.get(requester(run)) or [requester(run)])
        desk.driver.append(t.Posting(stream=True))
        await desk.flush()
        try:
            answer = await self._slack.call(
                "chat.startStream",
                PROGRESS_PATIENCE,
                channel=desk.thread.channel,
                thread_ts=desk.thread.ts,
                recipient_user_id=user,
                recipient_team_id=desk.thread.team,
                chunks=_chunks(f"_{posts.DRAFT}_\n\n{text}" if writing.reply.parent else text),
            )
        except SlackError as error:
            if not isinstance(error, UnclearError):
                desk.driver.append(t.Posted())
            if isinstance(error, RefusedError) and error.code in _UNAVAILABLE:
                self._slack.missing.add("stream")
            raise
        writing.ts = answer["ts"]
        desk.driver.append(t.Streaming(ts=writing.ts))

    async def _append(self, writing: _Writing, text: str) -> None:
        await self._slack.call("chat.appendStream", PROGRESS_PATIENCE, **self._place(writing.ts), chunks=_chunks(text))

    def _place(self, ts: str) -> Json:
        return {"channel": self._desk.thread.channel, "ts": ts}


def _chunks(text: str) -> list[Json] | None:
    return [{"type": "markdown_text", "text": text}] if text else None
