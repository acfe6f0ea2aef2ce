"""What one tab of the page shows of the workspace."""

from typing import NamedTuple

from bot.sandbox.local import Json
from bot.sandbox.markup import as_typed, with_trees
from bot.sandbox.workspace import BOT, PEOPLE, Workspace

MAX_MESSAGES = 200  # in a channel, not counting replies


class Place(NamedTuple):
    """Who a tab is, and what it has open."""

    tab: str
    user: str
    channel: str
    thread: str


def client_id(user: str, tab: str) -> str:
    """Slack opens a dialog only in the client that was clicked. Here, each person has a client in each tab."""
    return f"{user}:{tab}"


def view_of(workspace: Workspace, place: Place) -> Json:
    """All that one person sees. In place of a channel that they are not in, they get their direct messages."""
    user = place.user
    channels = [
        channel | {"has_bot": BOT in workspace.members[id], "count": len(workspace.messages[id])}
        for id, channel in workspace.channels.items()
        if user in workspace.members[id]
    ]
    is_member = any(channel["id"] == place.channel for channel in channels)
    channel = place.channel if is_member else workspace.open_dm(user)

    private = [message for message in workspace.ephemerals[user] if message["channel"] == channel]
    messages = sorted([*workspace.messages[channel].values(), *private], key=lambda message: message["ts"])
    roots = [message for message in messages if message.get("thread_ts") in (None, message["ts"])]
    in_thread = [message for message in messages if place.thread in (message["ts"], message.get("thread_ts"))]
    return {
        "user": user,
        "people": PEOPLE,
        "names": _names(workspace),
        "channels": channels,
        "channel": channel,
        "messages": [_as_shown(workspace, message, user) for message in roots[-MAX_MESSAGES:]],
        "thread": [_as_shown(workspace, message, user) for message in in_thread],
        "modal": with_trees(workspace.modals.get(client_id(user, place.tab))),
        "home": with_trees(workspace.homes.get(user)),
    }


def _names(workspace: Workspace) -> dict[str, str]:
    users = {id: user["real_name"] for id, user in workspace.users.items()}
    groups = {id: group["handle"] for id, group in workspace.groups.items()}
    channels = {id: channel["name"] for id, channel in workspace.channels.items()}
    return users | groups | channels


def _as_shown(workspace: Workspace, message: Json, user: str) -> Json:
    """Only the user's own messages have `typed`, which is the text to edit."""
    key = message["channel"], message["ts"]
    shown: Json = with_trees(message)
    shown["streaming"] = workspace.streams.get(key) == "open"
    shown["session"] = workspace.sessions.get(key)
    if message.get("user") == user:
        shown["typed"] = as_typed(message["text"], workspace)
    return shown
