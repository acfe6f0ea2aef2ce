"""Cards, batches and their copies.

Each decision is a `Card`, with its own terms and votes. A card is posted alone, or as one row of a `Batch`. A batch
only shows its cards, and a click on it is a click on each of them.
"""

from dataclasses import dataclass, field
from typing import Literal

from bot.thread.entries import Entry
from bot.thread.events import CapUse, Decision, Preview, Terms
from bot.thread.results import Result, waits_for_earlier_write
from pipelines.engine.records import Call, Run
from pipelines.tools.base import Json

CardKind = Literal["approval", "question", "outcome", "limit"]
CardEnding = Decision | Literal["cancelled", "resolved"]  # the last two are nobody's decision
CardWarning = Literal["", "ran", "unsure", "running", "changed", "restored"]
# What an approved card says of its call. The first five may change again.
Progress = Literal["waiting", "starting", "running", "asking", "in_doubt", "asked_again", "capped"] | Result

RESULT_DELAY = 0.25  # seconds; the result of a quick call is drawn in the same update as its approval


@dataclass(eq=False, kw_only=True)
class CardPost(Entry):
    """A post with controls: one card, or a batch of them."""

    run: Run
    revision: int = 0  # counts the changes to its open cards
    settled_at: float = 0
    copied: bool = False
    reminded: bool = False
    ts: str = ""  # of the message with its controls
    messages: list[str] = field(default_factory=list)  # the ts of each message that shows a part of it

    @property
    def open_cards(self) -> list["Card"]:
        raise NotImplementedError

    @property
    def is_open(self) -> bool:
        return bool(self.open_cards)

    @property
    def look_of_copy(self) -> str:
        return self.look

    @property
    def redraw_from(self) -> float:
        return 0 if self.final else self.settled_at + RESULT_DELAY


@dataclass(eq=False, kw_only=True)
class Card(CardPost):
    """A decision that the run waits for. It is open until it has a `decision`."""

    kind: CardKind
    batch: "Batch | None" = None

    # What is asked
    call: Call | None = None
    arguments: Json = field(default_factory=dict)
    definition: str = ""  # of the tool
    starts: int = 0  # how often the call had started before
    agent_note: str = ""
    reason: str = ""  # why an outcome is unknown, or which limit was reached
    warning: CardWarning = ""
    editor: str = ""  # whose edit of an earlier card made this one
    replaces: "Card | None" = None  # the call's card before this one
    preview: Preview | None = None
    preview_has_changed: bool = False  # since the card that it replaces was approved
    preview_in_file: bool = False
    caps: list[CapUse] | None = None  # None until they have been read

    # How it is decided
    terms: Terms | None = None  # it is not shown until it has them
    votes: list[str] = field(default_factory=list)
    decision: CardEnding | None = None
    by: list[str] = field(default_factory=list)
    note: str = ""

    # After an approval
    doubted: bool = False  # it opened before the log was found to be in doubt, so its call may have run
    outdated: bool = False  # its preview no longer holds
    shows_result: bool = False
    result: Progress | None = None  # once it is known

    @property
    def reply_id(self) -> str:
        return (self.call.reply if self.call else self.run.root).id

    @property
    def post(self) -> CardPost:
        return self.batch or self

    @property
    def is_open(self) -> bool:
        return self.decision is None

    @property
    def open_cards(self) -> list["Card"]:
        return [self] if self.is_open else []

    @property
    def progress(self) -> Progress | None:
        if self.result or not (self.shows_result and self.call):
            return self.result
        if self.call.stage == "asking":
            return "asking"
        if self.call.stage == "unknown":
            return "in_doubt"
        if self.call.stage == "running":
            return "running"
        return "waiting" if waits_for_earlier_write(self.call) else "starting"

    @property
    def look(self) -> str:
        if self.shows_result:
            return f"{self.decision}.{self.progress}"
        return self.decision or str(self.revision)

    @property
    def final(self) -> bool:
        return not self.is_open and (self.result is not None or not self.shows_result)

    @property
    def growth(self) -> int:
        return 0 if self.final else 900

    def note_change(self) -> None:
        self.revision += 1
        if self.batch:
            self.batch.revision += 1


@dataclass(eq=False, kw_only=True)
class Batch(CardPost):
    """Approval cards for one tool, from one model reply, under one policy. Its rows never change."""

    cards: list[Card]
    title: str
    totals: list[str]
    among: int
    steps: int = 0  # counts the changes to what came of its calls

    @property
    def open_cards(self) -> list[Card]:
        return [card for card in self.cards if card.is_open]

    @property
    def look(self) -> str:
        return f"{self.revision}+{self.steps}"

    @property
    def look_of_copy(self) -> str:
        """A copy does not follow the batch row by row, since each one costs an update."""
        return self.look if self.final else str(self.revision)

    @property
    def final(self) -> bool:
        return all(card.final for card in reversed(self.cards))

    @property
    def only_foot_changes(self) -> bool:
        return True

    @property
    def growth(self) -> int:
        return 0 if self.final else 2_500

    def has_only_progressed(self, since_look: str) -> bool:
        return since_look.startswith(f"{self.revision}+") and not self.final


@dataclass(eq=False, kw_only=True)
class Copy(Entry):
    """A card or a batch, shown again in a place where its approvers will see it."""

    original: CardPost
    place: str  # a channel or a person
    reminder: bool

    lane = "copies"

    @property
    def look(self) -> str:
        return self.original.look_of_copy

    @property
    def final(self) -> bool:
        return self.original.final

    @property
    def only_foot_changes(self) -> bool:
        return self.original.only_foot_changes

    @property
    def redraw_from(self) -> float:
        return self.original.redraw_from
