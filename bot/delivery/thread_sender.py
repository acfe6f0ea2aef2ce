"""The thread's own lane: cards, reports, verdicts, answers and files, in the order in which they happened."""

import time
from itertools import takewhile

from bot.delivery.context import DeliveryContext
from bot.delivery.sender import Sender
from bot.delivery.stream import Stream
from bot.slack import rates
from bot.slack.errors import RefusedError
from bot.thread import events as t
from bot.thread.audience import destination, recipients
from bot.thread.cards import Card
from bot.thread.entries import Answer, Entry, Failure, Judgement, LateResultNotice, Upload
from pipelines.events import UserInterruptEvent

SUMMARY_DELAY = 5  # seconds that a summary waits for spare quota, or for an urgent post to go along with
UPLOADS_IN_TURN = 3  # attempts for which what follows a file waits for it
MAX_TOLD = 20  # members of a group that stands in for the requester


class ThreadSender(Sender):
    """Also drives the answer's stream, which holds a place in this lane."""

    lane = "thread"

    def __init__(self, context: DeliveryContext, stream: Stream) -> None:
        super().__init__(context)
        self._stream = stream
        self._spare_quota_at = 0.0
        self._skip_uploads_until = 0.0

    def due(self) -> float | None:
        if (due := super().due()) is not None:
            return due
        if (due := self._stream.due()) is not None:
            return due
        return self._skip_uploads_until if time.time() < self._skip_uploads_until else None

    def _waiting(self) -> list[Entry]:
        waiting = super()._waiting()
        if time.time() < self._skip_uploads_until:
            waiting = [entry for entry in waiting if not isinstance(entry, Upload)]
        state = self._context.state
        return [entry for entry in takewhile(_can_be_drawn, waiting) if destination(state, entry) != "undecided"]

    def _wanted_at(self, waiting: list[Entry]) -> float:
        if any(isinstance(entry, Answer | Failure) for entry in waiting):
            return self._context.plan_posted_by()
        if any(entry.urgent or not self._belongs_here(entry) for entry in waiting):
            return 0
        return min(self._spare_quota_at, waiting[0].at + SUMMARY_DELAY)

    async def _send_next(self) -> None:
        waiting = self._waiting()
        if not waiting:
            await self._stream.push()
        elif unseen := [entry.key for entry in waiting if _was_never_offered(entry)]:
            self._context.log(t.Dropped(keys=unseen))
        elif elsewhere := [entry for entry in waiting if not self._belongs_here(entry)]:
            self._send_elsewhere(elsewhere)
        elif await self._stream.finish(waiting):
            return
        elif isinstance(waiting[0], Upload):
            await self._upload(waiting[0], waiting[0].file)
        elif await self._may_post(waiting):
            await self._post_together()

    def _belongs_here(self, entry: Entry) -> bool:
        return destination(self._context.state, entry) == "thread"

    def _send_elsewhere(self, entries: list[Entry]) -> None:
        context = self._context
        for entry in entries:
            if destination(context.state, entry) == "direct":
                users = recipients(context.state, entry, context.people.groups)[:MAX_TOLD]
                because: t.RedirectReason = "gone" if self._outbox.is_thread_gone else "shared"
                context.log(t.Redirected(keys=[entry.key], users=users, because=because))
        context.log(t.Dropped(keys=[entry.key for entry in entries]))

    async def _post_together(self) -> None:
        """The outbox is read again, since more may have come while the quota was asked."""
        if entries := list(takewhile(self._can_be_merged, self._waiting())):
            await self._post(entries)

    async def _may_post(self, waiting: list[Entry]) -> bool:
        channel = self._context.thread.channel
        is_overdue = time.time() >= waiting[0].at + SUMMARY_DELAY
        if self._has_waited_for_turn or is_overdue or any(entry.urgent for entry in waiting):
            return await self._take_turn(channel)
        if wait := await self._context.quota.take_spare(rates.channel_posts(channel), rates.POSTS):
            self._spare_quota_at = time.time() + wait
        return not wait

    def _can_be_merged(self, entry: Entry) -> bool:
        if isinstance(entry, Answer | Failure) and time.time() < self._context.plan_posted_by():
            return False
        return not isinstance(entry, Upload) and not self._stream.shows(entry) and self._belongs_here(entry)

    def _delay_upload(self, seconds: float) -> None:
        """A file that keeps failing must not hold up a card, so after a few attempts the rest go ahead of it."""
        if self._upload_failures < UPLOADS_IN_TURN:
            super()._delay_upload(seconds)
        else:
            self._skip_uploads_until = time.time() + seconds

    def _give_up(self, error: RefusedError, entries: list[Entry]) -> None:
        """People who cannot see a run cannot stop it, so it ends once its writes have. Its report goes elsewhere."""
        context = self._context
        reports = [entry.key for entry in entries if _is_report(entry)]
        if reports and error.is_about_access:
            context.log(t.Redirected(keys=reports, users=context.requesters()[:MAX_TOLD]))
        super()._give_up(error, entries)
        if context.state.live:
            reason = f"because Slack refused a post here ({error.code})"
            context.driver.send(UserInterruptEvent(reason=reason, after_writes=True))


def _can_be_drawn(entry: Entry) -> bool:
    """An open card cannot be drawn until policy has said who may decide it."""
    return not isinstance(entry, Card) or entry.terms is not None or not entry.is_open


def _was_never_offered(entry: Entry) -> bool:
    """Whether it is a card that closed while it was still being prepared, as after a stop during its preview."""
    return isinstance(entry, Card) and entry.terms is None


def _is_report(entry: Entry) -> bool:
    """Whether it tells the requester how their run ended, or gives them something that it made."""
    if isinstance(entry, Answer):
        return entry.look != "draft"
    if isinstance(entry, Judgement):
        return entry.goalkeeper.parent is None and entry.goalkeeper.succeeded
    return isinstance(entry, Failure | LateResultNotice | Upload)
