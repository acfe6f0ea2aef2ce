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

from bot.config.card_checks import card_faults
from bot.config.rule_checks import mcp_rule_faults, rule_faults
from bot.config.schema import AgentTable, Config, GoalkeeperTable, TeamTable, ToolSettings, ToolTable
from bot.errors import SetupError
from bot.thread.agent_notes import offer_note
from bot.thread.folds.data import READ_DATA
from bot.tools import read_runbook as runbooks
from pipelines import Agent, Goalkeeper, TeamMember, TeamPipeline
from pipelines.models.protocol import Model
from pipelines.participant import Participant
from pipelines.tools.base import SERVER_TOOLS, HasNotice, Json, Notice, ServerTool, Tool, Toolset, describe
from pipelines.tools.command import CommandTool
from pipelines.tools.http import HttpTool
from pipelines.tools.python import PythonTool
from pipelines.tools.results import Secrets
from pipelines.tools.template import VARIABLE, expand

if TYPE_CHECKING:
    from bot.oauth.sign_in import SignIn
    from pipelines.tools.mcp import McpServer

Wrap = Callable[[Tool], Tool]


class DefinitionError(SetupError):
    """What the config defines under `key` cannot be built."""

    def __init__(self, key: str, reason: str) -> None:
        super().__init__(f"{key}: {reason}")
        self.key = key
        self.reason = reason


