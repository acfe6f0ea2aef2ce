"""Checking Slack's tokens, for `serve`, `init` and `doctor` alike. A token that fails raises `SetupError`."""

from contextlib import suppress
from typing import NamedTuple

from bot.errors import SetupError
from bot.slack.client import Slack
from bot.slack.errors import RefusedError, SlackError, ThrottledError


class NoAnswerError(SetupError):
    """Slack did not say whether a token works."""

    def __init__(self, variable: str) -> None:
        super().__init__(f"Slack gave no answer about {variable}: check the network and SLACK_API_URL.")


class BotToken(NamedTuple):
    """Whose a bot token is, and what it may do."""

    user_name: str
    team_name: str
    scopes: frozenset[str]  # empty if Slack did not list them


async def check_tokens(slack: Slack, app_token: str) -> None:
    """The checks before serving. They also fill in `slack.me`. `app_token` is empty when Slack reaches us by HTTP."""
    await slack.identify()
    if app_token:
        with suppress(NoAnswerError):  # The sockets keep trying to connect, so only a refusal stops the start.
            await check_app_token(slack, app_token)


async def check_bot_token(slack: Slack) -> BotToken:
    """Check the client's own token, and describe it."""
    await slack.identify()
    try:
        # Slack lists a token's scopes only in a header, which `Slack.call` does not return.
        response = await slack.client.auth_test()
    except Exception as error:  # The same call has just succeeded, so the fault is not the token's.
        raise NoAnswerError("SLACK_BOT_TOKEN") from error
    scopes = response.headers.get("x-oauth-scopes", "").replace(",", " ").split()
    return BotToken(response.get("user", ""), response.get("team", ""), frozenset(scopes))


async def check_app_token(slack: Slack, app_token: str) -> None:
    """Check that the token may open a socket. Slack only hands out an address, and nothing connects to it."""
    try:
        await slack.call("apps.connections.open", token=app_token)
    except (RefusedError, ThrottledError) as error:
        # The client reports a bad token as throttling too, so that posts wait until the token is replaced.
        if error.code == "ratelimited":
            raise NoAnswerError("SLACK_APP_TOKEN") from None
        raise SetupError(
            f"Slack refused SLACK_APP_TOKEN ({error.code}): "
            "copy it again from Basic Information, or create one there with the scope connections:write."
        ) from None
    except SlackError:
        raise NoAnswerError("SLACK_APP_TOKEN") from None
