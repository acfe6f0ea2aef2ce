"""The answer as it is written. A finished stream is the answer; any other is deleted, and a post replaces it."""

import time
from contextlib import suppress
from dataclasses import dataclass, field

from bot.delivery.context import PROGRESS_TIMEOUT, DeliveryContext
from bot.delivery.retrying import RetryingJob
from bot.slack import rates
from bot.slack.errors import RefusedError, SlackError, ThrottledError, UnclearError
from bot.slack.markdown import people_in
from bot.slack.model_text import streamed
from bot.thread import events as t
from bot.thread.entries import Answer, Entry
from bot.thread.labels import Label, metadata
from bot.thread.runs import requester
from bot.views import posts
from pipelines.backoff import backoff
from pipelines.engine.records import Reply
from pipelines.tools.base import Json

FIRST_AFTER = 0.4  # seconds; a reply that is done sooner is simply posted
EVERY = 1.0  # seconds
LONGEST_PAUSE = 8  # seconds
MAX_BYTES = 9_000
_UNAVAILABLE = ("feature_disabled", "unknown_method", "missing_scope", "not_allowed_token_type", "not_authorized")


@dataclass(eq=False)
class _Writing:
    """The text of one model call."""

    reply: Reply
    step: int
    next_push_at: float | None  # None once it can no longer be streamed
    parts: list[str] = field(default_factory=list)
    parts_pushed: int = 0
    ts: str = ""  # of its stream in Slack
    shown: str = ""
    refusals: int = 0  # pushes in a row for which there was no quota


class LiveText:
    """What the leader is writing now. The host adds to it, and `Stream` shows it."""

    def __init__(self) -> None:
        self._writing: _Writing | None = None

    def add(self, reply: Reply, delta: str) -> bool:
        """Returns whether this is the first text since the last push."""
        writing = self._writing
        if not writing or writing.reply is not reply or writing.step != reply.steps:
            writing = _Writing(reply, reply.steps, next_push_at=time.time() + FIRST_AFTER)
            self._writing = writing
        writing.parts.append(delta)
        return len(writing.parts) == writing.parts_pushed + 1

    def discard(self, reply_id: str) -> None:
        if self._writing and self._writing.reply.id == reply_id:
            self._writing = None

    def discard_unfinished(self) -> None:
        """Stream no more of the text that is being written. It is posted whole if it turns out to be the answer."""
        if self._writing and not self._writing.reply.ending:
            self._writing.ts = ""
            self._writing.next_push_at = None

    @property
    def current(self) -> _Writing | None:
        """The text, unless it turned out not to be the answer."""
        writing = self._writing
        if not writing:
            return None
        reply = writing.reply
        is_being_written = not reply.ending and reply.steps == writing.step
        return writing if is_being_written or reply.ending == "completed" else None


