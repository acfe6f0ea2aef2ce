"""The parts of a conversation's state. Only the fold changes them.

A run is a tree of replies, and a reply makes calls. `calls.py` has the table of a call's stages.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from pipelines.events import Ending, Kind, Msg, Role, Status, UserInterruptEvent, Verdict
from pipelines.tools.base import Effect, Json

ASSIGN = "TeamAssign"  # the tool with which a leader gives work to a member

Stage = Literal["new", "asking", "approved", "external", "running", "unknown", "done"]


@dataclass(eq=False, slots=True)
class Memory:
    """What one agent, in one place, remembers."""

    history: list[Json] = field(default_factory=list)
    pending: list[Json] = field(default_factory=list)  # the blocks of its next user message
    heard: int = 0  # how many of the conversation's messages it has been told
    setup: str = ""  # a hash of the instructions and tools under which its history was written
    tokens: int = 0  # the size of its history
    container: str = ""  # in which Claude's server tools last ran for it
    revision: int = 0  # counts the times that something was taken out of it


@dataclass(eq=False, slots=True)
class Call:
    """One call to a tool, from the model's request to its result."""

    id: str
    reply: "Reply" = field(repr=False)
    asked_for: str  # the name that the model used
    name: str
    arguments: Json
    heard: int = 0  # how many of the conversation's messages its agent knew when it made the call
    stage: Stage = "new"
    proposed: Json | None = None  # the arguments when a person was first asked
    definition: str = ""  # of the tool, when a person was last asked
    prepared: str = ""  # names whatever its host has bound it to besides its arguments, such as a diff
    effect: Effect = "read"  # known once the call is asked about, refused or started
    starts: int = 0
    process: str = ""  # the one that last started it, if it is a write
    status: Status | None = None
    uncertain: bool = False  # it failed, but may have had an effect
    result: str = ""
    media: list[Json] = field(default_factory=list)  # the images and PDFs in its result
    member: "Reply | None" = None  # for an assignment

    @property
    def edited(self) -> bool:
        return self.proposed is not None and signature(self.name, self.proposed) != self.signature

    @property
    def signature(self) -> str:
        return signature(self.name, self.arguments)

    @property
    def is_started_write(self) -> bool:
        return self.starts > 0 and self.effect != "read"


@dataclass(eq=False, slots=True)
class Round:
    """One try at a goalkeeper's goal."""

    worker: "Reply"
    validator: "Reply | None" = None
    check: Call | None = None
    verdict: Verdict | None = None
    malformed: bool = False  # the validator's reply held no verdict


@dataclass(eq=False, slots=True)
class Reply:
    """One participant's turn. A team's reply is its leader's."""

    id: str
    path: str
    kind: Kind
    role: Role
    parent: "Reply | None" = field(repr=False)
    memory: Memory = field(repr=False)
    resets: bool  # whether its members forget when it ends
    prompt: str = ""
    assignment: Call | None = field(default=None, repr=False)
    children: list["Reply"] = field(default_factory=list)
    rounds: list[Round] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    batch: dict[str, Call] = field(default_factory=dict)  # the latest calls, until all have results
    remote: list[Json] = field(default_factory=list)  # its uses of server tools, and their results
    steps: int = 0  # model calls
    silences: int = 0  # model calls that gave an empty reply
    pauses: int = 0  # model calls in a row that Claude paused for its own tools
    text: str = ""
    last_words: str = ""  # the text after its last use of a server tool
    ending: Ending | None = None
    reason: str = ""

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def succeeded(self) -> bool:
        return self.ending in ("completed", "passed")

    @property
    def listens(self) -> bool:
        """Whether all of people's messages reach it: the outermost leader, and the validators above that."""
        return self.parent is None or (self.role != "member" and self.parent.listens)

    @property
    def leads(self) -> bool:
        """Whether its text is meant for the people who asked."""
        return self.parent is None or (self.role == "worker" and self.parent.leads)

    @property
    def speaker(self) -> "Reply":
        """The agent's reply whose text this one passes on."""
        return self.rounds[-1].worker.speaker if self.rounds else self

    def all_replies(self) -> Iterator["Reply"]:
        yield self
        for child in self.children:
            yield from child.all_replies()

    def all_calls(self) -> Iterator[Call]:
        """Its calls and those beneath it, each assignment followed by its member's."""
        for child in self.children:
            if child.assignment is None:
                yield from child.all_calls()
        for call in self.calls:
            yield call
            if call.member:
                yield from call.member.all_calls()


@dataclass(eq=False, slots=True)
class Run:
    """From a message to the ending of the entry pipeline."""

    root: Reply
    first: int  # the position of its first request among the conversation's messages
    requests: list[Msg]
    began: float
    is_first: bool  # of the conversation's runs
    ended: float = 0
    calls: list[Call] = field(default_factory=list)
    corrections: list[int] = field(default_factory=list)  # the positions of the messages for all its agents
    unread: list[int] = field(default_factory=list)  # the positions of the messages that its leader must still read
    steps: int = 0
    cost: float = 0
    steps_when_continued: int = 0  # limits count from the last `ContinueEvent`
    cost_when_continued: float = 0
    at_limit: bool = False
    stop: UserInterruptEvent | None = None


def signature(name: str, arguments: Json) -> str:
    """Equal for the same call. JSON tells `1` from `true`, which `==` does not."""
    return json.dumps([name, arguments], sort_keys=True, ensure_ascii=False)
