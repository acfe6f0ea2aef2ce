"""Updates a post when what it shows has changed: a card's votes or result, a draft that passed, or the task list."""

import time
from typing import NamedTuple

from bot.delivery.context import DeliveryContext
from bot.delivery.forms import Form, message_arguments
from bot.delivery.retrying import RetryingJob
from bot.delivery.sender import MAX_FAILURES, pause_after
from bot.slack import rates
from bot.slack.blocks import Piece
from bot.slack.errors import RefusedError
from bot.thread import events as t
from bot.thread.entries import Sent

PROGRESS_EVERY = 3  # seconds, as Slack asks
MAX_TEXT_BYTES = 4_000  # in an update
_GONE = ("message_not_found", "edit_window_closed", "cant_update_message")


class _Retry(NamedTuple):
    failures: int = 0
    at: float = 0


class Redrawer(RetryingJob):
    """A thread has two of these, one for progress and one for the rest, so that progress delays nothing."""

    def __init__(self, context: DeliveryContext, *, for_progress: bool) -> None:
        super().__init__(context)
        self._for_progress = for_progress
        self._spare_quota_at = 0.0
        self._retries: dict[Sent, _Retry] = {}  # for each post, so that one that is refused holds up no other

    def due(self) -> float | None:
        stale = self._stale()
        return max(self._not_before, min(map(self._wanted_at, stale))) if stale else None

    def _stale(self) -> list[Sent]:
        posts = self._context.state.outbox.sent.values()
        return [sent for sent in posts if _is_progress(sent) == self._for_progress and sent.is_stale]

    def _wanted_at(self, sent: Sent) -> float:
        if retry := self._retries.get(sent):
            return max(retry.at, self._spare_quota_at if self._is_optional(sent) else 0)
        if not self._shows_more_progress(sent):
            return sent.redraw_from
        return max(sent.at + PROGRESS_EVERY, self._spare_quota_at if self._is_optional(sent) else 0)

    def _shows_more_progress(self, sent: Sent) -> bool:
        """Whether the update would only show how far some work has got, as for the task list or a running batch."""
        return (self._for_progress or sent.has_only_progressed) and not sent.final

    def _is_optional(self, sent: Sent) -> bool:
        """Progress can be skipped while more will follow. The last state that people see is never skipped."""
        return self._shows_more_progress(sent) and not self._context.driver.idle

    async def _attempt(self) -> None:
        context = self._context
        sent = min(self._stale(), key=self._wanted_at, default=None)
        if not sent:
            return
        if not self._is_optional(sent):
            await context.quota.take(rates.UPDATES)
        elif wait := await context.quota.take_spare(rates.UPDATES):
            self._spare_quota_at = time.time() + wait
            return
        await context.look_up_names_in(piece.entry for piece in sent.pieces)
        looks = sent.current_looks
        pieces = self._draw(sent)
        await context.journal.flush()  # Slack must not show a decision that the log could still lose
        try:
            await self._update(sent, pieces)
        except RefusedError:
            failures = self._retries.get(sent, _Retry()).failures + 1
            if failures <= MAX_FAILURES:
                self._retries[sent] = _Retry(failures, time.time() + pause_after(failures))
                return
        self._retries.pop(sent, None)
        context.log(t.Redrawn(channel=sent.channel, ts=sent.ts, looks=looks))

    def _draw(self, sent: Sent) -> list[Piece]:
        pieces = []
        for entry, position, _ in sent.pieces:
            drawn = self._context.pieces(entry)
            pieces.append(drawn[min(position, len(drawn) - 1)])
        return pieces

    async def _update(self, sent: Sent, pieces: list[Piece]) -> None:
        """Try each form in turn. If Slack takes none, the post stays as it was. A refusal that may pass is raised."""
        context = self._context
        channel = sent.channel or context.thread.channel
        for form in self._forms(pieces):
            message = message_arguments(pieces, form)
            if len(message["text"].encode()) > MAX_TEXT_BYTES:
                return
            try:
                await context.slack.call("chat.update", channel=channel, ts=sent.ts, **message)
                return
            except RefusedError as error:
                if error.code == "message_not_found" and not sent.channel:
                    context.log(t.PostDeleted(ts=sent.ts))
                if error.code in _GONE or error.is_about_access:
                    return
                if not error.is_about_content:
                    raise

    def _forms(self, pieces: list[Piece]) -> list[Form]:
        """An open card that is out of date is of more use than one without buttons."""
        if self._for_progress:
            return [Form.FORMATTED]
        has_buttons = any(block["type"] == "actions" for piece in pieces for block in piece.blocks)
        return [Form.FORMATTED, Form.PLAIN] if has_buttons else list(Form)


def _is_progress(sent: Sent) -> bool:
    return sent.pieces[0].entry.lane == "progress"
