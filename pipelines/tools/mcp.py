"""An MCP server's tools. The `mcp` package is heavy, so import this module only when a server is configured."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import anyio
import httpx2
from mcp import Client, types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from pipelines.backoff import backoff
from pipelines.tools import mcp_http, mcp_stdio
from pipelines.tools.base import (
    Capture,
    Effect,
    Json,
    Notice,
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
from pipelines.tools.mcp_listing import Listed, list_tools, shield_listing
from pipelines.tools.mcp_output import output_of, shield_result
from pipelines.tools.results import Secrets, cut
from pipelines.tools.schema_patterns import Dialect
from pipelines.tools.template import clean_environment, expand, require_secrets

log = logging.getLogger(__name__)

WAIT_SECONDS = 15.0  # how long start-up or a call waits for a connection
CONNECT_SECONDS = 120.0  # how long the attempt itself may take: `uvx` may have a server to download
REFRESH_SECONDS = 60.0
FIRST_RETRY_SECONDS = 0.5
LAST_RETRY_SECONDS = 30.0
MAX_STDERR_BYTES = 2_000_000
MAX_INSTRUCTIONS_BYTES = 20_000
MAX_STDERR_CHARACTERS = 2_000

_NOT_YET = "it has not connected yet"

# With these codes the SDK, or a proxy, says that the tool's own answer never arrived.
_NO_ANSWER_CODES = (types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT, types.PARSE_ERROR)


@dataclass(kw_only=True, eq=False)
class McpTool(Tool):
    """One of the tools that an MCP server lists."""

    server: "McpServer" = field(repr=False)

    dialect: ClassVar[Dialect] = "javascript"

    def check(self, arguments: Json) -> Json:
        """A null that only repeats a default is left out, unless the argument's own schema allows it."""
        arguments = self._with_real_names(arguments)
        unset = [name for name in self._null_defaults if arguments.get(name) is None and not self._takes_null(name)]
        return super().check({name: value for name, value in arguments.items() if name not in unset})

    def _takes_null(self, name: str) -> bool:
        return all(self._fits(None, schema) for schema in self._declared.child(name).schemas)

    @cached_property
    def _null_defaults(self) -> set[str]:
        """Servers write `default: null` to say that an argument is optional, and many then refuse a null."""
        nulls = {name for name, value in self._declared.defaults().items() if value is None}
        return nulls.difference(self._declared.required())

    @cached_property
    def _defaults(self) -> Json:
        return {name: value for name, value in self._declared.defaults().items() if name not in self._null_defaults}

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
    auth: httpx2.Auth | None = field(default=None, repr=False)  # for tokens that change; no part of a definition
    auth_secrets: Secrets = field(default_factory=Secrets, repr=False)  # those tokens
    cwd: Path | None = None
    trust_annotations: bool = False
    settings: Callable[[str], Mapping[str, Any]] = lambda name: {}  # a tool's full name to fields of `Tool`
    error: str | None = field(default=_NOT_YET, init=False)  # why it is down
    left_out: Mapping[str, str] = field(default_factory=dict, init=False)  # by full name, why a tool is not offered

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError(f"MCP server {self.name} needs either a command or a url.")
        require_secrets([self.url or "", *self.env.values(), *self.headers.values()], self.secrets)
        if self.url and not expand(self.url, self.secrets).startswith(("http://", "https://")):
            raise ValueError(f"url must start with http:// or https://, which {self.url!r} does not.")
        self._client: Client | None = None
        self._listed: list[Listed] | None = None
        self._instructions = ""
        self._outage = ""  # what agents are told while the server has never listed its tools
        self._outage_cause = ""
        self._stderr = Capture(MAX_STDERR_BYTES)  # of the latest child
        self._http = mcp_http.ConnectionTrace()  # of the latest connection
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
        if self.error == _NOT_YET:  # it may be waiting for something, such as a login
            self._record_outage(_NOT_YET)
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
            self._selections[globs] = _Selection(self, globs)
            if self._client or self._tools:
                self._selections[globs].update(self._tools)
        return self._selections[globs]

    def notice(self) -> Notice | None:
        """Once the tools are known they stay on offer through an outage, and it is their calls that report it."""
        if self._listed is None:
            return Notice(self.name, outage=self._outage or _NOT_YET)
        return Notice(self.name, instructions=self._instructions) if self._instructions else None

    def try_now(self) -> None:
        """Connect, or list the tools again, without waiting for the next routine attempt."""
        self._wake.set()

    async def call(self, tool: Tool, arguments: Json) -> types.CallToolResult:
        await self._test_session()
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

    async def _test_session(self) -> None:
        """Give up a session that the server has forgotten, before a call is sent in it."""
        client = self._client
        if client and self._http.has_session:
            with anyio.move_on_after(WAIT_SECONDS):
                if await mcp_http.has_lost_session(client) and self._client is client:
                    self._forget_client()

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
                # Another request may have found what is wrong with the sign-in, and ended the connection first.
                problem = getattr(self.auth, "problem", None) if trace.failure.status == 401 else None
                return ToolError(f"{server} refused the call, so nothing ran: {problem or trace.failure.report}")
        if trace.failure:
            message = f"{server} gave no usable answer: {trace.failure.report}"
            if is_refusal(trace.failure.status):  # the SDK sent the call in several rounds, and an earlier one ran
                return reported_failure(effect, message)
            return http_failure(effect, trace.failure.status, message)
        if isinstance(error, MCPError) and error.code not in _NO_ANSWER_CODES and not trace.lacks_answer:
            return reported_failure(effect, f"{server} answered with an error: {error.message}")
        reason = self._reason(error)
        if isinstance(error, ConnectionClosedError) and effect != "write":  # a write's reason is shown on a card
            reason = self._with_stderr(reason)
        return OutcomeUnknownError(f"{server} gave no usable answer: {reason}")

    def _reason(self, error: BaseException, refusal: str | None = None) -> str:
        """Why a connection or a call failed. It is masked here because `error` is also shown outside results."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ConnectionClosedError):
            if self.command:
                return "its process ended"
            error = error.__cause__ or error
        elif isinstance(error, MCPError) and refusal:  # the SDK's message leaves out the status and the body
            return brief(self._mask(refusal))
        if isinstance(error, httpx2.LocalProtocolError):  # it quotes the header
            return "a header holds a line break or another character that HTTP forbids"
        if isinstance(error, mcp_http.StatusError | MCPError | OSError) and str(error):
            reason = str(error)
        else:
            reason = describe(error)
        return brief(self._mask(reason))

    def _with_stderr(self, reason: str) -> str:
        """Masking comes first, because a cut could leave half of a secret."""
        stderr = self._mask(self._stderr.text()).strip()[-MAX_STDERR_CHARACTERS:]
        return f"{reason}. Its stderr ends with:\n{stderr}" if stderr else reason

    def _mask(self, text: str) -> str:
        return Secrets(self.secrets.values(), including=[self.auth_secrets]).mask(text)

    def _record_outage(self, cause: str) -> None:
        self.error = self._with_stderr(cause)
        # The details may differ each time, if only by a date, and a new system text would void Claude's cache.
        headline = cause.partition("\n")[0]
        if headline != self._outage_cause:
            self._outage = self.error
            self._outage_cause = headline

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
        earlier_cause = self._outage_cause
        cause = "its connection ended"
        self._stderr = Capture(MAX_STDERR_BYTES)
        self._http = mcp_http.ConnectionTrace()
        middleware = [shield_listing, shield_result]
        try:
            with anyio.fail_after(CONNECT_SECONDS) as time_limit:
                async with Client(
                    self._transport(), cache=None, validate_tool_results=False, middleware=middleware
                ) as client:
                    self._publish(await list_tools(client), reconnected=True)
                    self._instructions = cut(self._mask(client.instructions or "").strip(), MAX_INSTRUCTIONS_BYTES)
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
            cause = self._reason(error, self._http.refusal)
        self._record_outage(cause)
        if connected or self._outage_cause != earlier_cause:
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
                self._publish(await list_tools(client), reconnected=False)

    def _publish(self, listed: list[Listed], *, reconnected: bool) -> None:
        changed = listed != self._listed
        if changed:
            self._build_tools(listed)
            self._listed = listed
        if changed or reconnected:
            for selection in self._selections.values():
                selection.update(self._tools)

    def _build_tools(self, listed: list[Listed]) -> None:
        usable = {}
        left_out = {}
        for entry in listed:
            tool = self._tool(entry)
            if fault := "it runs only as an MCP task" if entry.needs_tasks else tool.fault:
                left_out[tool.name] = self._mask(fault)
                log.warning("The MCP tool %s is left out: `touchline doctor` says why", tool.name)
            else:
                usable[tool.name] = tool
        self._by_name = usable
        self._tools = tuple(usable.values())
        self.left_out = left_out

    def _tool(self, listed: Listed) -> Tool:
        name = f"{self.name}.{listed.name}"
        effect = listed.claimed_effect if self.trust_annotations else "write"
        description = self._mask(listed.description)
        fields: Json = {"description": description, "effect": effect, **self.settings(name)}
        return McpTool(server=self, name=name, schema=listed.schema, **fields)

    def _transport(self) -> AbstractAsyncContextManager[Any]:
        if not self.command:
            headers = {name: expand(value, self.secrets) for name, value in self.headers.items()}
            return mcp_http.connect(expand(self.url or "", self.secrets), headers, self._http, self.auth)
        env = clean_environment() | {name: expand(value, self.secrets) for name, value in self.env.items()}
        words = [expand(word, self.secrets) for word in self.command]
        return mcp_stdio.connect(words, env, self.cwd, self._stderr, on_lost=self._forget_client)

    def _forget_client(self) -> None:
        """Make later calls wait for a new connection. On the broken one they would seem to have been sent."""
        self._client = None


@dataclass
class _Selection:
    """Those of a server's tools whose names match some globs."""

    server: McpServer
    globs: tuple[str, ...]
    chosen: Sequence[Tool] = ()

    def tools(self) -> Sequence[Tool]:
        return self.chosen

    def notice(self) -> Notice | None:
        notice = self.server.notice()
        return notice if notice and (self.chosen or notice.outage) else None

    def update(self, tools: Sequence[Tool]) -> None:
        chosen = tuple(tool for tool in tools if any(fnmatchcase(tool.name, glob) for glob in self.globs))
        if chosen != self.chosen:
            self.chosen = chosen
        for glob in self.globs:
            if not any(fnmatchcase(tool.name, glob) for tool in chosen):
                log.warning("No MCP tool matches %s", glob)
