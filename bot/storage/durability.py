"""What a Redis server's `INFO` says about how safely it keeps an update.

`refused` holds those of `WAIT_PROBES` that the server does not allow, as some managed services do not.
"""

from collections.abc import Collection, Sequence
from typing import Any

WAIT_FOR_REPLICA = ("WAIT", 1, 2000)
WAIT_PROBES = (("WAIT", 0, 1), ("WAITAOF", 0, 0, 1))  # they wait for nothing


def volatility(server: dict[str, Any], refused: Collection[str] = ()) -> str:
    """How this server could lose approvals, and how to mend it."""
    # The `volatile-` policies evict only keys that have a time to live, and nothing that must last has one.
    policy = server.get("maxmemory_policy", "noeviction")
    if policy != "noeviction" and not policy.startswith("volatile-"):
        return f"Redis evicts keys ({policy}), which would lose threads: set `maxmemory-policy noeviction`"
    if not server.get("aof_enabled") and not server.get("connected_slaves"):
        return "Redis has neither a log on disk nor a replica, so a restart would lose threads: set `appendonly yes`"
    if server.get("connected_slaves") and "WAIT" in refused:
        return "Redis has a replica but does not allow WAIT, so a failover could repeat a write: allow WAIT"
    return ""


def durability_wait(servers: Sequence[dict[str, Any]], refused: Collection[str] = ()) -> tuple[str | int, ...]:
    """The command that waits for an update to be safe, where there is one. A failover keeps only what a replica has."""
    if "WAIT" not in refused and all(server.get("connected_slaves") for server in servers):
        return WAIT_FOR_REPLICA
    if "WAITAOF" not in refused and all(server.get("aof_enabled") and version(server) >= (7, 2) for server in servers):
        return ("WAITAOF", 1, 0, 3000)
    return ()


def version(server: dict[str, Any]) -> tuple[int, ...]:
    return tuple(int(part) for part in str(server["redis_version"]).split(".")[:2])
