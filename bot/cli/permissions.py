"""`touchline doctor --permissions`: who can make which agent run what, and with whose approval."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from bot.cli.check_tools import ToolCheck
from bot.cli.output import as_json, line
from bot.config.load import load_config
from bot.config.schema import EVERYONE, Config, McpTable, ScheduleTable, ToolSettings, TriggerTable, is_glob
from bot.config.settings import load_environment
from pipelines.tools.base import SERVER_TOOLS, Tool

_PLAIN = {"auto": "runs without approval", "deny": "is refused", "ask": "needs the requester's approval"}
_UNITS = {"d": 86400, "h": 3600, "m": 60}


def print_permissions(config_path: Path | None, offline: bool) -> None:
    config, folder = load_config(config_path)
    load_environment(folder)
    check = ToolCheck(config, folder, offline=offline)
    asyncio.run(check.run())
    for text in report(config, check.tools):
        print(line(text))


def report(config: Config, tools: Mapping[str, Tool]) -> Iterator[str]:
    """`tools` holds those whose definitions are known."""
    ways: dict[str, list[str]] = {}
    for entry, way in _ways_in(config):
        ways.setdefault(entry, []).append(way)
    for entry, starts in ways.items():
        yield from (entry, "  is started by")
        yield from (f"    {way}" for way in starts)
        for name in config.within(entry):
            if lines := list(_powers(config, tools, name)):
                yield f"  lets {name} use"
                yield from (f"    {text}" for text in lines)
        yield ""
    yield '"everyone" means the workspace\'s full members: no guests, outsiders or bots.'
    yield "An owner stands in for the requester, and may ask in the threads of their alert or schedule."
    yield "A channel that is shared with outsiders starts nothing, unless that is said above."


def _ways_in(config: Config) -> Iterator[tuple[str, str]]:
    def entry_in(channel: str) -> str:
        return config.channel(channel).entry or config.entry

    askers, other = _people(config.askers), "other " if config.channels else ""
    yield config.entry, f"{askers}, in a direct message or any {other}channel that the bot is in"
    for name, channel in config.channels.items():
        narrowed = "" if channel.askers is None else f", if also among {_people(channel.askers)}"
        shared = ", even if it is shared with outsiders" if channel.external else ""
        yield entry_in(name), f"{askers}{narrowed}, in {name}{shared}"
    unattended: dict[str, TriggerTable | ScheduleTable] = {
        **{f"alerts from {', '.join(table.bots)} (trigger {name})": table for name, table in config.triggers.items()},
        **{f'the clock at "{table.cron}" (schedule {name})': table for name, table in config.schedules.items()},
    }
    for what, start in unattended.items():
        where, way = start.channel, f"{what}, in {start.channel}, for its owner {start.owner}"
        yield entry_in(where), way
        # Only Slack knows whether a name and an id are one channel.
        for name in config.channels:
            unsure = where not in config.channels and name.startswith("#") != where.startswith("#")
            if unsure and entry_in(name) != config.entry:
                yield entry_in(name), f"{way}, if {where} is {name}"


def _powers(config: Config, tools: Mapping[str, Tool], name: str) -> Iterator[str]:
    agent, keeper = config.agents.get(name), config.goalkeepers.get(name)
    for named in agent.tools if agent else [keeper.check] if keeper and keeper.check else []:
        if named in SERVER_TOOLS:
            yield f"{named}: runs at Anthropic, without approval"
        elif known := [tool for tool in tools.values() if fnmatchcase(tool.name, named)]:
            for tool in known:
                yield from _terms(
                    config, f"{tool.name} ({tool.effect})", config.tool(tool.name), _PLAIN[tool.default_approval]
                )
        else:
            yield from _unlisted(config, named)
    if agent and "schedule" in agent.tools:
        yield "a schedule that it makes starts runs in that channel, with its maker's rights as they are then"
    if agent and agent.runbooks:
        yield f"the runbooks in {agent.runbooks} (read): without approval"


def _unlisted(config: Config, named: str) -> Iterator[str]:
    """What the config alone says of a tool that did not load, or of those of an MCP server that was not asked."""
    server, _, pattern = named.partition(".")
    table = config.mcp.get(server) if pattern else None
    cases = {named: config.tool(named)}
    if table and is_glob(pattern):
        cases = {f"{named}, if it is {server}.{name}": table.settings(name) for name in _cases(table, pattern)}
        # A glob, read as a name, is matched by the globs that cover all of its tools.
        cases[f"{named}, otherwise" if cases else named] = table.settings(pattern)
    for label, settings in cases.items():
        if not settings.effect and (table is None or table.trust_annotations):
            source = "the server" if table else "its definition"
            default = f"{_PLAIN['ask']}, unless {source} says otherwise"
            yield from _terms(config, f"{label} (effect unknown)", settings, default)
        else:
            default = _PLAIN["auto" if settings.effect == "read" else "ask"]
            yield from _terms(config, f"{label} ({settings.effect or 'write'})", settings, default)


def _cases(table: McpTable, pattern: str) -> list[str]:
    """The names and then the globs whose tables may set some of a pattern's tools apart from the rest."""
    names = [name for name in table.tools if not is_glob(name) and fnmatchcase(name, pattern)]
    globs = [glob for glob in table.tools if is_glob(glob) and not fnmatchcase(pattern, glob)]
    return names + globs


def _terms(config: Config, label: str, settings: ToolSettings, default: str) -> Iterator[str]:
    only = "" if settings.askers is None else f", only for {_people(settings.askers)}"
    approval = _approval(config, settings.approval) if settings.approval else default
    yield f"{label}{only}:" if settings.rules else f"{label}{only}: {approval}"
    for rule in settings.rules:
        most = f", up to {rule.max_per_run} a run" if rule.max_per_run else ""
        yield f"  if {as_json(rule.when)}{most}: {_approval(config, rule.approval)}"
    if settings.rules:
        yield f"  otherwise: {approval}"


def _approval(config: Config, name: str) -> str:
    if name in _PLAIN:
        return _PLAIN[name]
    policy = config.approvals[name]
    who = "the requester's approval"
    if policy.approvers:
        own = "an approver may approve their own request" if policy.allow_requester else "never someone who asked"
        who = f"{policy.quorum} of {_people(policy.approvers)} ({own})"
    within = next(
        (f"{policy.expires / size:g}{unit}" for unit, size in _UNITS.items() if not policy.expires % size), ""
    )
    return f"needs {who}, within {within or f'{policy.expires:g}s'} (policy {name})"


def _people(named: Iterable[str]) -> str:
    return ", ".join(f'"{who}"' if who == EVERYONE else who for who in named) or "nobody"