class Stream:
    """Shows the live text in a streamed message. The thread's sender calls it when its lane is free."""

    def __init__(self, context: DeliveryContext, text: LiveText) -> None:
        self._context = context
        self._outbox = context.state.outbox
        self._slack = context.slack
        self._text = text

    @property
    def is_abandoned(self) -> bool:
        """Whether Slack shows a stream that will never be finished. While a post is unconfirmed, it may have been."""
        if not self._outbox.stream or "thread" in self._outbox.unconfirmed:
            return False
        writing = self._text.current
        return not (writing and writing.ts)

    def shows(self, entry: Entry) -> bool:
        writing = self._text.current
        return bool(writing and writing.ts and isinstance(entry, Answer) and entry.reply is writing.reply)

    def due(self) -> float | None:
        writing = self._text.current
        if not writing or writing.reply.ending or writing.parts_pushed == len(writing.parts):
            return None
        if self.is_abandoned or "stream" in self._slack.missing_features:
            return None
        return writing.next_push_at

    async def push(self) -> None:
        """Show what has been written since the last push, if there is quota to spare."""
        writing = self._text.current
        if not writing:
            return
        part_count = len(writing.parts)
        markdown = "".join(writing.parts)
        await self._context.look_up_names(people_in(markdown))
        text = self._to_show(writing, markdown, is_whole=False)
        if text is None:
            writing.next_push_at = None
            return
        new_text = text[len(writing.shown) :]
        bucket = rates.APPENDS if writing.ts else rates.STREAMS
        wait = await self._context.quota.take_spare(bucket) if new_text.strip() else 0
        writing.refusals = writing.refusals + 1 if wait else 0
        # Many answers at once share a small quota, so one that finds none asks less and less often.
        pause = backoff(writing.refusals, first=EVERY, longest=LONGEST_PAUSE) if wait else EVERY
        writing.next_push_at = time.time() + max(wait, pause)
        would_overtake_plan = not writing.ts and time.time() < self._context.plan_posted_by()
        if wait or writing.reply.ending or would_overtake_plan:
            return
        try:
            if new_text.strip():
                await (self._append(writing, new_text) if writing.ts else self._start(writing, new_text))
                writing.shown = text
            writing.parts_pushed = part_count
        except ThrottledError as error:
            writing.next_push_at = time.time() + error.wait
        except SlackError:  # nobody can say what it shows now, so it is abandoned
            writing.ts = ""
            writing.next_push_at = None

    async def finish(self, waiting: list[Entry]) -> bool:
        """If the stream shows one of these answers, end it as that answer. Returns whether that was tried."""
        context = self._context
        await context.look_up_names_in(filter(self.shows, waiting))
        answer = next((entry for entry in waiting if self.shows(entry)), None)
        writing = self._text.current
        if not isinstance(answer, Answer) or not writing:
            return False
        text = self._to_show(writing, answer.reply.text, is_whole=True)
        if text is None or len(context.pieces(answer)) > 1:
            self._text.discard(writing.reply.id)
            return False

        # Under a goalkeeper the stream began with the word "draft", which only drawing it again can take off.
        is_draft = answer.reply.parent is not None
        labels = [Label(answer.key, piece=0, pieces=1, look="draft" if is_draft else "")]
        ending: Json = {"chunks": _chunks(text[len(writing.shown) :]), "metadata": metadata("thread", labels)}
        if not is_draft:
            ending["blocks"] = posts.answer_foot(answer)
        elif "status" not in self._slack.missing_features:
            ending["session_status"] = "processing"  # or ending the stream would clear the status
        await context.log_and_store(t.PostStarted())
        self._text.discard(writing.reply.id)
        try:
            await self._slack.call("chat.stopStream", 2 * PROGRESS_TIMEOUT, **self._place(writing.ts), **ending)
        except (RefusedError, ThrottledError):
            labels = []
        context.log(t.PostEnded(ts=writing.ts, labels=list(map(str, labels))))
        return True

    async def clear(self) -> None:
        """Delete an abandoned stream."""
        place = self._place(self._outbox.stream)
        await self._context.journal.flush()
        try:
            await self._slack.call("chat.delete", **place)
        except RefusedError:  # perhaps because it is still open
            for method in ("chat.stopStream", "chat.delete"):
                with suppress(RefusedError):
                    await self._slack.call(method, **place)
        self._context.log(t.StreamChanged())

    def _to_show(self, writing: _Writing, markdown: str, *, is_whole: bool) -> str | None:
        """All that the stream should show by now. None if it cannot, so that a post has to replace it."""
        if len(markdown) > MAX_BYTES:
            return None
        text = streamed(markdown, self._context.names, is_whole=is_whole)
        if text is None or len(text.encode()) > MAX_BYTES:
            return None
        if not is_whole and writing.shown.startswith(text):  # More is held back now than was before.
            return writing.shown
        return text if text.startswith(writing.shown) else None

    async def _start(self, writing: _Writing, text: str) -> None:
        context = self._context
        assert context.state.run
        # Slack wants one person as the recipient, though all see the stream.
        recipient = min(context.requesters(), default=requester(context.state.run))
        await context.log_and_store(t.PostStarted(stream=True))
        try:
            answer = await self._slack.call(
                "chat.startStream",
                PROGRESS_TIMEOUT,
                channel=context.thread.channel,
                thread_ts=context.thread.ts,
                recipient_user_id=recipient,
                recipient_team_id=context.thread.team,
                chunks=_chunks(f"_{posts.DRAFT}_\n\n{text}" if writing.reply.parent else text),
            )
        except SlackError as error:
            if isinstance(error, UnclearError):
                context.stream_set_status = True
            else:
                context.log(t.PostEnded())
            if isinstance(error, RefusedError) and error.code in _UNAVAILABLE:
                self._slack.missing_features.add("stream")
            raise
        context.stream_set_status = True
        writing.ts = answer["ts"]
        context.log(t.StreamChanged(ts=writing.ts))

    async def _append(self, writing: _Writing, text: str) -> None:
        await self._slack.call("chat.appendStream", PROGRESS_TIMEOUT, **self._place(writing.ts), chunks=_chunks(text))

    def _place(self, ts: str) -> Json:
        return {"channel": self._context.thread.channel, "ts": ts}


class StreamClearer(RetryingJob):
    """Deletes a stream that will never be finished."""

    def __init__(self, context: DeliveryContext, stream: Stream) -> None:
        super().__init__(context)
        self._stream = stream

    def due(self) -> float | None:
        return self._not_before if self._stream.is_abandoned else None

    async def _attempt(self) -> None:
        await self._stream.clear()


def _chunks(text: str) -> list[Json] | None:
    return [{"type": "markdown_text", "text": text}] if text else None
