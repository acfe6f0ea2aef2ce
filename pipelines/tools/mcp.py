"""An MCP server's tools. The `mcp` package is heavy, so import this module only when a server is configured."""

import asyncio
import base64
import logging
import math
import mimetypes
import os
import shutil
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, Self

import anyio
import httpx2
from mcp import Client, StdioServerParameters, types
from mcp.client.stdio import DEFAULT_INHERITED_ENV_VARS, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic_core import to_json

from pipelines.tools import (
    Effect,
    File,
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
from pipelines.tools.template import clean_environment, expand, require_secrets

log = logging.getLogger(__name__)

WAIT_SECONDS = 15.0  # how long start-up or a call waits for a connection
CONNECT_SECONDS = 120.0  # how long the attempt itself may take: `uvx` may have a server to download
REFRESH_SECONDS = 60.0
FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 0.5, 30.0
_MAX_EVENT_BYTES = 32_000_000


@dataclass(kw_only=True, eq=False)
class McpTool(Tool):
    server: "McpServer" = field(repr=False)

    async def run(self, arguments: Json, context: ToolContext) -> Output:
        return _output(await self.server.call(self, arguments))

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
        self._calls = 0

    async def __aenter__(self) -> Self:
        # These log whole URLs and whatever a server sends that they cannot parse.
        for noisy in ("mcp.client", "mcp.shared", "client", "httpx2"):
            logging.getLogger(noisy).setLevel(logging.CRITICAL)
        self._wake = asyncio.Event()  # asks the owner to try the server now
        self._attempted = asyncio.Event()
        self._life = anyio.CancelScope()  # unlike Task.cancel, it lets the SDK finish ending a child process
        self._owner = asyncio.create_task(self._own(), name=f"mcp {self.name}")
        try:
            await self._next_attempt()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._life.cancel()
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
        if not self._client and not self._life.cancel_called:
            self._wake.set()
            await self._next_attempt()
        if not self._client:
            raise ToolError(f"The MCP server {self.name} is unavailable, so nothing ran: {self.error}")
        current = self._by_name.get(tool.name)
        if not current or current.definition != tool.definition:
            raise ToolError(f"The MCP server has changed or removed {tool.name} since this call was made. Nothing ran.")
        self._calls += 1
        try:
            return await self._client.call_tool(tool.name.removeprefix(f"{self.name}."), arguments)
        except Exception as error:
            raise self._failure(error) from None
        finally:
            self._calls -= 1

    def _failure(self, error: Exception) -> Exception:
        if isinstance(error, SessionNotFoundError):
            self._client = None
            self._wake.set()
            return ToolError(f"The MCP server {self.name} has restarted, so nothing ran. Make the call again.")
        if isinstance(error, ConnectionClosedError):
            cause = error.__cause__
            if self.url and not isinstance(cause, _StatusError):
                self._wake.set()
            unsent = isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout)
            if unsent or (isinstance(cause, _StatusError) and cause.status not in (502, 504)):
                return ToolError(f"The MCP server {self.name} is unavailable, so nothing ran: {self._reason(error)}")
        elif isinstance(error, MCPError) and error.code not in (types.CONNECTION_CLOSED, types.PARSE_ERROR):
            return ToolError(f"The MCP server {self.name} answered with an error: {error.message}")
        return OutcomeUnknownError(f"The MCP server {self.name} gave no usable answer: {self._reason(error)}")

    def _reason(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ConnectionClosedError):
            if self.command:
                return "its process ended. Run its command by hand to see why"
            error = error.__cause__ or error
        if isinstance(error, httpx2.LocalProtocolError):  # it quotes the header
            return "a header holds a line break or another character that HTTP forbids"
        reason = (str(error) if isinstance(error, _StatusError | MCPError | OSError) else "") or describe(error)
        for variable, secret in self.secrets.items():  # `error` is shown outside results, where nothing else masks it
            reason = reason.replace(secret, f"${{{variable}}}") if secret else reason
        return brief(reason)

    async def _next_attempt(self) -> None:
        with anyio.move_on_after(WAIT_SECONDS):
            await self._attempted.wait()

    def _end_attempt(self) -> None:
        self._wake.clear()
        self._attempted.set()
        self._attempted = asyncio.Event()

    async def _own(self) -> None:
        delay = FIRST_RETRY_SECONDS
        with self._life:
            while True:
                began = time.monotonic()
                await self._connect()
                if time.monotonic() - began > LAST_RETRY_SECONDS:
                    delay = FIRST_RETRY_SECONDS
                with anyio.move_on_after(delay):
                    await self._wake.wait()
                delay = min(2 * delay, LAST_RETRY_SECONDS)

    async def _connect(self) -> None:
        """Make one connection and hold it until it breaks."""
        connected, was_down = False, self.error
        try:
            with anyio.fail_after(CONNECT_SECONDS) as patience:
                transport = self._stdio(self.command) if self.command else self._http(self.url or "")
                async with Client(transport, cache=None, validate_tool_results=False) as client:
                    self._publish(await _list_tools(client), returned=True)
                    patience.deadline = math.inf
                    self._client, self.error, connected = client, None, True
                    log.info("MCP server %s is up", self.name)
                    self._end_attempt()
                    try:
                        await self._watch(client)
                    finally:
                        self._client = None
                        patience.deadline = anyio.current_time() + WAIT_SECONDS  # saying goodbye may hang too
        except Exception as error:
            self.error = self._reason(error)
        self.error = self.error or "its connection ended"
        if connected or self.error != was_down:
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
            if routine.cancelled_caught and self._calls:  # a busy server may not answer, and must not be ended for it
                continue
            with anyio.fail_after(CONNECT_SECONDS):
                self._publish(await _list_tools(client), returned=False)

    def _publish(self, listed: list[types.Tool], *, returned: bool) -> None:
        changed = listed != self._listed
        if changed:
            self._by_name = {tool.name: tool for tool in map(self._tool, listed)}
            self._listed, self._tools = listed, tuple(self._by_name.values())
        if changed or returned:
            for selection in self._selections.values():
                selection.update(self._tools)

    def _tool(self, listed: types.Tool) -> Tool:
        name, hints = f"{self.name}.{listed.name}", listed.annotations
        effect: Effect = "write"
        if self.trust_annotations and hints:
            effect = "read" if hints.read_only_hint else "idempotent" if hints.idempotent_hint else "write"
        fields: Json = {"description": listed.description or "", "effect": effect, **self.settings(name)}
        return McpTool(server=self, name=name, schema=listed.input_schema, **fields)

    @asynccontextmanager
    async def _stdio(self, command: Sequence[str]) -> AsyncIterator[Any]:
        env = clean_environment() | {name: expand(value, self.secrets) for name, value in self.env.items()}
        words = [expand(word, self.secrets) for word in command]
        program = Path(self.cwd or "", words[0]).absolute() if "/" in words[0] else words[0]
        if not shutil.which(program, path=env.get("PATH")):
            raise FileNotFoundError(f"the program {command[0]} was not found")
        # The SDK passes on more of our environment than other tools get, and env(1) takes that away again.
        unset = [word for name in DEFAULT_INHERITED_ENV_VARS if name not in env for word in ("-u", name)]
        child = StdioServerParameters(command="/usr/bin/env", args=[*unset, *words], env=env, cwd=self.cwd)
        relayed, incoming = anyio.create_memory_object_stream[Any]()

        async def relay(messages: Any) -> None:
            """The SDK tells nobody when an idle child dies, and the next call would seem to have been sent."""
            with relayed, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in messages:
                    await relayed.send(message)
                self._client = None
                raise ConnectionClosedError(types.CONNECTION_CLOSED, "Connection closed")

        with Path(os.devnull).open("w") as discard, relayed, incoming:
            async with stdio_client(child, errlog=discard) as (read, write), anyio.create_task_group() as tasks:
                tasks.start_soon(relay, read)
                yield incoming, write
                tasks.cancel_scope.cancel()

    @asynccontextmanager
    async def _http(self, url: str) -> AsyncIterator[Any]:
        async with (
            httpx2.AsyncClient(
                headers={name: expand(value, self.secrets) for name, value in self.headers.items()},
                timeout=httpx2.Timeout(None, connect=10),
                limits=httpx2.Limits(max_connections=None, keepalive_expiry=2),  # sooner than servers drop theirs
                event_hooks={"response": [_keep_status]},
            ) as http,
            streamable_http_client(
                expand(url, self.secrets),
                http_client=http,
                max_sse_event_size=_MAX_EVENT_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams


@dataclass
class _Selection:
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


class _StatusError(httpx2.RequestError):
    def __init__(self, response: httpx2.Response) -> None:
        super().__init__(f"HTTP {response.status_code} {response.reason_phrase}")
        self.status = response.status_code


async def _keep_status(response: httpx2.Response) -> None:
    """The SDK gives all of these one message, but a bad token and a gateway's lost answer must be told apart."""
    if response.status_code in (401, 403, 429, 502, 503, 504):
        raise _StatusError(response)


async def _list_tools(client: Client) -> list[types.Tool]:
    page = await client.list_tools()
    listed = list(page.tools)
    while page.next_cursor:
        page = await client.list_tools(cursor=page.next_cursor)
        listed += page.tools
    return sorted(listed, key=lambda tool: tool.name)  # a new order would void Claude's cache


def _output(result: types.CallToolResult) -> Output:
    parts = [_part(block, number) for number, block in enumerate(result.content, 1)]
    text = "\n".join(part if isinstance(part, str) else f"Made {part.name}" for part in parts)
    if not text and result.structured_content is not None:
        text = to_json(result.structured_content).decode()
    if result.is_error:
        raise ToolError(text or "The tool failed and gave no reason.")
    return Output(text or "Done.", tuple(part for part in parts if isinstance(part, File)))


def _part(block: types.ContentBlock, number: int) -> str | File:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"{block.name}: {block.uri}"
    if not isinstance(block, types.EmbeddedResource):
        name, data = f"{block.type}-{number}{mimetypes.guess_extension(block.mime_type) or ''}", block.data
    elif isinstance(block.resource, types.TextResourceContents):
        return block.resource.text
    else:
        name, data = PurePosixPath(block.resource.uri).name or f"file-{number}", block.resource.blob
    try:
        return File(name=name, content=base64.b64decode(data))
    except ValueError:  # the call has run, so it must not look as if it had failed
        return f"{name} could not be read: it is not base64."
