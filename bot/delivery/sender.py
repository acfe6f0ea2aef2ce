"""Posts what a thread owes Slack: each piece once, in order, however Slack fails."""

import time
from contextlib import suppress

from pydantic_core import to_json

from bot import observe
from bot.config.schema import is_user
from bot.delivery.context import EVENT_TYPE, PLAINEST, PROGRESS_PATIENCE, Desk, content, metadata
from bot.delivery.stream import Stream
from bot.slack import blocks as b
from bot.slack.blocks import Piece
from bot.slack.client import NO_ACCESS, TIMEOUT, RefusedError, ThrottledError, UnclearError
from bot.storage import quota
from bot.thread import entries as shown
from bot.thread import events as t
from bot.thread.entries import Entry, Label
from bot.thread.inputs import Stray
from bot.thread.state import requester
from pipelines.events import UserInterruptEvent
from pipelines.tools.base import File, Json

SUMMARY_PATIENCE = 5  # seconds that a summary waits for spare quota, or for a post to ride along with
PLAN_DELAY = 0.3  # work that is over sooner needs no progress card
CLOCK_SKEW = 60
MAX_MERGED = 12
_FOR_ITS_CONTENT = ("invalid_", "msg_", "markdown_", "no_text", "too_many_")
MAX_FAILURES = 8  # about 45 s, for a refusal that may pass
_FOR_THE_FILE = ("file_", "missing_scope", "storage_", "blocked_", "malware_")
UPLOADS_IN_TURN = 3  # attempts for which what follows a file waits for it
UPLOAD_EVERY = 5  # seconds between the attempts after those
MAX_TOLD = 20  # members of a group that stands in for the requester


