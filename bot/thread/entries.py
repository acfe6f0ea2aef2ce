"""The things that a thread shows. The folds make them, views draw them, and delivery posts them."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

from bot.thread.events import Decision, Lane, Terms
from pipelines.engine.records import Call, Reply, Run
from pipelines.events import LateResultEvent
from pipelines.tools.base import File, Json

CardKind = Literal["approval", "question", "outcome", "limit"]
CardEnding = Decision | Literal["cancelled", "resolved"]  # the last two are nobody's decision
CardWarning = Literal["", "ran", "unsure", "running", "changed", "restored"]


@dataclass(eq=False, kw_only=True)
class Entry:
    """One thing to show. It is drawn as one or more pieces, each of which fits a message."""

    key: str
    at: float
    posted: int = 0  # how many of its pieces have been posted

    lane: ClassVar[Lane] = "thread"

    @property
    def urgent(self) -> bool:
        """Whether it is posted at once. Otherwise it waits a little for spare quota."""
        return True

    @property
    def look(self) -> str:
        """A short text that changes whenever the entry should be drawn again."""
        return ""

    @property
    def final(self) -> bool:
        """Whether its look will never change again."""
        return True


@dataclass(eq=False, kw_only=True)
class Card(Entry):
    """A decision that the run waits for. It is open until it has a `decision`."""

    kind: CardKind
    run: Run
    call: Call | None = None
    arguments: Json = field(default_factory=dict)
    reason: str = ""  # why an outcome is unknown, or which limit was reached
    warning: CardWarning = ""
    terms: Terms | None = None  # it is not shown until it has them
    revision: int = 0  # counts the changes to an open card
    votes: list[str] = field(default_factory=list)
    copied: bool = False
    reminded: bool = False
    ts: str = ""  # of the message with its controls
    messages: list[str] = field(default_factory=list)  # the ts of each message that shows a part of it
    settled_at: float = 0
    doubted: bool = False  # it opened before the log was found to be in doubt, so its call may have run
    decision: CardEnding | None = None
    by: list[str] = field(default_factory=list)
    note: str = ""
    editor: str = ""  # whose edit of an earlier card made this one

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
    """A card, shown again in a place where its approvers will see it."""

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
    """A member's report to its leader."""

    reply: Reply

    @property
    def urgent(self) -> bool:
        return False


@dataclass(eq=False, kw_only=True)
class Judgement(Entry):
    """A goalkeeper's verdict on one round."""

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
    """A line from the server itself, in mrkdwn."""

    text: str


@dataclass(eq=False, kw_only=True)
class LateResultNotice(Entry):
    """The result of a write that had been given up on."""

    result: LateResultEvent


@dataclass(eq=False, kw_only=True)
class Upload(Entry):
    """A file that a tool or a model made."""

    file: File


@dataclass(eq=False, kw_only=True)
class TaskList(Entry):
    """The run's assignments and how far each has got, shown as Slack's plan block."""

    run: Run
    tasks: list[Call] = field(default_factory=list)
    waiting: set[Reply] = field(default_factory=set)  # those with an open card, and all above them

    lane = "progress"

    @property
    def shown_tasks(self) -> list[Call]:
        return self.tasks[-50:]  # Slack's block holds no more

    def state_of(self, task: Call) -> str:
        if task.status:
            return "complete" if task.status == "ok" else "error"
        return "waiting" if task.member in self.waiting else "in_progress"

    @property
    def look(self) -> str:
        initials = "".join(self.state_of(task)[0] for task in self.shown_tasks)
        return f"{initials}{len(self.tasks)}"

    @property
    def final(self) -> bool:
        return bool(self.run.ended)


@dataclass(eq=False, kw_only=True)
class AlertCount(Entry):
    """How many alerts joined the first."""

    count: int = 0

    lane = "progress"

    @property
    def look(self) -> str:
        return str(self.count)

    @property
    def final(self) -> bool:
        return False


@dataclass(eq=False)
class Sent:
    """A message in Slack that may have to be drawn again."""

    channel: str
    ts: str
    at: float
    pieces: list[tuple[Entry, int]]  # each entry, and which of its pieces this message holds
    looks: list[str]  # as Slack shows them

    @property
    def current_looks(self) -> list[str]:
        return [entry.look for entry, _ in self.pieces]

    @property
    def is_stale(self) -> bool:
        return self.looks != self.current_looks

    @property
    def final(self) -> bool:
        return all(entry.final for entry, _ in self.pieces)
