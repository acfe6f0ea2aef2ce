"""Asking Slack and Claude's provider whether a credential works, for `init` and `doctor`.

Each check returns words that follow its subject's name, such as "works", or raises `SetupError`. The checks of
a provider may also raise `NotCheckedError`.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import TYPE_CHECKING

import aiohttp

from bot.cli.findings import NotCheckedError
from bot.cli.manifest import AGENT_SCOPE, SCOPES
from bot.config.clouds import connect_claude
from bot.config.settings import Settings
from bot.errors import SetupError
from bot.slack import tokens
from bot.slack.client import Slack
from pipelines.models.claude import Claude
from pipelines.models.protocol import ModelError, Request
from pipelines.models.providers import PROVIDERS, provider_of

if TYPE_CHECKING:
    from anthropic import Anthropic

_ANTHROPIC_TIMEOUT_SECONDS = 15
_CLOUD_TIMEOUT_SECONDS = 30


@asynccontextmanager
async def slack_client(settings: Settings) -> AsyncIterator[Slack]:
    async with aiohttp.ClientSession() as session:
        yield Slack(session, settings.slack_bot_token, settings.slack_api_url)


def check_bot_token(settings: Settings) -> str:
    """The token must also have every scope in the manifest, but for the agent view's."""

    async def ask_slack() -> tokens.BotToken:
        async with slack_client(settings) as slack:
            return await tokens.check_bot_token(slack)

    Settings(slack_bot_token=settings.slack_bot_token).require_token_kinds()
    token = asyncio.run(ask_slack())
    missing = sorted(set(SCOPES) - {AGENT_SCOPE} - token.scopes)
    if token.scopes and missing:
        raise SetupError(
            f"SLACK_BOT_TOKEN lacks {', '.join(missing)}: "
            "paste the output of `touchline manifest` into the app's App Manifest page and reinstall it."
        )
    return f"works, as @{token.user_name} in {token.team_name}"


def check_app_token(settings: Settings) -> str:
    async def ask_slack() -> None:
        async with slack_client(settings) as slack:
            await tokens.check_app_token(slack, settings.slack_app_token)

    Settings(slack_app_token=settings.slack_app_token).require_token_kinds()
    asyncio.run(ask_slack())
    return "works"


def check_anthropic_key(settings: Settings) -> str:
    """The key is tried by listing the models, which costs nothing."""
    with _anthropic_client(settings, action="listing the models") as client:
        client.models.with_raw_response.list(limit=1)
    return "works"


def check_model(settings: Settings, model: str) -> str:
    import anthropic

    with _anthropic_client(settings, action="asking for the model") as client:
        try:
            lifecycle = client.models.retrieve(model).lifecycle
        except anthropic.NotFoundError as error:
            is_from_anthropic = "not_found_error" in str(error.body)  # A gateway's own 404 says nothing of the model.
            if not is_from_anthropic:
                raise
            raise SetupError(f"Anthropic offers this key no model {model}: mend the agent's `model`.") from None
    if lifecycle == "retired":
        raise SetupError(f"{model} is retired: give the agent a current `model`.")
    if lifecycle == "deprecated":
        return "is available, but deprecated"
    return "is available"


def check_cloud(provider: str) -> str:
    """Whether the cloud's packages, variables and credentials are there. Only `check_cloud_model` tries them."""

    async def connect() -> None:
        client = await connect_claude(provider, Settings())
        await client.close()

    asyncio.run(connect())
    return "has its variables and credentials"


def check_cloud_model(provider: str, model: str) -> str:
    """No cloud has Anthropic's list of models, so the model is asked for a reply of a few tokens."""
    import anthropic

    title = PROVIDERS[provider].title
    request = Request("", [], [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}], max_tokens=16)

    async def ask() -> str:
        client = await connect_claude(provider, Settings())
        async with client, asyncio.timeout(_CLOUD_TIMEOUT_SECONDS):
            await Claude(model, client=client).respond(request, lambda _: None)
        return provider_of(client).model_id(model)

    try:
        return f"answers on {title}, as {asyncio.run(ask())}"
    except TimeoutError:
        raise NotCheckedError(f"{title} gave no reply in {_CLOUD_TIMEOUT_SECONDS} s") from None
    except ModelError as error:
        if isinstance(error.__cause__, anthropic.APIConnectionError):
            raise SetupError(f"{title} gave no answer: check the network, the region and any base URL.") from None
        if error.wait:
            raise NotCheckedError(str(error).rstrip(".")) from None
        raise SetupError(str(error)) from None


@contextmanager
def _anthropic_client(settings: Settings, action: str) -> Iterator["Anthropic"]:
    """A client whose failures are turned into messages for the operator."""
    import anthropic  # It is slow to load, and `doctor --offline` does not need it.

    try:
        with anthropic.Anthropic(
            api_key=settings.anthropic_api_key,
            base_url=settings.anthropic_base_url or "https://api.anthropic.com",
            max_retries=0,
            timeout=_ANTHROPIC_TIMEOUT_SECONDS,
        ) as client:
            yield client
    except anthropic.APIConnectionError:
        raise SetupError("Anthropic gave no answer about the key: check the network and ANTHROPIC_BASE_URL.") from None
    except (anthropic.AuthenticationError, anthropic.PermissionDeniedError):
        raise SetupError("Anthropic refused ANTHROPIC_API_KEY: copy it again from the Claude Console.") from None
    except anthropic.APIStatusError as error:  # A gateway may serve messages and nothing else.
        raise NotCheckedError(f"{action} gave HTTP {error.status_code}") from None