class Sender:
    """One lane's posts. An attempt is logged before it is made, and looked for in Slack if its end is not."""

    lane: t.Lane
    patience: float = TIMEOUT

    def __init__(self, desk: Desk) -> None:
        self._desk, self._state, self._slack = desk, desk.state, desk.slack
        self._not_before = 0.0
        self._spare_at = 0.0
        self._has_turn = False
        self._plainness = self._failures = 0

    def due(self) -> float | None:
        if self.lane in self._state.doubts:
            return self._not_before
        waiting = self._waiting()
        return max(self._not_before, self._wanted_at(waiting)) if waiting else None

    async def run(self) -> None:
        try:
            if doubt := self._state.doubts.get(self.lane):
                await self._look_for(doubt)
            else:
                await self._send()
        except ThrottledError as error:
            self._not_before = time.time() + error.wait
        except UnclearError:
            self._back_off()

    def _back_off(self) -> None:
        self._not_before = time.time() + min(0.5 * 2 ** min(self._failures, 6), 10)
        self._failures += 1

    def _waiting(self) -> list[Entry]:
        return [entry for entry in self._state.outbox.values() if entry.lane == self.lane]

    def _wanted_at(self, waiting: list[Entry]) -> float:
        return 0

    async def _send(self) -> None:
        raise NotImplementedError

    async def _take_turn(self, channel: str) -> bool:
        if not self._has_turn and (wait := await self._desk.quota.turn(channel)):
            self._has_turn, self._not_before = True, time.time() + wait
            return False
        self._has_turn = False
        return True

    async def _post(self, entries: list[Entry], channel: str = "") -> None:
        """Post as many of the entries' pieces as fit one message, in the thread or else in `channel`."""
        desk, append = self._desk, self._desk.driver.append
        pieces, labels = self._batch(entries)
        append(t.Posting(lane=self.lane, channel=channel))
        await desk.flush()
        place = {"channel": channel} if channel else {"channel": desk.thread.channel, "thread_ts": desk.thread.ts}
        try:
            answer = await self._slack.call(
                "chat.postMessage",
                self.patience,
                **place,
                **content(pieces, self._plainness),
                metadata=metadata(self.lane, labels),
                unfurl_links=False,
                unfurl_media=False,
            )
        except (ThrottledError, RefusedError) as error:
            append(t.Posted(lane=self.lane))
            if isinstance(error, ThrottledError):
                desk.quota.throttled(place["channel"])
                raise
            self._refused(error.code, [label.key for label in labels])
            return
        self._plainness = self._failures = 0
        observe.WAITS.labels("post").observe(time.time() - entries[0].at)
        append(t.Posted(lane=self.lane, channel=channel, ts=answer["ts"], labels=list(map(str, labels))))

    async def _upload(self, key: str, file: File, channel: str = "") -> None:
        """Share a file in the thread, or else in `channel`. It is retried for as long as a post would be."""
        desk, label = self._desk, str(Label(key, 0, 1, ""))
        place = {"channel_id": channel} if channel else {"channel_id": desk.thread.channel, "thread_ts": desk.thread.ts}
        try:
            file_id = await self._slack.upload(file.name, file.content or b"\n")
            desk.driver.append(t.Posting(lane=self.lane, channel=channel, file=file_id, label=label))
            await desk.flush()
            files = to_json([{"id": file_id, "title": file.name}]).decode()
            await self._slack.call("files.completeUploadExternal", files=files, **place)
        except RefusedError as error:
            desk.driver.append(t.Posted(lane=self.lane))
            if error.code.startswith(NO_ACCESS):
                self._give_up(error.code, [key])
                return
            if not error.code.startswith((*_FOR_THE_FILE, *_FOR_ITS_CONTENT)) and self._failures < MAX_FAILURES:
                self._back_off()
                return
            desk.driver.append(t.Noticed(text=f"Slack did not take the file {b.literal(file.name)} ({error})."))
        self._failures = 0
        desk.driver.append(t.Posted(lane=self.lane, labels=[label]))

    def _batch(self, entries: list[Entry]) -> tuple[list[Piece], list[Label]]:
        pieces: list[Piece] = []
        labels: list[Label] = []
        size = weight = 0
        for entry in entries[: 1 if self._plainness else MAX_MERGED]:
            drawn = self._desk.pieces(entry)
            for at in range(min(entry.posted, len(drawn) - 1), len(drawn)):
                # An open entry's foot grows when it is drawn again.
                size, weight = size + drawn[at].size + (0 if entry.final else 600), weight + drawn[at].weight + 1
                if pieces and (size > b.MESSAGE_SIZE or weight > b.MESSAGE_BLOCKS):
                    return pieces, labels
                pieces.append(drawn[at])
                labels.append(Label(entry.key, at, len(drawn), entry.look))
        return pieces, labels

    def _refused(self, code: str, keys: list[str]) -> None:
        if not code.startswith((*NO_ACCESS, *_FOR_ITS_CONTENT)) and self._failures < MAX_FAILURES:
            self._back_off()
        elif self._plainness < PLAINEST and not code.startswith(NO_ACCESS):
            self._plainness += 1
        else:
            self._plainness = self._failures = 0
            self._give_up(code, keys)

    def _give_up(self, code: str, keys: list[str]) -> None:
        observe.logger.warning("post refused", thread=str(self._desk.thread), lane=self.lane, error=code)
        self._desk.driver.append(t.Dropped(keys=keys, error=code))

    async def _look_for(self, doubt: t.Posting) -> None:
        thread, found = self._desk.thread, t.Posted(lane=self.lane)
        query: Json = {"oldest": f"{doubt.at - CLOCK_SKEW:.6f}", "include_all_metadata": "true"}
        method = "conversations.history" if doubt.channel else "conversations.replies"
        query |= {"channel": doubt.channel} if doubt.channel else {"channel": thread.channel, "ts": thread.ts}
        messages = []
        with suppress(RefusedError):  # if it cannot be read, posting again is the lesser harm
            messages = await self._slack.pages(method, "messages", 0, **query)
        for message in messages:
            if message.get("bot_id") != self._slack.me.bot and message.get("user") != self._slack.me.user:
                continue
            if message["ts"] in self._state.posts:
                continue
            about = message.get("metadata") or {}
            payload = about.get("event_payload") or {}
            labels = (
                payload["labels"].split()
                if about.get("event_type") == EVENT_TYPE and payload.get("lane") == self.lane
                else []
            )
            if any(file.get("id") == doubt.file for file in message.get("files") or []):
                labels = [doubt.label]
            if labels and Label.parse(labels[0]).key in self._state.outbox:
                if found.ts:  # one of them is from a worker that was frozen as it posted
                    self._desk.forward(Stray(id=f"stray:{found.ts}", channel=doubt.channel, ts=found.ts))
                found = t.Posted(lane=self.lane, channel=doubt.channel, ts=message["ts"], labels=labels)
            elif doubt.stream and not about and not message.get("files") and message["ts"] != thread.ts:
                self._desk.driver.append(t.Streaming(ts=message["ts"]))  # so that it is cleared away
        self._desk.driver.append(found)


