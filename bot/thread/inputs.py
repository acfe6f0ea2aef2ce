"""What a thread's inbox holds. An input's `id` is the same each time that Slack delivers it, so it is stored once."""

from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field, TypeAdapter

from pipelines.events import LateResultEvent
from pipelines.tools.base import Json
from pipelines.tools.results import MAX_RESULT_BYTES, cut

MAX_MESSAGE = 40_000  # characters
Verb = Literal["approve", "deny", "edit", "choose", "happened", "again", "skip", "answer", "continue"]


class ThreadId(NamedTuple):
    """Names a thread by its workspace, its channel and its first message."""

    team: str
    channel: str
    ts: str

    def __str__(self) -> str:
        return f"{self.team}:{self.channel}:{self.ts}"

    @property
    def is_direct(self) -> bool:
        """Whether it is in a direct message with the bot."""
        return self.channel.startswith("D")

    @classmethod
    def parse(cls, text: str) -> "ThreadId":
        return cls(*text.split(":"))


class Message(BaseModel):
    """Something that a person or another bot said."""

    kind: Literal["message"] = "message"
    id: str
    ts: str
    user: str = ""  # empty for a bot
    bot: str = ""  # its name
    text: str = ""
    files: list[Json] = []
    direct: bool = False  # a mention of the bot, or a direct message
    to_others: bool = False  # it mentions someone else
    shared: bool = False  # in a channel shared with another organisation
    too_long: bool = False
    edited: str = ""  # the ts of its author's latest edit
    changed: str = ""  # the ts of the change that this version comes from, such as an edit or a link's preview
    only_context: bool = False  # it is a change to an old message, so it asks for nothing


class Place(BaseModel):
    """Where someone acted, and so where a private reply reaches them."""

    channel: str
    thread_ts: str | None = None

    @classmethod
    def of_message(cls, thread: ThreadId, ts: str) -> "Place":
        """Slack hides a private reply in a thread that has no replies yet, so that one goes to the channel."""
        return cls(channel=thread.channel, thread_ts=None if ts == thread.ts else thread.ts)


class Stop(BaseModel):
    """Someone wants the live run stopped: by typing, a reaction, a button or the command line."""

    kind: Literal["stop"] = "stop"
    id: str
    ts: str
    user: str  # empty for an operator, who may always stop
    typed: bool = False
    text: str = ""  # what was typed, which may also be one of a question's choices
    target: str = ""  # the message that was reacted to; empty for the thread's first
    card: str = ""  # the card whose button it was
    place: Place | None = None  # reactions get no reply

    @property
    def is_reaction(self) -> bool:
        return bool(self.user) and not self.typed and self.place is None


class Click(BaseModel):
    """A press of a card's button, or a dialog that was saved."""

    kind: Literal["click"] = "click"
    id: str
    user: str
    card: str  # the key of a card or a batch
    verb: Verb
    place: Place
    choice: int = 0
    reason: str = ""
    answer: str = ""  # to a question, in place of a choice
    arguments: Json = {}
    rows: list[int] = []  # the positions of a batch's rows that were ticked


class Trigger(BaseModel):
    """An alert, or a schedule's firing."""

    kind: Literal["trigger"] = "trigger"
    id: str
    ts: str
    name: str
    prompt: str
    owner: str
    alert: str = ""
    files: list[Json] = []  # the alert's
    maker: str = ""  # of a schedule made in Slack, whose rights it runs with
    shared: bool = False


class LateResult(BaseModel):
    """The result of a write that ended after its worker had given up on it."""

    kind: Literal["late"] = "late"
    id: str
    result: LateResultEvent

    @classmethod
    def of(cls, result: LateResultEvent) -> "LateResult":
        return cls(id=f"late:{result.call_id}:{result.attempt}", result=result)

    def without_bulk(self) -> "LateResult":
        """What is left to store if Redis refuses the result for its size."""
        note = "(Its files were too large to store.) " if self.result.files else ""
        content = cut(note + self.result.content, MAX_RESULT_BYTES)
        return self.of(self.result.model_copy(update={"content": content, "files": []}))


class StrayPost(BaseModel):
    """A post by a worker that had lost the lease without knowing it yet."""

    kind: Literal["stray"] = "stray"
    id: str
    channel: str  # empty for the thread itself
    ts: str
    labels: list[str] = []  # a stream has none

    @classmethod
    def of(cls, channel: str, ts: str, labels: list[str]) -> "StrayPost":
        return cls(id=f"stray:{ts}", channel=channel, ts=ts, labels=labels)


class Deletion(BaseModel):
    """A message was deleted, either ours or someone else's."""

    kind: Literal["deletion"] = "deletion"
    id: str
    ts: str

    @classmethod
    def of(cls, ts: str) -> "Deletion":
        return cls(id=f"deleted:{ts}", ts=ts)


Input = Message | Stop | Click | Trigger | LateResult | StrayPost | Deletion
INPUT: TypeAdapter[Input] = TypeAdapter(Annotated[Input, Field(discriminator="kind")])
