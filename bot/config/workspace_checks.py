"""What must hold between `[workspaces]` and the other tables of a config."""

import re
from collections.abc import Iterator

from bot.config.schema import BASH, PUSH_CHANGES, SHARE_FILE, WORKSPACE_TOOLS, Config, WorkspaceTable, suggest
from pipelines.tools.template import VARIABLE

Faults = Iterator[str]

_SETTINGS = ("approval", "rules", "askers", "title", "caps")


def check_workspaces(config: Config) -> Faults:
    for name, table in config.workspaces.items():
        yield from _check_table(name, table, config)
    for name, agent in config.agents.items():
        if agent.workspace is not None and agent.workspace not in config.workspaces:
            fix = suggest(agent.workspace, config.workspaces, "define it or remove it")
            yield f'agents.{name}.workspace names "{agent.workspace}", but there is no such workspace: {fix}'
    if not config.workspaces:
        return
    for name, agent in config.agents.items():
        for tool in sorted(WORKSPACE_TOOLS.intersection(agent.tools)):
            if not agent.workspace:
                yield f'agents.{name}.tools names "{tool}", which needs a workspace: give the agent one.'
            elif tool == PUSH_CHANGES and not config.workspaces[agent.workspace].repo:
                yield f'agents.{name}.tools names "{tool}", but workspaces.{agent.workspace} has no repo: give it one.'
    for key, tool in config.tool_uses():
        yield from _check_use(key, tool, config)
    yield from _check_settings(config)


def _check_table(name: str, table: WorkspaceTable, config: Config) -> Faults:
    key = f"workspaces.{name}"
    if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
        yield f'"{name}" cannot name a workspace: use letters, digits, _ and -.'
    if name in config.mcp:
        yield f'"{name}" is defined twice, and workspaces and MCP servers share one namespace: rename one.'
    if table.branch and not table.repo:
        yield f"{key}.branch has no effect without a repo: remove it."
    for variable, value in table.env.items():
        if not re.fullmatch(r"[^=\0]+", variable) or "\0" in value:
            yield f'{key}.env has "{variable}", which no program can be given: take out any = or NUL.'
        if found := VARIABLE.search(value):
            yield f"{key}.env.{variable} uses {found[0]}, but no secret may enter the jail: write a plain value."


def _check_use(key: str, tool: str, config: Config) -> Faults:
    name, dot, own_name = tool.partition(".")
    if not dot or name not in config.workspaces:
        return
    if own_name != "check":
        yield f'{key} names "{tool}", which a workspace does not have: write "{name}.check".'
    if not config.workspaces[name].check:
        yield f'{key} names "{tool}", but workspaces.{name} has no check: give it one.'


def _check_settings(config: Config) -> Faults:
    for name in (BASH, SHARE_FILE, PUSH_CHANGES):
        allowed = (*_SETTINGS, "timeout") if name == BASH else _SETTINGS
        for key in sorted(config.tool(name).model_fields_set.difference(allowed)):
            yield f"tools.{name} comes with workspaces, and takes only {', '.join(allowed)}: remove {key}."
    for table in config.tool_tables():
        if table.preview and config.is_workspace_tool(table.preview):
            yield f'"{table.preview}" works on a thread\'s own files, so it cannot be a preview: name another read.'
