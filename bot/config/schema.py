"""The keys of `touchline.toml`."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import ErrorDetails

EVERYONE = "everyone"
SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def is_user(name: str) -> bool:
    return name.startswith(("U", "W"))


def is_group(name: str) -> bool:
    return name.startswith("S")


def is_glob(name: str) -> bool:
    return bool(re.search(r"[*?\[]", name))


def suggest(name: str, known: Iterable[str], otherwise: str) -> str:
    """How to mend a name that does not exist: by the nearest one that does, if any is near."""
    spellings = {candidate.casefold(): candidate for candidate in known}
    near = get_close_matches(name.casefold(), spellings, n=1)
    return f'did you mean "{spellings[near[0]]}"?' if near else f"{otherwise}."


def complaint(error: ErrorDetails) -> str:
    """What pydantic found, as a clause of a sentence."""
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    if error["type"] == "list_type":
        return 'it should be a list, so write it in brackets, as ["one", "two"]'
    return re.sub(r"^\w+", "it", error["msg"]).replace("valid dictionary", "table").partition(" or instance of")[0]


def _duration(value: object) -> float:
    if not isinstance(value, str) or not re.fullmatch(r"(\d+(\.\d+)?[smhdw] ?)+", value):
        raise ValueError('write a duration such as "30s", "10m", "4h" or "90d"')
    return sum(float(number) * SECONDS[unit] for number, unit in re.findall(r"([\d.]+)(\w)", value))


Seconds = Annotated[float, BeforeValidator(_duration), Field(gt=0)]
Dollars = Annotated[float, Field(gt=0)]
Price = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=1, strict=True)]
Words = Annotated[list[str], Field(min_length=1)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, table: object) -> object:
        for key in table if isinstance(table, dict) else ():
            if key in cls.model_fields:
                continue
            if key in ("entry", "askers", "timezone", "retention"):
                also = ", or to a tool or channel" if key == "askers" else ""
                raise ValueError(f'"{key}" does not belong here, so move it above the first [table]{also}')
            fix = suggest(key, cls.model_fields, f"the keys are {', '.join(cls.model_fields)}")
            raise ValueError(f'there is no key "{key}"; {fix}')
        return table


class LimitsTable(Table):
    steps_per_run: Count = 100
    usd_per_run: Dollars = 5
    usd_per_day: Dollars = 100
    asks_per_minute: Count = 600  # from one person, on one replica
    live_runs: Count = 1000  # on one replica; parked runs do not count


class AgentTable(Table):
    description: str = ""
    instructions: str = ""
    instructions_file: Path | None = None
    runbooks: Path | None = None
    model: str = "claude-sonnet-5-6"
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None
    price: tuple[Price, Price] | None = None
    tools: list[str] = []


class TeamTable(Table):
    description: str = ""
    leader: str
    members: Words
    reset_members: bool = True


class GoalkeeperTable(Table):
    description: str = ""
    worker: str
    validator: str
    max_iterations: Count = 5
    check: str | None = None
    stop_on_impossible: bool = False


class Rule(Table):
    when: dict[str, dict[str, Any]]  # argument -> JSON Schema
    approval: str
    max_per_run: Count | None = None


class ToolSettings(Table):
    """What may be said of any tool: one's own, a built-in one or an MCP server's."""

    description: str | None = None
    effect: Literal["read", "idempotent", "write"] | None = None
    approval: str | None = None  # "ask", "auto", "deny" or a policy's name
    rules: list[Rule] = []
    askers: list[str] | None = None
    timeout: Seconds = 600


class HttpTable(Table):
    method: str = "GET"
    url: str
    headers: dict[str, str] = {}


class ToolTable(ToolSettings):
    python: str | None = None
    command: Words | None = None
    http: HttpTable | None = None
    env: dict[str, str] = {}
    args: dict[str, dict[str, Any]] = {}


class McpTable(Table):
    url: str | None = None
    command: Words | None = None
    env: dict[str, str] = {}
    headers: dict[str, str] = {}
    trust_annotations: bool = False
    tools: dict[str, ToolSettings] = {}  # by name or glob

    def tables_for(self, tool: str) -> list[ToolSettings]:
        """The tables that match a tool, in order of precedence: its own, and then the globs as they were written."""
        matching = [table for glob, table in self.tools.items() if fnmatchcase(tool, glob)]
        has_own_table = tool in self.tools and not is_glob(tool)
        return [self.tools[tool], *matching] if has_own_table else matching

    def settings(self, tool: str) -> ToolSettings:
        """Each key comes from the first of the tool's tables that sets it."""
        merged: dict[str, Any] = {}
        for table in self.tables_for(tool):
            for key in table.model_fields_set:
                merged.setdefault(key, getattr(table, key))
        return _PLAIN_TOOL.model_copy(update=merged)


