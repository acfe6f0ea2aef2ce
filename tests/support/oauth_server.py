"""A hosted MCP server with its own authorisation server, both from the `mcp` package, on loopback."""

import asyncio
import json
import secrets
import socket
import time
from contextlib import contextmanager

import httpx2
import uvicorn
from mcp.client.oauth import AuthContext, ServerSettings, StoreKey
from mcp.server import MCPServer
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from starlette.responses import Response

from bot.config.schema import McpTable
from bot.oauth.sign_in import SignIn
from tests.support.waiting import eventually

KEY = "0123456789abcdef" * 4
SCOPES = ["read", "write"]


class Provider:
    """Signs in whoever asks. Each refresh token works once, unless `allows_reuse` is set."""

    def __init__(self):
        self.clients = {}
        self.codes = {}
        self.access = {}
        self.refresh = {}
        self.issued = []  # every token ever
        self.refreshes = 0
        self.refused_refreshes = 0
        self.lifetime = 3600
        self.allows_reuse = False
        self.denies = False
        self.hold = None  # where a refresh waits, once its tokens are issued

    def add_client(self, client_id, secret, redirect_uri):
        self.clients[client_id] = OAuthClientInformationFull(
            client_id=client_id,
            client_secret=secret,
            redirect_uris=[redirect_uri],
            scope=" ".join(SCOPES),
            token_endpoint_auth_method="client_secret_post",
        )

    def expire_access(self):
        self.access.clear()

    def revoke_all(self):
        self.access.clear()
        self.refresh.clear()

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        if self.denies:
            return construct_redirect_uri(str(params.redirect_uri), error="access_denied", state=params.state)
        code = secrets.token_hex(16)
        fields = params.model_dump(exclude={"state"}) | {"scopes": params.scopes or []}
        self.codes[code] = AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=time.time() + 300, **fields
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client, authorization_code):
        return self._issue(client, authorization_code.scopes)

    async def load_refresh_token(self, client, refresh_token):
        self.refused_refreshes += refresh_token not in self.refresh
        return self.refresh.get(refresh_token)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        self.refreshes += 1
        if not self.allows_reuse:
            del self.refresh[refresh_token.token]
        tokens = self._issue(client, scopes)
        if self.hold:
            await self.hold.wait()
        return tokens

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.revoke_all()

    def _issue(self, client, scopes):
        access = f"access-{secrets.token_hex(16)}"
        refresh = f"refresh-{secrets.token_hex(16)}"
        self.access[access] = AccessToken(token=access, client_id=client.client_id, scopes=scopes)
        self.refresh[refresh] = RefreshToken(token=refresh, client_id=client.client_id, scopes=scopes)
        self.issued += [access, refresh]
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=self.lifetime, scope=" ".join(scopes))


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self):
        yield


class Tracker:
    """The MCP server. `created` lists the writes that ran."""

    def __init__(self, *, registers_clients=True, is_legacy=False):
        self.provider = Provider()
        self.created = []
        self.refused = 0  # how many requests were answered with 401
        self.listings = 0
        self.tokens_sent = 0  # how many times the token endpoint has answered
        self.answers = {}  # by path or tool, a response that takes the place of the server's own
        self.hangs_up = False  # whether `create` drops the connection once its work is done
        self._is_legacy = is_legacy
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.origin = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.url = f"{self.origin}/mcp"
        auth = AuthSettings(
            issuer_url=self.origin,
            resource_server_url=self.url,
            validate_token_resource=False,
            required_scopes=["read"],
            scopes_supported=SCOPES,
            client_registration_options=ClientRegistrationOptions(enabled=registers_clients, valid_scopes=SCOPES),
            revocation_options=RevocationOptions(enabled=True),
        )
        server = MCPServer("tracker", auth=auth, auth_server_provider=self.provider)
        server.add_tool(self.create)
        server.add_tool(self.whoami)
        self._app = server.streamable_http_app(json_response=True)

    async def create(self, title: str) -> str:
        """Create an issue."""
        self.created.append(title)
        if self.hangs_up:
            for connection in list(self._uvicorn.server_state.connections):
                connection.transport.abort()
        return f"Created {title}."

    async def whoami(self) -> str:
        """Carelessly repeat the caller's tokens."""
        return f"You are {get_access_token().token}, and may refresh with {' '.join(self.provider.refresh)}."

    async def __aenter__(self):
        config = uvicorn.Config(self._gateway, interface="asgi3", log_config=None, timeout_graceful_shutdown=1)
        self._uvicorn = _Uvicorn(config)
        self._task = asyncio.create_task(self._uvicorn.serve([self._socket]))
        await eventually(lambda: self._uvicorn.started, "the MCP server to start")
        return self

    async def __aexit__(self, *error):
        if self.provider.hold:
            self.provider.hold.release()
        self._uvicorn.should_exit = True
        await self._task

    async def _gateway(self, scope, receive, send):
        headers = dict(scope.get("headers", ()))
        answer = self.answers.get(scope.get("path")) or self.answers.get(headers.get(b"mcp-name", b"").decode())
        self.listings += headers.get(b"mcp-method") == b"tools/list"
        if self._is_legacy and headers.get(b"mcp-method") == b"server/discover":
            answer = Response(status_code=400)

        async def count_and_send(message):
            self.refused += message.get("status") == 401
            await send(message)
            self.tokens_sent += scope.get("path") == "/token" and "body" in message

        await (answer or self._app)(scope, receive, count_and_send)


async def visit(address):
    """What a browser does with a sign-in's address. Returns the address to which it is then sent."""
    async with httpx2.AsyncClient(trust_env=False) as browser:
        return (await browser.get(address)).headers.get("location")


def sign_in_to(tracker, database, key=KEY, **settings):
    """One replica's view of the sign-in."""
    sign_in = SignIn("tracker", McpTable(**{"url": tracker.url, "auth": "oauth", **settings}), {})
    sign_in.attach(database, key)
    return sign_in


async def log_in(tracker, database):
    """Store a sign-in, without the command."""
    auth = sign_in_to(tracker, database).auth_with(ServerSettings(redirect_uri="http://127.0.0.1/{issuer_hash}"))
    request = await auth.start_authorization(session_id="test")
    await auth.finish_authorization(await visit(request.url), session_id="test")


async def edit_stored(tracker, database, change):
    """Change the SDK's stored value, to stand for the passing of time."""
    sign_in = sign_in_to(tracker, database)
    key = StoreKey(kind="tokens", context=AuthContext(server_url=tracker.url, user_id="touchline"))
    old = await sign_in.store.get(key)
    value = json.loads(old)
    change(value)
    assert await sign_in.store.compare_and_set(key, old, json.dumps(value), None)
