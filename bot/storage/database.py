"""The connection to Redis, through Docket's client so that Sentinel and Cluster work too."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

from docket import Docket
from redis.asyncio import RedisCluster
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.sentinel import SentinelConnectionPool
from redis.exceptions import (
    ClusterCrossSlotError,
    ClusterDownError,
    MovedError,
    NoPermissionError,
    NoScriptError,
    OutOfMemoryError,
    RedisClusterException,
    RedisError,
    ResponseError,
)
from redis.exceptions import ConnectionError as RedisConnectionError

from bot.errors import SetupError
from bot.observe import logger
from bot.storage.durability import WAIT_FOR_REPLICA, WAIT_PROBES, durability_wait, version, volatility
from bot.storage.scripts import Key, Script

OUTAGE = (RedisError, RedisClusterException, OSError, TimeoutError)  # all that a call can raise
TIMEOUT = 2.5  # Slack waits three seconds for an acknowledgement
USE_CLUSTER_URL = "Redis is a cluster: start REDIS_URL with redis+cluster://, or rediss+cluster:// for TLS."
_CONNECTIONS = 32
_REPLICA_GRACE = 6  # seconds; a replica that has left may have been promoted, which takes a moment to hear of
_LARGE = 250_000  # bytes; Redis closes the connection on a value that is past its limit, which is at least 1 MB
_SLOWEST = 5_000_000  # bytes a second, for the timeout of a large value
_MAX_REFUSALS = 5
Result = TypeVar("Result")
Command = tuple[str | float, ...]


class IncurableError(Exception):
    """Redis takes other writes, but keeps refusing this one."""


@dataclass(kw_only=True)
class _Touch(Script):
    """The smallest write, which leaves nothing behind."""

    scratch: Key

    lua = "redis.call('SET', scratch, 1, 'PX', 1)"


class Database:
    """Sends commands and scripts to Redis, each with a timeout."""

    def __init__(self, docket: Docket, client: Any) -> None:
        self.docket = docket
        self.client = client
        self.refused_waits: set[str] = set()  # those that the server does not allow; `servers` finds them
        self._waits: dict[str, tuple[str | int, ...]] = {}  # by primary, the command that waits until data is safe
        self._run_ids: dict[str, str] = {}  # by primary; a restart or a failover changes it
        self._replicated: dict[str, float] = {}  # when each was last seen with a replica
        self._slots = asyncio.Semaphore(_CONNECTIONS)  # past its size, the pool fails rather than waits
        self._durable_slots = asyncio.Semaphore(_CONNECTIONS)  # apart, since a wait for the disk can take a second

    async def call(self, *command: Any, timeout: float = TIMEOUT) -> Any:
        async with asyncio.timeout(timeout), self._slots:
            return await self.client.execute_command(*command)

    async def run(self, script: Script, *, durably: bool = False, first: Command | None = None) -> Any:
        """Run a script, after the command `first`. Or, with `durably`, wait until it is on the disk or a replica."""
        keys = script.key_values()
        arguments = script.argument_values()
        size = sum(len(value) for value in arguments if isinstance(value, bytes | str))
        timeout = TIMEOUT + size / _SLOWEST
        send: Callable[..., Awaitable[Any]] = self.call
        if durably:
            send = partial(self._call_durably, keys[0])
        elif first:
            send = partial(self._call_after, first)
        try:
            return await send("EVALSHA", script.sha, len(keys), *keys, *arguments, timeout=timeout)
        except NoScriptError:
            return await send("EVAL", script.source, len(keys), *keys, *arguments, timeout=timeout)

    async def persist(self, attempt: Callable[[], Awaitable[Result]], scratch_key: str, size: int) -> Result:
        """Try a write of `size` bytes through any outage. Raise `IncurableError` if it is the write that is at fault.

        Errors do not say whether they will pass, so after each one a tiny write to the same primary is tried.
        """
        refusals = 0
        warned = False
        while True:
            try:
                return await attempt()
            except OUTAGE as error:
                if not warned:
                    warned = True
                    logger.warning("Redis did not take a write", error=type(error).__name__, bytes=size)
                is_refusal = _may_be_refusal(error, size) and await self._takes_writes(scratch_key)
                refusals = refusals + 1 if is_refusal else 0
                if refusals == _MAX_REFUSALS:
                    raise IncurableError(f"{type(error).__name__} on a write of {size:,} bytes") from error
            await asyncio.sleep(0.25)

    def run_id(self, key: str) -> str:
        """Names the run of the server process that holds this key, as last seen."""
        return self._run_ids.get(_name(self._node_of(key)), "")

    async def current_run_id(self, key: str) -> str:
        node = self._node_of(key)
        async with asyncio.timeout(TIMEOUT), self._slots:
            server = await self.client.info("server", **_target(node))
        self._run_ids[_name(node)] = str(server.get("run_id", ""))
        return self.run_id(key)

    async def _takes_writes(self, scratch_key: str) -> bool:
        try:
            await self.run(_Touch(scratch=scratch_key))
        except OUTAGE:
            return False
        return True

    async def wait_for_replication(self, key: str) -> None:
        """Wait until a Redis replica, where there is one, has all that was written to this scratch key's primary."""
        if self._waits.get(_name(self._node_of(key))) == WAIT_FOR_REPLICA:
            await self.run(_Touch(scratch=key), durably=True)

    def _node_of(self, key: str) -> ClusterNode | None:
        return self.client.get_node_from_key(key) if isinstance(self.client, RedisCluster) else None

    async def _call_after(self, first: Command, *command: Any, timeout: float) -> Any:
        """Sent together, the two cost one round trip and one write to the disk. A Cluster might reorder them."""
        if isinstance(self.client, RedisCluster):
            await self.call(*first)
            return await self.call(*command, timeout=timeout)
        async with asyncio.timeout(timeout), self._slots, self.client.pipeline(transaction=False) as pipeline:
            _, answer = await pipeline.execute_command(*first).execute_command(*command).execute()
        return answer

    async def _call_durably(self, key: str, *command: Any, timeout: float) -> Any:
        """The wait covers only its own connection's writes, so both go in one pipeline."""
        node = self._node_of(key)
        if not (wait := self._waits.get(_name(node), WAIT_FOR_REPLICA)):
            return await self.call(*command, timeout=timeout)
        async with (
            asyncio.timeout(timeout + TIMEOUT),
            self._durable_slots,
            self.client.pipeline(transaction=False) as pipeline,
        ):
            pipeline.execute_command(*command, **_target(node))
            pipeline.execute_command(*wait, **_target(node))
            answer, copies = await pipeline.execute()
        if not (copies[0] if isinstance(copies, list) else copies):
            raise TimeoutError("Redis did not confirm the update in time")
        return answer

    async def servers(self) -> list[dict[str, Any]]:
        """`INFO` of each primary. Managed servers block `CONFIG`."""
        await self._find_refused_waits()
        return [await self._inspect(node) for node in self._primaries()]

    async def _find_refused_waits(self) -> None:
        for command in WAIT_PROBES:
            try:
                async with asyncio.timeout(TIMEOUT):
                    await self.client.execute_command(*command, **_target(self._primaries()[0]))
            except ResponseError:
                self.refused_waits.add(command[0])

    async def require_durability(self, *, allow_volatile: bool) -> None:
        for server in await self.servers():
            if version(server) < (7, 0):
                raise SetupError(f"Redis {server['redis_version']} is too old: use Redis 7 or Valkey 8, or later.")
            if (fault := volatility(server, self.refused_waits)) and not allow_volatile:
                raise SetupError(f"{fault}, or set TOUCHLINE_ALLOW_VOLATILE_REDIS=1 to accept the loss.")

    async def follow(self) -> None:
        """Keep up with failovers, and with replicas that come and go."""
        pool = getattr(self.client, "connection_pool", None)
        while True:
            await asyncio.sleep(2)
            if isinstance(pool, SentinelConnectionPool):
                with suppress(*OUTAGE):  # a deposed primary takes writes for a while yet, and this leaves it
                    await asyncio.wait_for(pool.get_master_address(), TIMEOUT)  # type: ignore[no-untyped-call]
            await asyncio.gather(*map(self._inspect, self._primaries()), return_exceptions=True)

    def _primaries(self) -> Sequence[ClusterNode | None]:
        return self.client.get_primaries() if isinstance(self.client, RedisCluster) else [None]

    async def _inspect(self, node: ClusterNode | None) -> dict[str, Any]:
        """Read a primary's `INFO`, and wait from now on for what it offers."""
        async with asyncio.timeout(2 * TIMEOUT):
            server: dict[str, Any] = await self.client.info(**_target(node))
        name = _name(node)
        wait = durability_wait([server], self.refused_waits)
        self._run_ids[name] = str(server.get("run_id", ""))
        if wait == WAIT_FOR_REPLICA:
            self._replicated[name] = time.monotonic()
        elif time.monotonic() < self._replicated.get(name, -math.inf) + _REPLICA_GRACE:
            return server
        elif self._replicated.pop(name, None):
            logger.warning("Redis has lost its replica, and writes go on without one")
        self._waits[name] = wait
        return server


