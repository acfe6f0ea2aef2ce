"""An MCP server's tools. The `mcp` package is heavy, so import this module only when a server is configured."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self

import anyio
import httpx2
from mcp import Client, types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from pipelines.backoff import backoff
from pipelines.tools import mcp_http, mcp_stdio
from pipelines.tools.base import (
    Effect,
    Json,
    OutcomeUnknownError,
    Output,
    Tool,
    ToolContext,
    ToolError,
    Toolset,
    brief,
    describe,
)
from pipelines.tools.endings import http_failure, is_refusal, reported_failure
from pipelines.tools.mcp_output import output_of
from pipelines.tools.results import Secrets
from pipelines.tools.template import clean_environment, expand, require_secrets

log = logging.getLogger(__name__)

WAIT_SECONDS = 15.0  # how long start-up or a call waits for a connection
CONNECT_SECONDS = 120.0  # how long the attempt itself may take: `uvx` may have a server to download
REFRESH_SECONDS = 60.0
FIRST_RETRY_SECONDS = 0.5
LAST_RETRY_SECONDS = 30.0

# With these codes the SDK, or a proxy, says that the tool's own answer never arrived.
_NO_ANSWER_CODES = (types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT, types.PARSE_ERROR)


@dataclass(kw_only=True, eq=False)
class McpTool(Tool):
    """One of the tools that an MCP server lists."""

    server: "McpServer" = field(repr=False)

    async def run(self, arguments: Json, context: ToolContext) -> Output:
        result = await self.server.call(self, arguments)
        output = output_of(result)
        if result.is_error:
            raise reported_failure(self.effect, output.text)
        return output

    @property
    def variables(self) -> Mapping[str, str]:
        return self.server.secrets

    def source(self) -> object:
        server = self.server
        return [list(server.command or ()), server.url, dict(server.env), dict(server.headers)]


@dataclass(kw_only=True, eq=False)
class McpServer:
    """Connected while entered. One task owns the connection, as the SDK demands, and renews it when it breaks."""

    name: str
    command: Sequence[str] | None = None
    url: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    cwd: Path | None = None
    trust_annotations: bool = False
    settings: Callable[[str], Mapping[str, Any]] = lambda name: {}  # a tool's full name to fields of `Tool`
    error: str | None = field(default="it has not connected yet", init=False)  # why it is down

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError(f"MCP server {self.name} needs either a command or a url.")
        require_secrets([self.url or "", *self.env.values(), *self.headers.values()], self.secrets)
        if self.url and not expand(self.url, self.secrets).startswith(("http://", "https://")):
            raise ValueError(f"url must start with http:// or https://, which {self.url!r} does not.")
        self._client: Client | None = None
        self._listed: list[types.Tool] = []
        self._tools: Sequence[Tool] = ()
        self._by_name: dict[str, Tool] = {}
        self._selections: dict[tuple[str, ...], _Selection] = {}
        self._running_calls = 0

    async def __aenter__(self) -> Self:
        # These log whole URLs and whatever a server sends that they cannot parse.
        for noisy in ("mcp.client", "mcp.shared", "client", "httpx2"):
            logging.getLogger(noisy).setLevel(logging.CRITICAL)
        self._wake = asyncio.Event()  # asks the owner to try the server now
        self._attempted = asyncio.Event()
        self._lifetime = anyio.CancelScope()  # unlike Task.cancel, it lets the SDK finish ending a child process
        self._owner = asyncio.create_task(self._stay_connected(), name=f"mcp {self.name}")
        try:
            await self._next_attempt()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._lifetime.cancel()
        await asyncio.shield(self._owner)
        self.error = "it has been closed"

    def tools(self) -> Sequence[Tool]:
        """The last known tools, also while the server is down."""
        return self._tools

    def select(self, *globs: str) -> Toolset:
        """The tools whose full names, such as `git.git_log`, match any of the globs."""
        if globs not in self._selections:
            self._selections[globs] = _Selection(globs)
            if self._client or self._tools:
                self._selections[globs].update(self._tools)
        return self._selections[globs]

    async def call(self, tool: Tool, arguments: Json) -> types.CallToolResult:
        if not self._client and not self._lifetime.cancel_called:
            self._wake.set()
            await self._next_attempt()
        if not self._client:
            raise ToolError(f"The MCP server {self.name} is unavailable, so nothing ran: {self.error}")
        current = self._by_name.get(tool.name)
        if not current or current.definition != tool.definition:
            raise ToolError(f"The MCP server has changed or removed {tool.name} since this call was made. Nothing ran.")
        trace = mcp_http.CallTrace()
        self._running_calls += 1
        try:
            with trace.recording():
                return await self._client.call_tool(tool.name.removeprefix(f"{self.name}."), arguments)
        except Exception as error:
            self._check_connection_after(error)
            raise self._failure(tool.effect, error, trace) from None
        finally:
            self._running_calls -= 1

    def _check_connection_after(self, error: Exception) -> None:
        if isinstance(error, SessionNotFoundError):
            self._forget_client()
            self._wake.set()
        elif self.url and isinstance(error, ConnectionClosedError):
            self._wake.set()

    def _failure(self, effect: Effect, error: Exception, trace: mcp_http.CallTrace) -> Exception:
        """The ending of a call that raised. The SDK's error alone does not say how far the call got."""
        server = f"The MCP server {self.name}"
        if not trace.may_have_run:
            if isinstance(error, SessionNotFoundError):
                return ToolError(f"{server} has restarted, so nothing ran. Make the call again.")
            if mcp_http.failed_to_connect(error):
                return ToolError(f"{server} is unavailable, so nothing ran: {self._reason(error)}")
            if trace.failure:
                return ToolError(f"{server} refused the call, so nothing ran: {trace.failure.report}")
        if trace.failure:
            message = f"{server} gave no usable answer: {trace.failure.report}"
            if is_refusal(trace.failure.status):  # the SDK sent the call in several rounds, and an earlier one ran
                return reported_failure(effect, message)
            return http_failure(effect, trace.failure.status, message)
        if isinstance(error, MCPError) and error.code not in _NO_ANSWER_CODES and not trace.lacks_answer:
            return reported_failure(effect, f"{server} answered with an error: {error.message}")
        return OutcomeUnknownError(f"{server} gave no usable answer: {self._reason(error)}")

    def _reason(self, error: BaseException) -> str:
        """Why a connection or a call failed. It is masked here because `error` is also shown outside results."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ConnectionClosedError):
            if self.command:
                return "its process ended. Run its command by hand to see why"
            error = error.__cause__ or error
        if isinstance(error, httpx2.LocalProtocolError):  # it quotes the header
            return "a header holds a line break or another character that HTTP forbids"
        if isinstance(error, mcp_http.StatusError | MCPError | OSError) and str(error):
            reason = str(error)
        else:
            reason = describe(error)
        return brief(Secrets(self.secrets.values()).mask(reason))

    async def _next_attempt(self) -> None:
        with anyio.move_on_after(WAIT_SECONDS):
            await self._attempted.wait()

    def _end_attempt(self) -> None:
        self._wake.clear()
        self._attempted.set()
        self._attempted = asyncio.Event()

    async def _stay_connected(self) -> None:
        failures = 0
        with self._lifetime:
            while True:
                began = time.monotonic()
                await self._connect()
                if time.monotonic() - began > LAST_RETRY_SECONDS:
                    failures = 0
                failures += 1
                with anyio.move_on_after(backoff(failures, first=FIRST_RETRY_SECONDS, longest=LAST_RETRY_SECONDS)):
                    await self._wake.wait()

    async def _connect(self) -> None:
        """Make one connection and hold it until it breaks."""
        connected = False
        earlier_error = self.error
        try:
            with anyio.fail_after(CONNECT_SECONDS) as time_limit:
                async with Client(self._transport(), cache=None, validate_tool_results=False) as client:
                    self._publish(await _list_tools(client), reconnected=True)
                    time_limit.deadline = math.inf
                    self._client = client
                    self.error = None
                    connected = True
                    log.info("MCP server %s is up", self.name)
                    self._end_attempt()
                    try:
                        await self._watch(client)
                    finally:
                        self._client = None
                        time_limit.deadline = anyio.current_time() + WAIT_SECONDS  # saying goodbye may hang too
        except Exception as error:
            self.error = self._reason(error)
        self.error = self.error or "its connection ended"
        if connected or self.error != earlier_error:
            log.warning("MCP server %s is down", self.name)
        if not connected:
            self._end_attempt()

    async def _watch(self, client: Client) -> None:
        """Listing the tools notices both a change and an outage, and the protocol has no ping."""
        while True:
            with anyio.move_on_after(REFRESH_SECONDS) as routine:
                await self._wake.wait()
            if self._client is not client:
                return
            self._wake.clear()
            if routine.cancelled_caught and self._running_calls:
                continue  # a busy server may not answer, and must not be ended for it
            with anyio.fail_after(CONNECT_SECONDS):
                self._publish(await _list_tools(client), reconnected=False)

    def _publish(self, listed: list[types.Tool], *, reconnected: bool) -> None:
        changed = listed != self._listed
        if changed:
            self._by_name = {tool.name: tool for tool in map(self._tool, listed)}
            self._listed = listed
            self._tools = tuple(self._by_name.values())
        if changed or reconnected:
            for selection in self._selections.values():
                selection.update(self._tools)

    def _tool(self, listed: types.Tool) -> Tool:
        name = f"{self.name}.{listed.name}"
        effect = _claimed_effect(listed.annotations) if self.trust_annotations else "write"
        fields: Json = {"description": listed.description or "", "effect": effect, **self.settings(name)}
        return McpTool(server=self, name=name, schema=listed.input_schema, **fields)

    def _transport(self) -> AbstractAsyncContextManager[Any]:
        if not self.command:
            headers = {name: expand(value, self.secrets) for name, value in self.headers.items()}
            return mcp_http.connect(expand(self.url or "", self.secrets), headers)
        env = clean_environment() | {name: expand(value, self.secrets) for name, value in self.env.items()}
        words = [expand(word, self.secrets) for word in self.command]
        return mcp_stdio.connect(words, env, self.cwd, on_lost=self._forget_client)

    def _forget_client(self) -> None:
        """Make later calls wait for a new connection. On the broken one they would seem to have been sent."""
        self._client = None


@dataclass
class _Selection:
    """Those of a server's tools whose names match some globs."""

    globs: tuple[str, ...]
    chosen: Sequence[Tool] = ()

    def tools(self) -> Sequence[Tool]:
        return self.chosen

    def update(self, tools: Sequence[Tool]) -> None:
        chosen = tuple(tool for tool in tools if any(fnmatchcase(tool.name, glob) for glob in self.globs))
        if chosen != self.chosen:
            self.chosen = chosen
        for glob in self.globs:
            if not any(fnmatchcase(tool.name, glob) for tool in chosen):
                log.warning("No MCP tool matches %s", glob)


def _claimed_effect(hints: types.ToolAnnotations | None) -> Effect:
    if hints and hints.read_only_hint:
        return "read"
    if hints and hints.idempotent_hint:
        return "idempotent"
    return "write"


async def _list_tools(client: Client) -> list[types.Tool]:
    page = await client.list_tools()
    listed = list(page.tools)
    while page.next_cursor:
        page = await client.list_tools(cursor=page.next_cursor)
        listed += page.tools
    return sorted(listed, key=lambda tool: tool.name)  # a new order would void Claude's cache
