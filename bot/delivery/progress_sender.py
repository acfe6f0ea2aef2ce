"""The lane for what only shows progress."""

import time

from bot.delivery.context import PROGRESS_TIMEOUT, DeliveryContext
from bot.delivery.sender import Sender
from bot.slack import rates
from bot.slack.errors import RefusedError
from bot.thread.entries import Entry, TaskList

DELAY = 0.3  # seconds; work that is over sooner needs no sign of progress


class ProgressSender(Sender):
    """Posts the task list and the count of alerts, on spare quota alone."""

    lane = "progress"
    timeout = PROGRESS_TIMEOUT

    def __init__(self, context: DeliveryContext) -> None:
        super().__init__(context)
        self._spare_quota_at = 0.0

    def _waiting(self) -> list[Entry]:
        if self._outbox.is_shared or self._outbox.is_thread_gone:
            return []
        return [entry for entry in super()._waiting() if not isinstance(entry, TaskList) or self._may_post_plan(entry)]

    def _may_post_plan(self, plan: TaskList) -> bool:
        """It comes before the answer or not at all. A stream holds the answer's place from its start."""
        started = self._outbox.unconfirmed.get("thread")
        is_streaming = bool(self._outbox.stream or (started and started.stream))
        if plan.is_too_late or is_streaming:
            return False
        return not self._context.driver.idle and "plan" not in self._slack.missing_features

    def _wanted_at(self, waiting: list[Entry]) -> float:
        return max(self._spare_quota_at, waiting[0].at + DELAY)

    async def _send_next(self) -> None:
        # Each of these posts is followed by at least one update.
        buckets = rates.channel_posts(self._context.thread.channel), rates.POSTS, rates.UPDATES
        if wait := await self._context.quota.take_spare(*buckets):
            self._spare_quota_at = time.time() + wait
        elif waiting := self._waiting():
            await self._post(waiting[:1])

    def _on_refusal(self, error: RefusedError, entries: list[Entry]) -> None:
        """Progress is not worth a second attempt."""
        if error.code == "invalid_blocks" and isinstance(entries[0], TaskList):
            self._slack.missing_features.add("plan")
        self._give_up(error, entries)
