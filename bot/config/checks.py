"""What must hold between the tables of a config. The first fault found is raised."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo, available_timezones

from bot.config.names import channels_named, people_named
from bot.config.schema import (
    WORKSPACE_TOOLS,
    AgentTable,
    Config,
    McpTable,
    ToolSettings,
    ToolTable,
    is_glob,
    is_user,
    suggest,
)
from bot.config.workspace_checks import check_workspaces
from bot.errors import SetupError
from pipelines.models.providers import PROVIDERS
from pipelines.tools.base import SERVER_TOOLS

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

BUILTIN_TOOLS = frozenset(
    {"ask_user", "send_file", "read_channel", "read_data", "search_runs", "read_run", "schedule", "remember"}
)
_BUILTIN_SETTINGS = ("approval", "rules", "askers", "timeout", "title", "preview", "recheck", "caps")
_PLAIN_APPROVALS = ("ask", "auto", "deny")
_REDIRECT_URI = re.compile(
    r"(https://[\w.-]+|http://(127\.0\.0\.1|localhost))(:[1-5]?\d{1,4}|:6[0-4]\d{3})?(/[^\s{}#?]*)?"
)
_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]+")

Faults = Iterator[str]


def check_config(config: Config) -> None:
    """Raise the first fault. Each check may therefore assume that everything before it has passed."""
    checks = (
        _check_participant_names,
        _check_references,
        _check_entry,
        _check_teams,
        check_workspaces,
        _check_tools,
        _check_servers,
        _check_tools_in_use,
        _check_goalkeeper_checks,
        _check_approvals,
        _check_slack_names,
        _check_times,
        _check_provider,
        _check_prices,
    )
    for check in checks:
        for fault in check(config):
            raise SetupError(fault)


def _parts_by_participant(config: Config) -> dict[str, list[str]]:
    """Every agent, team and goalkeeper, with the names that it is made of."""
    return {name: config.parts(name) for name in (*config.goalkeepers, *config.teams, *config.agents)}


def outermost(config: Config) -> list[str]:
    """The participants that are part of no other."""
    participants = _parts_by_participant(config)
    inner = {name for parts in participants.values() for name in parts}
    return [name for name in participants if name not in inner]


def _check_exists(key: str, name: str, known: Collection[str], kind: str) -> Faults:
    if name not in known:
        yield f'{key} names "{name}", but there is no such {kind}: {suggest(name, known, "define it or remove it")}'


def _repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def _check_participant_names(config: Config) -> Faults:
    for name in _repeated([*config.agents, *config.teams, *config.goalkeepers]):
        yield f'"{name}" is defined twice, and agents, teams and goalkeepers share one namespace: rename one.'
    for name in _parts_by_participant(config):
        if not name.strip() or "/" in name:
            yield f'"{name}" cannot name an agent, team or goalkeeper: choose a name that has letters and no "/".'


def _participant_uses(config: Config) -> Iterator[tuple[str, str]]:
    """Each name by which a table refers to a participant, after its key."""
    for name, channel in config.channels.items():
        if channel.entry:
            yield f"channels.{name}.entry", channel.entry
    for name, team in config.teams.items():
        yield f"teams.{name}.leader", team.leader
        for member in team.members:
            yield f"teams.{name}.members", member
    for name, keeper in config.goalkeepers.items():
        yield f"goalkeepers.{name}.worker", keeper.worker
        yield f"goalkeepers.{name}.validator", keeper.validator


def _check_references(config: Config) -> Faults:
    participants = _parts_by_participant(config)
    for key, name in _participant_uses(config):
        yield from _check_exists(key, name, participants, "agent, team or goalkeeper")
    try:
        TopologicalSorter(participants).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]  # The error lists each part before the participant that contains it.
        yield f'"{cycle[0]}" contains itself ({" -> ".join(cycle)}): take one of them out of the other.'


def _check_entry(config: Config) -> Faults:
    if not config.entry:
        names = outermost(config)
        yield f'entry is missing: add entry = "{names[0]}" at the top, or name another of {", ".join(names)}.'
    yield from _check_exists("entry", config.entry, _parts_by_participant(config), "agent, team or goalkeeper")


def _check_teams(config: Config) -> Faults:
    for name, team in config.teams.items():
        if team.leader not in config.agents:
            yield f'teams.{name}.leader is "{team.leader}", which is not an agent: make it a member, under an agent.'
        for twice in _repeated([team.leader, *team.members]):
            yield f'teams.{name} has "{twice}" twice, counting its leader: list each name once.'


def _check_tools(config: Config) -> Faults:
    for name, tool in config.tools.items():
        if name in SERVER_TOOLS:
            yield f"{name} runs at Anthropic, so it cannot be held for approval or configured: remove [tools.{name}]."
        elif name in BUILTIN_TOOLS:
            for key in sorted(tool.model_fields_set.difference(_BUILTIN_SETTINGS)):
                yield f"tools.{name} is built in and takes only {', '.join(_BUILTIN_SETTINGS)}: remove {key}."
        elif not (name in WORKSPACE_TOOLS and config.workspaces):
            yield from _check_own_tool(name, tool)
        yield from _check_settings(f"tools.{name}", tool, config)


def _check_own_tool(name: str, tool: ToolTable) -> Faults:
    key = f"tools.{name}"
    if not _TOOL_NAME.fullmatch(name):
        yield f'"{name}" cannot name a tool: use letters, digits, _ and -, or [mcp.SERVER.tools.NAME] for an MCP tool.'
    definitions = [given for given in (tool.python, tool.command, tool.http) if given is not None]
    if len(definitions) != 1:
        yield f"{key} needs exactly one of python, command and http: {suggest(name, BUILTIN_TOOLS, 'give it one')}"
    if tool.python is not None and not re.fullmatch(r"[\w.]+(?<!\.py):[\w.]+", tool.python):
        yield f'{key}.python is "{tool.python}": write "module:function" with no .py, such as "mytools:{name}".'
    if tool.python and tool.args:
        yield f"{key}.args has no effect, since a function's signature gives its arguments: remove it."
    if tool.env and not tool.command:
        yield f"{key}.env has no effect without a command: remove it."
    if "ok_codes" in tool.model_fields_set and not tool.command:
        yield f"{key}.ok_codes has no effect without a command: remove it."
    for argument, schema in tool.args.items():
        yield from _check_json_schema(f"{key}.args.{argument}", schema)


def _check_servers(config: Config) -> Faults:
    for name, server in config.mcp.items():
        if not _TOOL_NAME.fullmatch(name):
            yield f'"{name}" cannot name an MCP server: use letters, digits, _ and -.'
        if bool(server.url) == bool(server.command):
            yield f"mcp.{name} needs exactly one of url and command: give it one."
        if server.url and server.env:
            yield f"mcp.{name}.env has no effect with a url: use headers."
        if server.command and server.headers:
            yield f"mcp.{name}.headers has no effect with a command: use env."
        yield from _check_auth(f"mcp.{name}", server)
        for tool, settings in server.tools.items():
            yield from _check_settings(f"mcp.{name}.tools.{tool}", settings, config)


def _check_auth(key: str, server: McpTable) -> Faults:
    if not server.auth:
        for name in sorted(server.model_fields_set & {"scopes", "client_id", "client_secret", "redirect_uri"}):
            yield f'{key}.{name} has no effect without auth = "oauth": add that.'
        return
    if server.command:
        yield f"{key}.auth needs a url: give a command its credentials in env."
    if "authorization" in map(str.lower, server.headers):
        yield f'{key} has both auth = "oauth" and an Authorization header: remove one.'
    if server.client_secret and not server.client_id:
        yield f"{key}.client_secret needs a client_id: add it."
    if not all(re.fullmatch(r"[!#-\[\]-~]+", scope) for scope in server.scopes or ()):
        yield f'{key}.scopes must hold one scope in each string: write them as ["read", "write"].'
    if server.redirect_uri is not None and not _REDIRECT_URI.fullmatch(server.redirect_uri):
        yield f"{key}.redirect_uri must start with https://, http://127.0.0.1 or http://localhost: write it so."


def _check_settings(key: str, tool: ToolSettings, config: Config) -> Faults:
    approvals = [*_PLAIN_APPROVALS, *config.approvals]
    if tool.approval is not None:
        yield from _check_exists(f"{key}.approval", tool.approval, approvals, "approval policy")
    for index, rule in enumerate(tool.rules):
        yield from _check_exists(f"{key}.rules[{index}].approval", rule.approval, approvals, "approval policy")
        for argument, schema in rule.when.items():
            yield from _check_json_schema(f"{key}.rules[{index}].when.{argument}", schema)
    overs: dict[object, str] = {}
    for index, cap in enumerate(tool.caps):
        # An approval to pass a cap is kept under the cap's limit, so one limit cannot have two policies.
        limit = cap.sum, frozenset(cap.by), cap.per, cap.max
        if overs.setdefault(limit, cap.over) != cap.over:
            yield f"{key}.caps[{index}] differs from an earlier cap only in over: remove one, or change its max."
        if cap.over == "auto":
            yield f'{key}.caps[{index}].over is "auto", so it would cap nothing: write "deny", "ask" or a policy.'
        yield from _check_exists(f"{key}.caps[{index}].over", cap.over, approvals, "approval policy")
    if tool.preview is not None:
        yield from _check_preview_name(f"{key}.preview", tool.preview, config)


def _check_preview_name(key: str, name: str, config: Config) -> Faults:
    server, _, tool = name.partition(".")
    if is_glob(name):
        yield f'{key} is "{name}", which is a pattern: name one read tool.'
    elif tool:
        yield from _check_exists(key, server, config.mcp, "MCP server")
    elif name in BUILTIN_TOOLS or name in SERVER_TOOLS:
        yield f'{key} is "{name}", which cannot be a preview: name a read tool of your own or of an MCP server.'
    else:
        yield from _check_exists(key, name, config.tools, "tool")


@cache
def _metaschema() -> "Validator":
    """JSON Schema's metaschema, but refusing unknown keywords. A rule with `maxmum` would approve any amount."""
    from jsonschema import Draft202012Validator as Draft

    keywords = [*Draft.VALIDATORS, "then", "else", "minContains", "maxContains", "$defs", "$comment"]
    keywords += ["title", "description", "default", "examples"]
    closed = {"$id": "urn:closed", "$dynamicAnchor": "meta", "propertyNames": {"enum": keywords}}
    schema = closed | {"$schema": Draft.META_SCHEMA["$id"], "$ref": Draft.META_SCHEMA["$id"]}
    return Draft(schema, format_checker=Draft.FORMAT_CHECKER)


