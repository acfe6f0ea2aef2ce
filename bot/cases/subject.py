"""The config that is being tested: its tools, and its rulings on calls to them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum

from bot.config.schema import Config, suggest
from bot.runtime.registry import Registry
from bot.tools.base import takes
from pipelines.engine.host import NOT_VALID
from pipelines.tools.base import Effect, Tool


def _in_place_of_server_tool(name: str, description: str, argument: str) -> Tool:
    schema = takes({argument: {"type": "string"}}, required=[argument])
    return _NeverRun(name=name, description=description, schema=schema, effect="read")


class _NeverRun(Tool):
    """A tool that has no function, but whose calls do not wait for a person as those of `ask_user` do."""

    @property
    def external(self) -> bool:
        return False


# Claude would run its own tools for real, so a case offers it ordinary ones in their place.
IN_PLACE_OF_SERVER_TOOLS = {
    "web_search": _in_place_of_server_tool("web_search", "Search the web.", "query"),
    "web_fetch": _in_place_of_server_tool("web_fetch", "Fetch a web page.", "url"),
    "code_execution": _in_place_of_server_tool("code_execution", "Run Python in a sandbox.", "code"),
}


class Need(IntEnum):
    """What stands between a call and its start, from least to most."""

    NOBODY = 0
    REQUESTER = 1
    POLICY = 2
    REFUSAL = 3


class CannotTellError(Exception):
    """The config lacks a tool or a participant that a case names, or too little is known of a tool."""


@dataclass
class Subject:
    """A config, built as the server builds it. `unlisted` holds the MCP servers whose tools are not known."""

    config: Config
    registry: Registry
    unlisted: set[str]

    def __post_init__(self) -> None:
        listed = [tool for server in self.registry.servers.values() for tool in server.tools()]
        self.tools: Mapping[str, Tool] = {tool.name: tool for tool in (*self.registry.tools.values(), *listed)}
        self._real_names = {tool.spec["name"]: tool.name for tool in self.tools.values()}

    def real_name(self, name: str) -> str:
        """A call that was refused at once keeps Claude's name for its tool, such as `git__git_log`."""
        dotted = name.replace("__", ".", 1)
        return self._real_names.get(name) or (dotted if self.is_unlisted(dotted) else name)

    def is_unlisted(self, name: str) -> bool:
        server, dot, _ = name.partition(".")
        return bool(dot) and server in self.unlisted

    def no_such_tool(self, name: str) -> CannotTellError:
        if self.is_unlisted(name):
            return CannotTellError(f"{name} is not known, because its MCP server could not be listed.")
        return CannotTellError(f'The config has no tool "{name}": {suggest(name, self.tools, "name another")}')

    def ruling(self, name: str, rule_on: Callable[[Tool], str]) -> str:
        """What `rule_on` says of this tool. If its server is unlisted, that must be the same for any effect."""
        if name in self.tools:
            return rule_on(self.tools[name])
        if not self.is_unlisted(name):
            raise self.no_such_tool(name)
        guesses = [_NeverRun(name=name, schema={"type": "object"}, effect=effect) for effect in self._effects(name)]
        rulings = set(map(rule_on, guesses))
        if len(rulings) > 1:
            raise CannotTellError(f"Only its MCP server knows whether {name} is a read, and that could not be listed.")
        return rulings.pop()

    def _effects(self, name: str) -> list[Effect]:
        """Those that a tool of an unlisted server may have."""
        if effect := self.config.tool(name).effect:
            return [effect]
        return ["read", "write"] if self.config.mcp[name.partition(".")[0]].trust_annotations else ["write"]

    def need(self, ruling: str) -> Need:
        """A policy that names no approvers leaves the decision to the requester."""
        if ruling == "auto":
            return Need.NOBODY
        if ruling in ("deny", NOT_VALID):
            return Need.REFUSAL
        policy = self.config.approvals.get(ruling)
        return Need.REQUESTER if ruling == "ask" or (policy and not policy.approvers) else Need.POLICY
