"""Carries events and interactions to the app, over Socket Mode or signed HTTP."""

import asyncio
import itertools
import json
import secrets
import time
from copy import deepcopy
from urllib.parse import urlencode

import aiohttp
from aiohttp import web
from slack_sdk.signature import SignatureVerifier

from bot.sandbox.local import Json
from bot.sandbox.workspace import APP, BOT, TEAM, new_id


class Courier:
    patience = 3.0
    retry_delays: tuple[float, ...] = (0, 60, 300)

    def __init__(self) -> None:
        self.signing_secret = secrets.token_hex(16)
        self.urls: list[str] = []  # the request URLs of replicas that take HTTP
        self.sockets: list[web.WebSocketResponse] = []
        self._turns = itertools.count()
        self._acks: dict[str, asyncio.Future[Json]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))

    def emit(self, event: Json) -> None:
        """Deliver an event in the background, and again until it is acknowledged."""
        ids = {"type": "event_callback", "team_id": TEAM, "api_app_id": APP, "event_id": new_id("Ev")}
        installation = {"enterprise_id": None, "team_id": TEAM, "user_id": BOT, "is_bot": True}
        payload = ids | {"event": deepcopy(event), "event_time": int(time.time()), "authorizations": [installation]}
        task = asyncio.create_task(self._insist(payload))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def send(self, payload: Json, attempt: int = 0) -> Json | None:
        """Try one replica, once. The result is the acknowledgement's body, or None if there was none in time."""
        targets: list[str | web.WebSocketResponse] = [*self.sockets, *self.urls]
        if not targets:
            return None
        target = targets[next(self._turns) % len(targets)]
        try:
            async with asyncio.timeout(self.patience):
                if isinstance(target, str):
                    return await self._post(target, payload, attempt)
                return await self._push(target, payload, attempt)
        except (OSError, aiohttp.ClientError):  # a timeout is an OSError
            return None

    async def connect(self, request: web.Request) -> web.WebSocketResponse:
        socket = web.WebSocketResponse(timeout=0.1)
        await socket.prepare(request)
        await self._serve(socket, request)
        return socket

    async def _serve(self, socket: web.WebSocketResponse, request: web.Request) -> None:
        """Read acknowledgements from a socket until it closes."""
        self.sockets.append(socket)
        try:
            await socket.send_json({"type": "hello", "num_connections": len(self.sockets)})
            async for frame in socket:
                ack = frame.json() if frame.type is aiohttp.WSMsgType.TEXT else {}
                if (waiting := self._acks.get(ack.get("envelope_id", ""))) and not waiting.done():
                    waiting.set_result(ack.get("payload") or {})
        finally:
            self.sockets.remove(socket)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._http.close()

    async def _insist(self, payload: Json) -> None:
        for attempt, delay in enumerate((*self.retry_delays, 0)):
            if await self.send(payload, attempt) is not None:
                return
            await asyncio.sleep(delay)

    async def _push(self, socket: web.WebSocketResponse, payload: Json, attempt: int) -> Json:
        id, is_event = new_id("E"), "event" in payload
        envelope: Json = {"envelope_id": id, "payload": payload, "accepts_response_payload": not is_event}
        retry = {"retry_attempt": attempt, "retry_reason": "timeout" if attempt else ""}
        self._acks[id] = asyncio.get_running_loop().create_future()
        try:
            await socket.send_json(
                envelope | ({"type": "events_api", **retry} if is_event else {"type": "interactive"})
            )
            return await self._acks[id]
        finally:
            del self._acks[id]

    async def _post(self, url: str, payload: Json, attempt: int) -> Json | None:
        body, kind, now = json.dumps(payload), "application/json", str(int(time.time()))
        if "event" not in payload:
            body, kind = urlencode({"payload": body}), "application/x-www-form-urlencoded"
        signature = SignatureVerifier(self.signing_secret).generate_signature(timestamp=now, body=body)
        headers = {"Content-Type": kind, "X-Slack-Request-Timestamp": now, "X-Slack-Signature": str(signature)}
        if attempt:
            headers |= {"X-Slack-Retry-Num": str(attempt), "X-Slack-Retry-Reason": "http_timeout"}
        async with self._http.post(url, data=body, headers=headers, allow_redirects=False) as response:
            text = await response.text()
            return (json.loads(text) if text.startswith("{") else {}) if response.status < 300 else None
