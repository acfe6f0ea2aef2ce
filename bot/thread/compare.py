"""Compares a thread in Slack with its log, after a gap in which events could have been missed."""

from bot.slack.payloads import Identity
from bot.thread.inputs import Deletion, Input, Message, Stop, ThreadId
from bot.thread.labels import labels_on
from bot.thread.parse import is_tombstone, parse_event, stop_reactors
from bot.thread.runs import asked_at, requests
from bot.thread.state import ThreadState
from pipelines.tools.base import Json

LISTED_AFTER = 10  # seconds after which Slack surely lists a message that was posted


def missed_inputs(state: ThreadState, thread: ThreadId, me: Identity, messages: list[Json], now: float) -> list[Input]:
    """What people did during the live run that the log lacks, stops first. The inbox drops any that it has had."""
    found = [
        *_reactions(state, thread, messages),
        *_deleted_cards(state, messages, now),
        *_deleted_request(state, thread, messages, now),
        *_unseen_messages(state, thread, me, messages),
    ]
    return sorted(found, key=lambda given: isinstance(given, Message))


def missed_main_box_stops(state: ThreadState, thread: ThreadId, me: Identity, messages: list[Json]) -> list[Input]:
    """The stops among the top-level messages of the thread's direct message."""
    unseen = _unseen_messages(state, thread, me, messages)
    return [given.model_copy(update={"place": None}) for given in unseen if isinstance(given, Stop)]


def unknown_posts(state: ThreadState, me: Identity, messages: list[Json]) -> list[str]:
    """Our messages since the live run's request that the log neither knows nor owes. They show that it lost its end."""
    assert state.live
    since = asked_at(state.live)
    ours = [raw for raw in messages if me.wrote(raw) and float(raw["ts"]) > since]
    return [raw["ts"] for raw in ours if not _is_accounted_for(state, raw)]


def shows_lost_decision(state: ThreadState, messages: list[Json]) -> bool:
    """Whether a card that the log takes for open has lost its buttons in Slack, and so has been decided."""
    by_ts = {raw["ts"]: raw for raw in messages}
    for post in state.cards.open_posts():
        is_fully_posted = post.key not in state.outbox.entries
        # Each button's value holds its post's key.
        if is_fully_posted and post.ts in by_ts and post.key not in str(by_ts[post.ts].get("blocks")):
            return True
    return False


def _reactions(state: ThreadState, thread: ThreadId, messages: list[Json]) -> list[Input]:
    assert state.live
    request = requests(state.live)[0].ts
    stops: list[Input] = []
    for raw in messages:
        ts = raw["ts"]
        target = "" if ts == thread.ts else ts
        if target and float(ts) < float(request):
            continue
        earliest = max(ts, request, key=float)  # Slack does not say when a reaction was added
        for user in stop_reactors(raw):
            if (target, user) not in state.heard.stop_reactions:
                stops.append(Stop(id=f"stop:{request}:{ts}:{user}", ts=earliest, user=user, target=target))
    return stops


def _unseen_messages(state: ThreadState, thread: ThreadId, me: Identity, messages: list[Json]) -> list[Input]:
    assert state.live
    since = asked_at(state.live)
    place = {"channel": thread.channel, "channel_type": "im" if thread.is_direct else "channel"}
    found: list[Input] = []
    for raw in messages:
        is_unseen = float(raw["ts"]) > since and raw["ts"] not in state.heard.seen
        known = state.heard.versions.get(raw["ts"])
        was_edited = known is not None and (raw.get("edited") or {}).get("ts", "") != known.edited
        if (is_unseen or was_edited) and (parsed := parse_event(raw | place, me, shared=state.outbox.is_shared)):
            _, given = parsed
            found.append(given)
    return found


def _deleted_cards(state: ThreadState, messages: list[Json], now: float) -> list[Input]:
    assert state.live
    since = asked_at(state.live)
    listed = {raw["ts"] for raw in messages}
    posted = [ts for post in state.cards.open_posts() for ts in post.messages]
    gone = [ts for ts in posted if ts not in listed and since < float(ts) < now - LISTED_AFTER]
    return [Deletion.of(ts) for ts in gone]


def _deleted_request(state: ThreadState, thread: ThreadId, messages: list[Json], now: float) -> list[Input]:
    """An alert that joined the thread is not listed in it, and nor is a message from a direct message's main box."""
    assert state.live
    request = requests(state.live)[0]
    listed = next((raw for raw in messages if raw["ts"] == request.ts), None)
    if listed:
        return [Deletion.of(request.ts)] if is_tombstone(listed) else []
    should_be_listed = request.version and not thread.is_direct and float(request.ts) < now - LISTED_AFTER
    return [Deletion.of(request.ts)] if should_be_listed else []


def _is_accounted_for(state: ThreadState, raw: Json) -> bool:
    outbox = state.outbox
    if raw["ts"] in outbox.posts or raw["ts"] in outbox.known:
        return True
    if files := raw.get("files"):
        return all(file.get("id") in outbox.known for file in files)
    if raw.get("metadata"):
        return all(label.key in outbox.known for label in labels_on(raw))
    unconfirmed = outbox.unconfirmed.get("thread")
    return unconfirmed is not None and unconfirmed.stream  # a stream has no metadata until it is finished
