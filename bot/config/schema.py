"""The keys of `touchline.toml`."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import ErrorDetails

from bot.config.titles import parse_title
from pipelines.models.providers import ProviderName
from pipelines.tools.template import VARIABLE

EVERYONE = "everyone"
NOTE_ARGUMENT = "note_for_approver"
BASH = "bash"
SHARE_FILE = "share_file"
PUSH_CHANGES = "push_changes"
WORKSPACE_TOOLS = frozenset({BASH, SHARE_FILE, PUSH_CHANGES})  # in a config without workspaces, these names are free
MAX_CAP = 100_000_000_000  # with four decimal places, Redis's Lua still adds such amounts exactly
SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def is_user(name: str) -> bool:
    return name.startswith(("U", "W"))


def is_group(name: str) -> bool:
    return name.startswith("S")


def is_glob(name: str) -> bool:
    return bool(re.search(r"[*?\[]", name))


def suggest(name: str, known: Iterable[str], otherwise: str) -> str:
    """Advice for a name that does not exist: the nearest known name, or `otherwise` if none is near."""
    spellings = {candidate.casefold(): candidate for candidate in known}
    near = get_close_matches(name.casefold(), spellings, n=1)
    return f'did you mean "{spellings[near[0]]}"?' if near else f"{otherwise}."


def describe_invalid(error: ErrorDetails) -> str:
    """What pydantic found, as a clause of a sentence."""
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    if error["type"] == "list_type":
        return 'it should be a list, so write it in brackets, as ["one", "two"]'
    clause = re.sub(r"^\w+", "it", error["msg"])  # Pydantic's messages start with a subject such as "Input".
    clause = clause.replace("valid dictionary", "table")
    return clause.partition(" or instance of")[0]


def _duration(value: object) -> float:
    if not isinstance(value, str) or not re.fullmatch(r"(\d+(\.\d+)?[smhdw] ?)+", value):
        raise ValueError('write a duration such as "30s", "10m", "4h" or "90d"')
    return sum(float(number) * SECONDS[unit] for number, unit in re.findall(r"([\d.]+)(\w)", value))


def in_units(seconds: float) -> str:
    """A duration as the config would write it. One day is "24h", since "1d" could be read as a calendar day."""
    for unit in "dhm" if seconds > SECONDS["d"] else "hm":
        if not seconds % SECONDS[unit]:
            return f"{seconds / SECONDS[unit]:g}{unit}"
    return f"{seconds:g}s"


def _checked_title(title: str) -> str:
    parse_title(title)
    return title


Seconds = Annotated[float, BeforeValidator(_duration), Field(gt=0)]
Dollars = Annotated[float, Field(gt=0)]
Price = Annotated[float, Field(ge=0, allow_inf_nan=False)]
ExitCode = Annotated[int, Field(ge=0, le=255, strict=True)]
Count = Annotated[int, Field(ge=1, strict=True)]
NonEmptyList = Annotated[list[str], Field(min_length=1)]


class Table(BaseModel):
    """A table of the config. An unknown key is an error, since it is usually a misspelt setting."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, table: object) -> object:
        if not isinstance(table, dict):
            return table
        for key in table:
            if key in cls.model_fields:
                continue
            if key in ("entry", "askers", "timezone", "retention"):
                also = ", or to a tool or channel" if key == "askers" else ""
                raise ValueError(f'"{key}" does not belong here, so move it above the first [table]{also}')
            fix = suggest(key, cls.model_fields, f"the keys are {', '.join(cls.model_fields)}")
            raise ValueError(f'there is no key "{key}"; {fix}')
        return table


class LimitsTable(Table):
    """`[limits]`: caps on steps, spend and load."""

    steps_per_run: Count = 100
    usd_per_run: Dollars = 5
    usd_per_day: Dollars = 100
    asks_per_minute: Count = 600  # from one person, on one replica
    live_runs: Count = 1000  # on one replica; parked runs do not count


class ClaudeTable(Table):
    """`[claude]`: who serves the models."""

    provider: ProviderName = "anthropic"


