"""Builds a config for `touchline test`, with no Slack and none of its `${VAR}`s."""

import logging
import os
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from bot.cases.subject import IN_PLACE_OF_SERVER_TOOLS, Subject
from bot.cli.output import silence_logs, warn
from bot.cli.stand_ins import stand_ins_for_unset_variables
from bot.config.schema import Config
from bot.config.settings import Settings
from bot.errors import SetupError
from bot.runtime.registry import Registry
from bot.tools.builtins import described_builtins
from pipelines import Claude
from pipelines.tools.template import VARIABLE

if TYPE_CHECKING:
    from pipelines.models.claude import Client


@asynccontextmanager
async def subject_of(
    config: Config, folder: Path, settings: Settings, servers: Collection[str], client: "Client | None" = None
) -> AsyncIterator[Subject]:
    """The MCP servers among `servers` are connected while this is entered. A faulty tool is refused, as by `serve`."""
    silence_logs()
    logging.getLogger("pipelines.tools.mcp").setLevel(logging.CRITICAL)
    with stand_ins_for_unset_variables(config):
        registry = Registry(
            config,
            folder,
            model=lambda agent: Claude(agent.model, agent.effort, agent.price, client),
            builtins=described_builtins(config.timezone) | IN_PLACE_OF_SERVER_TOOLS,
            credentials=settings.credentials(),
        )

    async with AsyncExitStack() as stack:
        unlisted = {}
        for name in config.mcp:
            if name not in servers:
                del registry.servers[name]
                continue
            try:
                await _prepare_server(config, registry, name, settings, stack)
            except SetupError as error:
                unlisted[name] = str(error)
                del registry.servers[name]
        await stack.enter_async_context(registry)
        unlisted |= {name: server.error for name, server in registry.servers.items() if server.error}
        for name, reason in unlisted.items():
            reason = " ".join(reason.split()).rstrip(".")
            warn(f"mcp.{name} could not be listed ({reason}). Agents lack its tools, and no schema checks their calls.")

        for table in config.tool_tables():  # Only Slack knows who is in a group, so anybody may use any tool.
            table.askers = None
        yield Subject(config, registry, set(unlisted))


async def _prepare_server(
    config: Config, registry: Registry, name: str, settings: Settings, stack: AsyncExitStack
) -> None:
    """Raise unless the server can be tried. Many list their tools with a made-up token, but all need an address."""
    for variable in VARIABLE.findall(config.mcp[name].url or ""):
        if not os.environ.get(variable):
            raise SetupError(f"its url uses ${{{variable}}}, which is not set")
    if sign_in := registry.sign_ins.get(name):
        from bot.cli.login import attached

        await stack.enter_async_context(attached(sign_in, settings, create=False))
