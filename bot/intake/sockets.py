"""Socket Mode. Two sockets are kept, because Slack closes one before its replacement is open."""

import asyncio
import time
import uuid
from contextlib import suppress

from slack_bolt.adapter.socket_mode.aiohttp import AsyncSocketModeHandler
from slack_bolt.async_app import AsyncApp

from bot import observe
from pipelines.backoff import backoff

SOCKETS = 2
PING_EVERY = 3  # seconds; the SDK calls a socket dead after four unanswered
PONG_WITHIN = 1.5


class Sockets:
    """This replica's connections to Slack."""

    def __init__(self, app: AsyncApp, app_token: str) -> None:
        self._app = app
        self._app_token = app_token
        self.live: dict[str, float] = {}  # when each was last known good
        self._lost_one = False

    def may_have_missed(self) -> bool:
        """Whether an event could have been lost since this was last asked."""
        lost_one = self._lost_one
        self._lost_one = not self.live  # with none live now, the time until the next question is a gap too
        silent = any(time.time() - good > PING_EVERY + PONG_WITHIN for good in self.live.values())
        return lost_one or silent or not self.live

    async def keep_open(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(SOCKETS):
                tasks.create_task(self._keep_one())

    async def _keep_one(self) -> None:
        """The SDK's own reconnection can retry a dead address for ever, so a socket that is down is built anew."""
        failures = 0
        while True:
            handler = AsyncSocketModeHandler(self._app, self._app_token, ping_interval=PING_EVERY)
            try:
                async with asyncio.timeout(10):
                    await handler.connect_async()  # type: ignore[no-untyped-call]
                failures = 0
                await self._watch(handler)
            except Exception as error:
                observe.logger.warning("socket failed", **observe.fault(error))
                failures += 1
            finally:
                with suppress(Exception):
                    async with asyncio.timeout(1):
                        await handler.close_async()  # type: ignore[no-untyped-call]
            if failures:
                await asyncio.sleep(backoff(failures, first=0.5, longest=15))

    async def _watch(self, handler: AsyncSocketModeHandler) -> None:
        client = handler.client
        name = uuid.uuid4().hex[:12]
        opened = time.time()
        session = client.current_session
        try:
            # A session that the SDK has replaced by itself may have lost events too, so it also ends here.
            while await client.is_connected() and client.current_session is session:
                self.live[name] = client.last_ping_pong_time or opened
                await asyncio.sleep(0.25)
        finally:
            self.live.pop(name, None)
            self._lost_one = True
