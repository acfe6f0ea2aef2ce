"""Slack's payloads as inputs. Everything here is pure.

A stored input that its worker cannot take would block the thread for good, so ids and times are checked here.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import ParamSpec, TypeVar, get_args

from bot.config.schema import Config
from bot.slack.client import SLACKBOT, Identity
from bot.slack.message_text import is_stop, mentions, message_text
from bot.thread.inputs import MAX_MESSAGE, Click, Deletion, Message, Place, Stop, ThreadId, Trigger, Verb
from bot.views import modals
from pipelines.tools.base import Json
from pipelines.tools.results import cut

STOP_REACTIONS = ("x", "octagonal_sign")
MAX_ALERT_BYTES = 8_000
_SPOKEN = (None, "file_share", "thread_broadcast", "bot_message", "me_message")
_FILE_TEXTS = ("id", "name", "mimetype", "url_private", "url_private_download")
_ID = re.compile(r"[A-Za-z0-9_.-]{1,100}")
_TS = re.compile(r"[0-9]{1,11}(\.[0-9]{1,9})?")  # `float` would also take "nan", "1e999" and other scripts' digits
_Given = ParamSpec("_Given")
_Parsed = TypeVar("_Parsed")


@dataclass(frozen=True)
class Action:
    """A press of one of a card's controls."""

    thread: ThreadId
    card: str
    verb: str
    choice: int
    user: str
    ts: str
    place: Place

    @property
    def metadata(self) -> str:
        return json.dumps([str(self.thread), self.card, self.place.channel, self.place.thread_ts])


def _unless_malformed(parser: Callable[_Given, _Parsed]) -> Callable[_Given, _Parsed | None]:
    """A payload of the wrong shape is no input. An error would only have Slack send it again."""

    @wraps(parser)
    def lenient(*args: _Given.args, **kwargs: _Given.kwargs) -> _Parsed | None:
        try:
            return parser(*args, **kwargs)
        except (LookupError, TypeError, ValueError, AttributeError):
            return None

    return lenient


@_unless_malformed
def parse_message(raw: Json, me: Identity, *, shared: bool = False) -> Message | None:
    """What someone other than the bot said, from an event or from a thread's history."""
    if raw.get("subtype") not in _SPOKEN or raw.get("bot_id") == me.bot or raw.get("user") == me.user:
        return None
    from_bot = bool(raw.get("bot_id")) or raw.get("user") in (None, SLACKBOT)
    named = mentions(raw.get("text") or "")
    direct = not from_bot and (me.user in named or raw.get("channel_type") == "im" or raw.get("type") == "app_mention")
    text = message_text(raw)
    too_long = len(text) > MAX_MESSAGE
    bot_name = raw.get("username") or (raw.get("bot_profile") or {}).get("name") or raw.get("bot_id") or "slack"
    return Message(
        # A mention comes both as `app_mention` and as `message`, and an edit can turn a plain reply into one.
        id=f"{'ask' if direct else 'say'}:{raw['ts']}",
        ts=_ts(raw["ts"]),
        user="" if from_bot else _id(raw["user"]),
        bot=_text(bot_name) if from_bot else "",
        text=cut(text, MAX_MESSAGE) if too_long else text,
        files=[file for file in map(parse_file, raw.get("files") or []) if file.get("id")],
        direct=direct,
        to_others=bool(named - {me.user}),
        shared=shared,
        too_long=too_long and not from_bot,
    )


@_unless_malformed
def parse_event(event: Json, me: Identity, *, shared: bool) -> tuple[ThreadId, Message | Stop] | None:
    """A `message` or `app_mention` that is addressed to the bot, or that is a reply in some thread."""
    raw = event
    if event.get("subtype") == "message_changed":  # only an edit that adds the mention is news
        raw, before = event.get("message") or {}, event.get("previous_message") or {}
        if me.user not in mentions(raw.get("text") or "") - mentions(before.get("text") or ""):
            return None
    if not (message := parse_message(raw, me, shared=shared)):
        return None
    if not message.direct and not raw.get("thread_ts"):
        return None
    thread = ThreadId(me.team, _id(event["channel"]), _ts(raw.get("thread_ts") or raw["ts"]))
    if message.user and is_stop(raw.get("text") or ""):
        place = place_of(thread, message.ts) if message.direct else None
        return thread, Stop(id=f"stop:{message.ts}", ts=message.ts, user=message.user, place=place, typed=True)
    return thread, message


@_unless_malformed
def parse_alert(event: Json, me: Identity, config: Config, *, shared: bool) -> Trigger | None:
    """A listed bot's message in a listed channel. A reply never is one, so bots cannot keep each other talking."""
    bot = event.get("bot_id")
    is_reply = event.get("thread_ts", event["ts"]) != event["ts"]
    if not bot or bot == me.bot or is_reply or event.get("subtype") not in _SPOKEN:
        return None
    for name, trigger in config.triggers.items():
        if trigger.channel == event["channel"] and bot in trigger.bots:
            text = message_text(event)
            headline = text.partition("\n")[0][:1000]
            ignored = trigger.ignore and trigger.ignore.search(headline)
            if not ignored and (not trigger.match or trigger.match.search(headline)):
                ids = {"id": f"alert:{event['ts']}", "ts": _ts(event["ts"]), "name": name}
                alert = cut(text, MAX_ALERT_BYTES) or "(no text)"
                return Trigger(**ids, prompt=trigger.prompt, owner=trigger.owner, alert=alert, shared=shared)
    return None


