"""The people and channels that a config names."""

from collections.abc import Callable

from bot.config.schema import EVERYONE, ChannelTable, Config, ScheduleTable, TriggerTable


def map_names(config: Config, person: Callable[[str], str], channel: Callable[[str], str]) -> Config:
    """A copy with every user, group and channel replaced, ids included. "everyone" and "dm" stay as they are.

    Where two `[channels]` tables come to the same channel, the first is kept.
    """
    config = config.model_copy(deep=True)
    for people in _lists_of_people(config):
        replaced = [name if name == EVERYONE else person(name) for name in people]
        people[:] = _without_repeats(replaced)
    for policy in config.approvals.values():
        replaced = [name if name == "dm" else channel(name) for name in policy.notify]
        policy.notify = _without_repeats(replaced)
    owned_tables: list[TriggerTable | ScheduleTable] = [*config.triggers.values(), *config.schedules.values()]
    for owned in owned_tables:
        owned.channel = channel(owned.channel)
        owned.owner = person(owned.owner)
    channels: dict[str, ChannelTable] = {}
    for name, table in config.channels.items():
        channels.setdefault(channel(name), table)
    config.channels = channels
    return config


def people_named(config: Config) -> set[str]:
    """Users and groups, as ids or `@handle`."""
    names = _Collector()
    map_names(config, person=names.add, channel=_unchanged)
    return names.seen


def channels_named(config: Config) -> set[str]:
    """Channels, as ids or `#name`."""
    names = _Collector()
    map_names(config, person=_unchanged, channel=names.add)
    return names.seen


class _Collector:
    """Records the names that `map_names` visits, so that only `map_names` must know where a config has names."""

    def __init__(self) -> None:
        self.seen: set[str] = set()

    def add(self, name: str) -> str:
        self.seen.add(name)
        return name


def _unchanged(name: str) -> str:
    return name


def _lists_of_people(config: Config) -> list[list[str]]:
    lists: list[list[str] | None] = [config.askers]
    lists += [tool.askers for tool in config.tool_tables()]
    lists += [table.askers for table in config.channels.values()]
    lists += [policy.approvers for policy in config.approvals.values()]
    return [people for people in lists if people]


def _without_repeats(names: list[str]) -> list[str]:
    return list(dict.fromkeys(names))