class ThreadSender(Sender):
    """Cards, summaries, verdicts, answers and files. Also the answer's stream, which holds a place in line."""

    lane = "thread"

    def __init__(self, desk: Desk, stream: Stream) -> None:
        super().__init__(desk)
        self._stream = stream
        self._upload_failures = 0
        self._uploads_at = 0.0  # until then, files are passed over

    def due(self) -> float | None:
        due = super().due()
        if due is None:
            due = self._stream.due()
        if due is None and self._upload_failures and time.time() < self._uploads_at:
            due = self._uploads_at
        return due

    def _waiting(self) -> list[Entry]:
        waiting = super()._waiting()
        if time.time() < self._uploads_at:
            waiting = [entry for entry in waiting if not isinstance(entry, shown.Upload)]
        ready = (at for at, e in enumerate(waiting) if isinstance(e, shown.Card) and not e.terms and not e.final)
        return waiting[: next(ready, None)]

    def _wanted_at(self, waiting: list[Entry]) -> float:
        return 0 if any(entry.urgent for entry in waiting) else min(self._spare_at, waiting[0].at + SUMMARY_PATIENCE)

    async def _send(self) -> None:
        desk, waiting = self._desk, self._waiting()
        if not waiting:
            await self._stream.push()
            return
        if await self._stream.finish(waiting):
            return
        if isinstance(waiting[0], shown.Upload):
            await self._upload_in_turn(waiting[0])
            return
        if self._has_turn or any(entry.urgent for entry in waiting) or time.time() >= waiting[0].at + SUMMARY_PATIENCE:
            if not await self._take_turn(desk.thread.channel):
                return
        elif wait := await desk.quota.spare(quota.channel_posts(desk.thread.channel), quota.POSTS):
            self._spare_at = time.time() + wait
            return
        waiting = self._waiting()
        alone = (at for at, e in enumerate(waiting) if isinstance(e, shown.Upload) or self._stream.shows(e))
        if waiting := waiting[: next(alone, None)]:
            await self._post(waiting)

    async def _upload_in_turn(self, upload: shown.Upload) -> None:
        try:
            await self._upload(upload.key, upload.file)
        finally:
            self._upload_failures = self._upload_failures + 1 if upload.key in self._state.outbox else 0
            if self._upload_failures >= UPLOADS_IN_TURN:
                self._uploads_at = time.time() + UPLOAD_EVERY

    def _give_up(self, code: str, keys: list[str]) -> None:
        """People who cannot see a run cannot stop it, so it ends once its writes have. Its report goes elsewhere."""
        state, driver = self._state, self._desk.driver
        reports = [key for key in dict.fromkeys(keys) if self._is_report(state.outbox[key])]
        if reports and state.run and code.startswith(NO_ACCESS):
            name = requester(state.run)
            driver.append(t.Redirected(keys=reports, users=sorted(self._desk.groups.get(name, [name]))[:MAX_TOLD]))
        super()._give_up(code, keys)
        if state.live:
            driver.send(UserInterruptEvent(reason=f"because Slack refused a post here ({code})", after_writes=True))

    def _is_report(self, entry: Entry) -> bool:
        """Whether it tells the requester how their run ended, or gives them something that it made."""
        if isinstance(entry, shown.Answer):
            return entry.look != "draft"
        if isinstance(entry, shown.Judgement):
            return entry.goalkeeper.parent is None and entry.goalkeeper.succeeded
        return isinstance(entry, shown.Failure | shown.LateResult | shown.Upload)


class CopySender(Sender):
    """Copies of cards, for approvers who are elsewhere, and reports that the thread would not take."""

    lane = "copies"

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self._channels: dict[str, str] = {}

    async def _send(self) -> None:
        copy = self._waiting()[0]
        assert isinstance(copy, shown.Copy | shown.Redirect)
        if isinstance(copy, shown.Copy) and copy.final:
            self._desk.driver.append(t.Dropped(keys=[copy.key]))
            return
        if is_user(copy.place) and copy.place not in self._channels:
            try:
                self._channels[copy.place] = (await self._slack.call("conversations.open", users=copy.place))[
                    "channel"
                ]["id"]
            except RefusedError as error:
                self._give_up(error.code, [copy.key])
                return
        channel = self._channels.get(copy.place, copy.place)
        if isinstance(copy, shown.Redirect) and isinstance(copy.entry, shown.Upload):
            await self._upload(copy.key, copy.entry.file, channel)
        elif await self._take_turn(channel):
            await self._post([copy], channel)

    def _give_up(self, code: str, keys: list[str]) -> None:
        copy = self._state.outbox[keys[0]]
        super()._give_up(code, keys)
        if not isinstance(copy, shown.Copy):
            return
        where = b.mention(copy.place) if is_user(copy.place) else f"<#{copy.place}>"
        self._desk.driver.append(t.Noticed(text=f"I could not send a copy of the card to {where} ({code})."))


class ProgressSender(Sender):
    """The plan card and the count of alerts, on spare quota alone."""

    lane = "progress"
    patience = PROGRESS_PATIENCE

    def _waiting(self) -> list[Entry]:
        waiting = super()._waiting()
        # Nobody waits for a plan that is not being worked on.
        useless = self._desk.driver.idle or "plan" in self._slack.missing
        return [entry for entry in waiting if not (useless and isinstance(entry, shown.Plan))]

    def _wanted_at(self, waiting: list[Entry]) -> float:
        return max(self._spare_at, waiting[0].at + PLAN_DELAY)

    async def _send(self) -> None:
        # Each of these posts is followed by at least one update.
        buckets = quota.channel_posts(self._desk.thread.channel), quota.POSTS, quota.UPDATES
        if wait := await self._desk.quota.spare(*buckets):
            self._spare_at = time.time() + wait
        elif waiting := self._waiting():
            await self._post(waiting[:1])

    def _refused(self, code: str, keys: list[str]) -> None:
        if code == "invalid_blocks" and isinstance(self._state.outbox.get(keys[0]), shown.Plan):
            self._slack.missing.add("plan")
        self._give_up(code, keys)
