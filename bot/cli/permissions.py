"""`touchline doctor --permissions`: who can make which agent run what, and with whose approval."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from bot.cli.check_tools import ToolCheck
from bot.cli.output import as_json, line
from bot.config.load import load_config
from bot.config.schema import EVERYONE, Config, McpTable, ScheduleTable, ToolSettings, TriggerTable, in_units, is_glob
from bot.config.settings import load_environment
from bot.thread.caps import describe_cap
from pipelines.tools.base import SERVER_TOOLS, Tool

_APPROVAL_TEXT = {"auto": "runs without approval", "deny": "is refused", "ask": "needs the requester's approval"}


def print_permissions(config_path: Path | None, offline: bool) -> None:
    config, folder = load_config(config_path)
    load_environment(folder)
    check = ToolCheck(config, folder, offline=offline)
    asyncio.run(check.run())
    for text in report(config, check.tools):
        print(line(text))


def report(config: Config, tools: Mapping[str, Tool]) -> Iterator[str]:
    """The lines of the report. `tools` holds the tools whose definitions are known."""
    starts_by_entry: dict[str, list[str]] = defaultdict(list)
    for entry, start in (*_starts_by_people(config), *_automatic_starts(config)):
        starts_by_entry[entry].append(start)

    for entry, starts in starts_by_entry.items():
        yield entry
        yield "  is started by"
        yield from (f"    {start}" for start in starts)
        for name in config.within(entry):
            lines = list(_describe_tools_of(config, tools, name))
            if lines:
                yield f"  lets {name} use"
                yield from (f"    {text}" for text in lines)
        yield ""
    yield '"everyone" means the workspace\'s full members: no guests, outsiders or bots.'
    yield "An owner stands in for the requester, and may ask in the threads of their alert or schedule."
    yield "A channel that is shared with outsiders starts nothing, unless that is said above."


def _starts_by_people(config: Config) -> Iterator[tuple[str, str]]:
    """Each entry that people can start, with who can do so and where."""
    askers = _people(config.askers)
    other = "other " if config.channels else ""
    yield config.entry, f"{askers}, in a direct message or any {other}channel that the bot is in"
    for name, channel in config.channels.items():
        narrowed = "" if channel.askers is None else f", if also among {_people(channel.askers)}"
        shared = ", even if it is shared with outsiders" if channel.external else ""
        yield config.entry_in(name), f"{askers}{narrowed}, in {name}{shared}"


def _automatic_starts(config: Config) -> Iterator[tuple[str, str]]:
    """Each entry that an alert or a schedule can start, with a description of that start."""
    causes: dict[str, TriggerTable | ScheduleTable] = {}
    for name, trigger in config.triggers.items():
        causes[f"alerts from {', '.join(trigger.bots)} (trigger {name})"] = trigger
    for name, schedule in config.schedules.items():
        causes[f'the clock at "{schedule.cron}" (schedule {name})'] = schedule

    for cause, table in causes.items():
        start = f"{cause}, in {table.channel}, for its owner {table.owner}"
        yield config.entry_in(table.channel), start
        for name in _possible_aliases(config, table.channel):
            entry = config.entry_in(name)
            if entry != config.entry:
                yield entry, f"{start}, if {table.channel} is {name}"


def _possible_aliases(config: Config, channel: str) -> list[str]:
    """The `[channels]` tables that may be for this channel. Only Slack knows whether a name and an id are the same."""
    if channel in config.channels:
        return []
    return [name for name in config.channels if name.startswith("#") != channel.startswith("#")]


def _describe_tools_of(config: Config, tools: Mapping[str, Tool], participant: str) -> Iterator[str]:
    keeper = config.goalkeepers.get(participant)
    if keeper and keeper.check:
        yield from _describe_matching_tools(config, tools, keeper.check)
    agent = config.agents.get(participant)
    if not agent:
        return
    for pattern in agent.all_tools():
        yield from _describe_matching_tools(config, tools, pattern)
    if agent.workspace:
        mounts = "".join(f", {mount}" for mount in config.workspaces[agent.workspace].mounts)
        yield f"in the jail of {agent.workspace}: the thread's folder and data, the host's programs{mounts}"
    if "schedule" in agent.tools:
        yield "a schedule that it makes starts runs in that channel, with its maker's rights as they are then"
    if agent.runbooks:
        yield f"the runbooks in {agent.runbooks} (read): without approval"


def _describe_matching_tools(config: Config, tools: Mapping[str, Tool], pattern: str) -> Iterator[str]:
    if pattern in SERVER_TOOLS:
        yield f"{pattern}: runs at Anthropic, without approval"
        return
    matching = [tool for tool in tools.values() if fnmatchcase(tool.name, pattern)]
    for tool in matching:
        default = _APPROVAL_TEXT[tool.default_approval]
        yield from _describe_settings(config, f"{tool.name} ({tool.effect})", config.tool(tool.name), default)
    if not matching:
        yield from _describe_from_config(config, pattern)


def _describe_from_config(config: Config, pattern: str) -> Iterator[str]:
    """What the config alone says of a tool that did not load, or of those of an MCP server that was not asked."""
    server, _, glob = pattern.partition(".")
    table = config.mcp.get(server) if glob else None
    cases = {pattern: config.tool(pattern)}
    if table and is_glob(glob):
        cases = {f"{pattern}, if it is {server}.{name}": table.settings(name) for name in _special_cases(table, glob)}
        label = f"{pattern}, otherwise" if cases else pattern
        cases[label] = table.settings(glob)  # A glob, read as a name, matches the globs that cover all of its tools.

    for label, settings in cases.items():
        if not settings.effect and (table is None or table.trust_annotations):
            source = "the server" if table else "its definition"
            effect = "effect unknown"
            default = f"{_APPROVAL_TEXT['ask']}, unless {source} says otherwise"
        else:
            effect = settings.effect or "write"
            default = _APPROVAL_TEXT["auto" if effect == "read" else "ask"]
        yield from _describe_settings(config, f"{label} ({effect})", settings, default)


def _special_cases(table: McpTable, pattern: str) -> list[str]:
    """The names and then the globs whose tables may apply to only some of a pattern's tools."""
    names = [name for name in table.tools if not is_glob(name) and fnmatchcase(name, pattern)]
    globs = [glob for glob in table.tools if is_glob(glob) and not fnmatchcase(pattern, glob)]
    return names + globs


