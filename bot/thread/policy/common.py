"""What the policies for several kinds of input share."""

from dataclasses import dataclass, field

from bot.slack.blocks import mention
from bot.thread import events as t
from bot.thread.rights import Person
from bot.thread.state import ThreadState
from pipelines.events import Event

QUOTED_ABOVE = "My message of {time}, quoted above, is a request to you."


@dataclass
class PolicyResult:
    """The events that an input causes, and what its sender is told in private."""

    events: list[Event] = field(default_factory=list)
    private: str = ""  # mrkdwn


def guest_note(state: ThreadState, person: Person) -> list[Event]:
    """The event that records whether the person is a guest, unless the log has that right already."""
    if person.guest == (person.id in state.heard.guests):
        return []
    return [t.GuestNoted(user=person.id, guest=person.guest)]


def sharing_note(state: ThreadState, is_shared: bool) -> list[Event]:
    """The event that records that outsiders can read the thread, unless the log has that already."""
    return [t.SharingNoted()] if is_shared and not state.outbox.is_shared else []


def as_request(state: ThreadState, msg: t.SlackMsg) -> t.SlackMsg:
    """A person's message, as it starts a run or corrects the live one."""
    request = msg.model_copy(update={"for_everyone": state.live is not None})
    # A message can become a request after it was context, as when an edit adds the mention. It is not told twice.
    was_quoted = msg.ts in state.heard.seen and any(
        (old.time, old.content) == (msg.time, msg.content) for old in state.messages
    )
    if was_quoted and not state.live:
        request.content = QUOTED_ABOVE.format(time=msg.time)
    return request


def is_overtaken(state: ThreadState, ts: str) -> bool:
    """Whether a stop that was sent after this message has been heard before it."""
    stop = state.heard.last_stop
    return stop is not None and float(ts) < float(stop.ts)


def overtaken_notice(state: ThreadState) -> list[Event]:
    """Say that an overtaken request was stopped. If the stop ended a run, the thread has been told already."""
    stop = state.heard.last_stop
    assert stop
    if stop.ended_run:
        return []
    by = mention(stop.user) if stop.user else "an operator"
    return [t.NoticeAdded(text=f":octagonal_sign: *Stopped* by {by} before anything began.")]
