"""What the server adds to the library's log: who said and decided what, and what reached Slack."""

from typing import Literal

from pydantic import BaseModel

from pipelines.events import Event, MessageEvent, Msg, Status, ToolCall

Decision = Literal[
    "approved", "denied", "edited", "withdrawn", "expired", "answered", "happened", "again", "skipped", "continued"
]
Lane = Literal["thread", "copies", "progress"]  # each posts one message at a time
RedirectReason = Literal["refused", "shared", "gone"]


# What people say


class Version(BaseModel):
    """Enough of one version of a message to tell whether another is newer or fuller."""

    changed: str = ""  # the ts of its last change; empty if it is as it was sent
    edited: str = ""  # the ts of its author's last edit
    digest: str
    length: int
    files: list[str] = []  # their ids
    was_direct: bool = False  # it has been taken as addressed to the bot, even if it was refused


class SlackMsg(Msg):
    """A message, with where it came from in Slack. Its `user` is empty for a bot."""

    ts: str = ""
    owner: str = ""  # a user or group that stands in for the requester
    version: Version | None = None
    copied: bool = False  # from another thread of the same direct message
    timezone: str = ""  # its author's, if Slack named one that is known here


class MessageHeard(MessageEvent, stored_as="Heard"):
    """A message from Slack, an alert or a schedule's prompt enters the conversation."""

    msg: SlackMsg
    alert: bool = False
    headline: str = ""  # an alert's first line as Slack sent it, where that differs from what the model reads
    caught_up: bool = False  # every earlier message of the thread has been heard


class MessageUsed(Event, stored_as="Used"):
    """A message that settled a card, and so is not passed on as well."""

    ts: str
    user: str
    call_ids: list[str] = []  # the calls whose results quote it


class MessageChanged(Event, stored_as="MessageChanged"):
    """A message has a newer version. If its content differs, that follows as a message of its own."""

    ts: str
    version: Version
    replaces: bool = False  # earlier versions that no agent has heard are never told


class MessageDeleted(Event, stored_as="MessageDeleted"):
    """Someone's message was deleted in Slack, so no agent is told it any more."""

    ts: str


class ThreadGone(Event, stored_as="ThreadGone"):
    """The thread's first message was deleted, so nothing is posted in it until someone asks there again."""


class SharingNoted(Event, stored_as="SharingNoted"):
    """The thread's channel is shared with another organisation. That is taken to hold from now on."""


class GuestNoted(Event, stored_as="Standing"):
    """Whether someone who takes part is a guest, since `everyone` must not come to cover what they said or voted."""

    user: str
    guest: bool


class StopHeard(Event, stored_as="StopHeard"):
    """Kept because Slack may deliver a request after the stop that was meant for it."""

    ts: str
    user: str
    typed: bool = False
    ended_run: bool = False
    # A stop that is neither typed nor from a button is a reaction. Slack lists reactions without their times, so
    # only this record tells an old one from a new one.
    button: bool = False
    target: str = ""  # the message that was reacted to; empty for the thread's first


class OldReactions(Event, stored_as="OldReactions"):
    """These people's stop reactions were on the thread's first message before the next run was asked for."""

    users: list[str]


class LogDoubted(Event, stored_as="LogDoubted"):
    """The log may have lost its end, as after a restore, so the live run's writes may have run already."""

    posts: list[str] = []  # our messages in Slack that the log did not know


class AttemptEnded(Event, stored_as="AttemptEnded"):
    """The write that a card asks about is no longer running, so it may be run again."""

    card: str


# Data


class DataKept(Event, stored_as="DataKept"):
    """A file or a long result is kept outside the log. Its bytes are stored before this is."""

    id: str  # such as `data_3`
    name: str
    size: int
    digest: str
    is_text: bool = False  # in UTF-8; otherwise it is a file as it came
    note: str = ""  # what any reader must know about the text, such as that a part is missing
    ts: str = ""  # of the message that it was shared in, if any
    upload: bool = False  # a tool or a model made it for the thread, where it is to be posted


class DataExpired(Event, stored_as="DataExpired"):
    """Redis has dropped all the data that was kept so far, because the thread was idle."""


# Cards


class Terms(BaseModel):
    """Who may decide a card, and until when."""

    approvers: list[str]
    as_requester: bool = False  # the approvers stand for the requester, so they must still be allowed to ask
    quorum: int = 1
    barred: list[str] = []  # who took part in asking, where the policy does not let them approve
    void: list[str] = []  # votes that do not count under these terms
    expires: float
    remind: float = 0
    too_few: bool = False  # fewer people may approve than the quorum needs
    title: str = ""  # the tool's, with its placeholders
    over: list[str] = []  # the keys of the caps that the card lets its call pass; none if it is the call's own approval


class TermsSet(Event, stored_as="TermsSet"):
    """A card gets its terms, or they have changed with the config or a group."""

    card: str
    terms: Terms


class Voted(Event, stored_as="Voted"):
    """Someone approves. The card is settled once enough people have."""

    card: str
    user: str


class CallEdited(Event, stored_as="Edited"):
    """The call's new card comes from this person's edit, which counts as their vote."""

    call_id: str
    user: str


class CardSettled(Event, stored_as="Settled"):
    """A card is decided. The library's event that carries the decision to the call follows it."""

    card: str
    decision: Decision
    by: list[str] = []
    note: str = ""
    shows_result: bool = False  # the card goes on to show what came of its call


