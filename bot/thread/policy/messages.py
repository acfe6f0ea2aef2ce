"""What a message does: it starts or corrects a run, answers a question, starts an aside, or is only context."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from bot.thread import events as t
from bot.thread import rights
from bot.thread.inputs import MAX_MESSAGE, Message
from bot.thread.policy.asides import starts_aside
from bot.thread.policy.common import PolicyResult, as_request, guest_note, is_overtaken, overtaken_notice, sharing_note
from bot.thread.policy.questions import answer_with_text
from bot.thread.rights import Facts, Person
from bot.thread.state import ThreadState
from bot.thread.versions import is_newer
from pipelines.events import Event


class Refusal(Enum):
    """Why an addressed message may not start or steer a run, in the words that its author is told."""

    SHARED = "I do not work in this channel, because it is shared with another organisation."
    NOT_AN_ASKER = "You are not among the people who may ask me here."
    TOO_LONG = f"That message is over {MAX_MESSAGE:,} characters. Please attach it as a file."


@dataclass(frozen=True)
class ReadMessage:
    """A message, with its files read and the thread's unseen messages fetched."""

    message: Message
    msg: t.SlackMsg  # as a model will read it
    earlier: list[t.SlackMsg] | None = None  # None if they were not fetched
    old_reactions: list[str] | None = None  # who had a stop reaction on the thread's first message; None if unknown
    gone: Sequence[str] = ()  # the ts of each message that turned out to have been deleted


def on_message(state: ThreadState, facts: Facts, person: Person, read: ReadMessage) -> PolicyResult:
    if not person.human or not is_addressed(state, facts, read.message, read.earlier or ()):
        result = PolicyResult(_as_context_if_wanted(state, read))
    elif refused := refusal(state, facts, person, read.message):
        result = _on_refused(state, facts, person, read, refused)
    elif is_overtaken(state, addressed_at(state, read.message)):
        result = PolicyResult(_as_context(state, read) + overtaken_notice(state))
    else:
        result = PolicyResult(_on_accepted(state, facts, person, read))
    if result.events:
        result.events = sharing_note(state, read.message.shared) + guest_note(state, person) + result.events
    return result


def is_addressed(state: ThreadState, facts: Facts, message: Message, earlier: Sequence[t.SlackMsg] = ()) -> bool:
    """Whether the message is meant for the bot. `earlier` holds the thread's messages that the log lacks."""
    if not message.user or message.only_context:
        return False
    if message.direct:
        return True
    if message.to_others:
        return False
    follow = facts.config.channel(facts.channel).follow
    speakers = state.heard.speakers | {other.user for other in earlier if other.user}
    is_alone_with_bot = speakers == {message.user} and message.user in state.heard.askers
    return follow == "all" or (follow == "auto" and is_alone_with_bot)


def addressed_at(state: ThreadState, message: Message) -> str:
    """The ts at which the message became a request. One that was heard as context did so when it was edited."""
    return message.edited if message.edited and message.ts in state.heard.seen else message.ts


def refusal(state: ThreadState, facts: Facts, person: Person, message: Message) -> Refusal | None:
    if message.shared and not facts.config.channel(facts.channel).external:
        return Refusal.SHARED
    if not rights.may_ask(state, facts, person):
        return Refusal.NOT_AN_ASKER
    if message.too_long:
        return Refusal.TOO_LONG
    return None


def _on_refused(state: ThreadState, facts: Facts, person: Person, read: ReadMessage, refused: Refusal) -> PolicyResult:
    """An approver who may not ask can still start an aside. Any other refused message is context."""
    message = read.message
    if refused is Refusal.NOT_AN_ASKER and not message.too_long and starts_aside(state, facts, person):
        return PolicyResult([t.AsideAsked(msg=read.msg)])
    expects_answer = message.direct or message.too_long
    return PolicyResult(_as_context_if_wanted(state, read), refused.value if expects_answer else "")


def _on_accepted(state: ThreadState, facts: Facts, person: Person, read: ReadMessage) -> list[Event]:
    message = read.message
    text = message.text or ("(see the file in their message)" if message.files else "")
    answer = answer_with_text(state, facts, person, message.ts, text) if text else []
    if answer and not message.files:  # files can reach the model only in a request
        return [*_version_of_answer(read.msg), *answer]
    msg = _newest(state, read.msg)
    if not answer and starts_aside(state, facts, person):
        return [t.AsideAsked(msg=msg)]
    request = t.MessageHeard(msg=as_request(state, msg), caught_up=read.earlier is not None)
    return [*_earlier(read), *_old_reactions(state, read), request, *answer]


def _version_of_answer(msg: t.SlackMsg) -> list[Event]:
    """It is recorded so that a fuller version is noticed, as when only the mention's second event has its files."""
    return [t.MessageChanged(ts=msg.ts, version=msg.version)] if msg.version else []


def _newest(state: ThreadState, msg: t.SlackMsg) -> t.SlackMsg:
    """A mention can arrive after a newer version of it has been heard as context. Then that version is the request."""
    known = state.heard.versions.get(msg.ts)
    if not known or not msg.version or not is_newer(known, msg.version):
        return msg
    for heard in reversed([*state.messages, *state.held_context]):
        if isinstance(heard, t.SlackMsg) and heard.ts == msg.ts and heard.content:
            return msg.model_copy(update={"content": heard.content})
    return msg


def _as_context_if_wanted(state: ThreadState, read: ReadMessage) -> list[Event]:
    """Nothing is kept from a thread in which the bot has never been asked."""
    return _as_context(state, read) if state.messages and not read.message.too_long else []


def _as_context(state: ThreadState, read: ReadMessage) -> list[Event]:
    if read.msg.ts in state.heard.seen:
        return []
    return [*_earlier(read), t.MessageHeard(msg=read.msg.model_copy(update={"role": "context"}))]


def _earlier(read: ReadMessage) -> list[Event]:
    deletions: list[Event] = [t.MessageDeleted(ts=ts) for ts in read.gone]
    return deletions + [t.MessageHeard(msg=msg) for msg in read.earlier or []]


def _old_reactions(state: ThreadState, read: ReadMessage) -> list[Event]:
    users = read.old_reactions
    if users is None or {("", user) for user in users} == state.heard.stop_reactions:
        return []
    return [t.OldReactions(users=users)]
