"""What the three lanes' senders share: posting each piece once, however Slack fails."""

import time
from abc import ABC, abstractmethod
from contextlib import suppress

from pydantic_core import to_json

from bot import observe
from bot.context.data import MissingDataError
from bot.delivery.context import DeliveryContext
from bot.delivery.forms import Form, message_arguments
from bot.slack import blocks
from bot.slack.blocks import Piece
from bot.slack.client import TIMEOUT
from bot.slack.errors import RefusedError, SlackError, ThrottledError, UnclearError
from bot.thread import events as t
from bot.thread import policy
from bot.thread.cards import CardPost, Copy
from bot.thread.entries import Entry, ShownPiece
from bot.thread.inputs import StrayPost
from bot.thread.labels import Label, labels_on, metadata
from pipelines.backoff import backoff
from pipelines.tools.base import File, Json

CLOCK_SKEW = 60  # seconds by which Slack's clock may be behind ours
MAX_MERGED = 12  # entries in one message
MAX_FAILURES = 8  # about 45 s of trying, for a refusal that may pass
SHARE_WAIT = 8  # seconds that Slack gets to show a file, before what follows it is posted
UNCONFIRMED_SHARE_WAIT = 2  # the same for a file that Slack may not have taken, before it is looked for
_BAD_FILE = ("file_", "missing_scope", "storage_", "blocked_", "malware_")


