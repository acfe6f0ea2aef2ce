"""`doctor`'s checks of the tools. Each is built alone, so that one fault hides no other. None is ever called."""

import asyncio
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING

from bot.cli.findings import Finding
from bot.cli.stand_ins import WithVariables, stand_ins_for_unset_variables, stand_ins_of
from bot.config.card_checks import card_faults
from bot.config.rule_checks import mcp_rule_faults
from bot.config.schema import Config, McpTable, ToolTable, suggest
from bot.config.settings import load_settings
from bot.errors import SetupError
from bot.runtime.registry import DefinitionError, Registry
from bot.tools.builtins import described_builtins
from pipelines import Claude, Tool
from pipelines.tools.base import SERVER_TOOLS
from pipelines.tools.template import VARIABLE, expand

if TYPE_CHECKING:
    from bot.oauth.sign_in import SignIn

MANY_TOOLS = 50  # beyond this, a model picks tools less well, and each request pays for their schemas

_NO_DEFINITIONS: Mapping[str, object] = {table: {} for table in ("agents", "teams", "goalkeepers", "tools", "mcp")}


class ToolCheck:
    """Checks a config's tools and MCP servers. After `run`, `tools` holds those that could be built or listed."""

    def __init__(self, config: Config, folder: Path, *, offline: bool) -> None:
        self._config = config
        self._folder = folder
        self._offline = offline
        self._builtins = described_builtins(config.timezone)
        self._all_built = True
        self.tools = dict(self._builtins)

    async def run(self) -> list[Finding]:
        findings: list[Finding] = []
        for name, workspace in self._config.workspaces.items():
            findings += self._check_variables(f"workspaces.{name}", workspace)
        if self._config.workspaces:
            self.tools = self._build(self._config.model_copy(update=_NO_DEFINITIONS)).tools
        for name, table in self._config.tools.items():
            findings += self._check_tool(name, table)
        server_checks = [self._check_server(name, table) for name, table in self._config.mcp.items()]
        for server_findings in await asyncio.gather(*server_checks):
            findings += server_findings
        for key, fault in card_faults(self._config, self.tools):
            findings.append(Finding("FAULT", key, _capitalised(fault)))
        findings += _check_unused(self._config)
        findings += self._check_tool_counts()
        if self._all_built:  # Some faults show only when agents and tools are put together.
            try:
                self._build(self._config)
            except SetupError as error:
                findings.append(_build_fault("agents", error))
        return findings

    def _check_tool(self, name: str, table: ToolTable) -> list[Finding]:
        key = f"tools.{name}"
        registry, findings = self._build_alone(key, table, {"tools": {name: table}})
        if registry:
            self.tools[name] = registry.tools[name]
            if fault := self.tools[name].fault:
                findings.append(Finding("FAULT", key, f"No agent is offered it, because {fault}"))
        return findings or [Finding("ok", key, "loads")]

    async def _check_server(self, name: str, table: McpTable) -> list[Finding]:
        key = f"mcp.{name}"
        registry, findings = self._build_alone(key, table, {"mcp": {name: table}})
        if findings or not registry:
            return findings
        if self._offline:
            unchecked = "its sign-in and the names of its tools" if table.auth else "the names of its tools"
            return [Finding("note", key, f"was not connected to, so {unchecked} are not checked")]

        sign_in = registry.sign_ins.get(name)
        try:
            async with self._attached(sign_in), registry.servers[name] as server:
                failure = server.error
                tools = server.tools()
        except SetupError as error:
            return [Finding("FAULT", key, str(error))]
        if sign_in and (problem := sign_in.problem):
            return [Finding("FAULT", key, f"{_capitalised(problem)}.")]
        if failure:
            fix = "its command and env" if table.command else "its url and headers"
            reason = " ".join(failure.split())
            return [Finding("FAULT", key, f"It does not connect ({reason}): check {fix}.")]
        self.tools |= {tool.name: tool for tool in tools}
        faults = list(self._check_against_listed_tools(name, table, tools, server.left_out))
        notes = [Finding("note", key, f"{tool} is left out, because {why}.") for tool, why in server.left_out.items()]
        return (faults or [Finding("ok", key, f"connects, with {len(tools)} tools")]) + notes

    def _check_tool_counts(self) -> Iterator[Finding]:
        for name, agent in self._config.agents.items():
            tools = {tool for glob in agent.all_tools() for tool in self.tools if fnmatchcase(tool, glob)}
            tools |= SERVER_TOOLS.keys() & agent.tools
            if len(tools) > MANY_TOOLS:
                text = (
                    f"It has {len(tools)} tools. With more than {MANY_TOOLS}, Claude picks less well and each request "
                    "costs more: narrow its globs, or share the tools among a team."
                )
                yield Finding("note", f"agents.{name}.tools", text)

    def _attached(self, sign_in: "SignIn | None") -> AbstractAsyncContextManager[None]:
        """A server that has a sign-in needs Redis, which holds its tokens."""
        if not sign_in:
            return nullcontext()
        from bot.cli.login import attached

        return attached(sign_in, load_settings(self._folder), create=False)

    def _check_requirements(self, key: str, table: ToolTable | McpTable) -> list[Finding]:
        """Check that the variables and the program that a table needs are there."""
        findings = list(self._check_variables(key, table))
        if table.command:
            findings += self._check_program(key, table.command[0], table.env)
            findings += _check_variables_in_command(key, table.command, table.env)
        return findings

    def _check_variables(self, key: str, table: WithVariables) -> Iterator[Finding]:
        for variable in stand_ins_of(table):
            text = f"It uses ${{{variable}}}, which is not set: put it in the environment or in .env."
            yield Finding("note" if self._offline else "FAULT", key, text)

    def _check_program(self, key: str, program: str, env: Mapping[str, str]) -> Iterator[Finding]:
        if VARIABLE.search(program):
            return
        is_path = "/" in program
        search_path = expand(env.get("PATH", "${PATH}"), os.environ)
        if not shutil.which(self._folder / program if is_path else program, path=search_path):
            fix = "mend the path, and make it executable" if is_path else "install it, or add it to PATH"
            yield Finding("FAULT", key, f"The program {program} was not found: {fix}.")

    def _check_against_listed_tools(
        self, server: str, table: McpTable, tools: Sequence[Tool], left_out: Iterable[str]
    ) -> Iterator[Finding]:
        """A setting or rule protects nothing if it names a tool or an argument that the server lacks."""
        names = [*(tool.name for tool in tools), *left_out]
        uses = self._config.tool_uses()
        uses += [(f"mcp.{server}.tools", f"{server}.{glob}") for glob in table.tools]
        for key, glob in uses:
            if glob.startswith(f"{server}.") and not any(fnmatchcase(name, glob) for name in names):
                fix = suggest(glob, names, "remove it")
                yield Finding("FAULT", key, f'"{glob}" matches none of the server\'s tools: {fix}')
        for key, fault in mcp_rule_faults(server, table, tools):
            yield Finding("FAULT", key, _capitalised(fault))

    def _build_alone(
        self, key: str, table: ToolTable | McpTable, section: Mapping[str, object]
    ) -> tuple[Registry | None, list[Finding]]:
        """Build a config whose only definition is `table`, in its `section`. There is no registry if that fails."""
        findings = self._check_requirements(key, table)
        config = self._config.model_copy(update={**_NO_DEFINITIONS, **section})
        try:
            return self._build(config), findings
        except SetupError as error:
            self._all_built = False
            return None, [*findings, _build_fault(key, error)]

    def _build(self, config: Config) -> Registry:
        with stand_ins_for_unset_variables(config):
            return Registry(
                config,
                self._folder,
                model=lambda agent: Claude(agent.model),
                builtins=self._builtins,
                credentials=[],
            )


