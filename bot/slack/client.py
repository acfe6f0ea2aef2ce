"""Slack's Web API, with each failure sorted by what may be done about it."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import aiohttp
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient
from yarl import URL

from bot import observe
from bot.errors import SetupError
from bot.slack.errors import DownloadError, RefusedError, SlackError, ThrottledError, UnclearError
from bot.slack.payloads import Identity
from bot.slack.proxy import proxy_for
from pipelines.backoff import backoff
from pipelines.tools.base import Json

TIMEOUT = 10  # seconds
QUOTA_WAIT_AT_START = 900  # seconds for which one call of the start waits for a rate limit to end
_TAKES_JSON = ("apps.", "chat.", "views.", "agents.", "assistant.")
_UNCLEAR = {"internal_error", "fatal_error", "service_unavailable", "request_timeout", "team_added_to_org"}
_BAD_TOKEN = {"invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive"}
_FILE_HOSTS = (".slack.com", ".slack-gov.com")


class Slack:
    """The bot's connection to the Web API. `identify` must be called first."""

    me: Identity

    def __init__(self, session: aiohttp.ClientSession, token: str, api_url: str) -> None:
        self._session = session
        self._token = token
        self._origin = URL(api_url).origin()
        # The SDK's own retry would post twice after a lost answer.
        self.client = AsyncWebClient(token, base_url=api_url, session=session, retry_handlers=[])
        self.client.proxy = proxy_for(api_url)
        self._blocked: dict[str, float] = {}  # method -> when its 429 ends
        self.missing_features: set[str] = set()  # those that this workspace turned out to lack

    async def identify(self) -> None:
        try:
            auth = await self.call_with_retry("auth.test", 0, wait_for_quota=QUOTA_WAIT_AT_START)
        except (RefusedError, ThrottledError) as error:
            if error.code == "ratelimited":
                raise SetupError("Slack keeps refusing auth.test for its rate limit: try again later.") from None
            raise SetupError(
                f"Slack refused SLACK_BOT_TOKEN ({error}): copy it again from OAuth & Permissions."
            ) from None
        except UnclearError as error:
            raise SetupError(f"Slack cannot be reached ({error}): check the network and SLACK_API_URL.") from None
        if auth.get("is_enterprise_install"):
            raise SetupError(
                "SLACK_BOT_TOKEN is for a whole organisation, and Touchline serves the groups and channels of one "
                "workspace: install the app in that workspace alone, and use the token from there."
            )
        self.me = Identity(
            auth["team_id"], auth.get("enterprise_id") or "", auth["user_id"], auth["bot_id"], auth["url"]
        )

    async def call(self, method: str, timeout: float = TIMEOUT, /, **arguments: Any) -> Json:
        """One attempt. Arguments that are None are left out."""
        if (wait := self._blocked.get(method, 0) - time.monotonic()) > 0:
            raise ThrottledError(wait)
        given = {name: value for name, value in arguments.items() if value is not None}
        body: Json = {"json": given} if method.startswith(_TAKES_JSON) else {"data": given}
        try:
            async with asyncio.timeout(timeout):
                answer = (await self.client.api_call(method, **body)).data
        except SlackApiError as error:
            raise self._classify(method, error.response) from None
        except (aiohttp.ClientError, OSError, TimeoutError) as error:
            raise UnclearError(type(error).__name__) from None
        assert isinstance(answer, dict)
        return answer

    async def call_with_retry(
        self, method: str, retry_for: float = 60, /, *, wait_for_quota: float = 0, **arguments: Any
    ) -> Json:
        """Try for this many seconds. Use it only for calls that do no harm if they take effect twice.

        Up to `wait_for_quota` seconds under a rate limit are not counted.
        """
        deadline = time.monotonic() + retry_for
        failures = 0
        while True:
            try:
                return await self.call(method, **arguments)
            except (ThrottledError, UnclearError) as error:
                failures += 1
                wait = error.wait if isinstance(error, ThrottledError) else backoff(failures, first=0.2, longest=5)
                if isinstance(error, ThrottledError) and error.code == "ratelimited" and wait <= wait_for_quota:
                    observe.logger.info("waiting for Slack's rate limit", method=method, seconds=round(wait))
                    wait_for_quota -= wait
                    deadline += wait
                elif time.monotonic() + wait > deadline:
                    raise
                await asyncio.sleep(wait)

    async def pages(
        self,
        method: str,
        key: str,
        retry_for: float = 60,
        /,
        *,
        before_each: Callable[[], Awaitable[None]] | None = None,
        is_enough: Callable[[list[Json]], bool] = lambda items: False,
        **arguments: Any,
    ) -> list[Json]:
        """The items under `key` on every page of a listing, or on as many pages as `is_enough` asks for."""
        items: list[Json] = []
        arguments = {"limit": 999} | arguments
        while True:
            if before_each:
                await before_each()
            page = await self.call_with_retry(method, retry_for, **arguments)
            items += page.get(key) or []
            arguments["cursor"] = (page.get("response_metadata") or {}).get("next_cursor")
            if not arguments["cursor"] or is_enough(items):
                return items

    async def messages(self, channel: str, thread_ts: str | None, since: float, retry_for: float = 0) -> list[Json]:
        """The messages of a thread, or else of the channel, since that time and with their metadata."""
        method = "conversations.replies" if thread_ts else "conversations.history"
        query: Json = {"channel": channel, "ts": thread_ts, "oldest": f"{since:.6f}", "include_all_metadata": "true"}
        return await self.pages(method, "messages", retry_for, **query)

    async def own_posts(self, channel: str, thread_ts: str | None, since: float, retry_for: float = 0) -> list[Json]:
        """Those of `messages` that the bot wrote. A post whose answer was lost is found among them by its metadata."""
        return [each for each in await self.messages(channel, thread_ts, since, retry_for) if self.me.wrote(each)]

    async def tell(self, user: str, channel: str, thread_ts: str | None, text: str, retry_for: float = 30) -> None:
        """Say something that only this person sees. Nothing depends on its arriving."""
        message: Json = {"channel": channel, "user": user, "thread_ts": thread_ts, "text": text}
        try:
            await self.call_with_retry("chat.postEphemeral", retry_for, **message)
        except SlackError as error:
            observe.logger.info("private reply not sent", channel=channel, error=str(error))

    async def acknowledge(self, channel: str, ts: str) -> None:
        """Show that a message was seen, if Slack will."""
        with suppress(SlackError):
            await self.call("reactions.add", 2, channel=channel, timestamp=ts, name="eyes")

    async def announce(self, channel: str, key: str, text: str, thread_ts: str | None = None, since: float = 0) -> str:
        """Post mrkdwn that belongs to no log, unless a post with this key exists already. Returns its ts."""
        metadata = {"event_type": "touchline_notice", "event_payload": {"key": key}}
        for message in await self.own_posts(channel, thread_ts, since, retry_for=2):
            if message.get("metadata") == metadata:
                return str(message["ts"])
        content = {"text": text, "parse": "none", "unfurl_links": False, "unfurl_media": False}
        posted = await self.call("chat.postMessage", channel=channel, thread_ts=thread_ts, metadata=metadata, **content)
        return str(posted["ts"])

    async def download(self, url: str, max_bytes: int) -> bytes:
        """A shared file. The token goes only to Slack, and aiohttp drops it if a redirect leaves the origin."""
        address = URL(url)
        at_slack = address.scheme == "https" and (address.host or "").endswith(_FILE_HOSTS)
        if not at_slack and not (address.absolute and address.origin() == self._origin):
            raise DownloadError("it is kept outside Slack")
        content = bytearray()
        try:
            request = self._session.get(address, headers=self._bearer, proxy=proxy_for(address))
            async with asyncio.timeout(60), request as response:
                if response.status != 200:
                    raise DownloadError(f"Slack answered HTTP {response.status}")
                async for chunk in response.content.iter_any():
                    content += chunk
                    if len(content) > max_bytes:
                        raise DownloadError(f"it is over {max_bytes // 1_000_000} MB")
        except (aiohttp.ClientError, OSError, TimeoutError) as error:
            raise DownloadError("the download failed") from error
        return bytes(content)

    async def upload(self, name: str, content: bytes) -> str:
        """Send a file's bytes and return its id. Nobody sees it until it is completed."""
        ticket = await self.call("files.getUploadURLExternal", filename=name, length=len(content))
        try:
            request = self._session.post(ticket["upload_url"], data=content, proxy=proxy_for(ticket["upload_url"]))
            async with asyncio.timeout(120), request as response:
                response.raise_for_status()
        except (aiohttp.ClientError, OSError, TimeoutError) as error:
            raise UnclearError(type(error).__name__) from None
        return str(ticket["file_id"])

    async def wait_until_shared(self, file_id: str, seconds: float) -> bool:
        """Slack scans a completed file before it posts it. Returns whether it was seen to be posted in this time."""
        with suppress(TimeoutError, RefusedError):
            async with asyncio.timeout(seconds):
                for attempt in itertools.count(1):
                    with suppress(ThrottledError, UnclearError):
                        shares = (await self.call("files.info", file=file_id))["file"].get("shares") or {}
                        if any(shares.values()):
                            return True
                    await asyncio.sleep(backoff(attempt, first=0.2, longest=1))
        return False

    def permalink(self, channel: str, ts: str, thread_ts: str = "") -> str:
        link = f"{self.me.url.rstrip('/')}/archives/{channel}/p{ts.replace('.', '')}"
        return f"{link}?thread_ts={thread_ts}" if thread_ts and thread_ts != ts else link

    @property
    def _bearer(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._token}"}

    def _classify(self, method: str, response: Any) -> SlackError:
        status = getattr(response, "status_code", 500)
        data = getattr(response, "data", None)
        code = str(data.get("error", "")) if isinstance(data, dict) else ""
        if status == 429 or code in ("ratelimited", "rate_limited"):
            observe.THROTTLED.labels(method).inc()
            asked = response.headers.get("Retry-After", "")
            wait = max(float(asked), 0.1) if asked.isdecimal() else 1
            if method != "chat.postMessage":  # whose limit is most often one channel's
                self._blocked[method] = time.monotonic() + wait
            return ThrottledError(wait)
        if code in _BAD_TOKEN:  # what is waiting is kept for when the token is mended
            observe.logger.error("Slack refused the token", error=code)
            return ThrottledError(30, code)
        if not code or code in _UNCLEAR or status >= 500:
            return UnclearError(code or f"HTTP {status}")
        return RefusedError(code)
