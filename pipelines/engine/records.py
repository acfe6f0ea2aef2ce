"""The parts of a conversation's state. Only the fold changes them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from pipelines.events import Ending, Kind, Msg, Role, Status, UserInterruptEvent, Verdict
from pipelines.tools.base import Effect, Json

Stage = Literal["new", "asking", "approved", "external", "running", "unknown", "done"]


@dataclass(eq=False, slots=True)
class Context:
    """What one agent, in one place, remembers."""

    history: list[Json] = field(default_factory=list)
    pending: list[Json] = field(default_factory=list)  # the blocks of its next user message
    heard: int = 0
    setup: str = ""
    tokens: int = 0


@dataclass(eq=False, slots=True)
class Call:
    id: str
    reply: "Reply" = field(repr=False)
    asked_for: str  # the name that the model used
    name: str
    arguments: Json
    stage: Stage = "new"
    proposed: Json | None = None  # the arguments when a person was first asked
    definition: str = ""  # of the tool, when a person was last asked
    effect: Effect = "read"  # known from its first start
    starts: int = 0
    process: str = ""  # the one that last started it, if it is a write
    status: Status | None = None
    uncertain: bool = False  # it failed, but may have had an effect
    result: str = ""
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


@dataclass(eq=False, slots=True)
class Reply:
    """One participant's turn. A team's reply is its leader's."""

    id: str
    path: str
    kind: Kind
    role: Role
    parent: "Reply | None" = field(repr=False)
    context: Context = field(repr=False)
    resets: bool
    prompt: str = ""
    assignment: Call | None = field(default=None, repr=False)
    children: list["Reply"] = field(default_factory=list)
    rounds: list[Round] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    batch: dict[str, Call] = field(default_factory=dict)  # the latest calls, until all have results
    remote: list[Json] = field(default_factory=list)  # its uses of server tools, and their results
    steps: int = 0
    silences: int = 0
    pauses: int = 0  # in a row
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
        """Whether people's messages reach it: the outermost leader, and the validators above that."""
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
    ended: float = 0
    calls: list[Call] = field(default_factory=list)
    steps: int = 0
    cost: float = 0
    granted: tuple[int, float] = (0, 0)  # steps and cost when it was last told to continue
    at_limit: bool = False
    stop: UserInterruptEvent | None = None


def signature(name: str, arguments: Json) -> str:
    """Equal for the same call. JSON tells `1` from `true`, which `==` does not."""
    return json.dumps([name, arguments], sort_keys=True, ensure_ascii=False)
