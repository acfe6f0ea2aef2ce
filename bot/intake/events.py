"""Listens to Slack's events: finds the thread that each belongs to, and submits it as an input."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from bot import observe
from bot.config.schema import Config
from bot.intake import alerts
from bot.intake.greeting import greet
from bot.intake.home import AppHome
from bot.intake.submitter import Submitter
from bot.runtime.tasks import BackgroundTasks
from bot.slack.client import Slack
from bot.slack.errors import RefusedError
from bot.storage.catalog import Catalog
from bot.storage.database import Database
from bot.storage.replicas import Replica
from bot.storage.threads import ThreadStore
from bot.thread import parse
from bot.thread.inputs import Message, Stop, ThreadId
from pipelines.tools.base import Json


@dataclass(kw_only=True, frozen=True)
class EventListener:
    """If a method here raises, the event is not acknowledged, and Slack sends it again."""

    config: Config
    slack: Slack
    database: Database
    store: ThreadStore
    catalog: Catalog
    replica: Replica
    submitter: Submitter
    home: AppHome
    tasks: BackgroundTasks

    async def on_event(self, body: Json) -> None:
        try:
            await self._dispatch(body["event"], shared=bool(body.get("is_ext_shared_channel")))
        except BaseException:  # Slack may send it again, but perhaps only after a minute
            self.replica.note_gap()
            raise

    async def _dispatch(self, event: Json, *, shared: bool) -> None:
        match event["type"]:
            case "message" if event.get("subtype") == "message_deleted":
                await self._on_deletion(event)
            case "message" | "app_mention":
                await self._on_message(event, shared=shared)
            case "reaction_added":
                if stop := parse.parse_reaction(event):
                    await self.submitter.hold_if_stop(stop, partial(self._on_reaction, event["item"]["channel"], stop))
            case "agent_session_stopped":
                if stopped := parse.parse_session_stop(event, self.slack.me):
                    thread, stop = stopped
                    await self.submitter.hold_if_stop(stop, partial(self.submitter.submit_if_known, thread, stop))
            case "app_uninstalled" | "tokens_revoked":
                observe.logger.error("Slack has ended a token: install the app again", reason=event["type"])
            case "app_home_opened" if event.get("tab") == "home":
                self.tasks.spawn(self.home.publish(event["user"]))
            case "member_joined_channel" if event["user"] == self.slack.me.user:
                self.tasks.spawn(greet(self.config, self.slack, self.database, event["channel"]))

    async def _on_message(self, event: Json, *, shared: bool) -> None:
        me = self.slack.me
        if alert := parse.parse_alert(event, me, self.config, shared=shared):
            channel = event["channel"]
            ts = await alerts.thread_ts_for(self.database, channel, alert, self.config.triggers[alert.name].group_for)
            await self.submitter.submit(self._thread(channel, ts), alert)
        elif parsed := parse.parse_event(event, me, shared=shared):
            thread, given = parsed
            is_addressed = given.direct if isinstance(given, Message) else given.place is not None
            submit = self.submitter.submit if is_addressed else self.submitter.submit_if_known
            await self.submitter.hold_if_stop(given, partial(submit, thread, given))

    async def _on_deletion(self, event: Json) -> None:
        parsed = parse.parse_deletion(event, self.slack.me)
        if not parsed:
            return
        thread_ts, deletion = parsed
        if root := thread_ts or await self.catalog.root_of(event["channel"], deletion.ts):
            await self.submitter.submit_if_known(self._thread(event["channel"], root), deletion)

    async def _on_reaction(self, channel: str, stop: Stop) -> None:
        """A reaction's event names only its message, which is either a thread's first or a reply in some thread."""
        thread = self._thread(channel, stop.target)
        if await self.store.knows(thread):
            await self.submitter.submit(thread, stop.model_copy(update={"target": ""}))
        elif root := await self._root_of(channel, stop.target):
            await self.submitter.submit_if_known(self._thread(channel, root), stop)

    async def _root_of(self, channel: str, ts: str) -> str | None:
        """The catalog lacks files, and messages that are a moment old, so Slack is asked about those."""
        if root := await self.catalog.root_of(channel, ts):
            return root
        with suppress(RefusedError):
            found = await self.slack.call("conversations.replies", 2, channel=channel, ts=ts, limit=1)
            return next((str(each["thread_ts"]) for each in found["messages"] if "thread_ts" in each), None)
        return None

    def _thread(self, channel: str, ts: str) -> ThreadId:
        return ThreadId(self.slack.me.team, channel, ts)
