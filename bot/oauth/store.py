"""One MCP server's tokens in Redis, encrypted with `TOUCHLINE_SECRET_KEY`."""

import base64
from collections.abc import Callable
from dataclasses import dataclass

from cryptography.fernet import Fernet, InvalidToken
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from mcp.client.oauth import InMemoryOAuthStore, OAuthError, StoredTokens, StoreKey, Tokens

from bot.storage import keys
from bot.storage.database import Database
from bot.storage.scripts import Key, Script

_KEY_PURPOSE = b"touchline oauth tokens"  # part of the stored format


class WrongKeyError(OAuthError):
    """The stored tokens were encrypted with another key."""


@dataclass(kw_only=True)
class _Replace(Script):
    """Store `new` if the key still holds `old`. An empty value stands for no key."""

    sign_in: Key
    old: bytes
    new: bytes

    # No two encryptions give the same bytes, so finding `new` means that this script has already run.
    lua = """
    local current = redis.call('GET', sign_in) or ''
    if current == new then return 1 end
    if current ~= old then return 0 end
    if new == '' then redis.call('DEL', sign_in) else redis.call('SET', sign_in, new) end
    return 1
    """


class TokenStore:
    """The SDK's `OAuthStore` for one server.

    Only the tokens go to Redis. The SDK's other values describe a login in progress, which ends in the process that
    began it, so they stay in memory.
    """

    def __init__(
        self, database: Database, server: str, secret_key: str, on_tokens: Callable[[Tokens], None] = lambda _: None
    ) -> None:
        """`on_tokens` sees all tokens that are read or stored, before they can be sent anywhere."""
        derived = HKDF(SHA256(), length=32, salt=None, info=_KEY_PURPOSE).derive(secret_key.encode())
        self._cipher = Fernet(base64.urlsafe_b64encode(derived))
        self._database = database
        self._key = keys.sign_in(server)
        self._on_tokens = on_tokens
        self._in_progress = InMemoryOAuthStore()
        self.ignore_unreadable = False  # treat tokens under another key as none, so that they can be replaced

    async def get(self, key: StoreKey, /) -> str | None:
        if key.kind != "tokens":
            return await self._in_progress.get(key)
        return self._decrypt(await self.encrypted(), key)

    async def compare_and_set(self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /) -> bool:
        if key.kind != "tokens":
            return await self._in_progress.compare_and_set(key, expected, value, ttl)
        old = await self.encrypted()
        if self._decrypt(old, key) != expected:
            return False
        new = b""
        if value is not None:
            self._report(StoredTokens.model_validate_json(value))
            new = self._cipher.encrypt(value.encode())
        # A failover that lost this write would bring back a refresh token that has been spent.
        return bool(await self._database.run(_Replace(sign_in=self._key, old=old, new=new), durably=True))

    async def encrypted(self) -> bytes:
        """The value as Redis holds it, which is empty if there is none."""
        return await self._database.call("GET", self._key) or b""

    async def delete(self) -> None:
        """Delete whatever is stored, even if it cannot be read."""
        await self._database.call("DEL", self._key)

    def _decrypt(self, encrypted: bytes, key: StoreKey) -> str | None:
        if not encrypted:
            return None
        try:
            value = self._cipher.decrypt(encrypted).decode()
        except InvalidToken:
            if self.ignore_unreadable:
                return None
            raise WrongKeyError from None
        stored = StoredTokens.model_validate_json(value)
        self._report(stored)
        if stored.context != key.context:  # the server's url has changed, and the new one must not get these tokens
            return None
        return value

    def _report(self, stored: StoredTokens) -> None:
        if stored.tokens:
            self._on_tokens(stored.tokens)
