"""The connection to Redis, through Docket's client so that Sentinel and Cluster work too."""

import asyncio
import hashlib
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta
from typing import Any

from docket import Docket
from redis.asyncio import RedisCluster
from redis.exceptions import NoScriptError, RedisClusterException, RedisError

from bot.errors import SetupError

OUTAGE = (RedisError, RedisClusterException, OSError, TimeoutError)
SHARED = "{touchline}"  # the hash tag of every key that belongs to no one thread
TIMEOUT = 2.5  # Slack waits three seconds for an acknowledgement
_CONNECTIONS = 32
_NOW = "local clock = redis.call('TIME') local now = clock[1] * 1000 + math.floor(clock[2] / 1000)\n"


class Script:
    """Lua, with `now` in milliseconds by Redis's clock, so that replicas' clocks need not agree."""

    def __init__(self, source: str) -> None:
        self.source = _NOW + source if re.search(r"\bnow\b", source) else source
        self.sha = hashlib.sha1(self.source.encode()).hexdigest()


class Database:
    def __init__(self, docket: Docket, client: Any) -> None:
        self.docket, self.client = docket, client
        self._wait_for_durability: tuple[str | int, ...] = ()
        self._slots = asyncio.Semaphore(_CONNECTIONS)  # past its size, the pool fails rather than waits

    async def call(self, *command: Any, patience: float = TIMEOUT) -> Any:
        async with asyncio.timeout(patience), self._slots:
            return await self.client.execute_command(*command)

    async def run(self, script: Script, keys: Sequence[str], *arguments: Any, durably: bool = False) -> Any:
        """Run a script. It may be sent again after a lost answer, so each one bears being run twice."""
        rest = (len(keys), *keys, *arguments)
        send = self._call_durably if durably and self._wait_for_durability else self.call
        try:
            return await send("EVALSHA", script.sha, *rest)
        except NoScriptError:
            return await send("EVAL", script.source, *rest)

    async def _call_durably(self, *command: Any) -> Any:
        """The wait covers only its own connection's writes, so both go in one pipeline."""
        cluster = isinstance(self.client, RedisCluster)
        target = {"target_nodes": self.client.get_node_from_key(command[3])} if cluster else {}
        async with asyncio.timeout(2 * TIMEOUT), self._slots, self.client.pipeline(transaction=False) as pipeline:
            pipeline.execute_command(*command, **target)
            pipeline.execute_command(*self._wait_for_durability, **target)
            answer, copies = await pipeline.execute()
        if not (copies[0] if isinstance(copies, list) else copies):
            raise TimeoutError("Redis did not confirm the update in time")
        return answer

    async def servers(self) -> list[dict[str, Any]]:
        """`INFO` of each primary. Managed servers block `CONFIG`."""
        async with asyncio.timeout(2 * TIMEOUT):
            if isinstance(self.client, RedisCluster):
                return [await self.client.info(target_nodes=node) for node in self.client.get_primaries()]
            return [await self.client.info()]

    async def require_durability(self, *, allow_volatile: bool) -> None:
        servers = await self.servers()
        for server in servers:
            if _version(server) < (7, 0):
                raise SetupError(f"Redis {server['redis_version']} is too old: use Redis 7 or Valkey 8, or later.")
            if (fault := volatility(server)) and not allow_volatile:
                raise SetupError(f"{fault}, or set TOUCHLINE_ALLOW_VOLATILE_REDIS=1 to accept the loss.")
        self._wait_for_durability = durability_wait(servers)


def volatility(server: dict[str, Any]) -> str:
    """How this server could lose approvals, and how to mend it."""
    if (policy := server.get("maxmemory_policy", "noeviction")) != "noeviction":
        return f"Redis evicts keys ({policy}), which would lose threads: set `maxmemory-policy noeviction`"
    if not server.get("aof_enabled") and not server.get("connected_slaves"):
        return "Redis has neither a log on disk nor a replica, so a restart would lose threads: set `appendonly yes`"
    return ""


def durability_wait(servers: Sequence[dict[str, Any]]) -> tuple[str | int, ...]:
    """The command that waits for an update to be safe, where there is one. A failover keeps only what a replica has."""
    if all(server.get("connected_slaves") for server in servers):
        return ("WAIT", 1, 2000)
    if all(server.get("aof_enabled") and _version(server) >= (7, 2) for server in servers):
        return ("WAITAOF", 1, 0, 3000)
    return ()


def _version(server: dict[str, Any]) -> tuple[int, ...]:
    return tuple(int(part) for part in str(server["redis_version"]).split(".")[:2])


@asynccontextmanager
async def connect(url: str) -> AsyncIterator[Database]:
    async with AsyncExitStack() as stack:
        try:
            async with asyncio.timeout(4 * TIMEOUT):
                docket = await stack.enter_async_context(Docket("touchline-tasks", url, execution_ttl=timedelta(0)))
                database = Database(docket, await stack.enter_async_context(docket.redis()))
                await database.call("PING")
        except (*OUTAGE, ValueError) as error:
            cause = str(error).rstrip(".") or "it timed out"
            raise SetupError(f"Redis cannot be reached ({cause}): start it, or mend REDIS_URL.") from None
        yield database
