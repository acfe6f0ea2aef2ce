"""Who and what is in the stand-in workspace. Records have the shapes that Slack's API gives them."""

import asyncio
import mimetypes
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from bot.sandbox.local import Json

TEAM = "T0SANDBOX1"
APP = "A0TOUCHLIN"
BOT = "U0TOUCHLIN"  # the bot's user id
BOT_ID = "B0TOUCHLIN"
ALERT_BOT = "B0ALERTMGR"
ALICE = "U0ALICE001"
BOB = "U0BOB00001"
CAROL = "U0CAROL001"
PEOPLE = (ALICE, BOB, CAROL)
ONCALL = "S0ONCALL01"
GENERAL = "C0GENERAL1"
OPS = "C0OPS00001"
ALERTS = "C0ALERTS01"
APPROVALS = "C0APPROVAL"
TOMBSTONE = {"subtype": "tombstone", "user": "USLACKBOT", "text": "This message was deleted.", "hidden": True}
_KEPT_IN_TOMBSTONE = ("type", "channel", "ts", "thread_ts", "reply_count", "latest_reply")
T = TypeVar("T")


class Refusal(Exception):
    """What Slack answers with `ok: false`."""

    def __init__(self, error: str, detail: str = "") -> None:
        super().__init__(f"{error}: {detail}" if detail else error)
        self.error = error
        self.detail = detail


def find(records: Mapping[Any, T], key: object, error: str) -> T:
    """The record with this key. If there is none, the call is refused with `error`."""
    if key not in records:
        raise Refusal(error)
    return records[key]


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(5).upper()


def reactors(message: Json) -> dict[str, list[str]]:
    """Who has reacted to a message, by the emoji's name."""
    return {reaction["name"]: list(reaction["users"]) for reaction in message.get("reactions", [])}


def _set_reactions(message: Json, reactions: Mapping[str, list[str]]) -> None:
    message["reactions"] = [{"name": name, "users": who, "count": len(who)} for name, who in reactions.items() if who]


