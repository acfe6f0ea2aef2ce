"""Looks up the ids of the `@handles` and `#names` in a config."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Protocol

from bot.config.names import channels_named, map_names, people_named
from bot.config.schema import Config, suggest
from bot.errors import SetupError
from bot.slack.errors import RefusedError

Listing = list[dict[str, Any]]
_NO_GROUPS = ("plan_upgrade_required", "paid_teams_only", "paid_only")  # free workspaces have none


class Lookup(Protocol):
    """The part of the Slack client that lists things."""

    async def pages(self, method: str, key: str, /, **arguments: Any) -> Listing: ...


async def resolve_names(config: Config, lookup: Lookup) -> Config:
    """A copy with ids for every `#name` and `@handle`. Slack is asked only for the lists that are needed."""
    people = people_named(config)
    channels = channels_named(config)
    ids = await _person_ids(sorted(who for who in people if who.startswith("@")), lookup)
    ids |= await _channel_ids(sorted(where for where in channels if where.startswith("#")), lookup)

    def id_of(name: str) -> str:
        return ids.get(name, name)

    first: dict[str, str] = {}
    for name in config.channels:
        if (other := first.setdefault(id_of(name), name)) != name:
            raise SetupError(f'channels."{other}" and channels."{name}" are the same channel: merge the two tables.')
    return map_names(config, id_of, id_of)


async def _person_ids(handles: list[str], lookup: Lookup) -> dict[str, str]:
    if not handles:
        return {}
    groups = await _list(lookup, "usergroups.list", "usergroups", "usergroups:read")
    known = _index((f"@{group['handle']}", group["id"]) for group in groups if not group.get("date_delete"))
    users: Listing = []
    if any(_fold(handle) not in known for handle in handles):
        users = await _list(lookup, "users.list", "members", "users:read")
        users = [user for user in users if not (user.get("deleted") or user.get("is_stranger"))]
        known = _index((f"@{user['name']}", user["id"]) for user in users) | known
    for handle in handles:
        if _fold(handle) not in known:
            fix = _shown_as(handle, users) or suggest(handle, known, "write the member's or group's id")
            raise SetupError(f'The config names "{handle}", but no user group or username in Slack matches: {fix}')
    return {handle: _only(handle, known) for handle in handles}


def _shown_as(handle: str, users: Listing) -> str:
    """Anyone may take any display name, so one is only ever a hint."""
    ids = [user["id"] for user in users if _fold(f"@{user.get('profile', {}).get('display_name')}") == _fold(handle)]
    return f"it is a display name, which anyone can take, so write the id ({' or '.join(ids)})." if ids else ""


async def _channel_ids(names: list[str], lookup: Lookup) -> dict[str, str]:
    if not names:
        return {}
    arguments = {"types": "public_channel,private_channel", "exclude_archived": "true"}
    channels = await _list(lookup, "conversations.list", "channels", "channels:read and groups:read", **arguments)
    known = _index((f"#{channel['name']}", channel["id"]) for channel in channels)
    for name in names:
        if _fold(name) not in known:
            fix = suggest(name, known, "check the name")
            raise SetupError(
                f'The config names "{name}", but the bot sees no such channel (a private one must invite it): {fix}'
            )
    return {name: _only(name, known) for name in names}


async def _list(lookup: Lookup, method: str, key: str, scopes: str, **arguments: str) -> Listing:
    try:
        return await lookup.pages(method, key, **arguments)
    except RefusedError as error:
        if error.code in _NO_GROUPS:
            return []
        fix = f"add {scopes} to the app and reinstall it" if error.code == "missing_scope" else "check SLACK_BOT_TOKEN"
        raise SetupError(f"Slack refused {method} ({error.code}): {fix}, or write ids in place of names.") from None


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()


def _index(pairs: Iterable[tuple[str, str]]) -> dict[str, set[str]]:
    index = defaultdict(set)
    for name, found in pairs:
        index[_fold(name)].add(found)
    return dict(index)


def _only(name: str, known: dict[str, set[str]]) -> str:
    found = sorted(known[_fold(name)])
    if len(found) > 1:
        raise SetupError(f'The config names "{name}", which could be {" or ".join(found)}: write the id that you mean.')
    return found[0]