class AgentTable(Table):
    """`[agents.NAME]`: one model, with its instructions and tools."""

    description: str = ""
    instructions: str = ""
    instructions_file: Path | None = None
    runbooks: Path | None = None
    model: str = "claude-sonnet-5-6"
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None
    price: tuple[Price, Price] | None = None
    tools: list[str] = []
    workspace: str | None = None

    def all_tools(self) -> list[str]:
        """Those that it lists, and those that come with its workspace."""
        return list(dict.fromkeys([*self.tools, BASH, SHARE_FILE])) if self.workspace else self.tools


class TeamTable(Table):
    """`[teams.NAME]`: a leader, and the members to whom it assigns work."""

    description: str = ""
    leader: str
    members: NonEmptyList
    reset_members: bool = True


class GoalkeeperTable(Table):
    """`[goalkeepers.NAME]`: a worker that tries again until a validator passes its work."""

    description: str = ""
    worker: str
    validator: str
    max_iterations: Count = 5
    check: str | None = None
    stop_on_impossible: bool = False


class Rule(Table):
    """One of a tool's `rules`: the approval that a call needs if its arguments meet every condition."""

    when: dict[str, dict[str, Any]]  # argument -> JSON Schema
    approval: str
    max_per_run: Count | None = None


class Cap(Table):
    """One of a tool's `caps`: the most that its calls may come to in a rolling period, across all threads."""

    sum: str | None = None  # the argument to add up; without it, calls are counted
    by: list[str] = []  # each value of these arguments has a cap of its own
    max: Annotated[float, Field(ge=0, le=MAX_CAP, strict=True)]
    per: Seconds
    over: str = "deny"  # what a call that would pass it needs as well: "deny", "ask" or a policy's name


class ToolSettings(Table):
    """The settings that apply to any tool, whether the config defines it, it is built in or an MCP server has it."""

    description: str | None = None
    effect: Literal["read", "idempotent", "write"] | None = None
    approval: str | None = None  # "ask", "auto", "deny" or a policy's name
    rules: list[Rule] = []
    askers: list[str] | None = None
    timeout: Seconds = 600
    title: Annotated[str, Field(max_length=200), AfterValidator(_checked_title)] = ""
    preview: str | None = None  # the name of a read tool
    recheck: bool = True
    caps: Annotated[list[Cap], Field(max_length=10)] = []

    def approvals_named(self) -> list[str]:
        """Every approval that a call may come to need, but for the tool's default."""
        named = [self.approval, *(rule.approval for rule in self.rules), *(cap.over for cap in self.caps)]
        return [name for name in named if name]


class HttpTable(Table):
    """The request that an HTTP tool makes."""

    method: str = "GET"
    url: str
    headers: dict[str, str] = {}


class ToolTable(ToolSettings):
    """`[tools.NAME]`: a Python, command or HTTP tool, or the settings of a built-in one."""

    python: str | None = None
    command: NonEmptyList | None = None
    http: HttpTable | None = None
    env: dict[str, str] = {}
    args: dict[str, dict[str, Any]] = {}
    ok_codes: Annotated[list[ExitCode], Field(min_length=1)] = [0]


class McpTable(Table):
    """`[mcp.NAME]`: how to reach an MCP server, and the settings of its tools."""

    url: str | None = None
    command: NonEmptyList | None = None
    env: dict[str, str] = {}
    headers: dict[str, str] = {}
    auth: Literal["oauth"] | None = None
    scopes: list[str] | None = None  # by default, those that the server suggests
    client_id: str | None = None  # by default, a client is registered at login
    client_secret: str | None = None
    redirect_uri: str | None = None
    trust_annotations: bool = False
    tools: dict[str, ToolSettings] = {}  # by name or glob

    def client_templates(self) -> list[str]:
        """The settings of the OAuth client that may hold a `${VAR}`."""
        return [self.client_id or "", self.client_secret or ""]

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
        return _DEFAULT_TOOL.model_copy(update=merged)


class WorkspaceTable(Table):
    """`[workspaces.NAME]`: the files with which each thread starts, and the jail in which its commands run."""

    repo: Annotated[str, Field(min_length=1)] | None = None
    branch: str | None = None  # by default, the repository's
    setup: NonEmptyList | None = None
    check: NonEmptyList | None = None
    env: dict[str, str] = {}
    mounts: list[Path] = []
    timeout: Seconds = 1200  # for each of setup and check
    memory_mb: Annotated[Count, Field(ge=64)] = 2048  # for each process
    file_mb: Count = 1024