def _check_json_schema(key: str, schema: dict[str, Any]) -> Faults:
    try:
        json.dumps(schema, allow_nan=False)
    except (TypeError, ValueError):
        yield f"{key} holds a date, inf or nan, which JSON lacks: put it in quotes or remove it."
    for error in _metaschema().iter_errors(schema):
        where = ".".join([key, *map(str, error.absolute_path)])
        if "propertyNames" in error.schema_path and isinstance(error.validator_value, list):
            fix = suggest(str(error.instance), error.validator_value, "remove it")
            yield f'{where} has "{error.instance}", which is not a JSON Schema keyword: {fix}'
        cause = error.context[0] if error.context else error
        yield f"{where} is not valid JSON Schema ({cause.message}): mend that value."


def _check_tools_in_use(config: Config) -> Faults:
    known = {*config.tools, *BUILTIN_TOOLS, *SERVER_TOOLS, *(f"{server}.*" for server in config.mcp)}
    for key, tool in config.tool_uses():
        server, _, name_on_server = tool.partition(".")
        if config.is_workspace_tool(tool):
            continue
        if name_on_server:
            yield from _check_exists(key, server, config.mcp, "MCP server")
        elif tool in config.mcp and tool not in known:
            yield f'{key} names "{tool}", which is an MCP server: write "{tool}.*" for all of its tools.'
        else:
            yield from _check_exists(key, tool, known, "tool")
    for name, agent in config.agents.items():
        for twice in _repeated(agent.tools):
            yield f'agents.{name}.tools has "{twice}" twice: list it once.'


