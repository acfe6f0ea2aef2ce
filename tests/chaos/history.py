"""What happened in a chaos run, as seen from outside the server. Times are by `time.time()`, as Slack's are."""

import math
import time
from collections import Counter
from dataclasses import dataclass, field

from tests.support.screen import Thread


@dataclass(kw_only=True)
class Period:
    """A stretch of time. It has no end while it lasts."""

    began: float = field(default_factory=time.time)
    ended: float = math.inf

    def end(self):
        self.ended = time.time()

    def includes(self, moment):
        return self.began <= moment <= self.ended

    def overlaps(self, other):
        return self.began < other.ended and other.began < self.ended


@dataclass(kw_only=True)
class Fault(Period):
    """The time for which a replica, Redis or some sockets were out of action."""

    kind: str
    pid: int | None = None  # of the replica that it struck
    backup_taken: float | None = None  # for a restore

    @property
    def forgotten(self):
        """The time of which a restored Redis knows nothing."""
        return Period(began=self.backup_taken, ended=self.ended)


@dataclass(kw_only=True)
class Write(Period):
    """One execution of a tool. It ends when the tool returns or its process dies."""

    pid: int | None  # of the replica that began it
    version: str
    completed: bool = False


@dataclass(kw_only=True)
class Input:
    """A message, reaction or click. Slack stores the first two when they are sent, whether or not the server hears."""

    what: str
    sent: float = field(default_factory=time.time)
    acknowledged: float = math.inf
    took_effect: float = math.inf  # when the person saw its effect, which can come without an acknowledgement
    is_dropped: bool = False  # Slack failed to deliver its event during a socket gap, and will not try again

    @property
    def is_acknowledged(self):
        return self.acknowledged < math.inf


@dataclass(kw_only=True)
class Click(Input):
    """A decision on a card. `what` is the button's label. The calls of a batch share one."""

    post_ts: str


@dataclass
class Call:
    """A write that the model asks for. Its `service` argument is unique in the run."""

    service: str
    tool: str
    is_auto: bool
    is_wanted: bool  # whether the person approves it
    seconds: float
    account: str = ""  # of a capped call; several threads share it
    hosts: int = 0  # what a capped call counts for
    clicks: list[Click] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)

    @property
    def arguments(self):
        capped = {"account": self.account, "hosts": self.hosts} if self.account else {}
        return {"service": self.service, "seconds": self.seconds} | capped

    @property
    def permissions(self):
        """`Choose` ticks the rows that the person wants."""
        labels = ["Approve", "Approve all", "Run again", *(["Choose"] if self.is_wanted else [])]
        return [click for click in self.clicks if click.what in labels]

    @property
    def running(self):
        return [write for write in self.writes if write.ended == math.inf]


@dataclass
class Request:
    """A message that asks for an answer, and for any number of writes before it."""

    name: str
    calls: list[Call]
    in_one_reply: bool  # whether the model asks for all of the calls at once
    message: dict
    input: Input
    stops: list[Input] = field(default_factory=list)
    reached_claude: float = math.inf
    refused_by_caps: int = 0  # calls, as the model was told
    given_up: str = ""  # why the person stopped waiting for the answer, as a name in `counts.APART`


@dataclass
class Job:
    """One thread, and all that its person did in it."""

    name: str
    thread: Thread | None = None
    requests: list[Request] = field(default_factory=list)
    # The clicks whose cards still showed buttons at the person's last look, by `card_identity`.
    open_clicks: dict[tuple, Click] = field(default_factory=dict)
    finished: bool = False

    @property
    def calls(self):
        return [call for request in self.requests for call in request.calls]

    @property
    def inputs(self):
        messages = [request.input for request in self.requests]
        stops = [stop for request in self.requests for stop in request.stops]
        clicks = [click for call in self.calls for click in call.clicks]
        return messages + stops + clicks

    @property
    def unanswered_clicks(self):
        """The clicks whose cards show buttons now. A card can be updated after the person has left."""
        open_cards = {card_identity(card) for card in self.thread.cards}
        return [click for identity, click in self.open_clicks.items() if identity in open_cards]


def card_identity(card):
    """A card is decided anew when its buttons change, as when `Run again` appears."""
    _, stop_button, _ = card.controls["Stop run"]
    return card.source["ts"], stop_button["value"], tuple(card.controls)


class History:
    """Every job and fault of one chaos run."""

    def __init__(self):
        self.jobs = []
        self.requests = {}  # by name
        self.calls = {}  # by service
        self.faults = []
        self.stray_writes = []  # the services of writes that no model asked for
        self.streams_ended = {}  # when each streamed post was completed, by its ts
        self.deleted_posts = []  # those that the server deleted
        self.figures = Counter()

    def deleted_from(self, thread):
        return [post for post in self.deleted_posts if post.get("thread_ts") == thread.ts]

    def faults_of(self, *kinds):
        return [fault for fault in self.faults if fault.kind in kinds]

    def is_forgotten(self, moment):
        """Whether a restore took Redis back to before `moment`."""
        return any(restore.forgotten.includes(moment) for restore in self.faults_of("restore"))

    def is_forgotten_post(self, ts):
        """Whether the post was made, or its stream was completed, in a time that a restore undid."""
        return self.is_forgotten(float(ts)) or self.is_forgotten(self.streams_ended.get(ts, 0))

    def is_lost_in_restore(self, given):
        """Whether the input was sent before a restore, and was not known to be stored when its backup was taken."""
        on_its_way = Period(began=given.sent, ended=min(given.acknowledged, given.took_effect))
        return any(restore.forgotten.overlaps(on_its_way) for restore in self.faults_of("restore"))
