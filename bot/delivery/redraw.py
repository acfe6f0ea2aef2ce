"""Changes to what Slack already shows. They queue apart from posts, so that their limits delay none."""

import time

from bot.config.schema import is_user
from bot.delivery.context import PLAINEST, PROGRESS_PATIENCE, Desk, content
from bot.delivery.stream import Stream
from bot.slack.client import RefusedError, SlackError, ThrottledError
from bot.slack.lengths import clip
from bot.slack.markdown import defuse
from bot.storage import quota
from bot.thread import events as t
from bot.thread.entries import Sent
from bot.thread.state import requester, requests
from pipelines.tools.base import Json

PROGRESS_EVERY = 3  # seconds, as Slack asks
UPDATE_TEXT_BYTES = 4_000
_GONE = ("message_not_found", "edit_window_closed", "cant_update_message", "channel_not_found", "is_archived")


class _Retrying:
    def __init__(self, desk: Desk) -> None:
        self._desk, self._state, self._slack = desk, desk.state, desk.slack
        self._not_before = 0.0

    async def run(self) -> None:
        try:
            await self._attempt()
        except SlackError as error:
            self._not_before = time.time() + (error.wait if isinstance(error, ThrottledError) else 2)

    async def _attempt(self) -> None:
        raise NotImplementedError


class Redrawer(_Retrying):
    """Draws a message again when what it shows has changed: a card's votes, a draft that passed, the plan."""

    def __init__(self, desk: Desk, *, progress: bool) -> None:
        super().__init__(desk)
        self._progress = progress
        self._spare_at = 0.0

    def due(self) -> float | None:
        stale = self._stale()
        return max(self._not_before, min(map(self._wanted_at, stale))) if stale else None

    def _stale(self) -> list[Sent]:
        sent = self._state.sent.values()
        return [
            s
            for s in sent
            if s.pieces and (s.pieces[0][0].lane == "progress") == self._progress and s.looks != s.current_looks
        ]

    def _wanted_at(self, sent: Sent) -> float:
        if not self._progress or sent.final:
            return 0
        return max(sent.at + PROGRESS_EVERY, 0 if self._desk.driver.idle else self._spare_at)

    async def _attempt(self) -> None:
        desk = self._desk
        if not (sent := min(self._stale(), key=self._wanted_at, default=None)):
            return
        if not self._progress or sent.final or desk.driver.idle:  # a last state is never dropped
            await desk.quota.use(quota.UPDATES)
        elif wait := await desk.quota.spare(quota.UPDATES):
            self._spare_at = time.time() + wait
            return
        looks = sent.current_looks
        pieces = [(drawn := desk.pieces(entry))[min(at, len(drawn) - 1)] for entry, at in sent.pieces]
        await desk.flush()
        for plainness in range(1 if self._progress else PLAINEST + 1):
            message = content(pieces, plainness)
            if len(message["text"].encode()) > UPDATE_TEXT_BYTES:
                break
            try:
                await self._slack.call(
                    "chat.update", channel=sent.channel or desk.thread.channel, ts=sent.ts, **message
                )
                break
            except RefusedError as error:
                if error.code == "message_not_found" and not sent.channel:
                    desk.driver.append(t.PostDeleted(ts=sent.ts))
                if error.code in _GONE:
                    break
        desk.driver.append(t.Redrawn(channel=sent.channel, ts=sent.ts, looks=looks))


class StreamClearer(_Retrying):
    def __init__(self, desk: Desk, stream: Stream) -> None:
        super().__init__(desk)
        self._stream = stream

    def due(self) -> float | None:
        return self._not_before if self._stream.abandoned else None

    async def _attempt(self) -> None:
        await self._stream.clear()


class Status(_Retrying):
    """The sign of life: Slack's agent status, with its stop button, or else a reaction."""

    def __init__(self, desk: Desk, *, known: bool) -> None:
        super().__init__(desk)
        self._shown = ("suspended" if desk.state.live else "active") if known else "processing"
        self._settled = self._shown if known else ""  # the last status that was shown or passed over
        self._greeted = desk.state.run

    def due(self) -> float | None:
        wanted = self._wanted()
        return None if wanted == self._settled else self._not_before

    def _wanted(self) -> str:
        state = self._state
        if state.live and not self._desk.driver.idle:
            return "processing"
        if any(entry.lane == "thread" for entry in state.outbox.values()):
            return self._settled
        return "suspended" if state.live else "active"

    async def _attempt(self) -> None:
        wanted, run = self._wanted(), self._state.run
        # Only `processing` misleads if it stays, so clearing it is retried. It is set on spare quota for that reason.
        clearing = self._shown == "processing" and wanted != "processing"
        tried = run and "status" not in self._slack.missing and (wanted != self._shown or not self._settled)
        if tried and wanted == "processing" and await self._desk.quota.spare(quota.STATUSES):
            tried = False
        try:
            if tried and (wanted != "suspended" or clearing):
                await self._set(wanted)
        except RefusedError as error:
            if error.code in ("feature_disabled", "unknown_method", "missing_scope", "not_agent_app"):
                self._slack.missing.add("status")
        except SlackError as error:
            if clearing:
                raise
            self._shown = self._shown if isinstance(error, ThrottledError) else wanted
        self._settled = wanted
        if run and run is not self._greeted:
            self._greeted = run
            if self._shown != "processing":
                await self._slack.acknowledge(self._desk.thread.channel, requests(run)[0].ts)

    async def _set(self, status: str) -> None:
        thread, run = self._desk.thread, self._state.run
        assert run
        about: Json = {}
        if run.root.id == "r1" and run is not self._greeted:  # Slack takes these when the session is created
            opening = self._state.messages[run.first - 1] if self._state.alerts else requests(run)[0]
            asked, user = opening.content, requester(run)
            title = clip((asked if isinstance(asked, str) else asked[0]["text"]).partition("\n")[0][:600], 100)
            about = {"title": defuse(title) or None, "initiator_user_id": user if is_user(user) else None}
        place = {"channel_id": thread.channel, "thread_ts": thread.ts}
        await self._slack.call("agents.sessions.setStatus", PROGRESS_PATIENCE, **place, status=status, **about)
        self._shown = status