class CardsBatched(Event, stored_as="CardsBatched"):
    """These cards, none of which has been posted, are shown as the rows of one batch."""

    cards: list[str]
    title: str = ""  # of each row, with its placeholders
    totals: list[str] = []  # the arguments to add up
    among: int = 0  # how many calls there are in all, if they needed several batches


class CardCopied(Event, stored_as="Copied"):
    """The card or batch should also be posted in these channels, or to these people."""

    card: str
    places: list[str]
    reminder: bool = False


# Previews


class Preview(BaseModel):
    """What a preview gave, with secrets masked."""

    tool: str
    text: str  # its output, which may have been cut, or else why it failed
    digest: str = ""  # of the whole output; empty if it failed
    summary: str = ""  # only a push's has one, and its text is then a diff. Cards show it in full


class PreviewTaken(Event, stored_as="PreviewTaken"):
    """A card that has not been posted gets its preview."""

    card: str
    preview: Preview


class PreviewsAttached(Event, stored_as="PreviewsAttached"):
    """A preview is too long for its place, so those of these cards follow as one file."""

    cards: list[str]


class PreviewChanged(Event, stored_as="PreviewChanged"):
    """An approved call's preview is no longer what its approvers saw, so their approval does not count."""

    call_id: str
    preview: Preview


# Workspaces


class Patch(BaseModel):
    """Names a patch, whose bytes are kept outside the log."""

    id: str
    size: int


class Checkout(BaseModel):
    """A thread's files in one workspace."""

    branch: str = ""  # from which the base came
    base: str  # a commit's id
    patch: Patch | None = None
    tree: str  # the id of the tree that the patch makes of the base


class WorkspaceChanged(Event, stored_as="WorkspaceChanged"):
    """A command has changed the thread's files. Without a call, the thread has just got its base."""

    workspace: str
    call_id: str = ""
    checkout: Checkout


class ChangesProposed(Event, stored_as="ChangesProposed"):
    """These files have passed their check. The call shows them on its card, and can push nothing else."""

    call_id: str
    checkout: Checkout
    parent: str  # the commit that the diff is against
    repository: str  # a hash of its address
    preview: Preview


# Caps


class CapUse(BaseModel):
    """One of a tool's caps, and how a call stood against it."""

    key: str
    sum: str | None = None
    by: list[str] = []
    max: float
    per: float
    over: str
    left: float  # before the call
    passes: bool = False


class CapsRead(Event, stored_as="CapsRead"):
    """A card that has not been posted learns how much of each cap is left."""

    card: str
    caps: list[CapUse]


class SharesReserved(Event, stored_as="SharesReserved"):
    """Stored before a call's shares are reserved, so that they can be given back after any crash."""

    call_id: str
    id: str
    amounts: dict[str, int]  # by bucket


class SharesReturned(Event, stored_as="SharesReturned"):
    """A reservation has been given back."""

    id: str


class CapsReached(Event, stored_as="CapsReached"):
    """The call would pass these caps, so it needs what their `over` says."""

    call_id: str
    caps: list[CapUse]


# Asides


class AsideAsked(Event, stored_as="AsideAsked"):
    """A message that came while something waited for approval. It does not enter the conversation until it is read."""

    msg: SlackMsg
    alerts: list[str] = []  # the ts of each, if it is about alerts that joined a parked run and not about a message


class AsideCalled(Event, stored_as="AsideCalled"):
    """An aside has used a read tool."""

    agent: str
    user: str
    tool_call: ToolCall
    status: Status
    content: str


class AsideEnded(Event, stored_as="AsideEnded"):
    """The events that pass its message on, or keep it as context, follow this one."""

    ts: str  # of its message
    ending: Literal["answered", "told", "failed", "stopped"]
    agent: str = ""
    answer: str = ""


# What reaches Slack


class NoticeAdded(Event, stored_as="Noticed"):
    """Something to say in the thread. `text` is mrkdwn, with whatever is not ours already escaped."""

    text: str


class PostStarted(Event, stored_as="Posting"):
    """Logged before each post. Until `PostEnded` follows, the post is unconfirmed: it may or may not exist."""

    lane: Lane = "thread"
    channel: str = ""  # empty for the thread itself
    stream: bool = False  # a stream carries no label until it is finished
    file: str = ""  # Slack's id for a file that is being shared
    label: str = ""  # that file's label, since a file cannot carry one


class PostEnded(Event, stored_as="Posted"):
    """A post has landed, and shows what its labels name. With no labels, nothing was posted."""

    lane: Lane | None = "thread"
    channel: str = ""
    ts: str = ""
    labels: list[str] = []


class StreamChanged(Event, stored_as="Streaming"):
    """The thread shows an unfinished stream in this message."""

    ts: str = ""  # empty once the stream is gone


class Redrawn(Event, stored_as="Redrawn"):
    """A message was updated, and now shows its entries with these looks."""

    channel: str = ""
    ts: str
    looks: list[str]


class PostDeleted(Event, stored_as="PostDeleted"):
    """Someone deleted one of our messages in the thread."""

    ts: str


class Redirected(Event, stored_as="Redirected"):
    """These entries cannot go in the thread, so they go to these people by direct message."""

    keys: list[str]
    users: list[str]
    because: RedirectReason = "refused"


class Dropped(Event, stored_as="Dropped"):
    """Slack will never take these entries."""

    keys: list[str]
    error: str = ""
