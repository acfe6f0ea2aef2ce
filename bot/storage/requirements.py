"""Tries what Touchline needs of Redis. Without any of it, `serve` would start and then do nothing."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from redis.asyncio import RedisCluster
from redis.exceptions import ResponseError

from bot.errors import SetupError
from bot.storage import keys
from bot.storage.database import TIMEOUT, USE_CLUSTER_URL, Database, is_from_cluster
from bot.storage.scripts import Key, Script

_PROBE_CHANNEL = f"{keys.REPLICA_CHANNEL}probe"


@dataclass(kw_only=True)
class _Publish(Script):
    channel: Key

    lua = "return redis.call('SPUBLISH', channel, '')"


@dataclass(kw_only=True)
class _PublishToAll(Script):
    channel: Key

    lua = "return redis.call('PUBLISH', channel, '')"


@dataclass(kw_only=True)
class _ReadStream(Script):
    """It reads from a group that does not exist, so it changes nothing and works on a full server."""

    stream: Key

    lua = """
    local answer = redis.pcall('XREADGROUP', 'GROUP', 'probe', 'probe', 'STREAMS', stream, '>')
    if not string.find(answer.err, 'NOGROUP') then return answer end
    """


async def require_features(database: Database) -> None:
    """Raise a `SetupError` that names the first thing that is missing, and its cure."""
    async with _needed("Touchline's keys", "the keys ~*touchline*"):
        await _require_one_keyspace(database)
    async with _needed(
        "scripts and SPUBLISH, with which inputs are stored and passed on", "EVAL, EVALSHA and SPUBLISH"
    ):
        await database.run(_Publish(channel=_PROBE_CHANNEL))
    async with _needed("SSUBSCRIBE, with which replicas reach each other", "it, and the channels &{touchline}:*"):
        await _try_subscription(database, "SSUBSCRIBE", _PROBE_CHANNEL)
    pattern = database.docket.key("cancel:*")
    async with _needed("PSUBSCRIBE, without which no timer runs", f"it, and the channels &{pattern}"):
        await _try_subscription(database, "PSUBSCRIBE", pattern)
    async with _needed("PUBLISH, without which no timer runs", f"it, and the channels &{database.docket.key('*')}"):
        await database.run(_PublishToAll(channel=database.docket.key("state:probe")))
    async with _needed("reading a stream, without which no timer runs", "@stream on a primary"):
        await database.run(_ReadStream(stream=database.docket.key("probe")))
    async with _needed("SCRIPT LOAD, without which no timer runs", "it"), asyncio.timeout(2 * TIMEOUT):
        await database.client.script_load("return 1")


async def _require_one_keyspace(database: Database) -> None:
    """A cluster, or a proxy before one, refuses a command whose keys are in different slots."""
    if isinstance(database.client, RedisCluster):
        return
    try:
        await database.call("EXISTS", keys.READY, "touchline:{probe}")
    except ResponseError as error:
        if is_from_cluster(error):
            raise SetupError(USE_CLUSTER_URL) from None
        raise


async def _try_subscription(database: Database, command: str, channel: str) -> None:
    """The client does not wait for the server's answer, so a refusal comes as the first message."""
    async with asyncio.timeout(2 * TIMEOUT), database.client.pubsub() as subscription:
        if command == "PSUBSCRIBE":
            await subscription.psubscribe(channel)
            await subscription.get_message(timeout=TIMEOUT)
        else:
            await subscription.ssubscribe(channel)
            is_cluster = isinstance(database.client, RedisCluster)
            await (subscription.get_sharded_message if is_cluster else subscription.get_message)(timeout=TIMEOUT)


@asynccontextmanager
async def _needed(what: str, allow: str) -> AsyncIterator[None]:
    try:
        yield
    except ResponseError as error:
        cause = str(error).partition(", with args")[0].rstrip(".")
        raise SetupError(f"Redis refuses {what} ({cause}): allow {allow}, or use a service that has it.") from None
