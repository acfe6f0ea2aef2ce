"""The things that a thread shows. Views draw them, and delivery posts them."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple

from bot.thread.events import Decision, Lane, Terms
from pipelines.engine.records import Call, Reply, Run
from pipelines.events import LateResultEvent
from pipelines.tools.base import File, Json

CardKind = Literal["approval", "question", "outcome", "limit"]
CardWarning = Literal["", "ran", "unsure", "running", "changed", "restored"]


@dataclass(eq=False, kw_only=True)
class Entry:
    key: str
    at: float
    posted: int = 0  # how many of its pieces

    lane: ClassVar[Lane] = "thread"

    @property
    def urgent(self) -> bool:
        return True

    @property
    def look(self) -> str:
        """Changes whenever it should be drawn again."""
        return ""

    @property
    def final(self) -> bool:
        return True


@dataclass(eq=False, kw_only=True)
class Card(Entry):
    kind: CardKind
    run: Run
    call: Call | None = None
    arguments: Json = field(default_factory=dict)
    reason: str = ""  # why an outcome is unknown, or which limit was reached
    warning: CardWarning = ""
    terms: Terms | None = None  # it is not shown until it has them
    revision: int = 0
    votes: list[str] = field(default_factory=list)
    copied: bool = False
    reminded: bool = False
    ts: str = ""  # of the message with its controls
    messages: list[str] = field(default_factory=list)  # the ts of each message that shows a part of it
    settled_at: float = 0
    doubted: bool = False  # it was approved before the log was found to be in doubt, so its call may have run
    decision: Decision | Literal["cancelled", "resolved"] | None = None
    by: list[str] = field(default_factory=list)
    note: str = ""
    editor: str = ""

    @property
    def reply_id(self) -> str:
        return (self.call.reply if self.call else self.run.root).id

    @property
    def look(self) -> str:
        return self.decision or str(self.revision)

    @property
    def final(self) -> bool:
        return self.decision is not None


@dataclass(eq=False, kw_only=True)
class Copy(Entry):
    card: Card
    place: str  # a channel or a person
    reminder: bool

    lane = "copies"

    @property
    def look(self) -> str:
        return self.card.look

    @property
    def final(self) -> bool:
        return self.card.final


@dataclass(eq=False, kw_only=True)
class Redirect(Entry):
    """Another entry, sent by direct message because Slack refused it in the thread."""

    entry: Entry
    place: str  # a person

    lane = "copies"


@dataclass(eq=False, kw_only=True)
class Summary(Entry):
    reply: Reply

    @property
    def urgent(self) -> bool:
        return False


@dataclass(eq=False, kw_only=True)
class Judgement(Entry):
    goalkeeper: Reply
    round: int

    @property
    def urgent(self) -> bool:
        return self.goalkeeper.leads


@dataclass(eq=False, kw_only=True)
class Answer(Entry):
    """What the outermost leader said. Under a goalkeeper it is a draft until it passes."""

    reply: Reply
    run: Run

    @property
    def look(self) -> str:
        return "" if self.run.root.succeeded and self.run.root.speaker is self.reply else "draft"

    @property
    def final(self) -> bool:
        return bool(self.run.ended) or self.run.root.speaker is not self.reply


@dataclass(eq=False, kw_only=True)
class Failure(Entry):
    """The ending of a run that did not succeed."""

    run: Run


@dataclass(eq=False, kw_only=True)
class Notice(Entry):
    text: str


@dataclass(eq=False, kw_only=True)
class LateResult(Entry):
    result: LateResultEvent


@dataclass(eq=False, kw_only=True)
class Upload(Entry):
    file: File


@dataclass(eq=False, kw_only=True)
class Plan(Entry):
    run: Run
    tasks: list[Call] = field(default_factory=list)
    waiting: set[Reply] = field(default_factory=set)  # those with an open card, and all above them

    lane = "progress"

    def state_of(self, task: Call) -> str:
        if task.status:
            return "complete" if task.status == "ok" else "error"
        return "waiting" if task.member in self.waiting else "in_progress"

    @property
    def look(self) -> str:
        return "".join(self.state_of(task)[0] for task in self.tasks[-50:]) + str(len(self.tasks))

    @property
    def final(self) -> bool:
        return bool(self.run.ended)


@dataclass(eq=False, kw_only=True)
class Joined(Entry):
    """How many alerts joined the first."""

    count: int = 0

    lane = "progress"

    @property
    def look(self) -> str:
        return str(self.count)

    @property
    def final(self) -> bool:
        return False


class Attempt(NamedTuple):
    """One start of a write."""

    call_id: str
    number: int
    process: str  # empty if it is not known


class Label(NamedTuple):
    """Names one piece of an entry as it was drawn. A post carries its labels, so that it can be found again."""

    key: str
    piece: int
    pieces: int
    look: str

    def __str__(self) -> str:
        return "/".join(map(str, self))

    @classmethod
    def parse(cls, text: str) -> "Label":
        key, piece, pieces, look = text.split("/")
        return cls(key, int(piece), int(pieces), look)


@dataclass(eq=False)
class Sent:
    """A message in Slack that may have to be drawn again."""

    channel: str
    ts: str
    at: float
    pieces: list[tuple[Entry, int]]
    looks: list[str]

    @property
    def current_looks(self) -> list[str]:
        return [entry.look for entry, _ in self.pieces]

    @property
    def final(self) -> bool:
        return all(entry.final for entry, _ in self.pieces)
