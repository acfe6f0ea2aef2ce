"""What a Redis server's `INFO` says about how safely it keeps an update."""

from collections.abc import Sequence
from typing import Any

WAIT_FOR_REPLICA = ("WAIT", 1, 2000)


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
        return WAIT_FOR_REPLICA
    if all(server.get("aof_enabled") and version(server) >= (7, 2) for server in servers):
        return ("WAITAOF", 1, 0, 3000)
    return ()


def version(server: dict[str, Any]) -> tuple[int, ...]:
    return tuple(int(part) for part in str(server["redis_version"]).split(".")[:2])