class Workspace:
    """Holds the users, channels and messages, and emits the event that Slack would for each change."""

    def __init__(self, emit: Callable[[Json], None]) -> None:
        self._emit = emit
        self._clock = 0
        self.changed = asyncio.Event()
        self.users: dict[str, Json] = {}
        self.groups: dict[str, Json] = {}
        self.channels: dict[str, Json] = {}
        self.members: dict[str, list[str]] = {}
        self.messages: dict[str, dict[str, Json]] = defaultdict(dict)  # by channel, then ts
        self.replies: dict[tuple[str, str], list[Json]] = defaultdict(list)  # by channel and root
        self.deleted: set[tuple[str, str]] = set()  # the channel and ts of messages that left no tombstone
        self.sessions: dict[tuple[str, str], Json] = {}  # agent status and title, by channel and root
        self.streams: dict[tuple[str, str], str] = {}  # "open" or "stopped_by_user", by channel and ts
        self.ephemerals: dict[str, list[Json]] = defaultdict(list)  # by user
        self.modals: dict[str, Json] = {}  # by client
        self.homes: dict[str, Json] = {}  # by user
        self.triggers: dict[str, tuple[str, float]] = {}  # in which client a click was, and when
        self.files: dict[str, Json] = {}
        self.contents: dict[str, bytes] = {}

        self.add_user("Touchline", BOT, is_bot=True)
        for name, user in zip(("Alice", "Bob", "Carol"), PEOPLE, strict=True):
            self.open_dm(self.add_user(name, user))
        self.add_group("oncall", [ALICE, BOB], ONCALL)
        for name, channel in {"general": GENERAL, "ops": OPS, "alerts": ALERTS, "approvals": APPROVALS}.items():
            self.add_channel(name, id=channel)

    def add_user(self, name: str, id: str = "", **fields: Any) -> str:
        """A full member, unless `fields` say `is_restricted` (a guest) or give another `team_id` (an outsider)."""
        id = id or new_id("U")
        flags = dict.fromkeys(("deleted", "is_bot", "is_restricted", "is_ultra_restricted"), False)
        names = {"name": name.lower(), "real_name": name, "profile": {"display_name": name, "real_name": name}}
        self.users[id] = {"id": id, "team_id": TEAM, "tz": "UTC", **names, **flags, **fields}
        return id

    def add_group(self, handle: str, users: Iterable[str], id: str = "") -> str:
        id = id or new_id("S")
        self.groups[id] = {"id": id, "team_id": TEAM, "handle": handle, "name": handle, "users": list(users)}
        return id

    def add_channel(self, name: str, members: Iterable[str] = (BOT, *PEOPLE), id: str = "", **fields: Any) -> str:
        id = id or new_id("C")
        flags = dict.fromkeys(("is_im", "is_mpim", "is_private", "is_archived", "is_ext_shared"), False)
        self.channels[id] = {"id": id, "name": name, "is_channel": True, **flags, **fields}
        self.members[id] = list(members)
        return id

    def open_dm(self, user: str) -> str:
        id: str = "D" + find(self.users, user, "user_not_found")["id"][1:]
        if id not in self.channels:
            self.add_channel("", (BOT, user), id, is_channel=False, is_im=True, user=user)
        return id

    def add_file(self, name: str, origin: str, content: bytes = b"") -> Json:
        id = new_id("F")
        self.contents[id] = content
        kind = {"mimetype": mimetypes.guess_type(name)[0] or "text/plain", "mode": "hosted"}
        urls = dict.fromkeys(("url_private", "url_private_download"), f"{origin}/files/{id}")
        self.files[id] = {"id": id, "name": name, "title": name, "size": len(content), **kind, **urls}
        return self.files[id]

    def now(self) -> str:
        """A timestamp later than every one before it."""
        self._clock = max(self._clock + 1, time.time_ns() // 1000)
        return f"{self._clock // 10**6}.{self._clock % 10**6:06}"

    def notify_changed(self) -> None:
        """Wake everyone who waits on `changed`."""
        self.changed.set()
        self.changed = asyncio.Event()

    def emit_event(self, channel: str, event: Json) -> None:
        """Send the event to the app if the bot is in the channel, as Slack does."""
        self.notify_changed()
        if BOT in self.members[channel]:
            self._emit({"event_ts": self.now(), **event})

    def message(self, channel: str, ts: str, error: str = "message_not_found") -> Json:
        return find(self.messages[channel], ts, error)

    def post(self, channel: str, thread_ts: str | None, fields: Json) -> Json:
        """A reply to a message that has been deleted goes to the top of the channel, as it does in Slack."""
        find(self.channels, channel, "channel_not_found")
        message = {"type": "message", "channel": channel, "ts": self.now(), "team": TEAM, "text": "", **fields}
        if thread_ts and (channel, thread_ts) not in self.deleted:
            parent = self.message(channel, thread_ts, "cannot_reply_to_message")
            root = self.message(channel, parent.get("thread_ts", thread_ts), "cannot_reply_to_message")
            message["thread_ts"] = root["ts"]
            root["thread_ts"] = root["ts"]
            root["reply_count"] = root.get("reply_count", 0) + 1
            root["latest_reply"] = message["ts"]
            self.replies[channel, root["ts"]].append(message)
        self.messages[channel][message["ts"]] = message
        self._emit_message(channel, message | {"event_ts": message["ts"]})
        self._emit_mention(message)
        return message

    def update(self, message: Json, fields: Json) -> None:
        previous = dict(message)
        message |= fields
        self._emit_change("message_changed", previous, message=dict(message))
        if "edited" in fields:
            self._emit_mention(message)

    def delete(self, message: Json) -> None:
        """A first message that has replies leaves a tombstone at their head, which Slack reports as a change."""
        if self.replies[message["channel"], message["ts"]]:
            self._leave_tombstone(message)
        else:
            self._remove(message)

    def react(self, user: str, channel: str, ts: str, name: str) -> None:
        message = self.message(channel, ts)
        reactions = reactors(message)
        users = reactions.setdefault(name, [])
        if user in users:
            raise Refusal("already_reacted")
        users.append(user)
        _set_reactions(message, reactions)
        event = {"type": "reaction_added", "user": user, "reaction": name, "item_user": message.get("user")}
        self.emit_event(channel, event | {"item": {"type": "message", "channel": channel, "ts": ts}})

    def unreact(self, user: str, channel: str, ts: str, name: str) -> None:
        """No event is sent, because the app does not subscribe to `reaction_removed`."""
        message = self.message(channel, ts)
        reactions = reactors(message)
        reactions[name].remove(user)
        _set_reactions(message, reactions)
        self.notify_changed()

    def _leave_tombstone(self, message: Json) -> None:
        previous = dict(message)
        message.clear()
        message |= {key: previous[key] for key in _KEPT_IN_TOMBSTONE} | TOMBSTONE
        self._emit_change("message_changed", previous, message=dict(message))

    def _remove(self, message: Json) -> None:
        channel = message["channel"]
        ts = message["ts"]
        del self.messages[channel][ts]
        self.deleted.add((channel, ts))
        self.streams.pop((channel, ts), None)
        root_ts = message.get("thread_ts") or ts
        if root_ts != ts:
            replies = self.replies[channel, root_ts]
            replies.remove(message)
            if root := self.messages[channel].get(root_ts):
                root["reply_count"] = len(replies)
        self._emit_change("message_deleted", message, deleted_ts=ts)

    def _emit_message(self, channel: str, event: Json) -> None:
        kinds = {"is_im": "im", "is_mpim": "mpim", "is_private": "group"}
        kind = next((kind for flag, kind in kinds.items() if self.channels[channel][flag]), "channel")
        self.emit_event(channel, event | {"type": "message", "channel": channel, "channel_type": kind})

    def _emit_change(self, subtype: str, previous: Json, **fields: Any) -> None:
        event = {"subtype": subtype, "hidden": True, "ts": self.now(), "previous_message": previous, **fields}
        self._emit_message(previous["channel"], event)

    def _emit_mention(self, message: Json) -> None:
        if f"<@{BOT}>" in message["text"] and not self.channels[message["channel"]]["is_im"]:
            self.emit_event(message["channel"], message | {"type": "app_mention"})