class ApprovalTable(Table):
    approvers: Words | None = None  # by default, the requester
    quorum: Count = 1
    allow_requester: bool = True
    expires: Seconds = 86400
    notify: list[str] = []  # "dm" and channels
    remind: Seconds | None = None


class ChannelTable(Table):
    entry: str | None = None
    askers: list[str] | None = None
    follow: Literal["auto", "mention", "all"] = "auto"
    instructions: str = ""
    external: bool = False
    usd_per_day: Dollars | None = None


class TriggerTable(Table):
    channel: str
    bots: Words
    match: re.Pattern[str] | None = None
    ignore: re.Pattern[str] | None = None
    group_for: Seconds = 300
    owner: str
    prompt: str = "Find the cause of this alert and propose a fix."


class ScheduleTable(Table):
    cron: str
    channel: str
    owner: str
    prompt: str


_PLAIN_TOOL, _PLAIN_CHANNEL = ToolSettings(), ChannelTable()


class Config(Table):
    entry: str
    askers: list[str] = [EVERYONE]
    timezone: str = "UTC"
    retention: Seconds | None = None
    limits: LimitsTable = LimitsTable()
    agents: dict[str, AgentTable] = {}
    teams: dict[str, TeamTable] = {}
    goalkeepers: dict[str, GoalkeeperTable] = {}
    tools: dict[str, ToolTable] = {}
    mcp: dict[str, McpTable] = {}
    approvals: dict[str, ApprovalTable] = {}
    channels: dict[str, ChannelTable] = {}
    triggers: dict[str, TriggerTable] = {}
    schedules: dict[str, ScheduleTable] = {}

    def channel(self, channel: str) -> ChannelTable:
        return self.channels.get(channel, _PLAIN_CHANNEL)

    def tool_tables(self) -> list[ToolSettings]:
        """Every table of settings for tools, as it was written. Those of MCP servers are included."""
        tables: list[ToolSettings] = list(self.tools.values())
        for server in self.mcp.values():
            tables += server.tools.values()
        return tables

    def askers_named(self, channel: str) -> list[str]:
        """The users and groups that decide who may ask in a channel, and who may use which tool."""
        lists = [self.askers, self.channel(channel).askers, *(tool.askers for tool in self.tool_tables())]
        return [name for names in lists for name in names or ()]

    def approvers_named(self) -> list[str]:
        return [name for policy in self.approvals.values() for name in policy.approvers or ()]

    def parts(self, name: str) -> list[str]:
        """The names that a team or goalkeeper is made of."""
        team, keeper = self.teams.get(name), self.goalkeepers.get(name)
        return [team.leader, *team.members] if team else [keeper.worker, keeper.validator] if keeper else []

    def within(self, entry: str) -> list[str]:
        """The participant and all beneath it, each once."""
        names = [entry]
        for name in names:
            names += [part for part in dict.fromkeys(self.parts(name)) if part not in names]
        return names

    def tool(self, name: str) -> ToolSettings:
        """A tool's settings. For `server.tool`, those of all the tables that match it, merged."""
        server, _, rest = name.partition(".")
        if name in self.tools or server not in self.mcp:
            return self.tools.get(name, _PLAIN_TOOL)
        return self.mcp[server].settings(rest)
