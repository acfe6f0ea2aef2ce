"""Bolt's listeners. Each stores its input and returns, and only then is Slack told that it arrived."""

import asyncio
import logging
import re
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from slack_bolt.async_app import AsyncApp
from slack_bolt.authorization import AuthorizeResult

from bot import observe
from bot.intake import alerts, greeting, home
from bot.runtime.pool import Workers
from bot.services import Services
from bot.slack.client import RefusedError, SlackError
from bot.storage.cache import catch_up
from bot.storage.database import OUTAGE
from bot.thread import parse
from bot.thread.entries import Card
from bot.thread.inputs import Deletion, Input, Message, Place, Stop, ThreadId
from bot.views import modals
from bot.views.edits import edited_arguments
from bot.views.home import DELETE
from pipelines.tools.base import Json

REMEMBERED = 512  # inputs, so that a mention's second event costs nothing
MAX_HELD = 1000  # stops; past that, reading the thread before its next write still finds them
HOLD_FOR = 86400  # seconds
TELL_FOR = 3600  # seconds for which a refusal is tried, through Slack's rate limits
HELD = "I cannot reach my storage just now. The run will stop as soon as I can, and no new action will start."
SETTLED = "That card is already settled."
_REFUSALS = {
    "full": "Too much is waiting in this thread. Please give me a moment, then try again.",
    "aside": "This thread was set aside after repeated crashes. Please start a new one.",
}


