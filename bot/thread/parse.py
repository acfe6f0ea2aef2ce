"""Slack's events as inputs. `views/controls.py` does the same for clicks and dialogs."""

from bot.config.schema import Config, TriggerTable
from bot.slack.message_text import is_stop, mentions, message_files, message_text
from bot.slack.payloads import SLACK_ITSELF, Identity, bot_name, checked_id, checked_ts, storable, unless_malformed
from bot.thread.inputs import MAX_MESSAGE, Deletion, Message, Place, Stop, ThreadId, Trigger
from bot.thread.versions import content_digest
from pipelines.tools.base import Json
from pipelines.tools.results import cut

STOP_REACTIONS = ("x", "octagonal_sign")
MAX_ALERT_BYTES = 8_000
MAX_STOP_TEXT = 200  # characters
RETRIED_FOR = 600  # seconds after a message was sent, in which Slack may still be trying to deliver it
_SPOKEN = (None, "file_share", "thread_broadcast", "bot_message", "me_message")  # the subtypes that someone wrote
_FILE_TEXTS = ("id", "name", "mimetype", "url_private", "url_private_download")


@unless_malformed
def parse_message(raw: Json, me: Identity, *, shared: bool = False, changed: str = "") -> Message | None:
    """What someone other than the bot said, from an event or from a thread's history.

    `changed` is the ts of the event that reported this version, if it came in one.
    """
    if raw.get("subtype") not in _SPOKEN or me.wrote(raw):
        return None
    from_bot = bool(raw.get("bot_id")) or raw.get("user") in (None, *SLACK_ITSELF)
    named = mentions(raw.get("text") or "")
    direct = not from_bot and (me.user in named or raw.get("channel_type") == "im" or raw.get("type") == "app_mention")
    text = message_text(raw)
    too_long = len(text) > MAX_MESSAGE
    if too_long:
        text = cut(text, MAX_MESSAGE)
    files = _files(raw)
    edited = checked_ts(raw["edited"]["ts"]) if (raw.get("edited") or {}).get("ts") else ""
    changed = changed or edited
    return Message(
        # A mention comes both as `app_mention` and as `message`. They get one id, unless one holds more than the other.
        id=f"{'ask' if direct else 'say'}:{raw['ts']}:{changed}:{content_digest(text, files)}",
        ts=checked_ts(raw["ts"]),
        user="" if from_bot else checked_id(raw["user"]),
        bot=storable(bot_name(raw) or "slack") if from_bot else "",
        text=text,
        files=files,
        direct=direct,
        to_others=bool(named - {me.user}),
        shared=shared,
        too_long=too_long and not from_bot,
        edited=edited,
        changed=changed,
    )


@unless_malformed
def parse_event(event: Json, me: Identity, *, shared: bool) -> tuple[ThreadId, Message | Stop] | None:
    """A message that is addressed to the bot or is a reply in some thread, or else a change to any message."""
    is_change = event.get("subtype") == "message_changed"
    raw = event["message"] if is_change else event
    message = _parse_change(event, me, shared=shared) if is_change else parse_message(raw, me, shared=shared)
    if not message or not (is_change or message.direct or raw.get("thread_ts")):
        return None
    thread = ThreadId(me.team, checked_id(event["channel"]), checked_ts(raw.get("thread_ts") or raw["ts"]))
    if message.user and is_stop(raw.get("text") or ""):
        place = Place.of_message(thread, message.ts) if message.direct else None
        stop = Stop(id=f"stop:{message.ts}", ts=message.ts, user=message.user, place=place, typed=True)
        stop.text = message.text[:MAX_STOP_TEXT]
        return thread, stop
    return thread, message