class Registry:
    """The tools and participants that a config describes. MCP servers are connected while it is entered."""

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
        self._config = config
        self._folder = folder
        self._model = model
        self._wrap = wrap
        self._variables: dict[str, str] = {}  # the value of each `${VAR}` that a tool or server uses
        self._stack = AsyncExitStack()
        self.tools = {name: replace(tool, timeout=config.tool(name).timeout) for name, tool in builtins.items()}
        for name in self.tools.keys() & {name for _, name in config.tool_uses()}:
            self.tools[name] = offer_note(self.tools[name], config.tool(name))
        self.servers: dict[str, McpServer] = {}
        self.sign_ins: dict[str, SignIn] = {}  # of the servers with `auth = "oauth"`
        self.participants: dict[str, Participant] = {}
        self._workspace_tools: dict[str, dict[str, Tool]] = {}  # by workspace
        self._credentials = list(credentials)

        for name in config.workspaces:
            with _errors_under(f"workspaces.{name}"):
                self._add_workspace(name)
        for name, table in config.tools.items():
            with _errors_under(f"tools.{name}"):
                self._add_tool(name, table)
        for name in config.mcp:
            with _errors_under(f"mcp.{name}"):
                self.servers[name] = self._build_server(name)
        self._toolsets = {name: _WrappedToolset(server, self._prepare) for name, server in self.servers.items()}
        for name in (*config.agents, *config.teams, *config.goalkeepers):
            self._participant(name)
        tokens = [sign_in.secrets for sign_in in self.sign_ins.values()]
        self.secrets = Secrets([*self._credentials, *self._variables.values()], including=tokens)

    async def __aenter__(self) -> "Registry":
        await asyncio.gather(*map(self._stack.enter_async_context, self.servers.values()))
        for key, fault in self._faults():
            await self._stack.aclose()
            raise DefinitionError(key, fault)
        return self

    def _faults(self) -> Iterator[tuple[str, str]]:
        """An MCP server's schemas are known only once it is connected. One that is down has no faults yet."""
        tools = dict(self.tools)
        for name, server in self.servers.items():
            yield from mcp_rule_faults(name, self._config.mcp[name], server.tools())
            tools |= {tool.name: tool for tool in server.tools()}
        yield from card_faults(self._config, tools)

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    def tool(self, name: str) -> Tool | None:
        """The tool of this name, if there is one now. An MCP server's tools are named `server.tool`."""
        if name in self.tools:
            return self.tools[name]
        server = name.partition(".")[0]
        if server not in self._toolsets:
            return None
        return next((tool for tool in self._toolsets[server].tools() if tool.name == name), None)

    def agent(self, name: str) -> Agent:
        agent = self.participants[name]
        assert isinstance(agent, Agent)
        return agent

    def _participant(self, name: str) -> Participant:
        """Each participant is built once, however many teams it is in."""
        if name not in self.participants:
            with _errors_under(name):
                self.participants[name] = self._build_participant(name)
        return self.participants[name]

    def _build_participant(self, name: str) -> Participant:
        if agent := self._config.agents.get(name):
            return self._build_agent(name, agent)
        if team := self._config.teams.get(name):
            return self._build_team(name, team)
        return self._build_goalkeeper(name, self._config.goalkeepers[name])

    def _build_agent(self, name: str, agent: AgentTable) -> Agent:
        own = self._workspace_tools.get(agent.workspace or "", {})
        tools = [own.get(tool) or self._tool_or_toolset(tool) for tool in agent.all_tools()]
        if READ_DATA in self.tools and READ_DATA not in agent.tools:  # any agent may be told the id of a long result
            tools.append(self.tools[READ_DATA])
        if agent.runbooks:
            if runbooks.NAME in self._config.tools:
                raise ValueError(f"its runbooks need the name {runbooks.NAME}: rename [tools.{runbooks.NAME}].")
            runbook_tool = runbooks.runbook_tool(agent.runbooks)
            tools.append(runbook_tool)
            # Policy looks tools up by name. It treats every agent's runbook tool alike, so any one of them will do.
            self.tools[runbooks.NAME] = runbook_tool
        return Agent(name, agent.instructions, tools, self._model(agent))

    def _build_team(self, name: str, team: TeamTable) -> TeamPipeline:
        config = self._config
        tables: dict[str, AgentTable | TeamTable | GoalkeeperTable]
        tables = {**config.agents, **config.teams, **config.goalkeepers}
        members = [TeamMember(self._participant(member), tables[member].description) for member in team.members]
        leader = self._participant(team.leader)
        assert isinstance(leader, Agent)
        return TeamPipeline(leader, members, reset_members=team.reset_members, name=name)

    def _build_goalkeeper(self, name: str, keeper: GoalkeeperTable) -> Goalkeeper:
        return Goalkeeper(
            self._participant(keeper.worker),
            self._participant(keeper.validator),
            keeper.max_iterations,
            check=self._tool_or_toolset(keeper.check) if keeper.check else None,
            stop_on_impossible=keeper.stop_on_impossible,
            name=name,
        )

    def _tool_or_toolset(self, name: str) -> Tool | Toolset | ServerTool:
        """What a name or glob in an agent's `tools` stands for."""
        if name in self.tools:
            return self.tools[name]
        if name in SERVER_TOOLS:
            return SERVER_TOOLS[name]
        server = self.servers[name.partition(".")[0]]
        return _WrappedToolset(server.select(name), self._prepare)

    def _prepare(self, tool: Tool) -> Tool:
        return offer_note(self._wrap(tool), self._config.tool(tool.name))

    def _add_tool(self, name: str, table: ToolTable) -> None:
        """Build the tool unless it is built in, and check its rules against its schema."""
        if name not in self.tools:
            if name in SERVER_TOOLS:
                return
            self.tools[name] = self._prepare(self._build_tool(name, table))
        for fault in rule_faults(table.rules, [self.tools[name]]):
            raise ValueError(fault)

    def _build_tool(self, name: str, table: ToolTable) -> Tool:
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
                command=table.command,
                args=table.args,
                env=table.env,
                secrets=secrets,
                cwd=self._folder,
                ok_codes=table.ok_codes,
                **fields,
            )
        assert table.http
        secrets = self._read_variables(table.http.url, *table.http.headers.values())
        tool = HttpTool(**table.http.model_dump(), args=table.args, secrets=secrets, **fields)
        self._stack.push_async_callback(tool.close)
        return tool

    def _add_workspace(self, name: str) -> None:
        from bot.workspaces.tools import workspace_tools
        from bot.workspaces.workspace import credentials_in

        repo = self._config.workspaces[name].repo or ""
        secrets = self._read_variables(repo)
        self._credentials += credentials_in(expand(repo, secrets))
        tools = workspace_tools(self._config, name, secrets)
        self._workspace_tools[name] = {key: self._prepare(tool) for key, tool in tools.items()}
        # Policy looks tools up by name. It treats every workspace's `bash` alike, so any one of them will do.
        self.tools |= self._workspace_tools[name]

    def _build_server(self, name: str) -> "McpServer":
        from pipelines.tools.mcp import McpServer

        table = self._config.mcp[name]
        return McpServer(
            name=name,
            **table.model_dump(exclude={"tools", "auth", "scopes", "client_id", "client_secret", "redirect_uri"}),
            **(self._build_auth(name) if table.auth else {}),
            secrets=self._read_variables(table.url or "", *table.env.values(), *table.headers.values()),
            cwd=self._folder,
            settings=lambda tool: _overrides(self._config.tool(tool)),
        )

    def _build_auth(self, name: str) -> dict[str, Any]:
        """The fields that give an `McpServer` its sign-in."""
        from bot.oauth.sign_in import SignIn

        table = self._config.mcp[name]
        sign_in = SignIn(name, table, self._read_variables(table.url or "", *table.client_templates()))
        self.sign_ins[name] = sign_in
        return {"auth": sign_in, "auth_secrets": sign_in.secrets}

    def _import(self, target: str) -> Any:
        if str(self._folder) not in sys.path:
            sys.path.insert(0, str(self._folder))
        try:
            return pkgutil.resolve_name(target)
        except (Exception, SystemExit) as error:
            fix = "name a function as module:function, in the config's folder or installed"
            raise ValueError(f"{target} cannot be loaded ({describe(error)}): {fix}.") from None

    def _read_variables(self, *templates: str) -> dict[str, str]:
        """The values of the templates' `${VAR}`s. They are also kept, to be masked in every tool's results."""
        names = {name for template in templates for name in VARIABLE.findall(template)}
        missing = sorted(name for name in names if not os.environ.get(name))
        if missing:
            raise ValueError(f"it uses ${{{missing[0]}}}, which is not set: put it in the environment or in .env.")
        values = {name: os.environ[name] for name in names}
        self._variables |= values
        return values


class _WrappedToolset:
    """A toolset whose tools have passed through `wrap`. They are wrapped again only when the list is replaced."""

    def __init__(self, toolset: Toolset, wrap: Wrap) -> None:
        self._toolset = toolset
        self._wrap = wrap
        self._originals: object = None
        self._wrapped: list[Tool] = []

    def tools(self) -> list[Tool]:
        originals = self._toolset.tools()
        if originals is not self._originals:
            self._wrapped = [self._wrap(tool) for tool in originals]
            self._originals = originals
        return self._wrapped

    def notice(self) -> Notice | None:
        return self._toolset.notice() if isinstance(self._toolset, HasNotice) else None


def _overrides(settings: ToolSettings) -> Json:
    """The fields of a tool that the config sets."""
    return settings.model_dump(include={"description", "effect", "timeout"}, exclude_none=True, exclude_unset=True)


@contextmanager
def _errors_under(key: str) -> Iterator[None]:
    """Report the library's refusal of a definition as a fault of this key in the config."""
    try:
        yield
    except (ValueError, TypeError) as error:
        raise DefinitionError(key, str(error)) from None