class Intake:
    def __init__(self, services: Services, workers: Workers) -> None:
        self._services, self._workers, self._slack = services, workers, services.slack
        self._submitted: dict[tuple[ThreadId, str], asyncio.Task[None]] = {}
        self._minute, self._asks = 0, Counter[str]()
        self._held: set[str] = set()  # the ids of stops that could not be stored yet
        self._telling: set[tuple[str, str, str | None, str]] = set()

    def bolt(self, signing_secret: str) -> AsyncApp:
        me, client = self._slack.me, self._slack.client
        ids = {"enterprise_id": me.enterprise or None, "team_id": me.team, "bot_user_id": me.user, "bot_id": me.bot}
        authorization = AuthorizeResult(**ids, bot_token=client.token)

        async def authorize() -> AuthorizeResult:  # Bolt's own would acknowledge and drop an event if Slack failed it
            return authorization

        logger = logging.getLogger("slack_bolt")
        logger.setLevel(logging.ERROR)  # it warns that `authorize` overrides the token
        app = AsyncApp(
            name="touchline",
            logger=logger,
            client=client,
            authorize=authorize,
            signing_secret=signing_secret or "unused",
            process_before_response=True,
            ignoring_self_events_enabled=False,  # or it would hide the deletion of a card
            attaching_conversation_kwargs_enabled=False,
        )
        anything = re.compile("")
        app.event(anything)(self.on_event)
        app.action(anything)(self.on_action)
        app.view(anything)(self.on_submission)
        return app

    async def on_event(self, body: Json) -> None:
        try:
            await self._on_event(body)
        except BaseException:  # Slack may send it again, but perhaps only after a minute
            self._services.replica.note_gap()
            raise

    async def _on_event(self, body: Json) -> None:
        event, me, shared = body["event"], self._slack.me, bool(body.get("is_ext_shared_channel"))
        match event["type"]:
            case "message" if event.get("subtype") == "message_deleted":
                if deleted := parse.parse_deletion(event, me):
                    await self._on_deletion(event["channel"], *deleted)
            case "message" | "app_mention":
                if alert := parse.parse_alert(event, me, self._services.config, shared=shared):
                    await self._submit(await alerts.thread_for(self._services, event["channel"], alert), alert)
                elif parsed := parse.parse_event(event, me, shared=shared):
                    await self._holding_stops(parsed[1], partial(self._on_message, *parsed))
            case "reaction_added":
                if stop := parse.parse_reaction(event):
                    await self._holding_stops(stop, partial(self._on_reaction, event["item"]["channel"], stop))
            case "agent_session_stopped":
                if stopped := parse.parse_session_stop(event, me):
                    await self._holding_stops(stopped[1], partial(self._submit_if_known, *stopped))
            case "app_uninstalled" | "tokens_revoked":
                observe.logger.error("Slack has ended a token: install the app again", reason=event["type"])
            case "app_home_opened" if event.get("tab") == "home":
                self._services.spawn(home.publish(self._services, event["user"]))
            case "member_joined_channel" if event["user"] == me.user:
                self._services.spawn(greeting.greet(self._services, event["channel"]))

    async def on_action(self, ack: Any, body: Json) -> None:
        if body["actions"][0].get("action_id") == DELETE:
            self._services.spawn(home.delete(self._services, body["user"]["id"], body["actions"][0]["value"]))
        elif action := parse.parse_action(body):
            if action.verb in ("edit", "reason"):
                await self._open_modal(action, body["trigger_id"])
            else:
                await self._on_click(action)
        await ack()

    async def on_submission(self, ack: Any, body: Json) -> None:
        if submitted := parse.parse_submission(body):
            thread, click, texts = submitted
            if click.verb == "edit" and (card := await self._open_card(thread, click.card)) and card.call:
                click.arguments, errors = edited_arguments(card, texts, self._services.registry.tool(card.call.name))
                if errors:
                    await ack(response_action="errors", errors=errors)
                    return
            await self._submit(thread, click)
        await ack()

    async def _on_click(self, action: parse.Action) -> None:
        given = parse.action_input(action)
        try:
            await self._holding_stops(given, partial(self._submit, action.thread, given))
        except OUTAGE:
            if given.id not in self._held:
                raise
            self._tell(action.user, action.place, HELD)

    async def _holding_stops(self, given: Input, store: Callable[[], Awaitable[None]]) -> None:
        """Store an input. If it is a stop and that fails, go on trying in the background, and raise all the same."""

        async def retry() -> None:
            deadline = time.monotonic() + HOLD_FOR
            while time.monotonic() < deadline:
                await asyncio.sleep(0.25)
                with suppress(*OUTAGE, SlackError):
                    await store()
                    break
            self._held.discard(given.id)

        try:
            await store()
        except (*OUTAGE, SlackError):
            if isinstance(given, Stop) and given.id not in self._held and len(self._held) < MAX_HELD:
                self._held.add(given.id)
                self._services.spawn(retry())
            raise

    async def _on_deletion(self, channel: str, root: str, deletion: Deletion) -> None:
        if found := root or await self._services.catalog.root_of(channel, deletion.ts):
            await self._submit_if_known(ThreadId(self._slack.me.team, channel, found), deletion)

    async def _on_message(self, thread: ThreadId, given: Message | Stop) -> None:
        addressed = given.direct if isinstance(given, Message) else given.place
        await (self._submit if addressed else self._submit_if_known)(thread, given)

    async def _on_reaction(self, channel: str, stop: Stop) -> None:
        team = self._slack.me.team
        if await self._services.store.knows(thread := ThreadId(team, channel, stop.target)):
            await self._submit(thread, stop.model_copy(update={"target": ""}))
        elif root := await self._root_of(channel, stop.target):
            await self._submit_if_known(ThreadId(team, channel, root), stop)

    async def _root_of(self, channel: str, ts: str) -> str | None:
        """The index lacks a file, and a message that is a moment old. If Slack fails to say, it retries the event."""
        if root := await self._services.catalog.root_of(channel, ts):
            return root
        with suppress(RefusedError):
            found = await self._slack.call("conversations.replies", 2, channel=channel, ts=ts, limit=1)
            return next((str(each["thread_ts"]) for each in found["messages"] if "thread_ts" in each), None)
        return None

    async def _submit_if_known(self, thread: ThreadId, given: Input) -> None:
        if await self._services.store.knows(thread):
            await self._submit(thread, given)

    async def _submit(self, thread: ThreadId, given: Input) -> None:
        key = thread, given.id
        task = self._submitted.get(key)
        if not task or (task.done() and (task.cancelled() or task.exception())):
            task = self._submitted[key] = asyncio.create_task(self._store(thread, given))
            if len(self._submitted) > REMEMBERED:
                del self._submitted[next(iter(self._submitted))]
        await asyncio.shield(task)

    async def _store(self, thread: ThreadId, given: Input) -> None:
        user, place = getattr(given, "user", ""), getattr(given, "place", None)
        if isinstance(given, Message) and given.user:
            place = parse.place_of(thread, given.ts)
            if self._floods(given.user):
                limit = self._services.config.limits.asks_per_minute
                self._tell(given.user, place, f"You have sent me over {limit} messages in a minute. Please slow down.")
                return
        receipt = await self._workers.submit(thread, given)
        if receipt.status == "aside" and isinstance(given, Message) and not given.direct:
            return  # people may go on talking in such a thread
        if receipt.status in _REFUSALS:
            self._tell(user, place, _REFUSALS[receipt.status])

    def _floods(self, user: str) -> bool:
        if (minute := int(time.monotonic() // 60)) != self._minute:
            self._minute, self._asks = minute, Counter()
        self._asks[user] += 1
        return self._asks[user] > self._services.config.limits.asks_per_minute

    async def _open_card(self, thread: ThreadId, key: str) -> Card | None:
        cache = self._services.cache
        folded = await catch_up(self._services.store, thread, cache.take(thread))
        cache.keep(thread, folded)
        return folded.state.cards.get(key)

    async def _open_modal(self, action: parse.Action, trigger_id: str) -> None:
        """Anyone who can see the card may open it. Policy decides when it is submitted."""
        if not (card := await self._open_card(action.thread, action.card)):
            self._tell(action.user, action.place, SETTLED)
            return
        view = (modals.edit_modal if action.verb == "edit" else modals.reason_modal)(card, action.metadata)
        try:
            await self._slack.call("views.open", 2, trigger_id=trigger_id, view=view)
        except SlackError:
            self._tell(action.user, action.place, "Slack did not open the dialog. Please try again.")

    def _tell(self, user: str, place: Place | None, text: str) -> None:
        """Say it privately, unless the same words are still on their way to the same place."""
        if not place or (key := (user, place.channel, place.thread_ts, text)) in self._telling:
            return
        self._telling.add(key)
        telling = self._services.spawn(self._slack.tell(*key, patience=TELL_FOR))
        telling.add_done_callback(lambda _: self._telling.discard(key))
