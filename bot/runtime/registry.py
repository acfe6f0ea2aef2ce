"""From a config to the library's agents, teams, goalkeepers and tools."""

import asyncio
import os
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bot.config.rule_checks import mcp_rule_faults, rule_faults
from bot.config.schema import AgentTable, Config, GoalkeeperTable, TeamTable, ToolSettings, ToolTable
from bot.errors import SetupError
from bot.tools import read_runbook as runbooks
from pipelines import Agent, Goalkeeper, TeamMember, TeamPipeline
from pipelines.models.protocol import Model
from pipelines.participant import Participant
from pipelines.tools.base import SERVER_TOOLS, Json, ServerTool, Tool, Toolset, describe
from pipelines.tools.command import CommandTool
from pipelines.tools.http import HttpTool
from pipelines.tools.python import PythonTool
from pipelines.tools.results import Secrets
from pipelines.tools.template import VARIABLE

if TYPE_CHECKING:
    from pipelines.tools.mcp import McpServer

Wrap = Callable[[Tool], Tool]


class Registry:
    """All that a config describes. MCP servers are connected while it is entered."""

    def __init__(
        self,
        config: Config,
        folder: Path,
        *,
        model: Callable[[AgentTable], Model],
        builtins: Mapping[str, Tool],
        credentials: list[str],
        wrap: Wrap = lambda tool: tool,
    ) -> None:
        """`wrap` sees each of the config's own tools, and may put another in its place."""
        self._config, self._folder, self._model, self._wrap = config, folder, model, wrap
        self._variables: dict[str, str] = {}
        self._stack = AsyncExitStack()
        self.tools = {name: replace(tool, timeout=config.tool(name).timeout) for name, tool in builtins.items()}
        self.servers: dict[str, McpServer] = {}
        self.participants: dict[str, Participant] = {}
        for name, table in config.tools.items():
            with _blaming(f"tools.{name}"):
                if name not in builtins and name not in SERVER_TOOLS:
                    self.tools[name] = wrap(self._own_tool(name, table))
                if name in self.tools:
                    for fault in rule_faults(table.rules, [self.tools[name]]):
                        raise ValueError(fault)
        for name in config.mcp:
            with _blaming(f"mcp.{name}"):
                self.servers[name] = self._server(name)
        self._offered = {name: _Wrapped(server, wrap) for name, server in self.servers.items()}
        for name in (*config.agents, *config.teams, *config.goalkeepers):
            self._participant(name)
        self.secrets = Secrets([*credentials, *self._variables.values()])

    async def __aenter__(self) -> "Registry":
        await asyncio.gather(*map(self._stack.enter_async_context, self.servers.values()))
        # An MCP server's schemas are known only now. One that is down has no tools, and so no faults yet.
        for name, server in self.servers.items():
            for key, fault in mcp_rule_faults(name, self._config.mcp[name], server.tools()):
                await self._stack.aclose()
                raise SetupError(f"{key}: {fault}")
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    def tool(self, name: str) -> Tool | None:
        if name in self.tools or not (offered := self._offered.get(name.partition(".")[0])):
            return self.tools.get(name)
        return next((tool for tool in offered.tools() if tool.name == name), None)

    def _participant(self, name: str) -> Participant:
        if name not in self.participants:
            with _blaming(name):
                self.participants[name] = self._build(name)
        return self.participants[name]

    def _build(self, name: str) -> Participant:
        config = self._config
        if agent := config.agents.get(name):
            tools = [self._named(tool) for tool in agent.tools]
            if agent.runbooks:
                if runbooks.NAME in config.tools:
                    raise ValueError(f"its runbooks need the name {runbooks.NAME}: rename [tools.{runbooks.NAME}].")
                # Policy looks tools up by name. Agents' folders differ, but it treats them all alike.
                self.tools[runbooks.NAME] = runbooks.runbook_tool(agent.runbooks)
                tools.append(self.tools[runbooks.NAME])
            return Agent(name, agent.instructions, tools, self._model(agent))
        if team := config.teams.get(name):
            tables: dict[str, AgentTable | TeamTable | GoalkeeperTable]
            tables = {**config.agents, **config.teams, **config.goalkeepers}
            members = [TeamMember(self._participant(member), tables[member].description) for member in team.members]
            leader = self._participant(team.leader)
            assert isinstance(leader, Agent)
            return TeamPipeline(leader, members, reset_members=team.reset_members, name=name)
        keeper = config.goalkeepers[name]
        return Goalkeeper(
            self._participant(keeper.worker),
            self._participant(keeper.validator),
            keeper.max_iterations,
            check=self._named(keeper.check) if keeper.check else None,
            stop_on_impossible=keeper.stop_on_impossible,
            name=name,
        )

    def _named(self, name: str) -> Tool | Toolset | ServerTool:
        if name in self.tools or name in SERVER_TOOLS:
            return self.tools.get(name) or SERVER_TOOLS[name]
        return _Wrapped(self.servers[name.partition(".")[0]].select(name), self._wrap)

    def _own_tool(self, name: str, table: ToolTable) -> Tool:
        fields = {"name": name, **_overrides(table)}
        if table.python:
            target = self._import(table.python)
            if isinstance(target, Tool):
                # Only the config may waive an approval, so a tool's own `auto` does not count.
                approval = None if target.approval == "auto" else target.approval
                return replace(target, **fields, approval=approval)
            return PythonTool(function=target, **fields)
        if table.command:
            secrets = self._read_variables(*table.env.values())
            return CommandTool(
                command=table.command, args=table.args, env=table.env, secrets=secrets, cwd=self._folder, **fields
            )
        assert table.http
        secrets = self._read_variables(table.http.url, *table.http.headers.values())
        tool = HttpTool(**table.http.model_dump(), args=table.args, secrets=secrets, **fields)
        self._stack.push_async_callback(tool.close)
        return tool

    def _server(self, name: str) -> "McpServer":
        from pipelines.tools.mcp import McpServer

        table = self._config.mcp[name]
        return McpServer(
            name=name,
            **table.model_dump(exclude={"tools"}),
            secrets=self._read_variables(table.url or "", *table.env.values(), *table.headers.values()),
            cwd=self._folder,
            settings=lambda tool: _overrides(self._config.tool(tool)),
        )

    def _import(self, target: str) -> Any:
        if str(self._folder) not in sys.path:
            sys.path.insert(0, str(self._folder))
        try:
            return pkgutil.resolve_name(target)
        except (Exception, SystemExit) as error:
            fix = "name a function as module:function, in the config's folder or installed"
            raise ValueError(f"{target} cannot be loaded ({describe(error)}): {fix}.") from None

    def _read_variables(self, *templates: str) -> dict[str, str]:
        names = {name for template in templates for name in VARIABLE.findall(template)}
        if missing := sorted(name for name in names if not os.environ.get(name)):
            raise ValueError(f"it uses ${{{missing[0]}}}, which is not set: put it in the environment or in .env.")
        self._variables |= {name: os.environ[name] for name in names}
        return {name: os.environ[name] for name in names}


class _Wrapped:
    def __init__(self, toolset: Toolset, wrap: Wrap) -> None:
        self._toolset, self._wrap = toolset, wrap
        self._source: object = None
        self._tools: list[Tool] = []

    def tools(self) -> list[Tool]:
        if (source := self._toolset.tools()) is not self._source:
            self._source, self._tools = source, [self._wrap(tool) for tool in source]
        return self._tools


def _overrides(settings: ToolSettings) -> Json:
    return settings.model_dump(include={"description", "effect", "timeout"}, exclude_none=True, exclude_unset=True)


@contextmanager
def _blaming(key: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        raise SetupError(f"{key}: {error}") from None
