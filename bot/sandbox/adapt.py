"""Adapts someone's config to the sandbox, which has three people and none of that config's channels."""

from bot.config.names import channels_named, map_names, people_named
from bot.config.schema import Config, is_user
from bot.sandbox.workspace import PEOPLE, Workspace, new_id


def adapt_config(config: Config, workspace: Workspace) -> tuple[Config, list[str]]:
    """The config as it runs in the workspace, and sentences that say how it differs."""
    people = _map_people(sorted(people_named(config)), workspace)
    channels = {name: _find_or_add_channel(name, workspace) for name in sorted(channels_named(config))}
    config = map_names(config, people.__getitem__, channels.__getitem__)

    notes = [f"{workspace.users[id]['real_name']} plays {name}." for name, id in people.items() if id in PEOPLE]
    if shared := [name for name, id in people.items() if id not in PEOPLE]:
        notes.append(f"Alice, Bob and Carol all count as {', '.join(shared)}.")
    if channels:
        notes.append("The config's channels are here under their names or ids.")
    for name, policy in config.approvals.items():
        possible = len(PEOPLE) if policy.allow_requester else len(PEOPLE) - 1
        if policy.quorum > possible:
            notes.append(f"The policy {name} needs {possible} approvals here, not {policy.quorum}.")
            policy.quorum = possible
    for trigger in config.triggers.values():
        trigger.bots = [new_id("B")]
        trigger.match = None
        trigger.ignore = None
        trigger.group_for = 0.001  # or a second sample would only be counted, and its thread would stay empty
    if config.triggers:
        notes.append("Each trigger takes every sample alert as new, whatever its bots and filters.")
    for name, server in config.mcp.items():
        if server.auth:
            notes.append(f"The MCP server {name} needs a sign-in, which the sandbox lacks, so its tools are missing.")
    return config, notes


def _map_people(names: list[str], workspace: Workspace) -> dict[str, str]:
    """The sandbox's id for each user and group that the config names.

    No person stands for two users, because that would shrink a quorum. Each group, and each user who is left over,
    becomes a group of all three people.
    """
    already_here = {name: id for id in PEOPLE for name in (id, f"@{workspace.users[id]['name']}")}
    ids = {name: already_here[name] for name in names if name in already_here}
    other_users = [name for name in names if is_user(name) and name not in ids]
    free_people = [id for id in PEOPLE if id not in ids.values()]
    ids.update(zip(other_users, free_people, strict=False))
    workspace.groups.clear()
    return {name: ids.get(name) or workspace.add_group(name.removeprefix("@"), PEOPLE) for name in names}


def _find_or_add_channel(name: str, workspace: Workspace) -> str:
    bare_name = name.removeprefix("#").lower()
    for id, channel in workspace.channels.items():
        if name == id or bare_name == channel["name"]:
            return id
    return workspace.add_channel(bare_name)
