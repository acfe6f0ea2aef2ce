"""Listens to clicks and dialogs. Nothing is decided here: each becomes an input, and policy decides."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from bot.intake.home import AppHome
from bot.intake.submitter import Submitter
from bot.runtime.tasks import BackgroundTasks
from bot.slack.client import Slack
from bot.slack.errors import SlackError
from bot.storage.cache import StateCache
from bot.storage.database import OUTAGE
from bot.storage.threads import ThreadStore
from bot.thread.cards import Card, CardPost
from bot.thread.inputs import ThreadId
from bot.views import modals
from bot.views.controls import Action, parse_action, parse_submission
from bot.views.edits import edited_arguments
from bot.views.home import DELETE
from pipelines.tools.base import Json, Tool

HELD = "I cannot reach my storage just now. The run will stop as soon as I can, and no new action will start."
SETTLED = "That card is already settled."


@dataclass(kw_only=True, frozen=True)
class InteractionListener:
    """If a method here raises before it calls `ack`, Slack shows the person an error, and they can try again."""

    slack: Slack
    store: ThreadStore
    cache: StateCache
    tool: Callable[[str], Tool | None]
    submitter: Submitter
    home: AppHome
    tasks: BackgroundTasks

    async def on_action(self, ack: Any, body: Json) -> None:
        pressed = body["actions"][0]
        if pressed.get("action_id") == DELETE:
            self.tasks.spawn(self.home.delete(body["user"]["id"], pressed["value"]))
        elif (action := parse_action(body)) and action.thread.team == self.slack.me.team:
            if action.opens_dialog:
                await self._open_dialog(action, body["trigger_id"])
            else:
                await self._submit_click(action)
        await ack()

    async def on_submission(self, ack: Any, body: Json) -> None:
        if submission := parse_submission(body):
            thread, click, texts = submission
            card = await self._find_open_post(thread, click.card) if click.verb == "edit" else None
            if isinstance(card, Card) and card.call:
                click.arguments, errors = edited_arguments(card, texts, self.tool(card.call.name))
                if errors:
                    await ack(response_action="errors", errors=errors)
                    return
            await self.submitter.submit(thread, click)
        await ack()

    async def _submit_click(self, action: Action) -> None:
        given = action.as_input()
        try:
            await self.submitter.hold_if_stop(given, partial(self.submitter.submit, action.thread, given))
        except OUTAGE:
            if not self.submitter.is_held(given):
                raise
            self.submitter.tell(action.user, action.place, HELD)

    async def _open_dialog(self, action: Action, trigger_id: str) -> None:
        """Anyone who can see the card may open it. Policy decides when it is submitted."""
        post = await self._find_open_post(action.thread, action.card)
        view = modals.modal_for(post, action.verb, action.dialog_metadata) if post else None
        if not view:
            self.submitter.tell(action.user, action.place, SETTLED)
            return
        try:
            await self.slack.call("views.open", 2, trigger_id=trigger_id, view=view)
        except SlackError:
            self.submitter.tell(action.user, action.place, "Slack did not open the dialog. Please try again.")

    async def _find_open_post(self, thread: ThreadId, key: str) -> CardPost | None:
        state = await self.cache.read(self.store, thread)
        post = state.cards.post(key)
        return post if post and post.is_open else None
