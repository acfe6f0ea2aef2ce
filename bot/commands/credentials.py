"""Asking Slack and Anthropic whether a credential works. Each check says what it found, or raises `SetupError`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import httpx2

from bot.commands.findings import NOT_CHECKED
from bot.commands.manifest import SCOPES
from bot.config.settings import Settings
from bot.errors import SetupError

if TYPE_CHECKING:
    from anthropic.resources import Models

_TIMEOUT = 15


def check_bot_token(settings: Settings) -> str:
    answer, granted = _ask_slack(settings, "auth.test", "SLACK_BOT_TOKEN", settings.slack_bot_token)
    if granted and (missing := set(SCOPES) - set(granted.replace(",", " ").split())):
        raise SetupError(
            f"SLACK_BOT_TOKEN lacks {', '.join(sorted(missing))}: "
            "paste the output of `touchline manifest` into the app's App Manifest page and reinstall it."
        )
    return f"works, as @{answer.get('user')} in {answer.get('team')}"


def check_app_token(settings: Settings) -> str:
    _ask_slack(settings, "apps.connections.open", "SLACK_APP_TOKEN", settings.slack_app_token)
    return "works"


def _ask_slack(settings: Settings, method: str, variable: str, token: str) -> tuple[dict[str, Any], str]:
    """Slack's answer, and the token's scopes."""
    settings.require_token_kinds()
    try:
        headers = {"Authorization": f"Bearer {token}"}
        response = httpx2.post(settings.slack_api_url + method, headers=headers, timeout=_TIMEOUT)
        answer = response.raise_for_status().json()
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError):
        raise SetupError(f"Slack gave no answer about {variable}: check the network and SLACK_API_URL.") from None
    if not answer.get("ok"):
        fix = f"give it {answer['needed']}" if answer.get("needed") else "copy it again from the app's page"
        raise SetupError(f"Slack refused {variable} ({answer.get('error')}): {fix}.")
    return answer, response.headers.get("x-oauth-scopes", "")


def check_anthropic_key(settings: Settings) -> str:
    """Lists the models, which costs nothing."""

    def ask(models: "Models") -> str:
        models.with_raw_response.list(limit=1)
        return "works"

    return _ask_anthropic(settings, "listing the models", ask)


def check_model(settings: Settings, model: str) -> str:
    import anthropic

    def ask(models: "Models") -> str:
        try:
            lifecycle = models.retrieve(model).lifecycle
        except anthropic.NotFoundError as error:
            if "not_found_error" not in str(error.body):  # a gateway's answer, and not Anthropic's
                raise
            raise SetupError(f"Anthropic offers this key no model {model}: mend the agent's `model`.") from None
        if lifecycle == "retired":
            raise SetupError(f"{model} is retired: give the agent a current `model`.")
        return "is available, but deprecated" if lifecycle == "deprecated" else "is available"

    return _ask_anthropic(settings, "asking for the model", ask)


def _ask_anthropic(settings: Settings, doing: str, ask: Callable[["Models"], str]) -> str:
    import anthropic

    key, url = settings.anthropic_api_key, settings.anthropic_base_url or "https://api.anthropic.com"
    try:
        with anthropic.Anthropic(api_key=key, base_url=url, max_retries=0, timeout=_TIMEOUT) as client:
            return ask(client.models)
    except anthropic.APIConnectionError:
        raise SetupError("Anthropic gave no answer about the key: check the network and ANTHROPIC_BASE_URL.") from None
    except (anthropic.AuthenticationError, anthropic.PermissionDeniedError):
        raise SetupError("Anthropic refused ANTHROPIC_API_KEY: copy it again from the Claude Console.") from None
    except anthropic.APIStatusError as error:  # a gateway may serve messages and nothing else
        return f"{NOT_CHECKED}, since {doing} gave HTTP {error.status_code}"