def _check_goalkeeper_checks(config: Config) -> Faults:
    for key, tool in config.check_uses():
        if config.is_workspace_tool(tool) and tool.endswith(".check"):
            continue
        if tool in BUILTIN_TOOLS or tool in SERVER_TOOLS or is_glob(tool) or config.is_workspace_tool(tool):
            yield f'{key} is "{tool}", which cannot be a check: name one read tool of your own or of an MCP server.'
        if not _may_be_a_read(config, tool):
            yield f'{key} is "{tool}", which is not a read: set its effect = "read" if it changes nothing.'


def _may_be_a_read(config: Config, tool: str) -> bool:
    """If the config states no effect, only an MCP server whose annotations are trusted can make a tool a read."""
    if effect := config.tool(tool).effect:
        return effect == "read"
    server, dot, _ = tool.partition(".")
    return bool(dot) and server in config.mcp and config.mcp[server].trust_annotations


def _check_approvals(config: Config) -> Faults:
    for name, policy in config.approvals.items():
        if name in _PLAIN_APPROVALS:
            yield f'approvals.{name} cannot be used, since "{name}" has a meaning already: rename the policy.'
        if policy.remind and policy.remind >= policy.expires:
            yield f"approvals.{name}.remind would never fire, since the card expires first: make it shorter."
        if policy.approvers is None:
            if policy.quorum > 1 or not policy.allow_requester:
                yield f"approvals.{name} can never be met by the requester alone: list its approvers."
        elif all(map(is_user, policy.approvers)) and len(set(policy.approvers)) < policy.quorum:
            yield f"approvals.{name} can never be met, with fewer approvers than its quorum: add some or lower it."


