"""Listens to Slack's events: finds the thread that each belongs to, and submits it as an input."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from bot import observe
from bot.config.schema import Config
from bot.intake.greeting import greet
from bot.intake.home import AppHome
from bot.intake.main_box import MainBox
from bot.intake.submitter import Submitter
from bot.runtime.tasks import BackgroundTasks
from bot.slack.client import Slack
from bot.slack.errors import RefusedError
from bot.storage.catalog import Catalog
from bot.storage.database import Database
from bot.storage.replicas import Replica
from bot.storage.routes import Routes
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
    routes: Routes
    replica: Replica
    main_box: MainBox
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
            case "message" if parse.is_deletion(event):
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
            group_for = self.config.triggers[alert.name].group_for
            ts = await self.routes.choose_for_alert(channel, alert.ts, alert.name, group_for)
            await self.submitter.submit(self._thread(channel, ts), alert)
        elif parsed := parse.parse_event(event, me, shared=shared):
            thread, given = parsed
            is_change = event.get("subtype") == "message_changed"
            await self.submitter.hold_if_stop(given, partial(self._submit_message, thread, given, is_change=is_change))

    async def _submit_message(self, thread: ThreadId, given: Message | Stop, *, is_change: bool) -> None:
        is_top_level = given.ts == thread.ts
        if is_top_level and thread.is_direct and not is_change:
            await self.main_box.submit(thread, given)
            return
        if is_top_level and is_change:
            thread = await self._routed(thread.channel, given.ts)
        is_addressed = given.direct if isinstance(given, Message) else given.place is not None
        await (self.submitter.submit if is_addressed else self.submitter.submit_if_known)(thread, given)

    async def _on_deletion(self, event: Json) -> None:
        parsed = parse.parse_deletion(event)
        if not parsed:
            return
        thread_ts, deletion = parsed
        channel = event["channel"]
        root = thread_ts or await self.catalog.root_of(channel, deletion.ts) or deletion.ts
        if parse.may_overtake_request(event, self.slack.me):
            await self.submitter.submit(self._thread(channel, root), deletion)
        threads = {self._thread(channel, root)}
        if root == deletion.ts:
            threads.add(await self._routed(channel, deletion.ts))
            for name, trigger in self.config.triggers.items():
                if trigger.channel == channel:
                    await self.routes.end_group(channel, deletion.ts, name)
        is_ours = self.slack.me.wrote(event.get("previous_message") or {})
        if self._thread(channel, root).is_direct and not is_ours:  # later threads there were told it as context
            threads.update(await self.catalog.direct_threads(channel, since=float(deletion.ts)))
        await asyncio.gather(*(self.submitter.submit_if_known(thread, deletion) for thread in threads))

    async def _routed(self, channel: str, ts: str) -> ThreadId:
        """The thread that a top-level message was taken into."""
        return self._thread(channel, await self.routes.find(channel, ts) or ts)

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
