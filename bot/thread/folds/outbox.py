"""What a thread owes Slack, and what Slack already shows."""

from collections.abc import Iterable
from typing import Any, TypeVar

from bot.thread import entries
from bot.thread import events as t
from bot.thread.cards import Card, CardPost
from bot.thread.entries import Entry, Sent, ShownPiece
from bot.thread.folds.base import Fold, handles
from bot.thread.labels import Label
from pipelines import events as e
from pipelines.engine.records import Call, Reply
from pipelines.engine.state import State

_SomeEntry = TypeVar("_SomeEntry", bound=Entry)


class Outbox(Fold):
    """An entry is added when something happens that people should see, and leaves once all of it is posted."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.entries: dict[str, Entry] = {}  # by key, oldest first
        self.sent: dict[tuple[str, str], Sent] = {}  # by channel and ts, the posts that may have to be drawn again
        self.posts: set[str] = set()  # the ts of every confirmed post
        self.unconfirmed: dict[t.Lane, t.PostStarted] = {}
        self.known: set[str] = set()  # the key of every entry, and the id of every file and stream, that Slack may show
        self.stream = ""  # the ts of the unfinished stream
        self.is_shared = False  # whether people from another organisation can read the thread
        self.is_thread_gone = False
        self._task_list: entries.TaskList | None = None
        self._alert_count: entries.AlertCount | None = None
        self._has_heard_alert = False
        self._event_number = 0
        self._event_time = 0.0

    def begin_event(self, event: e.Event) -> None:
        self._event_number += 1
        self._event_time = event.at

    def add(self, kind: type[_SomeEntry], /, **fields: Any) -> _SomeEntry:
        """Add an entry for the event that is being folded.

        Stored events and buttons name entries by key, so an old log must always give the same keys: it must add the
        same entries in the same order. The time keeps a button from before `runs forget` from naming a new card.
        """
        milliseconds = round(self._event_time * 1000)
        key = f"{self._event_number}.{len(self.entries)}.{milliseconds:x}"
        entry = kind(key=key, at=self._event_time, **fields)
        self.entries[key] = entry
        self.known.add(key)
        return entry

    def in_lane(self, lane: t.Lane) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.lane == lane]

    # What there is to show

    def begin_run(self) -> None:
        self.is_thread_gone = False
        if self._task_list:  # if the last run's was never posted, it is too late now
            self.entries.pop(self._task_list.key, None)
        self._task_list = None

    def add_task(self, assignment: Call) -> None:
        if not self._task_list:
            self._task_list = self.add(entries.TaskList, run=self._state.run)
        self._task_list.tasks.append(assignment)

    def mark_waiting(self, open_cards: Iterable[Card]) -> None:
        """Show in the task list which members wait for a person."""
        if not self._task_list:
            return
        self._task_list.waiting = set()
        for card in open_cards:
            reply = card.call.reply if card.call else None
            while reply:
                self._task_list.waiting.add(reply)
                reply = reply.parent

    def end_reply(self, reply: Reply) -> None:
        if reply.role == "member" and reply.ending != "interrupted":
            self.add(entries.Summary, reply=reply)
        elif reply.leads and reply.ending == "completed":
            self.add(entries.Answer, reply=reply, run=self._state.run, for_outsiders=self.is_shared)
        if self._task_list and (not reply.parent or (reply.leads and reply.ending == "completed")):
            self._task_list.is_too_late = True
        if reply.parent:
            return
        if not reply.succeeded:
            self.add(entries.Failure, run=self._state.run)
        elif self.is_shared and any(call.effect != "read" for call in reply.all_calls()):
            self.add(entries.Receipt, run=self._state.run)
        self._forget_finished_posts()

    def post_again(self, post: CardPost) -> None:
        post.posted = 0
        post.ts = ""
        post.messages = []
        self.entries[post.key] = post

    @handles(e.VerdictEvent)
    def _on_verdict(self, event: e.VerdictEvent) -> None:
        self.add(entries.Judgement, goalkeeper=self._state.replies[event.reply_id], round=event.round)

    @handles(e.RetryEvent)
    def _on_retry(self, event: e.RetryEvent) -> None:
        if event.down and not any(isinstance(entry, entries.Notice) for entry in self.entries.values()):
            self.add(entries.Notice, text=f"{event.reason} I will keep trying for ten minutes.")

    @handles(t.DataKept)
    def _on_data_kept(self, event: t.DataKept) -> None:
        if event.upload:
            self.add(entries.Upload, file=event)

    @handles(e.ToolResultEvent, e.ModelReplyEvent, e.LateResultEvent)
    def _on_files(self, event: e.ToolResultEvent | e.ModelReplyEvent | e.LateResultEvent) -> None:
        """A log of format 1 holds its files in these events."""
        for file in event.files:
            self.add(entries.Upload, file=file)

    @handles(t.NoticeAdded)
    def _on_notice(self, event: t.NoticeAdded) -> None:
        self.add(entries.Notice, text=event.text)

    @handles(t.MessageHeard)
    def _on_message(self, event: t.MessageHeard) -> None:
        if event.alert and self._has_heard_alert:
            self._alert_count = self._alert_count or self.add(entries.AlertCount)
            self._alert_count.count += 1
        elif event.alert:
            self._has_heard_alert = True

    @handles(t.Redirected)
    def _on_redirect(self, event: t.Redirected) -> None:
        for key in event.keys:
            for user in event.users:
                self.add(entries.Redirect, entry=self.entries[key], place=user, because=event.because)

    @handles(t.SharingNoted)
    def _on_sharing_noted(self, event: t.SharingNoted) -> None:
        self.is_shared = True

    @handles(t.ThreadGone)
    def _on_thread_gone(self, event: t.ThreadGone) -> None:
        self.is_thread_gone = True

    # What Slack shows

    @handles(t.PostStarted)
    def _on_post_started(self, event: t.PostStarted) -> None:
        self.unconfirmed[event.lane] = event
        if event.file:
            self.known.add(event.file)

    @handles(t.PostEnded)
    def _on_post_ended(self, event: t.PostEnded) -> None:
        if event.lane:
            self.unconfirmed.pop(event.lane, None)
        if not event.labels:
            return
        self.posts.add(event.ts)
        if event.ts == self.stream:
            self.stream = ""
        labels = [label for label in map(Label.parse, event.labels) if label.key in self.entries]
        # Only an entry's first and last pieces ever change.
        if any(label.piece == 0 or label.is_last for label in labels):
            pieces = [ShownPiece(self.entries[label.key], label.piece, label.is_last) for label in labels]
            looks = [label.look for label in labels]
            self.sent[event.channel, event.ts] = Sent(event.channel, event.ts, event.at, pieces, looks)
        for label in labels:
            self._mark_posted(label, event.ts)
        self._forget_finished_posts()

    def _mark_posted(self, label: Label, ts: str) -> None:
        entry = self.entries[label.key]
        entry.posted = label.piece + 1
        if label.is_last:
            del self.entries[label.key]
        if isinstance(entry, CardPost):
            entry.ts = ts
            entry.messages.append(ts)

    @handles(t.StreamChanged)
    def _on_stream(self, event: t.StreamChanged) -> None:
        self.stream = event.ts
        if event.ts:
            self.unconfirmed.pop("thread", None)
            self.known.add(event.ts)

    @handles(t.Redrawn)
    def _on_redrawn(self, event: t.Redrawn) -> None:
        if sent := self.sent.get((event.channel, event.ts)):
            sent.looks = event.looks
            sent.at = event.at
        self._forget_finished_posts()

    @handles(t.PostDeleted)
    def _on_post_deleted(self, event: t.PostDeleted) -> None:
        self.sent.pop(("", event.ts), None)

    @handles(t.Dropped)
    def _on_dropped(self, event: t.Dropped) -> None:
        for key in event.keys:
            self.entries.pop(key, None)

    @handles(t.LogDoubted)
    def _on_log_doubted(self, event: t.LogDoubted) -> None:
        self.known.update(event.posts)

    def _forget_finished_posts(self) -> None:
        self.sent = {key: sent for key, sent in self.sent.items() if not sent.final or sent.is_stale}
