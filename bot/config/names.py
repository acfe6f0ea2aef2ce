"""The people and channels that a config names."""

from collections.abc import Callable

from bot.config.schema import EVERYONE, ChannelTable, Config, ScheduleTable, TriggerTable


def map_names(config: Config, person: Callable[[str], str], channel: Callable[[str], str]) -> Config:
    """A copy with every user, group and channel replaced, ids included. "everyone" and "dm" stay as they are.

    Where two `[channels]` tables come to the same channel, the first is kept.
    """
    config = config.model_copy(deep=True)
    tools = config.tool_tables()
    lists = [config.askers, *(tool.askers for tool in tools), *(table.askers for table in config.channels.values())]
    for people in filter(None, [*lists, *(policy.approvers for policy in config.approvals.values())]):
        people[:] = dict.fromkeys(who if who == EVERYONE else person(who) for who in people)
    for policy in config.approvals.values():
        policy.notify[:] = dict.fromkeys(where if where == "dm" else channel(where) for where in policy.notify)
    unattended: list[TriggerTable | ScheduleTable] = [*config.triggers.values(), *config.schedules.values()]
    for start in unattended:
        start.channel, start.owner = channel(start.channel), person(start.owner)
    channels: dict[str, ChannelTable] = {}
    for name, table in config.channels.items():
        channels.setdefault(channel(name), table)
    config.channels = channels
    return config


def _named(config: Config) -> tuple[set[str], set[str]]:
    people: dict[str, str] = {}
    channels: dict[str, str] = {}
    map_names(config, lambda who: people.setdefault(who, who), lambda where: channels.setdefault(where, where))
    return set(people), set(channels)


def people_named(config: Config) -> set[str]:
    """Users and groups, as ids or `@handle`."""
    return _named(config)[0]


def channels_named(config: Config) -> set[str]:
    """Channels, as ids or `#name`."""
    return _named(config)[1]
