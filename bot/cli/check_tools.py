"""`doctor`'s look at the tools. Each is built alone, so that one fault hides no other, and none is ever called."""

import asyncio
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

from bot.cli.findings import Finding
from bot.config.rule_checks import mcp_rule_faults
from bot.config.schema import Config, McpTable, ToolTable, suggest
from bot.errors import SetupError
from bot.runtime.registry import Registry
from bot.tools.builtins import described_builtins
from pipelines import Claude, Tool
from pipelines.tools.template import VARIABLE, expand

_EMPTY: Mapping[str, object] = {table: {} for table in ("agents", "teams", "goalkeepers", "tools", "mcp")}


class ToolCheck:
    def __init__(self, config: Config, folder: Path, *, offline: bool) -> None:
        self._config, self._folder, self._offline = config, folder, offline
        self._builtins = described_builtins(config.timezone)
        self._sound = True
        self.tools = dict(self._builtins)  # those that could be built or listed

    async def run(self) -> list[Finding]:
        config = self._config
        found = [finding for name, table in config.tools.items() for finding in self._tool(name, table)]
        for findings in await asyncio.gather(*(self._server(name, table) for name, table in config.mcp.items())):
            found += findings
        found += _unused(config)
        if self._sound:  # some faults show only when agents and tools are put together
            tables: list[ToolTable | McpTable] = [*config.tools.values(), *config.mcp.values()]
            self._build(config, tables, "agents", found)
        return found

    def _tool(self, name: str, table: ToolTable) -> list[Finding]:
        key = f"tools.{name}"
        found = self._needs(key, table)
        if registry := self._build(
            self._config.model_copy(update={**_EMPTY, "tools": {name: table}}), [table], key, found
        ):
            self.tools[name] = registry.tools[name]
        return found or [Finding("ok", key, "loads")]

    async def _server(self, name: str, table: McpTable) -> list[Finding]:
        key = f"mcp.{name}"
        found = self._needs(key, table)
        registry = self._build(self._config.model_copy(update={**_EMPTY, "mcp": {name: table}}), [table], key, found)
        if found or not registry:
            return found
        if self._offline:
            return [Finding("note", key, "was not connected to, so the names of its tools are not checked")]
        async with registry.servers[name] as server:
            error, tools = server.error, server.tools()
        if error:
            fix = "its command and env" if table.command else "its url and headers"
            return [Finding("FAULT", key, f"It does not connect ({error}): check {fix}.")]
        self.tools |= {tool.name: tool for tool in tools}
        return [*self._mismatches(name, table, tools)] or [Finding("ok", key, f"connects, with {len(tools)} tools")]

    def _needs(self, key: str, table: ToolTable | McpTable) -> list[Finding]:
        found = []
        for variable in _unset(table):
            text = f"It uses ${{{variable}}}, which is not set: put it in the environment or in .env."
            found.append(Finding("note" if self._offline else "FAULT", key, text))
        if table.command and not VARIABLE.search(program := table.command[0]):
            path = expand(table.env.get("PATH", "${PATH}"), os.environ)
            if not shutil.which(self._folder / program if "/" in program else program, path=path):
                fix = "mend the path, and make it executable" if "/" in program else "install it, or add it to PATH"
                found.append(Finding("FAULT", key, f"The program {program} was not found: {fix}."))
        if table.command and "-c" not in table.command:  # in a script, it is the interpreter's to read
            for variable in {*VARIABLE.findall(" ".join(table.command))} - {*VARIABLE.findall(str(table.env))}:
                text = f"${{{variable}}} in its command would be passed as it stands: give it to the program in env."
                found.append(Finding("FAULT", key, text))
        return found

    def _build(
        self, config: Config, tables: Sequence[ToolTable | McpTable], key: str, found: list[Finding]
    ) -> Registry | None:
        try:
            with _standing_in(tables):
                return Registry(
                    config,
                    self._folder,
                    model=lambda agent: Claude(agent.model),
                    builtins=self._builtins,
                    credentials=[],
                )
        except SetupError as error:
            self._sound = False
            found.append(Finding("FAULT", key, str(error).removeprefix(f"{key}: ")))
            return None

    def _mismatches(self, server: str, table: McpTable, tools: Sequence[Tool]) -> Iterator[Finding]:
        """Settings or rules for what does not exist hold nothing back."""
        config, names = self._config, [tool.name for tool in tools]
        uses = [(f"agents.{name}.tools", glob) for name, agent in config.agents.items() for glob in agent.tools]
        uses += [(f"goalkeepers.{name}.check", keeper.check or "") for name, keeper in config.goalkeepers.items()]
        uses += [(f"mcp.{server}.tools", f"{server}.{glob}") for glob in table.tools]
        for key, glob in uses:
            if glob.startswith(f"{server}.") and not any(fnmatchcase(name, glob) for name in names):
                fix = suggest(glob, names, "remove it")
                yield Finding("FAULT", key, f'"{glob}" matches none of the server\'s tools: {fix}')
        for key, fault in mcp_rule_faults(server, table, tools):
            yield Finding("FAULT", key, fault[0].upper() + fault[1:])


def _unused(config: Config) -> Iterator[Finding]:
    """A policy that nothing names guards nothing, though whoever wrote it thinks that it does."""
    tools = config.tool_tables()
    named = {tool.approval for tool in tools} | {rule.approval for tool in tools for rule in tool.rules}
    for name in config.approvals.keys() - named:
        yield Finding("FAULT", f"approvals.{name}", f'No tool uses it: add approval = "{name}" to one, or remove it.')
    given = {tool for agent in config.agents.values() for tool in agent.tools}
    for name in config.tools.keys() - given - {keeper.check for keeper in config.goalkeepers.values()}:
        yield Finding("note", f"tools.{name}", "No agent has it in its tools.")


def _unset(table: ToolTable | McpTable) -> dict[str, str]:
    """The variables that the table misses, each with a value that would be well formed in its place."""
    web = table if isinstance(table, McpTable) else table.http
    url = (web.url or "") if web else ""
    texts = [url, *table.env.values(), *(web.headers.values() if web else ())]
    names = [name for text in texts for name in VARIABLE.findall(text) if not os.environ.get(name)]
    return {name: "https://unset.invalid" if url.startswith(f"${{{name}}}") else "1" for name in names}


@contextmanager
def _standing_in(tables: Sequence[ToolTable | McpTable]) -> Iterator[None]:
    """Lets definitions be checked without their secrets. Nothing that is built with a stand-in is connected."""
    stand_ins = {name: value for table in tables for name, value in _unset(table).items()}
    os.environ.update(stand_ins)
    try:
        yield
    finally:
        for name in stand_ins:
            del os.environ[name]
