"""`touchline login` and `touchline logout`, and the other commands' way to the sign-ins."""

import asyncio
import logging
import os
import secrets
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from mcp.client.oauth import OAuthError, PreRegistrationRequiredError, ServerSettings

from bot.cli.output import line, silence_logs
from bot.config.load import load_config
from bot.config.schema import McpTable, suggest
from bot.config.settings import Settings, load_settings
from bot.errors import SetupError
from bot.oauth.redirect import Redirect
from bot.oauth.sign_in import SignIn
from bot.oauth.store import WrongKeyError
from bot.storage.database import OUTAGE, connect
from bot.storage.embedded import has_data, redis_url
from bot.web.local import open_in_browser
from pipelines.tools.base import describe
from pipelines.tools.template import VARIABLE

WAIT_SECONDS = 15 * 60
# A client that is registered by hand needs an address that is known beforehand.
FIXED_REDIRECT_URI = "http://127.0.0.1:8765/callback"
_FREE_REDIRECT_URI = "http://127.0.0.1:0/{issuer_hash}/callback"


def login(config_path: Path | None, name: str, *, open_browser: bool) -> None:
    _with_sign_in(config_path, name, lambda sign_in, table: _login(sign_in, table, open_browser))


def logout(config_path: Path | None, name: str) -> None:
    _with_sign_in(config_path, name, lambda sign_in, table: _logout(sign_in))


@asynccontextmanager
async def attached(sign_in: SignIn, settings: Settings, *, create: bool) -> AsyncIterator[None]:
    """The sign-in can reach its tokens while this is entered. `create` allows the data folder to be made."""
    settings.require_secret_key()
    if not (create or settings.redis_url or has_data(settings.data_dir)):
        raise SetupError(f"Nobody has signed in to it. Run `touchline login {sign_in.name}`.")
    try:
        async with redis_url(settings, create=create) as url, connect(url) as database:
            await database.servers()  # this finds out how to wait for a write to be safe
            sign_in.attach(database, settings.secret_key)
            yield
    except OUTAGE as error:
        raise SetupError(f"The sign-in cannot be reached ({describe(error)}): check Redis.") from None


def _with_sign_in(config_path: Path | None, name: str, work: Callable[[SignIn, McpTable], Awaitable[None]]) -> None:
    config, folder = load_config(config_path)
    settings = load_settings(folder)
    if name not in config.mcp:
        fix = suggest(name, config.mcp, f'add [mcp.{name}] with a url and auth = "oauth"')
        raise SetupError(f'The config has no MCP server named "{name}": {fix}')
    table = config.mcp[name]
    if not table.auth:
        raise SetupError(f'mcp.{name} has no sign-in: give it auth = "oauth" if it needs one.')
    sign_in = _build(name, table)
    silence_logs()
    logging.getLogger("mcp").setLevel(logging.CRITICAL)

    async def attach_and_work() -> None:
        async with attached(sign_in, settings, create=True):
            await work(sign_in, table)

    try:
        asyncio.run(attach_and_work())
    except OAuthError as error:
        raise SetupError(line(sign_in.secrets.mask(_explain(name, table, error)))) from None


def _build(name: str, table: McpTable) -> SignIn:
    for variable in VARIABLE.findall(" ".join([table.url or "", *table.client_templates()])):
        if not os.environ.get(variable):
            raise SetupError(
                f"mcp.{name} uses ${{{variable}}}, which is not set: put it in the environment or in .env."
            )
    try:
        return SignIn(name, table, os.environ)
    except ValueError as error:
        raise SetupError(f"mcp.{name}: {error}") from None


async def _login(sign_in: SignIn, table: McpTable, open_browser: bool) -> None:
    try:
        await sign_in.auth_with(None).status()
    except WrongKeyError:
        print("The stored sign-in has another TOUCHLINE_SECRET_KEY. If you replace it, every replica needs this key.")
        sign_in.store.ignore_unreadable = True

    redirect = Redirect(table.redirect_uri or (FIXED_REDIRECT_URI if sign_in.client_id else _FREE_REDIRECT_URI))
    session = secrets.token_hex(16)
    async with redirect.listening():
        auth = sign_in.auth_with(await _login_settings(sign_in, redirect.uri))
        request = await auth.start_authorization(session_id=session)
        print(f"Open this address, and sign in as the account that the bot should use:\n\n{request.url}\n")
        print("A browser on another machine ends at a page that does not load. Paste its address here.", flush=True)
        if open_browser and _has_display():
            open_in_browser(request.url)
        try:
            address = await asyncio.wait_for(redirect.wait(request.state), WAIT_SECONDS)
        except TimeoutError:
            raise SetupError(f"Nobody signed in within {WAIT_SECONDS // 60} minutes: run this again.") from None
    await auth.finish_authorization(address, session_id=session)

    print(f"Signed in to {sign_in.name}. A running `touchline serve` needs no restart.")
    tokens = await auth.get_tokens()
    if tokens and tokens.expires_at and not tokens.refresh_token:
        minutes = round((tokens.expires_at - tokens.issued_at) / 60)
        print(f"It gave no refresh token, so this lapses in {minutes:,} min. The scope offline_access may help.")


async def _login_settings(sign_in: SignIn, redirect_uri: str) -> ServerSettings:
    settings = ServerSettings(scopes=sign_in.scopes, redirect_uri=redirect_uri, allow_fixed_redirect_uri=True)
    if not sign_in.client_id:
        return settings
    discovery = await sign_in.auth_with(settings).discover()
    issuer = discovery.authorization_server.issuer
    print(line(f"The client must be registered at {issuer}, with the redirect address {redirect_uri}"))
    return replace(settings, client=sign_in.registered_client(issuer))


async def _logout(sign_in: SignIn) -> None:
    if not await sign_in.store.encrypted():
        print(f"Nobody is signed in to {sign_in.name}.")
        return
    sign_in.store.ignore_unreadable = True
    was_revoked = await sign_in.auth_with(None).delete_tokens()
    await sign_in.store.delete()  # the SDK does not see tokens that are for another key or url
    print(f"Signed out of {sign_in.name}.")
    if not was_revoked:
        print("The tokens are deleted, but the service did not revoke them. Remove the bot's access there too.")


def _has_display() -> bool:
    """Without one, `webbrowser` may start a text browser in the terminal where the address is to be pasted."""
    return sys.platform == "darwin" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))


def _explain(name: str, table: McpTable, error: OAuthError) -> str:
    if isinstance(error, PreRegistrationRequiredError):
        redirect_uri = table.redirect_uri or FIXED_REDIRECT_URI
        return (
            f"{name} needs a client that is registered beforehand. Create one at {error.issuer}, with the redirect "
            f"address {redirect_uri}, and put its client_id and client_secret in [mcp.{name}]."
        )
    if error.reason == "access_denied":
        return f"Access to {name} was denied, so nothing has changed."
    detail = f" ({error.description})" if error.description else ""
    keys = "url, scopes, client_id and client_secret" if table.client_id else "url and scopes"
    return f"The sign-in to {name} failed. {str(error).rstrip('.')}{detail}. Check its {keys}, and run this again."
