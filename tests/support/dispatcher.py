"""Slack's delivery of events with what only tests need: signed HTTP, a record of deliveries, and broken sockets."""

import asyncio
import json
import secrets
import time
from dataclasses import dataclass, field
from urllib.parse import urlencode

import aiohttp
from slack_sdk.signature import SignatureVerifier

from bot.sandbox.dispatcher import Dispatcher


@dataclass
class Delivery:
    """One attempt to deliver an event or an interaction."""

    payload: dict
    attempt: int
    acknowledged: bool
    is_last_attempt: bool  # `retries` was off, so the event is not sent again
    ended: float = field(default_factory=time.time)


class RiggedDispatcher(Dispatcher):
    """Delivers over HTTP as well as sockets, records each delivery, and can lose events and break sockets."""

    retry_delays = (0, 1, 5)

    def __init__(self):
        super().__init__()
        self.signing_secret = secrets.token_hex(16)
        self.urls = []  # the request URLs of replicas that take HTTP
        self.deliveries = []
        self.skip = lambda event: False  # events for which this is true are lost, with no retry
        self.retries = True  # an event that is sent while this is false is not sent again
        self.silent_sockets = set()
        self._in_flight = set()
        self._transports = {}  # by socket
        self._http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))

    async def close(self):
        await super().close()
        await self._http.close()

    async def send(self, payload, attempt=0):
        is_event = "event" in payload
        if is_event and self.skip(payload["event"]):
            return {}
        is_last_attempt = is_event and not self.retries
        done = asyncio.Event()
        self._in_flight.add(done)
        try:
            answer = await super().send(payload, attempt)
            self.deliveries.append(Delivery(payload, attempt, answer is not None, is_last_attempt))
            return {} if is_last_attempt else answer
        finally:
            self._in_flight.remove(done)
            done.set()

    async def tried(self):
        """Wait until every event so far was acknowledged, or has failed once."""
        await asyncio.sleep(0)
        for done in list(self._in_flight):
            await done.wait()

    def silence_sockets(self, sockets=None):
        """Leave the sockets open, but pass nothing more in either direction, as a dead route does. By default, all."""
        for socket in set(sockets or self.sockets) - self.silent_sockets:
            transport = self._transports[socket]
            transport.set_protocol(_Deaf(transport.get_protocol()))
            self.silent_sockets.add(socket)

    def drop_sockets(self):
        for transport in self._transports.values():
            transport.abort()

    async def refresh_sockets(self, reason="refresh_requested"):
        for socket in set(self.sockets) - self.silent_sockets:
            await socket.send_json({"type": "disconnect", "reason": reason})

    async def _serve(self, socket, request):
        self._transports[socket] = request.transport  # the request forgets it when the connection closes
        try:
            await super()._serve(socket, request)
        finally:
            del self._transports[socket]
            self.silent_sockets.discard(socket)

    async def _send_to_next(self, payload, attempt):
        targets = [*self.sockets, *self.urls]
        if not targets:
            return None
        target = targets[next(self._turns) % len(targets)]
        if isinstance(target, str):
            return await self._post(target, payload, attempt)
        return await self._push(target, payload, attempt)

    async def _post(self, url, payload, attempt):
        if "event" in payload:
            body = json.dumps(payload)
            content_type = "application/json"
        else:
            body = urlencode({"payload": json.dumps(payload)})
            content_type = "application/x-www-form-urlencoded"
        now = str(int(time.time()))
        signature = SignatureVerifier(self.signing_secret).generate_signature(timestamp=now, body=body)
        headers = {"Content-Type": content_type, "X-Slack-Request-Timestamp": now, "X-Slack-Signature": signature}
        if attempt:
            headers |= {"X-Slack-Retry-Num": str(attempt), "X-Slack-Retry-Reason": "http_timeout"}
        async with self._http.post(url, data=body, headers=headers, allow_redirects=False) as response:
            text = await response.text()
        if response.status >= 300:
            return None
        return json.loads(text) if text.startswith("{") else {}

    async def _push(self, socket, payload, attempt):
        if socket in self.silent_sockets:
            await asyncio.Event().wait()  # the caller's timeout ends this
        return await super()._push(socket, payload, attempt)


class _Deaf(asyncio.Protocol):
    def __init__(self, protocol):
        self.connection_lost = protocol.connection_lost
