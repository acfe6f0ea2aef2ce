"""The Bolt app. Each listener stores its input and returns, and only then is Slack told that it arrived."""

import logging
import re
from collections.abc import Awaitable, Callable

from slack_bolt.async_app import AsyncApp
from slack_bolt.authorization import AuthorizeResult
from slack_bolt.response import BoltResponse

from bot import observe
from bot.intake.events import EventListener
from bot.intake.interactions import InteractionListener
from bot.slack.client import Slack
from bot.slack.installation import is_for_us
from pipelines.tools.base import Json


def bolt_app(slack: Slack, signing_secret: str, events: EventListener, interactions: InteractionListener) -> AsyncApp:
    me = slack.me
    authorization = AuthorizeResult(
        enterprise_id=me.enterprise or None,
        team_id=me.team,
        bot_user_id=me.user,
        bot_id=me.bot,
        bot_token=slack.client.token,
    )

    async def authorize() -> AuthorizeResult:  # Bolt's own would acknowledge and drop an event if Slack failed it
        return authorization

    async def drop_if_not_ours(body: Json, next_: Callable[[], Awaitable[BoltResponse]]) -> BoltResponse:
        if is_for_us(body, me):
            return await next_()
        observe.logger.warning("dropped a payload for another workspace: this server serves only its token's")
        return BoltResponse(status=200, body="")

    logger = logging.getLogger("slack_bolt")
    logger.setLevel(logging.ERROR)  # it warns that `authorize` overrides the token
    app = AsyncApp(
        name="touchline",
        logger=logger,
        client=slack.client,
        authorize=authorize,
        signing_secret=signing_secret or "unused",
        process_before_response=True,
        ignoring_self_events_enabled=False,  # or it would hide the deletion of a card
        attaching_conversation_kwargs_enabled=False,
    )
    app.use(drop_if_not_ours)
    anything = re.compile("")
    app.event(anything)(events.on_event)
    app.action(anything)(interactions.on_action)
    app.view(anything)(interactions.on_submission)
    return app