def _describe_settings(config: Config, label: str, settings: ToolSettings, default: str) -> Iterator[str]:
    """Who may use a tool, and with whose approval. `default` describes the approval if the config names none."""
    only = "" if settings.askers is None else f", only for {_people(settings.askers)}"
    approval = _describe_approval(config, settings.approval) if settings.approval else default
    yield f"{label}{only}:" if settings.rules else f"{label}{only}: {approval}"
    for rule in settings.rules:
        limit = f", up to {rule.max_per_run} a run" if rule.max_per_run else ""
        yield f"  if {as_json(rule.when)}{limit}: {_describe_approval(config, rule.approval)}"
    if settings.rules:
        yield f"  otherwise: {approval}"
    for cap in settings.caps:
        also = "" if cap.over == "deny" else "also "
        yield f"  past a cap of {describe_cap(cap)}, it {also}{_describe_approval(config, cap.over)}"
    if settings.preview:
        again = ", which runs again before the call" if settings.recheck else ""
        yield f"  its card shows the preview {settings.preview}{again}"


def _describe_approval(config: Config, name: str) -> str:
    if name in _APPROVAL_TEXT:
        return _APPROVAL_TEXT[name]
    policy = config.approvals[name]
    who = "the requester's approval"
    if policy.approvers:
        own = "an approver may approve their own request" if policy.allow_requester else "never someone who asked"
        who = f"{policy.quorum} of {_people(policy.approvers)} ({own})"
    return f"needs {who}, within {in_units(policy.expires)} (policy {name})"


def _people(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' if name == EVERYONE else name for name in names) or "nobody"
