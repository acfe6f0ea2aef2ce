"""The things that a thread shows. The folds make them, views draw them, and delivery posts them.

Cards are entries too, and are in `cards.py`.
"""

from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from bot.thread.events import DataKept, Lane, RedirectReason, Terms
from pipelines.engine.records import Call, Reply, Run
from pipelines.events import LateResultEvent
from pipelines.tools.base import File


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

    @property
    def only_foot_changes(self) -> bool:
        """Whether its pieces before the last are never drawn again."""
        return False

    @property
    def growth(self) -> int:
        """How many characters its last piece may gain when it is drawn again."""
        return 0 if self.final else 600

    @property
    def redraw_from(self) -> float:
        """The time until which a change is not drawn, because another is likely to follow at once."""
        return 0

    def has_only_progressed(self, since_look: str) -> bool:
        """Whether all that has changed since it had that look is how far its work has got."""
        return False


@dataclass(eq=False, kw_only=True)
class Redirect(Entry):
    """Another entry, sent by direct message because it cannot go in the thread."""

    entry: Entry
    place: str  # a person
    because: RedirectReason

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
    for_outsiders: bool = False  # it shows neither its receipt nor its cost

    @property
    def look(self) -> str:
        return "" if self.run.root.succeeded and self.run.root.speaker is self.reply else "draft"

    @property
    def final(self) -> bool:
        return bool(self.run.ended) or self.run.root.speaker is not self.reply


@dataclass(eq=False, kw_only=True)
class AsideAnswer(Entry):
    """The answer to a question that was asked while something waited for approval."""

    agent: str
    text: str
    user: str  # who asked; empty if it is about alerts


@dataclass(eq=False, kw_only=True)
class Failure(Entry):
    """The ending of a run that did not succeed."""

    run: Run


@dataclass(eq=False, kw_only=True)
class Receipt(Entry):
    """What came of a run's writes, where its answer cannot show that."""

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
    """A file that a tool or a model made, or a long preview."""

    file: File | DataKept
    terms: Terms | None = None  # of the card whose preview it is


@dataclass(eq=False, kw_only=True)
class TaskList(Entry):
    """The run's assignments and how far each has got, shown as Slack's plan block."""

    run: Run
    tasks: list[Call] = field(default_factory=list)
    waiting: set[Reply] = field(default_factory=set)  # those with an open card, and all above them
    is_too_late: bool = False  # the run has an answer, a draft or an ending, which the list must not follow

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


class ShownPiece(NamedTuple):
    """One piece of an entry, in a message."""

    entry: Entry
    position: int
    is_last: bool

    @property
    def is_fixed(self) -> bool:
        return self.entry.only_foot_changes and not self.is_last

    @property
    def look(self) -> str:
        return "" if self.is_fixed else self.entry.look


@dataclass(eq=False)
class Sent:
    """A message in Slack that may have to be drawn again."""

    channel: str
    ts: str
    at: float
    pieces: list[ShownPiece]
    looks: list[str]  # as Slack shows them

    @property
    def current_looks(self) -> list[str]:
        return [piece.look for piece in self.pieces]

    @property
    def is_stale(self) -> bool:
        return self.looks != self.current_looks

    @property
    def has_only_progressed(self) -> bool:
        return all(entry.has_only_progressed(look) for entry, look in self._changes())

    @property
    def redraw_from(self) -> float:
        return min((entry.redraw_from for entry, _ in self._changes()), default=0)

    @property
    def final(self) -> bool:
        return all(piece.is_fixed or piece.entry.final for piece in self.pieces)

    def _changes(self) -> list[tuple[Entry, str]]:
        """Each entry that has changed, with the look that Slack shows."""
        return [(piece.entry, look) for piece, look in zip(self.pieces, self.looks, strict=True) if piece.look != look]