class Sender(ABC):
    """Posts one lane's entries. A subclass says what to send next, and when."""

    lane: t.Lane
    timeout: float = TIMEOUT

    def __init__(self, context: DeliveryContext) -> None:
        self._context = context
        self._outbox = context.state.outbox
        self._slack = context.slack
        self._not_before = 0.0
        self._has_waited_for_turn = False
        self._form = Form.FORMATTED
        self._failures = 0
        self._upload_failures = 0  # counted apart, so that trouble with files uses up no post's attempts
        self._waits_for_files = True  # false after a wait in vain, so that many files delay a post no more than one

    @property
    def has_unconfirmed_post(self) -> bool:
        return self.lane in self._outbox.unconfirmed

    def due(self) -> float | None:
        if self.has_unconfirmed_post:
            return self._not_before
        waiting = self._waiting()
        return max(self._not_before, self._wanted_at(waiting)) if waiting else None

    async def run(self) -> None:
        try:
            if self.has_unconfirmed_post:
                await self._look_for(self._outbox.unconfirmed[self.lane])
            else:
                await self._send_next()
        except ThrottledError as error:
            self._not_before = time.time() + error.wait
        except UnclearError:
            self._back_off()

    # For subclasses to override

    @abstractmethod
    async def _send_next(self) -> None: ...

    def _waiting(self) -> list[Entry]:
        """The entries that could be posted now."""
        return self._outbox.in_lane(self.lane)

    def _wanted_at(self, waiting: list[Entry]) -> float:
        return 0

    def _delay_upload(self, seconds: float) -> None:
        self._not_before = time.time() + seconds

    def _on_refusal(self, error: RefusedError, entries: list[Entry]) -> None:
        """Try again later, try a plainer form, or give up."""
        has_buttons = any(map(_has_buttons, entries))
        # A card is of no use without its buttons, so its plain form is tried for as long as any refusal that may pass.
        may_pass = not error.is_about_content or (has_buttons and self._form is Form.PLAIN)
        if error.is_about_access:
            self._give_up(error, entries)
        elif may_pass and self._failures < MAX_FAILURES:
            self._back_off()
        elif self._form is Form.FORMATTED:
            self._form = Form.PLAIN
        elif self._form is Form.PLAIN:
            self._form = Form.TEXT_ONLY
        else:
            self._give_up(error, entries)

    def _give_up(self, error: RefusedError, entries: list[Entry]) -> None:
        observe.logger.warning("post refused", thread=str(self._context.thread), lane=self.lane, error=error.code)
        self._context.log(t.Dropped(keys=[entry.key for entry in entries], error=error.code))
        self._start_afresh()

    # For subclasses to call

    async def _take_turn(self, channel: str) -> bool:
        """Whether a post may go now. If not, this sender is due again when its turn comes."""
        if self._has_waited_for_turn:
            self._has_waited_for_turn = False
            return True
        if wait := await self._context.quota.take_turn(channel):
            self._has_waited_for_turn = True
            self._not_before = time.time() + wait
        return not wait

    async def _post(self, entries: list[Entry], channel: str = "") -> None:
        """Post as many of the entries' pieces as fit one message, in the thread or else in `channel`."""
        context = self._context
        if await context.look_up_names_in(entries[:MAX_MERGED]):
            return  # What should be posted, and where, may have changed meanwhile. This sender is still due.
        pieces, labels = self._next_message(entries)
        place = {"channel": channel} if channel else {"channel": context.thread.channel, "thread_ts": context.thread.ts}
        await context.log_and_store(t.PostStarted(lane=self.lane, channel=channel))
        try:
            answer = await self._slack.call(
                "chat.postMessage",
                self.timeout,
                **place,
                **message_arguments(pieces, self._form),
                metadata=metadata(self.lane, labels),
                unfurl_links=False,
                unfurl_media=False,
            )
        except ThrottledError:
            context.log(t.PostEnded(lane=self.lane))
            context.quota.note_throttled(place["channel"])
            raise
        except RefusedError as error:
            context.log(t.PostEnded(lane=self.lane))
            keys = {label.key for label in labels}
            self._on_refusal(error, [entry for entry in entries if entry.key in keys])
            return
        self._start_afresh()
        if not channel and "message" in answer and not answer["message"].get("thread_ts"):
            await self._take_back(answer["ts"])
            return
        observe.WAITS.labels("post").observe(time.time() - entries[0].at)
        context.log(t.PostEnded(lane=self.lane, channel=channel, ts=answer["ts"], labels=list(map(str, labels))))

    async def _take_back(self, ts: str) -> None:
        """Slack puts a reply to a deleted message at the top of the channel, and only its answer shows that."""
        context = self._context
        context.driver.send(t.PostEnded(lane=self.lane), *policy.on_thread_gone(context.state, context.thread))
        with suppress(SlackError):
            await self._slack.call_with_retry("chat.delete", channel=context.thread.channel, ts=ts)

    async def _upload(self, entry: Entry, file: File | t.DataKept, channel: str = "") -> None:
        """Share a file in the thread, or else in `channel`. It is retried for as long as a post would be."""
        label = str(Label(entry.key, piece=0, pieces=1, look=""))
        file_id = ""
        try:
            file_id = await self._share(file, label, channel)
        except MissingDataError as error:
            self._context.log(t.NoticeAdded(text=f"I could not share {blocks.literal(file.name)}. {error}"))
        except SlackError as error:
            if not isinstance(error, RefusedError) or self._upload_may_pass(error):
                self._upload_failures += 1
                wait = error.wait if isinstance(error, ThrottledError) else pause_after(self._upload_failures)
                self._delay_upload(wait)
                return
            if error.is_about_access:
                self._give_up(error, [entry])
            else:
                text = f"Slack did not take the file {blocks.literal(file.name)} ({error})."
                self._context.log(t.NoticeAdded(text=text))
        self._upload_failures = 0
        self._context.log(t.PostEnded(lane=self.lane, labels=[label]))
        if file_id and self._waits_for_files:
            await self._context.journal.flush()  # after a crash in the wait, the file could not be found yet
            self._waits_for_files = await self._slack.wait_until_shared(file_id, SHARE_WAIT)

    async def _share(self, file: File | t.DataKept, label: str, channel: str) -> str:
        context = self._context
        content = file.content if isinstance(file, File) else await context.read_data(file)
        file_id = await self._slack.upload(file.name, content or b"\n")  # Slack refuses an empty file
        await context.log_and_store(t.PostStarted(lane=self.lane, channel=channel, file=file_id, label=label))
        place = {"channel_id": channel or context.thread.channel, "thread_ts": None if channel else context.thread.ts}
        files = to_json([{"id": file_id, "title": file.name}]).decode()
        try:
            await self._slack.call("files.completeUploadExternal", files=files, **place)
        except (RefusedError, ThrottledError):
            context.log(t.PostEnded(lane=self.lane))
            raise
        return file_id

    def _upload_may_pass(self, error: RefusedError) -> bool:
        is_final = error.is_about_access or error.is_about_content or error.code.startswith(_BAD_FILE)
        return not is_final and self._upload_failures < MAX_FAILURES

    def _back_off(self) -> None:
        self._failures += 1
        self._not_before = time.time() + pause_after(self._failures)

    def _start_afresh(self) -> None:
        self._form = Form.FORMATTED
        self._failures = 0
        self._waits_for_files = True

    def _next_message(self, entries: list[Entry]) -> tuple[list[Piece], list[Label]]:
        """The unposted pieces that fit one message. After a refusal, an entry goes alone so that it harms no other."""
        pieces: list[Piece] = []
        labels: list[Label] = []
        size = 0
        weight = 0
        for entry in entries[: MAX_MERGED if self._form is Form.FORMATTED else 1]:
            drawn = self._context.pieces(entry)
            for position in range(min(entry.posted, len(drawn) - 1), len(drawn)):
                piece = drawn[position]
                size += piece.size + entry.growth
                weight += piece.weight + 1
                if pieces and (size > blocks.MESSAGE_SIZE or weight > blocks.MESSAGE_BLOCKS):
                    return pieces, labels
                pieces.append(piece)
                shown = ShownPiece(entry, position, is_last=position == len(drawn) - 1)
                labels.append(Label(entry.key, position, len(drawn), shown.look))
        return pieces, labels

    async def _look_for(self, started: t.PostStarted) -> None:
        """Find out from Slack whether an unconfirmed post exists, and log the answer."""
        context = self._context
        if started.file and (wait := started.at + UNCONFIRMED_SHARE_WAIT - time.time()) > 0:
            await self._slack.wait_until_shared(started.file, wait)
        ended = t.PostEnded(lane=self.lane)
        for post in await self._unconfirmed_posts_since(started):
            if labels := self._labels_if_owed(post, started):
                if ended.ts:  # there are two, and one is from a worker that was frozen as it posted
                    context.report_stray(StrayPost.of(started.channel, ended.ts, ended.labels))
                ended = t.PostEnded(lane=self.lane, channel=started.channel, ts=post["ts"], labels=labels)
            elif started.stream and not post.get("metadata") and not post.get("files"):
                context.log(t.StreamChanged(ts=post["ts"]))  # so that it is cleared away
        context.log(ended)

    async def _unconfirmed_posts_since(self, started: t.PostStarted) -> list[Json]:
        thread = self._context.thread
        thread_ts = None if started.channel else thread.ts
        try:
            posts = await self._slack.own_posts(started.channel or thread.channel, thread_ts, started.at - CLOCK_SKEW)
        except RefusedError:  # if Slack cannot be read, posting again is the lesser harm
            return []
        return [post for post in posts if post["ts"] not in self._outbox.posts and post["ts"] != thread_ts]

    def _labels_if_owed(self, post: Json, started: t.PostStarted) -> list[str]:
        labels = labels_on(post, self.lane)
        if any(file.get("id") == started.file for file in post.get("files") or []):
            labels = [Label.parse(started.label)]
        if labels and labels[0].key in self._outbox.entries:
            return list(map(str, labels))
        return []


def _has_buttons(entry: Entry) -> bool:
    post = entry.original if isinstance(entry, Copy) else entry
    return isinstance(post, CardPost) and post.is_open


def pause_after(failures: int) -> float:
    return backoff(failures, first=0.5, longest=10)
