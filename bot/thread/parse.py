"""Slack's events as inputs. `views/controls.py` does the same for clicks and dialogs."""

from bot.config.schema import Config, TriggerTable
from bot.slack.message_text import is_stop, mentions, message_files, message_text
from bot.slack.payloads import SLACKBOT, Identity, bot_name, checked_id, checked_ts, storable, unless_malformed
from bot.thread.inputs import MAX_MESSAGE, Deletion, Message, Place, Stop, ThreadId, Trigger
from pipelines.tools.base import Json
from pipelines.tools.results import cut

STOP_REACTIONS = ("x", "octagonal_sign")
MAX_ALERT_BYTES = 8_000
_SPOKEN = (None, "file_share", "thread_broadcast", "bot_message", "me_message")  # the subtypes that someone wrote
_FILE_TEXTS = ("id", "name", "mimetype", "url_private", "url_private_download")


@unless_malformed
def parse_message(raw: Json, me: Identity, *, shared: bool = False) -> Message | None:
    """What someone other than the bot said, from an event or from a thread's history."""
    if raw.get("subtype") not in _SPOKEN or me.wrote(raw):
        return None
    from_bot = bool(raw.get("bot_id")) or raw.get("user") in (None, SLACKBOT)
    named = mentions(raw.get("text") or "")
    direct = not from_bot and (me.user in named or raw.get("channel_type") == "im" or raw.get("type") == "app_mention")
    text = message_text(raw)
    too_long = len(text) > MAX_MESSAGE
    return Message(
        # A mention comes both as `app_mention` and as `message`, and an edit can turn a plain reply into one.
        id=f"{'ask' if direct else 'say'}:{raw['ts']}",
        ts=checked_ts(raw["ts"]),
        user="" if from_bot else checked_id(raw["user"]),
        bot=storable(bot_name(raw) or "slack") if from_bot else "",
        text=cut(text, MAX_MESSAGE) if too_long else text,
        files=[file for file in map(parse_file, message_files(raw)) if file.get("id")],
        direct=direct,
        to_others=bool(named - {me.user}),
        shared=shared,
        too_long=too_long and not from_bot,
    )


@unless_malformed
def parse_event(event: Json, me: Identity, *, shared: bool) -> tuple[ThreadId, Message | Stop] | None:
    """A `message` or `app_mention` that is addressed to the bot, or that is a reply in some thread."""
    raw = event
    if event.get("subtype") == "message_changed":  # only an edit that adds the mention is news
        raw = event.get("message") or {}
        before = event.get("previous_message") or {}
        if me.user not in mentions(raw.get("text") or "") - mentions(before.get("text") or ""):
            return None
    if not (message := parse_message(raw, me, shared=shared)):
        return None
    if not message.direct and not raw.get("thread_ts"):
        return None
    thread = ThreadId(me.team, checked_id(event["channel"]), checked_ts(raw.get("thread_ts") or raw["ts"]))
    if message.user and is_stop(raw.get("text") or ""):
        place = Place.of_message(thread, message.ts) if message.direct else None
        return thread, Stop(id=f"stop:{message.ts}", ts=message.ts, user=message.user, place=place, typed=True)
    return thread, message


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


@unless_malformed
def parse_deletion(event: Json, me: Identity) -> tuple[str, Deletion] | None:
    """The deletion of one of our replies, and the ts of its thread if Slack gives that."""
    before = event.get("previous_message") or {}
    if before and not me.wrote(before):
        return None
    ts = checked_ts(event["deleted_ts"])
    thread_ts = checked_ts(before["thread_ts"]) if before.get("thread_ts") else ""
    return thread_ts, Deletion(id=f"deleted:{ts}", ts=ts)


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


def _matches(trigger: TriggerTable, headline: str) -> bool:
    if trigger.ignore and trigger.ignore.search(headline):
        return False
    return not trigger.match or bool(trigger.match.search(headline))


def _is_stop_reaction(name: str) -> bool:
    return name.partition("::")[0] in STOP_REACTIONS  # a skin tone follows the two colons