class ApprovalTable(Table):
    """`[approvals.NAME]`: a policy that says who must approve a call, and by when."""

    approvers: NonEmptyList | None = None  # by default, the requester
    quorum: Count = 1
    allow_requester: bool = True
    expires: Seconds = 86400
    notify: list[str] = []  # "dm" and channels
    remind: Seconds | None = None


class ChannelTable(Table):
    """`[channels.NAME]`: what differs in one channel."""

    entry: str | None = None
    askers: list[str] | None = None
    follow: Literal["auto", "mention", "all"] = "auto"
    instructions: str = ""
    external: bool = False
    usd_per_day: Dollars | None = None


class TriggerTable(Table):
    """`[triggers.NAME]`: which bots' messages in a channel start a run."""

    channel: str
    bots: NonEmptyList
    match: re.Pattern[str] | None = None
    ignore: re.Pattern[str] | None = None
    group_for: Seconds = 300
    owner: str
    prompt: str = "Find the cause of this alert and propose a fix."


class ScheduleTable(Table):
    """`[schedules.NAME]`: a run that starts at set times."""

    cron: str
    channel: str
    owner: str
    prompt: str


_DEFAULT_TOOL = ToolSettings()
_DEFAULT_CHANNEL = ChannelTable()


class Config(Table):
    """The whole of `touchline.toml`."""

    entry: str
    askers: list[str] = [EVERYONE]
    timezone: str = "UTC"
    retention: Seconds | None = None
    claude: ClaudeTable = ClaudeTable()
    limits: LimitsTable = LimitsTable()
    agents: dict[str, AgentTable] = {}
    teams: dict[str, TeamTable] = {}
    goalkeepers: dict[str, GoalkeeperTable] = {}
    tools: dict[str, ToolTable] = {}
    mcp: dict[str, McpTable] = {}
    workspaces: dict[str, WorkspaceTable] = {}
    approvals: dict[str, ApprovalTable] = {}
    channels: dict[str, ChannelTable] = {}
    triggers: dict[str, TriggerTable] = {}
    schedules: dict[str, ScheduleTable] = {}

    def channel(self, channel: str) -> ChannelTable:
        return self.channels.get(channel, _DEFAULT_CHANNEL)

    def entry_in(self, channel: str) -> str:
        """The participant that answers in this channel."""
        return self.channel(channel).entry or self.entry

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

    def tool_uses(self) -> list[tuple[str, str]]:
        """Each tool name or glob that an agent or a goalkeeper is given, after the key that gives it."""
        uses = [(f"agents.{name}.tools", tool) for name, agent in self.agents.items() for tool in agent.all_tools()]
        return uses + self.check_uses()

    def check_uses(self) -> list[tuple[str, str]]:
        """Each goalkeeper's `check`, after its key."""
        keepers = self.goalkeepers.items()
        return [(f"goalkeepers.{name}.check", keeper.check) for name, keeper in keepers if keeper.check]

    def variables_used(self) -> list[str]:
        """The name of each `${VAR}` in its tools, MCP servers and workspaces."""
        return VARIABLE.findall(self.model_dump_json(include={"tools", "mcp", "workspaces"}))

    def is_workspace_tool(self, name: str) -> bool:
        workspace, dot, _ = name.partition(".")
        return workspace in self.workspaces if dot else bool(self.workspaces) and name in WORKSPACE_TOOLS

    def parts(self, name: str) -> list[str]:
        """The names that a team or goalkeeper is made of."""
        if team := self.teams.get(name):
            return [team.leader, *team.members]
        if keeper := self.goalkeepers.get(name):
            return [keeper.worker, keeper.validator]
        return []

    def leader(self, entry: str) -> str:
        """The agent whose words answer the people who ask this participant."""
        parts = self.parts(entry)
        return self.leader(parts[0]) if parts else entry

    def within(self, entry: str) -> list[str]:
        """The participant and all beneath it, each once."""
        names = [entry]
        for name in names:  # The loop also visits the names that it appends.
            names += [part for part in dict.fromkeys(self.parts(name)) if part not in names]
        return names

    def tool(self, name: str) -> ToolSettings:
        """A tool's settings. For `server.tool`, those of all the tables that match it, merged."""
        server, _, tool = name.partition(".")
        if name in self.tools or server not in self.mcp:
            return self.tools.get(name, _DEFAULT_TOOL)
        return self.mcp[server].settings(tool)