def _parse_change(event: Json, me: Identity, *, shared: bool) -> Message | None:
    """A change asks for something only if it adds the mention, or if its message may not have arrived yet."""
    raw = event["message"] | {"channel_type": event.get("channel_type")}
    before = event.get("previous_message") or {}
    changed = checked_ts(event.get("event_ts") or event["ts"])
    message = parse_message(raw, me, shared=shared, changed=changed)
    if not message or (before and (message_text(before), _files(before)) == (message_text(raw), message.files)):
        return None
    adds_mention = me.user in mentions(raw.get("text") or "") - mentions(before.get("text") or "")
    if not adds_mention and float(changed) - float(message.ts) > RETRIED_FOR:
        message.direct = False
        message.only_context = True
    if message.bot:  # it may be an alert, whose new text has the same limit as its first
        message.text = cut(message.text, MAX_ALERT_BYTES)
    return message


@unless_malformed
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
            if _matches(trigger, headline):
                return Trigger(
                    id=f"alert:{event['ts']}",
                    ts=checked_ts(event["ts"]),
                    name=name,
                    prompt=trigger.prompt,
                    owner=trigger.owner,
                    alert=cut(text, MAX_ALERT_BYTES) or "(no text)",
                    files=_files(event),
                    shared=shared,
                )
    return None


@unless_malformed
def parse_reaction(event: Json) -> Stop | None:
    if not _is_stop_reaction(event["reaction"]) or event["item"].get("type") != "message":
        return None
    ts = checked_ts(event["event_ts"])
    user = checked_id(event["user"])
    return Stop(id=f"stop:{ts}:{user}", ts=ts, user=user, target=checked_ts(event["item"]["ts"]))


def stop_reactors(message: Json) -> list[str]:
    """Who has a stop reaction on a message from a thread's history."""
    stops = (each for each in message.get("reactions") or [] if _is_stop_reaction(each["name"]))
    return sorted({user for reaction in stops for user in reaction.get("users") or []})


def is_deletion(event: Json) -> bool:
    """A deleted message that has replies stays as their head, and Slack reports that as a change."""
    changed = event.get("message")
    return event.get("subtype") == "message_deleted" or (isinstance(changed, dict) and is_tombstone(changed))


def is_tombstone(raw: Json) -> bool:
    return raw.get("subtype") == "tombstone"


@unless_malformed
def parse_deletion(event: Json) -> tuple[str, Deletion]:
    """The deletion, after the ts of its thread if Slack gives that."""
    before = event.get("previous_message") or {}
    ts = checked_ts(event.get("deleted_ts") or event["message"]["ts"])
    thread_ts = checked_ts(before["thread_ts"]) if before.get("thread_ts") else ""
    return thread_ts, Deletion.of(ts)


@unless_malformed
def may_overtake_request(event: Json, me: Identity) -> bool:
    """Whether the deleted message was addressed to the bot so recently that Slack may still deliver it."""
    message = parse_message(event["previous_message"] | {"channel_type": event.get("channel_type")}, me)
    if not message or not message.direct:
        return False
    return float(event["event_ts"]) - float(message.edited or message.ts) <= RETRIED_FOR


@unless_malformed
def parse_session_stop(event: Json, me: Identity) -> tuple[ThreadId, Stop]:
    """Slack's own stop button."""
    thread = ThreadId(me.team, checked_id(event["channel"]), checked_ts(event["thread_ts"]))
    ts = checked_ts(event["event_ts"])
    return thread, Stop(id=f"stop:{ts}", ts=ts, user=checked_id(event["user"]), place=Place.of_message(thread, ts))


def parse_file(file: Json) -> Json:
    """The few facts about a shared file that are worth storing."""
    facts: Json = {key: storable(file[key]) for key in _FILE_TEXTS if isinstance(file.get(key), str)}
    if isinstance(file.get("size"), int):
        facts["size"] = file["size"]
    return facts


def _files(raw: Json) -> list[Json]:
    return [file for file in map(parse_file, message_files(raw)) if file.get("id")]


def _matches(trigger: TriggerTable, headline: str) -> bool:
    if trigger.ignore and trigger.ignore.search(headline):
        return False
    return not trigger.match or bool(trigger.match.search(headline))


def _is_stop_reaction(name: str) -> bool:
    return name.partition("::")[0] in STOP_REACTIONS  # a skin tone follows the two colons