def _capitalised(text: str) -> str:
    """Unlike `str.capitalize`, this keeps the case of the names in it."""
    return text[0].upper() + text[1:]


def _build_fault(key: str, error: SetupError) -> Finding:
    """The key is the finding's subject, so it is not repeated in the text."""
    if isinstance(error, DefinitionError) and error.key == key:
        return Finding("FAULT", key, error.reason)
    return Finding("FAULT", key, str(error))


def _check_variables_in_command(key: str, command: list[str], env: Mapping[str, str]) -> Iterator[Finding]:
    if "-c" in command:  # The command holds a script, whose interpreter expands variables itself.
        return
    in_command = set(VARIABLE.findall(" ".join(command)))
    in_env = set(VARIABLE.findall(str(env)))
    for variable in sorted(in_command - in_env):
        text = f"${{{variable}}} in its command would be passed as it stands: give it to the program in env."
        yield Finding("FAULT", key, text)


def _check_unused(config: Config) -> Iterator[Finding]:
    """An unused policy is a fault, because whoever wrote it believes that it guards a tool."""
    used_policies = {name for tool in config.tool_tables() for name in tool.approvals_named()}
    for name in config.approvals:
        if name not in used_policies:
            text = f'No tool uses it: add approval = "{name}" to one, or remove it.'
            yield Finding("FAULT", f"approvals.{name}", text)

    used_tools = {tool for _, tool in config.tool_uses()} | {tool.preview for tool in config.tool_tables()}
    for name in config.tools:
        if name not in used_tools:
            yield Finding("note", f"tools.{name}", "No agent has it in its tools.")
