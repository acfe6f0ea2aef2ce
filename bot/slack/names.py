"""Looks up the ids of the `@handles` and `#names` in a config."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Protocol

from bot.config.names import channels_named, map_names, people_named
from bot.config.schema import Config, suggest
from bot.errors import SetupError
from bot.slack.client import QUOTA_WAIT_AT_START
from bot.slack.errors import RefusedError, SlackError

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
    known: dict[str, set[str]] = {}
    with suppress(SetupError):
        known = await _channels(lookup, "users.conversations")
    # A large workspace takes minutes to list. That is needed only for a public channel that the bot has not joined.
    if any(_fold(name) not in known for name in names):
        known = await _channels(lookup, "conversations.list") | known
    for name in names:
        if _fold(name) not in known:
            fix = suggest(name, known, "check the name")
            raise SetupError(
                f'The config names "{name}", but the bot sees no such channel (a private one must invite it): {fix}'
            )
    return {name: _only(name, known) for name in names}


async def _channels(lookup: Lookup, method: str) -> dict[str, set[str]]:
    arguments = {"types": "public_channel,private_channel", "exclude_archived": "true"}
    channels = await _list(lookup, method, "channels", "channels:read and groups:read", **arguments)
    return _index((f"#{channel['name']}", channel["id"]) for channel in channels)


async def _list(lookup: Lookup, method: str, key: str, scopes: str, **arguments: str) -> Listing:
    try:
        return await lookup.pages(method, key, wait_for_quota=QUOTA_WAIT_AT_START, **arguments)
    except RefusedError as error:
        if error.code in _NO_GROUPS:
            return []
        fix = f"add {scopes} to the app and reinstall it" if error.code == "missing_scope" else "check SLACK_BOT_TOKEN"
        raise SetupError(f"Slack refused {method} ({error.code}): {fix}, or write ids in place of names.") from None
    except SlackError as error:
        fix = "try again later, or write ids in place of names"
        raise SetupError(f"Slack gave no answer to {method} ({error}): {fix}.") from None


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
