"""The sign of life: Slack's agent status, with its stop button, or else a reaction on the request.

The status is `processing` while a run works, `suspended` while it waits for a person, and `active` between runs. Only
`processing` misleads if it stays. So it is set only on spare quota, and leaving it is the only change that is retried.
Starting a stream sets it too.
"""

from typing import Literal

from bot.config.schema import is_user
from bot.delivery.context import PROGRESS_TIMEOUT, DeliveryContext
from bot.delivery.retrying import RetryingJob
from bot.slack import rates
from bot.slack.errors import RefusedError, SlackError, ThrottledError
from bot.slack.lengths import clip
from bot.slack.markdown import defuse
from bot.thread.audience import destination
from bot.thread.runs import own_words, requester, requests
from pipelines.engine.records import Run
from pipelines.tools.base import Json

Status = Literal["processing", "suspended", "active"]
_UNAVAILABLE = ("feature_disabled", "unknown_method", "missing_scope", "not_agent_app")


class StatusUpdater(RetryingJob):
    """Keeps the status in step with the run."""

    def __init__(self, context: DeliveryContext, *, was_parked: bool) -> None:
        """Unless the last worker parked the thread, it may have left any status behind."""
        super().__init__(context)
        at_rest: Status = "suspended" if context.state.live else "active"
        self._shown: Status = at_rest if was_parked else "processing"  # as far as is known
        self._handled: Status | None = at_rest if was_parked else None  # the last status that was set or passed over
        self._greeted_run = context.state.run

    def due(self) -> float | None:
        is_settled = self._wanted() == self._handled and not self._context.stream_set_status
        return None if is_settled else self._not_before

    def _wanted(self) -> Status | None:
        state = self._context.state
        if state.live and not self._context.driver.idle:
            return "processing"
        # It does not change until the answer or the card is there.
        if any(destination(state, entry) != "undecided" for entry in state.outbox.in_lane("thread")):
            return self._handled
        return "suspended" if state.live else "active"

    async def _attempt(self) -> None:
        if self._context.stream_set_status:
            self._context.stream_set_status = False
            self._shown = "processing"
            self._handled = "processing"
        wanted = self._wanted()
        run = self._context.state.run
        if run and wanted and await self._is_worth_setting(wanted):
            await self._set(wanted, run)
        self._handled = wanted
        if run and run is not self._greeted_run:
            self._greeted_run = run
            if self._shown != "processing":
                await self._context.slack.acknowledge(self._context.thread.channel, requests(run)[0].ts)

    async def _is_worth_setting(self, wanted: Status) -> bool:
        if "status" in self._context.slack.missing_features:
            return False
        if wanted == self._shown and self._handled is not None:
            return False
        if wanted == "processing":
            wait = await self._context.quota.take_spare(rates.STATUSES)
            return not wait
        if wanted == "suspended":
            return self._shown == "processing"
        return True

    async def _set(self, status: Status, run: Run) -> None:
        slack = self._context.slack
        thread = self._context.thread
        arguments = {"channel_id": thread.channel, "thread_ts": thread.ts, "status": status} | self._session_fields(run)
        try:
            await slack.call("agents.sessions.setStatus", PROGRESS_TIMEOUT, **arguments)
        except RefusedError as error:
            if error.code in _UNAVAILABLE:
                slack.missing_features.add("status")
            return
        except SlackError as error:
            if self._shown == "processing" and status != "processing":
                raise
            if isinstance(error, ThrottledError):
                return
        self._shown = status  # also when Slack's answer was lost, since it may have been set

    def _session_fields(self, run: Run) -> Json:
        """The title and the initiator. Slack takes these only with a thread's first status."""
        state = self._context.state
        if not run.is_first or run is self._greeted_run:
            return {}
        opening = state.messages[run.first - 1] if state.heard.alerts else requests(run)[0]
        title = defuse(clip(own_words(opening).partition("\n")[0][:600], 100))
        user = requester(run)
        return {"title": title or None, "initiator_user_id": user if is_user(user) else None}
