"""Compares a thread in Slack with its log, after a gap. Everything here is pure."""

from bot.slack.client import Identity
from bot.thread.entries import Label
from bot.thread.inputs import Deletion, Input, Message, Stop, ThreadId
from bot.thread.parse import parse_event, stop_reactors
from bot.thread.state import ThreadState, requests
from pipelines.tools.base import Json

SETTLED_AFTER = 10  # seconds after which Slack surely lists a message that was posted


def missed_inputs(state: ThreadState, thread: ThreadId, me: Identity, messages: list[Json], now: float) -> list[Input]:
    """What people did during the live run that the log lacks, stops first. The inbox drops any that it has had."""
    assert state.live
    asked = requests(state.live)[0].ts
    found: list[Input] = []
    for raw in messages:
        ts = raw["ts"]
        target = "" if ts == thread.ts else ts
        if not target or float(ts) >= float(asked):
            earliest = max(ts, asked, key=float)  # Slack does not say when a reaction was added
            users = [user for user in stop_reactors(raw) if (target, user) not in state.stop_reactions]
            found += [Stop(id=f"stop:{asked}:{ts}:{user}", ts=earliest, user=user, target=target) for user in users]
        if float(ts) > float(asked) and ts not in state.seen:
            place = {"channel": thread.channel, "channel_type": "im" if thread.channel.startswith("D") else "channel"}
            if parsed := parse_event(raw | place, me, shared=False):
                found.append(parsed[1])
    listed = {raw["ts"] for raw in messages}
    for card in state.cards.values():
        gone = [ts for ts in card.messages if ts not in listed and float(asked) < float(ts) < now - SETTLED_AFTER]
        found += [Deletion(id=f"deleted:{ts}", ts=ts) for ts in gone]
    return sorted(found, key=lambda given: isinstance(given, Message))


def unknown_posts(state: ThreadState, me: Identity, messages: list[Json]) -> list[str]:
    """Our messages since the live run's request that the log neither knows nor owes. They show that it lost its end."""
    assert state.live
    asked = float(requests(state.live)[0].ts)
    ours = (raw for raw in messages if raw.get("bot_id") == me.bot or raw.get("user") == me.user)
    return [raw["ts"] for raw in ours if float(raw["ts"]) > asked and not _is_accounted_for(state, raw)]


def _is_accounted_for(state: ThreadState, raw: Json) -> bool:
    if raw["ts"] in state.posts or raw["ts"] in state.made:
        return True
    if files := raw.get("files"):
        return all(file.get("id") in state.made for file in files)
    if metadata := raw.get("metadata"):
        labels = (metadata.get("event_payload") or {}).get("labels", "").split()
        return all(Label.parse(label).key in state.made for label in labels)
    unconfirmed = state.doubts.get("thread")
    return unconfirmed is not None and unconfirmed.stream  # a stream has no metadata until it is finished
