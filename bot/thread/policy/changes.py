"""What an edit or a deletion does. A change never starts a run, and a deleted request stops its own."""

from bot.thread import events as t
from bot.thread import rights
from bot.thread.inputs import Deletion, Message, ThreadId
from bot.thread.policy.common import sharing_note
from bot.thread.policy.withdrawals import cards_to_withdraw, withdraw
from bot.thread.rights import Facts, Person
from bot.thread.runs import requests
from bot.thread.state import ThreadState
from bot.thread.versions import is_newer, version_of
from pipelines import events as e
from pipelines.engine import history
from pipelines.tools.base import Json

EDITED = "(This is the new version of this author's earlier message of the same time. It replaces that one.)"


def is_change(state: ThreadState, message: Message) -> bool:
    """Whether this is another version of a message that has been heard. An edit that adds the mention is a request."""
    if message.ts not in state.heard.seen:
        return False
    known = state.heard.versions.get(message.ts)
    was_direct = state.heard.seen[message.ts] or (known is not None and known.was_direct)
    return was_direct or not message.direct


def new_content(state: ThreadState, message: Message) -> Message | None:
    """The changed message without the files that stay in the conversation, or None if it brings nothing to tell."""
    version = version_of(message)
    known = state.heard.versions.get(message.ts)
    if not is_newer(version, known) or (known and known.digest == version.digest):
        return None
    known_files = known.files if known and not _waits_for_aside(state, message.ts) else []
    return message.model_copy(update={"files": [file for file in message.files if file["id"] not in known_files]})


def on_change(
    state: ThreadState, facts: Facts, person: Person, message: Message, msg: t.SlackMsg | None
) -> list[e.Event]:
    """`msg` is the `new_content`, as a model will read it."""
    version = version_of(message)
    known = state.heard.versions.get(message.ts)
    if not is_newer(version, known):
        return []
    version.was_direct = message.direct or (known is not None and known.was_direct)
    changed = t.MessageChanged(ts=message.ts, version=version, replaces=msg is not None)
    if msg is None:
        return [changed]

    events = [*sharing_note(state, message.shared), changed]
    if _waits_for_aside(state, message.ts):  # the team has not heard it, so the aside simply starts again
        return [*events, t.AsideAsked(msg=msg.model_copy(update={"version": version}))]
    msg = msg.model_copy(update={"content": _marked(msg), "version": None})
    if _corrects_live_run(state, version, known, message) and rights.may_ask(state, facts, person):
        correction = msg.model_copy(update={"for_everyone": True, "must_be_read": True})
        withdrawals = withdraw(cards_to_withdraw(state, facts, person), person, f"{person.name} changed their request.")
        return [*events, t.MessageHeard(msg=correction), *withdrawals]
    is_held = any(isinstance(held, t.SlackMsg) and held.ts == msg.ts for held in state.held_context)
    return [*events, t.MessageHeard(msg=msg.model_copy(update={"role": "context" if is_held else "update"}))]


def on_deletion(state: ThreadState, thread: ThreadId, deletion: Deletion) -> list[e.Event]:
    if deletion.ts in state.outbox.posts:
        return [t.PostDeleted(ts=deletion.ts)]
    if deletion.ts in state.outbox.known or deletion.ts in state.heard.deleted:
        return []
    events: list[e.Event] = [t.MessageDeleted(ts=deletion.ts)]
    is_live_request = state.live is not None and requests(state.live)[0].ts == deletion.ts
    if deletion.ts == thread.ts and (is_live_request or not state.live):
        events.append(t.ThreadGone())
    if is_live_request:
        events.append(e.UserInterruptEvent(reason="because its request was deleted"))
    return events


def on_thread_gone(state: ThreadState, thread: ThreadId) -> list[e.Event]:
    """Slack has put a reply at the top of the channel, which shows that the thread no longer exists."""
    events = [t.MessageDeleted(ts=thread.ts), t.ThreadGone()]
    return [*events, e.UserInterruptEvent(reason="because its thread was deleted")] if state.live else events


def _waits_for_aside(state: ThreadState, ts: str) -> bool:
    asked = state.asides.waiting.get(ts)
    return asked is not None and not asked.alerts


def _corrects_live_run(state: ThreadState, version: t.Version, known: t.Version | None, message: Message) -> bool:
    """A link's preview corrects nothing. Only what the author has done does."""
    if not state.live or state.live.stop or not message.user:
        return False
    is_request = any(msg.ts == message.ts and msg.user == message.user for msg in requests(state.live))
    was_edited = version.edited != (known.edited if known else "")
    gained_a_file = bool(set(version.files) - set(known.files if known else ()))
    return is_request and (was_edited or gained_a_file)


def _marked(msg: t.SlackMsg) -> str | list[Json]:
    if isinstance(msg.content, str):
        return f"{msg.content}\n{EDITED}"
    return [*msg.content, history.text(EDITED)]
