"""Slack's Web API, with each failure sorted by what may be done about it."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import aiohttp
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient
from yarl import URL

from bot import observe
from bot.errors import SetupError
from pipelines.tools.base import Json

TIMEOUT = 10
SLACKBOT = "USLACKBOT"  # Slack describes it as a person
# The beginnings of the error codes which say that the bot cannot use a channel or a thread.
NO_ACCESS = ("channel_not_found", "not_in_channel", "is_archived", "restricted_action", "cannot_reply", "thread_")
_TAKES_JSON = ("apps.", "chat.", "views.", "agents.", "assistant.")
_UNCLEAR = {"internal_error", "fatal_error", "service_unavailable", "request_timeout", "team_added_to_org"}
_BAD_TOKEN = {"invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive"}
_FILE_HOSTS = (".slack.com", ".slack-gov.com")


class SlackError(Exception):
    pass


class RefusedError(SlackError):
    """Slack said no, and would again."""

    def __init__(self, code: str) -> None:
        super().__init__(code)
        self.code = code


class ThrottledError(SlackError):
    """Nothing happened, and it may work after `wait` seconds."""

    def __init__(self, wait: float, code: str = "ratelimited") -> None:
        super().__init__(code)
        self.wait, self.code = wait, code


class UnclearError(SlackError):
    """It may or may not have taken effect."""


@dataclass(frozen=True)
class Identity:
    team: str
    enterprise: str
    user: str
    bot: str
    url: str


class Slack:
    me: Identity

    def __init__(self, session: aiohttp.ClientSession, token: str, api_url: str) -> None:
        self._session, self._token, self._origin = session, token, URL(api_url).origin()
        # The SDK's own retry would post twice after a lost answer.
        self.client = AsyncWebClient(token, base_url=api_url, session=session, retry_handlers=[])
        self._blocked: dict[str, float] = {}  # method -> when its 429 ends
        self.missing: set[str] = set()  # features that this workspace turned out to lack

    async def identify(self) -> None:
        try:
            auth = await self.call("auth.test")
        except (RefusedError, ThrottledError) as error:
            raise SetupError(
                f"Slack refused SLACK_BOT_TOKEN ({error}): copy it again from OAuth & Permissions."
            ) from None
        except UnclearError as error:
            raise SetupError(f"Slack cannot be reached ({error}): check the network and SLACK_API_URL.") from None
        self.me = Identity(
            auth["team_id"], auth.get("enterprise_id") or "", auth["user_id"], auth["bot_id"], auth["url"]
        )

    async def call(self, method: str, patience: float = TIMEOUT, /, **arguments: Any) -> Json:
        """One attempt. Arguments that are None are left out."""
        if (wait := self._blocked.get(method, 0) - time.monotonic()) > 0:
            raise ThrottledError(wait)
        given = {name: value for name, value in arguments.items() if value is not None}
        body: Json = {"json": given} if method.startswith(_TAKES_JSON) else {"data": given}
        try:
            async with asyncio.timeout(patience):
                answer = (await self.client.api_call(method, **body)).data
        except SlackApiError as error:
            raise self._sorted(method, error.response) from None
        except (aiohttp.ClientError, OSError, TimeoutError) as error:
            raise UnclearError(type(error).__name__) from None
        assert isinstance(answer, dict)
        return answer

    async def call_with_retry(self, method: str, patience: float = 60, /, **arguments: Any) -> Json:
        """Try for this long. Only for calls that do no harm if they take effect twice."""
        deadline, pause = time.monotonic() + patience, 0.1
        while True:
            try:
                return await self.call(method, **arguments)
            except (ThrottledError, UnclearError) as error:
                pause = error.wait if isinstance(error, ThrottledError) else min(pause * 2, 5)
                if time.monotonic() + pause > deadline:
                    raise
                await asyncio.sleep(pause)

    async def pages(self, method: str, key: str, patience: float = 60, /, **arguments: Any) -> list[Json]:
        items: list[Json] = []
        cursor = None
        while True:
            page = await self.call_with_retry(method, patience, **{"limit": 999, **arguments, "cursor": cursor})
            items += page.get(key) or []
            if not (cursor := (page.get("response_metadata") or {}).get("next_cursor")):
                return items

    async def tell(self, user: str, channel: str, thread_ts: str | None, text: str, patience: float = 30) -> None:
        """Say something that only this person sees. Nothing depends on its arriving."""
        try:
            await self.call_with_retry(
                "chat.postEphemeral", patience, channel=channel, user=user, thread_ts=thread_ts, text=text
            )
        except SlackError as error:
            observe.logger.info("private reply not sent", channel=channel, error=str(error))

    async def acknowledge(self, channel: str, ts: str) -> None:
        """Show that a message was seen, if Slack will."""
        with suppress(SlackError):
            await self.call("reactions.add", 2, channel=channel, timestamp=ts, name="eyes")

    async def announce(self, channel: str, key: str, text: str, thread_ts: str | None = None, since: float = 0) -> str:
        """Post mrkdwn that belongs to no log, unless a post with this key exists already. Returns its ts."""
        method = "conversations.replies" if thread_ts else "conversations.history"
        query = {"channel": channel, "ts": thread_ts, "oldest": f"{since:.6f}", "include_all_metadata": "true"}
        metadata = {"event_type": "touchline_notice", "event_payload": {"key": key}}
        for message in await self.pages(method, "messages", 2, **query):
            if message.get("bot_id") == self.me.bot and message.get("metadata") == metadata:
                return str(message["ts"])
        content = {"text": text, "parse": "none", "unfurl_links": False, "unfurl_media": False}
        posted = await self.call("chat.postMessage", channel=channel, thread_ts=thread_ts, metadata=metadata, **content)
        return str(posted["ts"])

    async def download(self, url: str, most: int) -> bytes:
        """A shared file. The token goes only to Slack, and aiohttp drops it if a redirect leaves the origin."""
        address = URL(url)
        at_slack = address.scheme == "https" and (address.host or "").endswith(_FILE_HOSTS)
        if not at_slack and not (address.absolute and address.origin() == self._origin):
            raise RefusedError("it is kept outside Slack")
        content = bytearray()
        try:
            async with asyncio.timeout(60), self._session.get(address, headers=self._bearer) as response:
                if response.status != 200:
                    raise RefusedError(f"Slack answered HTTP {response.status}")
                async for chunk in response.content.iter_any():
                    content += chunk
                    if len(content) > most:
                        raise RefusedError(f"it is over {most // 1_000_000} MB")
        except (aiohttp.ClientError, OSError, TimeoutError) as error:
            raise UnclearError("the download failed") from error
        return bytes(content)

    async def upload(self, name: str, content: bytes) -> str:
        """Send a file's bytes and return its id. Nobody sees it until it is completed."""
        ticket = await self.call("files.getUploadURLExternal", filename=name, length=len(content))
        try:
            async with asyncio.timeout(120), self._session.post(ticket["upload_url"], data=content) as response:
                response.raise_for_status()
        except (aiohttp.ClientError, OSError, TimeoutError) as error:
            raise UnclearError(type(error).__name__) from None
        return str(ticket["file_id"])

    def permalink(self, channel: str, ts: str, thread_ts: str = "") -> str:
        link = f"{self.me.url.rstrip('/')}/archives/{channel}/p{ts.replace('.', '')}"
        return f"{link}?thread_ts={thread_ts}" if thread_ts and thread_ts != ts else link

    @property
    def _bearer(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._token}"}

    def _sorted(self, method: str, response: Any) -> SlackError:
        status, data = getattr(response, "status_code", 500), getattr(response, "data", None)
        code = str(data.get("error", "")) if isinstance(data, dict) else ""
        if status == 429 or code in ("ratelimited", "rate_limited"):
            observe.THROTTLED.labels(method).inc()
            asked = response.headers.get("Retry-After", "")
            wait = float(asked) if asked.isdecimal() else 1
            if method != "chat.postMessage":  # whose limit is most often one channel's
                self._blocked[method] = time.monotonic() + wait
            return ThrottledError(wait)
        if code in _BAD_TOKEN:  # what is waiting is kept for when the token is mended
            observe.logger.error("Slack refused the token", error=code)
            return ThrottledError(30, code)
        if not code or code in _UNCLEAR or status >= 500:
            return UnclearError(code or f"HTTP {status}")
        return RefusedError(code)
