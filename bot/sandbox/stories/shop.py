"""A made-up shop whose last deploy broke its checkout. Each thread has a shop of its own."""

from typing import Literal

from pipelines import ToolContext

Service = Literal["checkout"]
Version = Literal["v40", "v41"]
BROKEN = "v42"
_SETTINGS = {
    "v40": {"image": "checkout:v40", "db_pool_size": 50, "receipt": "old wording"},
    "v41": {"image": "checkout:v41", "db_pool_size": 50, "receipt": "new wording"},
    BROKEN: {"image": "checkout:v42", "db_pool_size": 5, "receipt": "new wording"},
}
_rolled_back_to: dict[str, str] = {}  # by thread


async def metrics(service: Service, context: ToolContext) -> str:
    """The version that a service runs now, its share of failed requests and its latency."""
    if version := _rolled_back_to.get(context.thread):
        return f"{service.title()} runs {version}: 0.2% of requests fail, and p95 latency is 180 ms."
    return f"{service.title()} runs {BROKEN}: 18.4% of requests fail, and p95 latency is 5,020 ms."


async def logs(service: Service, context: ToolContext) -> str:
    """The most frequent error in a service's logs over the last minute."""
    if context.thread in _rolled_back_to:
        return f"{service} has logged no errors."
    return f"{service} logged 412 times: PoolTimeout: no database connection was free within 5 s (pool size 5)"


async def deploys(service: Service, context: ToolContext) -> str:
    """A service's recent deploys, newest first."""
    return (
        f"{BROKEN}, 12 minutes ago: cut the database pool from 50 connections to 5\n"
        "v41, 3 days ago: reword the receipt\n"
        "v40, 9 days ago: accept gift cards\n"
        f"{service} runs {_rolled_back_to.get(context.thread, BROKEN)}."
    )


async def diff(service: Service, version: Version, context: ToolContext) -> str:
    """What rolling a service back to a version would change."""
    now = _SETTINGS[_rolled_back_to.get(context.thread, BROKEN)]
    lines = []
    for name, value in _SETTINGS[version].items():
        if value != now[name]:
            lines += [f"- {name}: {now[name]}", f"+ {name}: {value}"]
    return "\n".join([*lines, "Migrations to undo: none"])


async def roll_back(service: Service, version: Version, context: ToolContext) -> str:
    """Put an earlier version of a service back into production."""
    _rolled_back_to[context.thread] = version
    return f"Rolled {service} back to {version}."