async def retry_through_outage(attempt: Callable[[], Awaitable[Result]]) -> Result:
    """Try until Redis is back."""
    while True:
        try:
            return await attempt()
        except OUTAGE as error:
            if isinstance(error, NoPermissionError) or "WRONGTYPE" in str(error):
                raise IncurableError(type(error).__name__) from error
        await asyncio.sleep(0.25)


def is_from_cluster(error: BaseException) -> bool:
    """Whether a server that was taken for a single one has answered as a node of a cluster."""
    return isinstance(error, MovedError | ClusterCrossSlotError | ClusterDownError)


def _may_be_refusal(error: BaseException, size: int) -> bool:
    """A timeout or a full server says nothing about the write itself."""
    if isinstance(error, ResponseError):
        return not isinstance(error, OutOfMemoryError)
    return size > _LARGE and isinstance(error, RedisConnectionError | ConnectionError)


def _name(node: ClusterNode | None) -> str:
    return node.name if node else ""


def _target(node: ClusterNode | None) -> dict[str, Any]:
    return {"target_nodes": node} if node else {}


@asynccontextmanager
async def connect(url: str) -> AsyncIterator[Database]:
    async with AsyncExitStack() as stack:
        try:
            async with asyncio.timeout(4 * TIMEOUT):
                docket = await stack.enter_async_context(Docket("touchline-tasks", url, execution_ttl=timedelta(0)))
                database = Database(docket, await stack.enter_async_context(docket.redis()))
                await database.call("PING")
        except (*OUTAGE, ValueError) as error:
            if is_from_cluster(error):
                raise SetupError(USE_CLUSTER_URL) from None
            cause = str(error).rstrip(".") or "it timed out"
            raise SetupError(f"Redis cannot be reached ({cause}): start it, or mend REDIS_URL.") from None
        yield database
