"""Sends events and interactions to the app over Socket Mode."""

import asyncio
import itertools
import time
from copy import deepcopy

import aiohttp
from aiohttp import web

from bot.sandbox.local import Json
from bot.sandbox.workspace import APP, BOT, TEAM, new_id


class Dispatcher:
    """Holds the app's sockets, and sends each payload to the next one in turn."""

    ack_timeout = 3.0  # seconds
    retry_delays: tuple[float, ...] = (0, 60, 300)

    def __init__(self) -> None:
        self.sockets: list[web.WebSocketResponse] = []
        self._turns = itertools.count()
        self._acks: dict[str, asyncio.Future[Json]] = {}  # by envelope id
        self._tasks: set[asyncio.Task[None]] = set()

    def emit(self, event: Json) -> None:
        """Deliver an event in the background, with Slack's retries."""
        payload = {
            "type": "event_callback",
            "team_id": TEAM,
            "api_app_id": APP,
            "event_id": new_id("Ev"),
            "event": deepcopy(event),
            "event_time": int(time.time()),
            "authorizations": [{"enterprise_id": None, "team_id": TEAM, "user_id": BOT, "is_bot": True}],
        }
        task = asyncio.create_task(self._send_with_retries(payload))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def send(self, payload: Json, attempt: int = 0) -> Json | None:
        """Try once. The result is the acknowledgement's body, or None if there was none in time."""
        try:
            async with asyncio.timeout(self.ack_timeout):
                return await self._send_to_next(payload, attempt)
        except (OSError, aiohttp.ClientError):  # a timeout is an OSError
            return None

    async def connect(self, request: web.Request) -> web.WebSocketResponse:
        socket = web.WebSocketResponse(timeout=0.1)
        await socket.prepare(request)
        await self._serve(socket, request)
        return socket

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _serve(self, socket: web.WebSocketResponse, request: web.Request) -> None:
        """Read acknowledgements from a socket until it closes."""
        self.sockets.append(socket)
        try:
            await socket.send_json({"type": "hello", "num_connections": len(self.sockets)})
            async for frame in socket:
                if frame.type is aiohttp.WSMsgType.TEXT:
                    self._acknowledge(frame.json())
        finally:
            self.sockets.remove(socket)

    def _acknowledge(self, ack: Json) -> None:
        waiting = self._acks.get(ack.get("envelope_id", ""))
        if waiting and not waiting.done():
            waiting.set_result(ack.get("payload") or {})

    async def _send_with_retries(self, payload: Json) -> None:
        for attempt, delay in enumerate((*self.retry_delays, 0)):
            if await self.send(payload, attempt) is not None:
                return
            await asyncio.sleep(delay)

    async def _send_to_next(self, payload: Json, attempt: int) -> Json | None:
        if not self.sockets:
            return None
        socket = self.sockets[next(self._turns) % len(self.sockets)]
        return await self._push(socket, payload, attempt)

    async def _push(self, socket: web.WebSocketResponse, payload: Json, attempt: int) -> Json:
        envelope_id = new_id("E")
        is_event = "event" in payload
        envelope: Json = {
            "type": "events_api" if is_event else "interactive",
            "envelope_id": envelope_id,
            "payload": payload,
            "accepts_response_payload": not is_event,
        }
        if is_event:
            envelope["retry_attempt"] = attempt
            envelope["retry_reason"] = "timeout" if attempt else ""
        self._acks[envelope_id] = asyncio.get_running_loop().create_future()
        try:
            await socket.send_json(envelope)
            return await self._acks[envelope_id]
        finally:
            del self._acks[envelope_id]
