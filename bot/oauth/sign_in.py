"""The sign-in to one MCP server, which all replicas share.

The SDK sends a request again only if the server answered it with 401, or with 403 for a missing scope. Both say that
the request was not carried out, so a refresh cannot make a write run twice.
"""

import asyncio
import ipaddress
import json
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing, suppress
from urllib.parse import urlsplit

import httpx2
from cachetools import LRUCache
from mcp.client.oauth import (
    AuthContext,
    AuthorizationRequiredError,
    OAuthApp,
    OAuthError,
    OAuthUnavailableError,
    RegisteredClient,
    ServerSettings,
    StoredTokens,
    StoreKey,
    Tokens,
    UserAuth,
)

from bot.config.schema import McpTable
from bot.oauth.store import TokenStore, WrongKeyError
from bot.storage.database import OUTAGE, Database
from pipelines.tools.mcp_http import CredentialError
from pipelines.tools.results import Secrets
from pipelines.tools.template import expand

WATCH_SECONDS = 1.0
_USER = "touchline"  # the SDK keeps tokens by user, and the bot is the only one. It is part of the stored format
_MASKED_VALUES = 24  # the secrets of the last eight refreshes or more


class SignIn(httpx2.Auth):
    """Authorises the requests to one MCP server. It refuses them all until `attach` has said where the tokens are."""

    def __init__(self, name: str, table: McpTable, variables: Mapping[str, str]) -> None:
        self.name = name
        self.url = expand(table.url or "", variables)
        if not self.url.startswith("https://") and not is_loopback(self.url):
            raise ValueError("its url must start with https://, since its tokens would be sent in the clear.")
        self.scopes = table.scopes
        self.client_id = expand(table.client_id or "", variables)
        self._client_secret = expand(table.client_secret or "", variables)
        self.problem: str | None = None  # what a person must mend before the server can be used, and how
        self.secrets = Secrets([self._client_secret])
        self._masked: LRUCache[str, None] = LRUCache(_MASKED_VALUES)
        self._auth: UserAuth | None = None

    def attach(self, database: Database, secret_key: str) -> None:
        self.store = TokenStore(database, self.name, secret_key, on_tokens=self._mask)
        self._auth = self.auth_with(None)

    def auth_with(self, settings: ServerSettings | None) -> UserAuth:
        """The SDK's view of this sign-in. Without `settings`, it has those that suit the stored tokens."""
        lookup = {self.url: settings} if settings else self._settings_for_stored_tokens
        return OAuthApp("Touchline", store=self.store, server_settings=lookup).auth(self.url, user_id=_USER)

    def registered_client(self, issuer: str) -> RegisteredClient:
        """The client that the config names. The SDK sends its secret only to `issuer`, and does not store it."""
        return RegisteredClient(issuer=issuer, client_id=self.client_id, client_secret=self._client_secret or None)

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        if not self._auth:
            self.problem = "the sandbox has no sign-ins. Try it with `touchline serve`"
            raise CredentialError(self.problem, request=request)
        try:
            async with aclosing(self._auth.async_auth_flow(request)) as flow:
                attempt = await anext(flow)
                if "Authorization" not in attempt.headers:  # with no tokens stored, the SDK would go on without one
                    raise AuthorizationRequiredError(reason="no_tokens")
                while True:
                    response = yield attempt
                    attempt = await flow.asend(response)
        except StopAsyncIteration:
            self.problem = None
        except OAuthError as error:
            explanation = self.secrets.mask(self._explain(error))
            if _needs_a_person(error, request):
                self.problem = explanation
            raise CredentialError(explanation, request=request) from None

    async def watch_for_login(self, on_change: Callable[[], None]) -> None:
        """While there is a problem, report each change to the stored tokens. This asks nothing of the MCP server."""
        seen = None
        while self._auth:
            await asyncio.sleep(WATCH_SECONDS)
            if not self.problem:
                continue
            with suppress(*OUTAGE):
                stored = await self.store.encrypted()
                if stored != seen:
                    seen = stored
                    on_change()

    async def _settings_for_stored_tokens(self, context: AuthContext) -> ServerSettings | None:
        """A registered client stays with the issuer at which a person signed in, whatever the server says later."""
        if not self.client_id:
            return None
        value = await self.store.get(StoreKey(kind="tokens", context=context))
        tokens = StoredTokens.model_validate_json(value).tokens if value else None
        if not tokens:
            return None
        return ServerSettings(client=self.registered_client(tokens.authorization_server.issuer))

    def _mask(self, tokens: Tokens) -> None:
        """Replaced tokens stay masked for a while, since a call that began with one may still echo it."""
        client_secret = tokens.client.client_secret if tokens.client else None
        found = [tokens.access_token, tokens.refresh_token, tokens.extra.get("id_token"), client_secret]
        values = [value for value in found if isinstance(value, str)]
        has_new_value = any(value not in self._masked for value in values)
        self._masked.update(dict.fromkeys(values))
        if has_new_value:
            self.secrets.replace([self._client_secret, *self._masked])

    def _explain(self, error: OAuthError) -> str:
        login = f"`touchline login {self.name}`"
        if isinstance(error, WrongKeyError):
            return f"its sign-in was stored with another TOUCHLINE_SECRET_KEY. Restore that key, or run {login}"
        if isinstance(error, OAuthUnavailableError):
            return f"its sign-in cannot be read or refreshed just now ({error}). It will be tried again"
        if error.reason == "no_tokens":
            return f"nobody has signed in to it. Run {login}"
        if _lacks_scope(error):
            challenge = error.challenge if isinstance(error, AuthorizationRequiredError) else None
            wanted = " ".join(challenge.scopes) if challenge else ""
            scope = f"the scope {wanted}" if wanted else "a scope"
            return f"its sign-in lacks {scope}. Add that to mcp.{self.name}.scopes, and run {login}"
        if error.reason == "client_rejected" and self.client_id:
            return f"its client was refused. Check client_id and client_secret, or run {login}"
        return f"its sign-in has lapsed. Run {login}"


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _lacks_scope(error: OAuthError) -> bool:
    return "insufficient_scope" in (error.reason, error.error_code)


def _needs_a_person(error: OAuthError, request: httpx2.Request) -> bool:
    """Whether the whole server is out of use until someone acts. A tool that lacks a scope leaves the rest usable."""
    if isinstance(error, OAuthUnavailableError) or error.reason == "interrupted":
        return False
    is_tool_call = json.loads(request.content or b"{}").get("method") == "tools/call"
    return not (is_tool_call and _lacks_scope(error))
