"""Gives the parts in someone's config to the sandbox's three people, and its channels a place in the workspace."""

from bot.config.names import channels_named, map_names, people_named
from bot.config.schema import Config, is_user
from bot.sandbox.workspace import PEOPLE, Workspace, new_id


def cast(config: Config, workspace: Workspace) -> tuple[Config, list[str]]:
    """The config as it runs in the workspace, and sentences that say how it differs."""
    people = _people(sorted(people_named(config)), workspace)
    channels = {name: _channel(name, workspace) for name in sorted(channels_named(config))}
    config = map_names(config, people.__getitem__, channels.__getitem__)

    notes = [f"{workspace.users[id]['real_name']} plays {name}." for name, id in people.items() if id in PEOPLE]
    if shared := [name for name, id in people.items() if id not in PEOPLE]:
        notes.append(f"Alice, Bob and Carol all count as {', '.join(shared)}.")
    if channels:
        notes.append("The config's channels are here under their names or ids.")
    for name, policy in config.approvals.items():
        if policy.quorum > (most := len(PEOPLE) - (not policy.allow_requester)):
            notes.append(f"The policy {name} needs {most} approvals here, not {policy.quorum}.")
            policy.quorum = most
    for trigger in config.triggers.values():
        trigger.bots, trigger.match, trigger.ignore = [new_id("B")], None, None
    if config.triggers:
        notes.append("Each trigger takes a sample alert, whatever its bots and filters.")
    return config, notes


def _people(names: list[str], workspace: Workspace) -> dict[str, str]:
    """Nobody plays two users, which would shrink a quorum. Groups, and users left over, are played by all three."""
    own = {name: id for id in PEOPLE for name in (id, f"@{workspace.users[id]['name']}")}
    parts = {name: own[name] for name in names if name in own}
    users = [name for name in names if is_user(name) and name not in parts]
    parts |= zip(users, [id for id in PEOPLE if id not in parts.values()], strict=False)
    workspace.groups.clear()
    return {name: parts.get(name) or workspace.add_group(name.removeprefix("@"), PEOPLE) for name in names}


def _channel(name: str, workspace: Workspace) -> str:
    shown = name.removeprefix("#").lower()
    known = (id for id, channel in workspace.channels.items() if name == id or shown == channel["name"])
    return next(known, None) or workspace.add_channel(shown)
