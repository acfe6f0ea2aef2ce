"""What the server adds to the pipeline's log: who said and decided what, and what reached Slack."""

from typing import Literal

from pydantic import BaseModel

from pipelines.events import Event, MessageEvent, Msg

Decision = Literal[
    "approved", "denied", "edited", "withdrawn", "expired", "answered", "happened", "again", "skipped", "continued"
]
Lane = Literal["thread", "copies", "progress"]  # each posts one message at a time


class SlackMsg(Msg):
    ts: str = ""
    user: str = ""  # empty for a bot
    owner: str = ""  # a user or group that stands in for the requester


class Heard(MessageEvent):
    msg: SlackMsg
    alert: bool = False
    caught_up: bool = False  # every earlier message of the thread has been heard


class Used(Event):
    """A message that settled a card, and so is not passed on as well."""

    ts: str
    user: str


class Standing(Event):
    """Whether someone who takes part is a guest, since `everyone` must not come to cover what they said or voted."""

    user: str
    guest: bool


class StopHeard(Event):
    """Kept because Slack may deliver a request after the stop that was meant for it."""

    ts: str
    user: str
    typed: bool = False
    ended_run: bool = False
    # A stop that is neither typed nor from a button is a reaction. Slack lists reactions without their times, so
    # only this record tells an old one from a new one.
    button: bool = False
    target: str = ""  # the message that was reacted to; empty for the thread's first


class OldReactions(Event):
    """These people's stop reactions were on the thread's first message before the next run was asked for."""

    users: list[str]


class LogDoubted(Event):
    """The log may have lost its end, as after a restore, so the live run's writes may have run already."""

    posts: list[str] = []  # our messages in Slack that the log did not know


class AttemptEnded(Event):
    """The write that a card asks about is no longer running, so it may be run again."""

    card: str


class Terms(BaseModel):
    """Who may decide a card, and until when."""

    approvers: list[str]
    as_requester: bool = False  # the approvers stand for the requester, so they must still be allowed to ask
    quorum: int = 1
    barred: list[str] = []
    void: list[str] = []  # votes that do not count under these terms
    expires: float
    remind: float = 0
    too_few: bool = False


class TermsSet(Event):
    card: str
    terms: Terms


class Voted(Event):
    card: str
    user: str


class Edited(Event):
    """The call's new card comes from this person's edit, which counts as their vote."""

    call_id: str
    user: str


class Settled(Event):
    card: str
    decision: Decision
    by: list[str] = []
    note: str = ""


class Copied(Event):
    """The card should also be posted in these channels, or to these people."""

    card: str
    places: list[str]
    reminder: bool = False


class Noticed(Event):
    """Something to say in the thread. `text` is mrkdwn, with whatever is not ours already escaped."""

    text: str


class Posting(Event):
    """Logged before each post. Until `Posted` follows, the post may or may not exist."""

    lane: Lane = "thread"
    channel: str = ""  # empty for the thread itself
    stream: bool = False  # which carries no label until it is finished
    file: str = ""
    label: str = ""  # of a file, which cannot carry it


class Posted(Event):
    """With no labels, it says that nothing was posted."""

    lane: Lane | None = "thread"
    channel: str = ""
    ts: str = ""
    labels: list[str] = []


class Streaming(Event):
    ts: str = ""  # empty once the stream is gone


class Redrawn(Event):
    channel: str = ""
    ts: str
    looks: list[str]


class PostDeleted(Event):
    """Someone deleted one of our messages in the thread."""

    ts: str


class Redirected(Event):
    """Slack refused these entries in the thread, so they go to these people by direct message."""

    keys: list[str]
    users: list[str]


class Dropped(Event):
    """Slack will never take these entries."""

    keys: list[str]
    error: str = ""
