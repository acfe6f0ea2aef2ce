"""Tools for tests' configs, as in `python = "probes:deploy"`. The world copies this file beside the config.

Each call goes to the test's `ToolBench`, which records it and decides the result.
"""

import asyncio
import os

import aiohttp


async def report(tool: str, /, **arguments: object) -> str:
    url = f"{os.environ['TOOL_BENCH_URL']}/{tool}"
    async with aiohttp.ClientSession() as session, session.post(url, json=arguments) as response:
        if not response.ok:
            raise RuntimeError(await response.text())
        return await response.text()


async def deploy(service: str, version: str = "latest") -> str:
    """Deploy a version of a service."""
    return await report("deploy", service=service, version=version)


async def refund(order: str, cents: int) -> str:
    """Refund part of an order."""
    return await report("refund", order=order, cents=cents)


async def lookup(query: str) -> str:
    """Look something up."""
    return await report("lookup", query=query)


async def healthy() -> str:
    """Succeeds when the site is up."""
    return await report("healthy")


def migrate(database: str) -> str:
    """Migrate a database. It is a sync function, so it cannot be cancelled."""
    return asyncio.run(report("migrate", database=database))