@_unless_malformed
def parse_reaction(event: Json) -> Stop | None:
    if event["reaction"].partition("::")[0] not in STOP_REACTIONS or event["item"].get("type") != "message":
        return None
    ts, user = _ts(event["event_ts"]), _id(event["user"])
    return Stop(id=f"stop:{ts}:{user}", ts=ts, user=user, target=_ts(event["item"]["ts"]))


def stop_reactors(message: Json) -> list[str]:
    """Who has a stop reaction on a message from a thread's history."""
    stops = (each for each in message.get("reactions") or [] if each["name"].partition("::")[0] in STOP_REACTIONS)
    return sorted({user for reaction in stops for user in reaction.get("users") or []})


@_unless_malformed
def parse_deletion(event: Json, me: Identity) -> tuple[str, Deletion] | None:
    """The deletion of one of our replies, and the ts of its thread if Slack gives that."""
    before = event.get("previous_message") or {}
    if before and before.get("bot_id") != me.bot and before.get("user") != me.user:
        return None
    ts = _ts(event["deleted_ts"])
    return _ts(before["thread_ts"]) if before.get("thread_ts") else "", Deletion(id=f"deleted:{ts}", ts=ts)


@_unless_malformed
def parse_session_stop(event: Json, me: Identity) -> tuple[ThreadId, Stop]:
    """Slack's own stop button."""
    thread, ts = ThreadId(me.team, _id(event["channel"]), _ts(event["thread_ts"])), _ts(event["event_ts"])
    return thread, Stop(id=f"stop:{ts}", ts=ts, user=_id(event["user"]), place=place_of(thread, ts))


@_unless_malformed
def parse_action(body: Json) -> Action | None:
    action = body["actions"][0]
    verb, _, choice = action.get("action_id", "").partition(":")
    fields = (action.get("value") or (action.get("selected_option") or {}).get("value") or "").split(" ")
    if verb == "more":
        verb = fields.pop(0)
    if verb not in (*get_args(Verb), "stop", "reason") or len(fields) != 2:
        return None
    container = body.get("container") or {}
    place = _place(container.get("channel_id") or body["channel"]["id"], (body.get("message") or {}).get("thread_ts"))
    position, user = int(choice) if choice.isdecimal() else 0, _id(body["user"]["id"])
    return Action(_thread(fields[0]), _id(fields[1]), verb, position, user, _ts(action["action_ts"]), place)


def action_input(action: Action) -> Click | Stop:
    ids: Json = {
        "id": f"click:{action.ts}:{action.user}",
        "user": action.user,
        "card": action.card,
        "place": action.place,
    }
    if action.verb == "stop":
        return Stop(**ids, ts=action.ts)
    return Click(**ids, verb=action.verb, choice=action.choice)


@_unless_malformed
def parse_submission(body: Json) -> tuple[ThreadId, Click, dict[str, str]]:
    """The thread, the click that a dialog amounts to, and the text of each field."""
    view, user = body["view"], _id(body["user"]["id"])
    thread, card, channel, thread_ts = json.loads(view["private_metadata"])
    texts = {key: _text(field[modals.FIELD].get("value") or "") for key, field in view["state"]["values"].items()}
    click = Click(
        id=f"dialog:{_id(view['id'])}:{user}",
        user=user,
        card=_id(card),
        verb={"edit": "edit", "reason": "deny"}[view["callback_id"]],
        place=_place(channel, thread_ts),
        reason=texts.get("reason", "").strip(),
    )
    return _thread(thread), click, texts


def place_of(thread: ThreadId, ts: str) -> Place:
    """Slack hides a private reply in a thread that has no replies yet."""
    return Place(channel=thread.channel, thread_ts=None if ts == thread.ts else thread.ts)


def parse_file(file: Json) -> Json:
    texts = {key: _text(file[key]) for key in _FILE_TEXTS if isinstance(file.get(key), str)}
    return texts | ({"size": file["size"]} if isinstance(file.get("size"), int) else {})


def _thread(text: str) -> ThreadId:
    team, channel, ts = text.split(":")
    return ThreadId(_id(team), _id(channel), _ts(ts))


def _place(channel: str, thread_ts: str | None) -> Place:
    return Place(channel=_id(channel), thread_ts=_ts(thread_ts) if thread_ts else None)


def _id(value: str) -> str:
    if not _ID.fullmatch(value):
        raise ValueError(f"{value!r} is not an id")
    return value


def _ts(value: str) -> str:
    if not _TS.fullmatch(value):
        raise ValueError(f"{value!r} is not a timestamp")
    return value


def _text(value: str) -> str:
    """JSON can carry half of a surrogate pair, which nothing after it can."""
    return value.encode(errors="replace").decode()