def _check_slack_names(config: Config) -> Faults:
    has_own_tools = bool(config.mcp or config.workspaces or config.tools.keys() - BUILTIN_TOOLS)
    if has_own_tools and "askers" not in config.model_fields_set:
        yield 'A config with tools of its own must say who may ask: add askers = ["@group"] or ["everyone"] at the top.'
    for who in sorted(people_named(config)):
        if who in ("@everyone", "@channel", "@here"):
            yield f'"{who}" is not a group: write "everyone", with no @, for all full members.'
        if not re.fullmatch(r"[UWS][A-Z0-9]+|@\S+", who):
            yield f'"{who}" is not a user or group: write "@handle", or an id such as U0123ABCD or S0123ABCD.'
    for where in sorted(channels_named(config)):
        if not re.fullmatch(r"[CGD][A-Z0-9]+|#\S+", where):
            yield f'"{where}" is not a channel: write "#name", or an id such as C0123ABCD.'
    for name, trigger in config.triggers.items():
        for bot in trigger.bots:
            if not re.fullmatch(r"B[A-Z0-9]+", bot):
                yield f'triggers.{name}.bots has "{bot}": write the bot_id of its messages, such as B0123ABCD.'


def _check_times(config: Config) -> Faults:
    try:
        ZoneInfo(config.timezone)
    except (KeyError, ValueError, OSError):
        fix = suggest(config.timezone, available_timezones(), 'write one such as "Europe/Berlin"')
        yield f'timezone is "{config.timezone}", which is not a known time zone: {fix}'
    for name, schedule in config.schedules.items():
        if not is_cron(schedule.cron):
            yield (
                f'schedules.{name}.cron is "{schedule.cron}", which names no time: '
                'write minute, hour, day, month and weekday, such as "0 9 * * mon".'
            )


def is_cron(expression: str) -> bool:
    """Whether this is a five-field cron expression that ever fires."""
    from docket import Cron

    try:
        cron = Cron(expression)
        cron.next_time()
    except Exception:  # Docket lets its parser's own errors through.
        return False
    return len(cron.expression.split()) == 5


def _check_provider(config: Config) -> Faults:
    provider = PROVIDERS[config.claude.provider]
    for key, tool in config.tool_uses():
        if tool in SERVER_TOOLS and tool not in provider.server_tools:
            yield f'{key} names "{tool}", which {provider.title} does not offer: remove it, or change claude.provider.'


def _check_prices(config: Config) -> Faults:
    for name, agent in config.agents.items():
        if agent.price or agent.model == AgentTable().model:
            continue
        from pipelines.models.prices import known_price  # The price list is slow to load.

        if not known_price(agent.model, PROVIDERS[config.claude.provider]):
            yield (
                f'agents.{name}.model is "{agent.model}", whose price is not known, so limits could not hold: '
                "check its spelling, or add price = [IN, OUT] in dollars per million tokens."
            )
