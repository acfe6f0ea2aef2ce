"""The connection to an MCP server over HTTP, and a record of how far each call got.

The SDK's errors do not show whether a call was delivered. It turns a gateway's 500 into an ordinary MCP error. When a
response breaks off it tries to resume with a GET, and reports that request's failure as the call's. So a `CallTrace`
records the answers to the POSTs that carry the call, and only those can show that nothing ran.

A server that restarts forgets its sessions. It should then answer 404, but many answer 400, as they also do for a tool
that fails halfway. So a call's answer cannot show that it is safe to send again, and the session is tested beforehand.
"""

import json
import re
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from pipelines.tools.endings import is_refusal

_MAX_EVENT_BYTES = 32_000_000
_ANSWER_TYPES = ("application/json", "text/event-stream")
# An escape in JSON. Only half of a surrogate pair that lacks the other half is captured.
_ESCAPE = re.compile(r"\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)|\\.", re.IGNORECASE)

# The SDK sends each request in a copy of its caller's context, so the response hook finds the right call here.
_current_trace: ContextVar["CallTrace | None"] = ContextVar("mcp_call_trace", default=None)


class StatusError(httpx2.RequestError):
    """An HTTP status that explains why the server cannot be used, such as 401 for a bad token."""


class CredentialError(StatusError):
    """An `httpx2.Auth` has no credential for a request, which was therefore not sent or was refused."""


@dataclass
class HttpFailure:
    """An HTTP error or redirect that came in place of the server's answer to a call."""

    status: int
    report: str  # the status and the body


@dataclass
class CallTrace:
    """What HTTP showed of one tool call. For a server on stdio it stays empty."""

    method: str = "tools/call"
    may_have_run: bool = False  # some POST of the call was answered with anything but a refusal
    lacks_answer: bool = False  # the latest POST succeeded, but what came back was not MCP
    failure: HttpFailure | None = None  # of the latest POST

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = _current_trace.set(self)
        try:
            yield
        finally:
            _current_trace.reset(token)

    async def record(self, response: httpx2.Response, request_id: object) -> None:
        status = response.status_code
        self.failure = None
        if not is_refusal(status):
            self.may_have_run = True
        if response.is_success:
            content_type = response.headers.get("content-type", "").lower()
            self.lacks_answer = status == 202 or not content_type.startswith(_ANSWER_TYPES)
            return
        self.failure = HttpFailure(status, _headline(response))  # it stands even if reading the body fails
        self.failure.report = await _report(response)
        # Servers send some MCP errors with status 400, even when the tool raised them in the middle of its work.
        if self.method == "tools/call" and status == 400 and _json_object(response.content).get("id") == request_id:
            self.may_have_run = True
            self.failure = None


@dataclass
class ConnectionTrace:
    """What HTTP showed of one connection, apart from its calls. For a server on stdio it stays empty."""

    has_session: bool = False
    refusal: str | None = None  # the status and the body with which the latest POST failed


class _ValidText(httpx2.AsyncByteStream):
    """A body with only valid text. JavaScript servers can send half of a surrogate pair, which the SDK would refuse."""

    def __init__(self, response: httpx2.Response) -> None:
        self._original = httpx2.Response(response.status_code, headers=response.headers, stream=response.stream)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        """Whole lines are passed on, since a chunk may end within an escape."""
        pending = bytearray()
        async for chunk in self._original.aiter_bytes():
            end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
            if end:
                yield _mended(pending + chunk[:end])
                pending.clear()
            pending += chunk[end:]
        yield _mended(pending)

    async def aclose(self) -> None:
        await self._original.aclose()


def _mended(lines: bytearray) -> bytes:
    return _ESCAPE.sub(lambda escape: "?" if escape[1] else escape[0], lines.decode(errors="replace")).encode()


async def has_lost_session(client: Client) -> bool:
    """Whether the server has forgotten this client. Some refuse any ping, so a request that has worked confirms it."""
    for method, send in (("ping", client.session.send_ping), ("tools/list", client.list_tools)):
        trace = CallTrace(method)
        with trace.recording(), suppress(Exception):  # the call that follows meets any other failure, and reports it
            await send()
        if not trace.failure or trace.failure.status not in (400, 404):
            return False
    return True


def failed_to_connect(error: Exception) -> bool:
    """Whether the SDK's error comes from a POST for which there was no connection or no credential."""
    cause = error.__cause__
    if not isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError | CredentialError):
        return False
    return cause.request.method == "POST"


@asynccontextmanager
async def connect(
    url: str, headers: Mapping[str, str], trace: ConnectionTrace, auth: httpx2.Auth | None = None
) -> AsyncIterator[Any]:
    """A transport for `mcp.Client`."""
    client = httpx2.AsyncClient(
        headers=headers,
        auth=auth,
        timeout=httpx2.Timeout(None, connect=10),
        limits=httpx2.Limits(max_connections=None, keepalive_expiry=2),  # sooner than servers drop theirs
        event_hooks={"request": [_on_request], "response": [partial(_on_response, trace, has_auth=auth is not None)]},
    )
    transport = streamable_http_client(
        url, http_client=client, max_sse_event_size=_MAX_EVENT_BYTES, keep_open_on_network_error=True
    )
    async with client, transport as streams:
        yield streams


async def _on_request(request: httpx2.Request) -> None:
    """A call that was refused may be sent again, as with a new token. The refusal says nothing of that attempt."""
    trace = _current_trace.get()
    if trace and trace.failure and _json_object(await request.aread()).get("method") == trace.method:
        trace.failure = None


async def _on_response(connection: ConnectionTrace, response: httpx2.Response, *, has_auth: bool) -> None:
    trace = _current_trace.get()
    sent = _json_object(await response.request.aread())
    if response.is_success:
        response.stream = _ValidText(response)
        response.headers.pop("content-encoding", None)  # the new stream is decoded already
    if "mcp-session-id" in response.headers:
        connection.has_session = True
    if trace and sent.get("method") == trace.method:
        await trace.record(response, sent["id"])
        return
    if has_auth and _asks_for_another_token(response):
        return  # raising here would keep the auth from refreshing its token
    if response.request.method == "POST":
        connection.refusal = None if response.is_success else await _report(response)
    if response.status_code in (401, 403, 429, 502, 503, 504):
        # The SDK gives all of these one message, which would not tell an operator what to mend.
        raise StatusError(await _report(response))


async def _report(response: httpx2.Response) -> str:
    await response.aread()
    return f"{_headline(response)}\n{response.text}".rstrip()


def _asks_for_another_token(response: httpx2.Response) -> bool:
    lacks_scope = "insufficient_scope" in response.headers.get("www-authenticate", "")
    return response.status_code == 401 or (response.status_code == 403 and lacks_scope)


def _headline(response: httpx2.Response) -> str:
    return f"HTTP {response.status_code} {response.reason_phrase}".rstrip()


def _json_object(body: bytes) -> dict[str, Any]:
    try:
        parsed = json.loads(body)
    except ValueError:
        return {}
    return parsed if isinstance(parsed, dict) else {}
