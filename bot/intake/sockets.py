"""Socket Mode. Two sockets are kept, because Slack may close one before its replacement is open.

Every few hours Slack asks for a socket to be refreshed. Its replacement is opened first, and it goes on taking events
until then, so nothing is missed. A socket that ends in any other way is *lost*, and `catch_up.py` reads what it may
have missed.
"""

import asyncio
import time
import uuid
from contextlib import suppress

from slack_bolt.adapter.socket_mode.async_internals import run_async_bolt_app, send_async_response
from slack_bolt.async_app import AsyncApp
from slack_sdk.socket_mode.aiohttp import SocketModeClient
from slack_sdk.socket_mode.async_client import AsyncBaseSocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest

from bot import observe
from bot.slack.proxy import proxy_for
from pipelines.backoff import backoff
from pipelines.tools.base import Json

SOCKETS = 2
PING_EVERY = 3  # seconds; the SDK calls a socket dead after four unanswered
PONG_WITHIN = 1.5
LAST_ACKS = 1  # seconds for which a socket that has been replaced stays open, to acknowledge what it was sent
_ROUTINE = ("warning", "refresh_requested")  # among Slack's reasons to disconnect


class _Socket(SocketModeClient):
    """One connection. It never reconnects, because the SDK would close it first, and retry a dead address for ever."""

    def __init__(self, app: AsyncApp, app_token: str) -> None:
        super().__init__(app_token, app.logger, app.client, auto_reconnect_enabled=False, ping_interval=PING_EVERY)
        self.name = uuid.uuid4().hex[:12]
        self.needs_replacing = asyncio.Event()
        self.is_refreshing = False
        self.is_over = False
        self._app = app
        self.socket_mode_request_listeners.append(self._dispatch)

    async def issue_new_wss_url(self) -> str:
        url = await super().issue_new_wss_url()
        self.proxy = proxy_for(url)
        return url

    async def run_message_listeners(self, message: Json, raw_message: str) -> None:
        if message.get("type") != "disconnect":
            await super().run_message_listeners(message, raw_message)
        elif message.get("reason") in _ROUTINE:
            self.is_refreshing = True
            self.needs_replacing.set()
        else:
            self.is_over = True

    async def shut(self) -> None:
        with suppress(Exception):
            async with asyncio.timeout(1):
                await self.close()  # type: ignore[no-untyped-call]

    async def _dispatch(self, client: AsyncBaseSocketModeClient, request: SocketModeRequest) -> None:
        began = time.time()
        await send_async_response(client, request, await run_async_bolt_app(self._app, request), began)


class Sockets:
    """This replica's connections to Slack."""

    def __init__(self, app: AsyncApp, app_token: str) -> None:
        self._app = app
        self._app_token = app_token
        self.live: dict[str, float] = {}  # when each was last known good
        # Those that have ended. Whoever records them takes them out.
        self.lost: dict[str, float] = {}
        self.refreshed: set[str] = set()
        self._ended_one = False

    def may_have_missed(self) -> bool:
        """Whether an event could have been lost or delayed since this was last asked, as it can by a refresh."""
        ended_one = self._ended_one
        self._ended_one = not self.live  # with none live now, the time until the next question is a gap too
        silent = any(time.time() - good > PING_EVERY + PONG_WITHIN for good in self.live.values())
        return ended_one or silent or not self.live

    async def keep_open(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(SOCKETS):
                tasks.create_task(self._keep_one(tasks))

    async def _keep_one(self, tasks: asyncio.TaskGroup) -> None:
        socket = await self._connect()
        while True:
            tasks.create_task(self._watch(socket))
            await socket.needs_replacing.wait()
            replacement = await self._connect()
            tasks.create_task(_end_soon(socket))
            socket = replacement

    async def _connect(self) -> _Socket:
        failures = 0
        while True:
            socket = _Socket(self._app, self._app_token)
            try:
                async with asyncio.timeout(10):
                    await socket.connect()  # type: ignore[no-untyped-call]
                return socket
            except BaseException as error:
                await socket.shut()
                if not isinstance(error, Exception):
                    raise
                observe.logger.warning("socket failed", **observe.fault(error))
            failures += 1
            await asyncio.sleep(backoff(failures, first=0.5, longest=15))

    async def _watch(self, socket: _Socket) -> None:
        good_at = time.time()
        try:
            while await socket.is_connected() and not socket.is_over:
                good_at = socket.last_ping_pong_time or good_at
                self.live[socket.name] = good_at
                await asyncio.sleep(0.25)
        finally:
            self.live.pop(socket.name, None)
            self._ended_one = True
            if socket.is_refreshing and self.live:
                self.refreshed.add(socket.name)
            else:
                self.lost[socket.name] = good_at
            socket.needs_replacing.set()
            await socket.shut()


async def _end_soon(socket: _Socket) -> None:
    await asyncio.sleep(LAST_ACKS)
    socket.is_over = True
