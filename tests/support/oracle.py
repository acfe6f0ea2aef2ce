"""Says whether a refund may start. It is written from the manual, and uses none of the server's policy.

It knows only the config, what each card showed, what people did, and what the tools were asked.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import count

from tests.support.conversation import GUEST, OUTSIDER, ROBOT, A, B, C, D

ASKERS = [A, B, GUEST]
FINANCE = [C, D]
OWN = "own"  # stands beside the names of caps, for a call's own approval
FAILED = "failed"  # what any preview that fails comes to


@dataclass(frozen=True)
class Cap:
    name: str  # "total" adds up all cents, and "each" counts the calls for one order
    max: int
    over: str

    def table(self):
        counted = {"sum": "cents"} if self.name == "total" else {"by": ["order"]}
        return counted | {"max": self.max, "per": "30d", "over": self.over}

    def load(self, arguments, beside):
        """What a call with these arguments adds to the total that a call with the arguments `beside` is held to."""
        if self.name == "total":
            return max(arguments["cents"], 0)
        return int(arguments["order"] == beside["order"])


@dataclass
class Shown:
    """A card, and what was done to it while it was open."""

    arguments: dict
    version: int
    at: float
    preview: str | None = None
    in_batch: bool = False
    yes: dict = field(default_factory=dict)  # by user, the preview that they saw


@dataclass
class Story:
    """All that is known of one call. Its times are ticks of the oracle's counter."""

    cards: dict = field(default_factory=dict)  # the latest for `OWN`, and for each cap's name and `max`
    earlier: list = field(default_factory=list)  # the stories of the calls before it in its model's reply
    is_forbidden: bool = False
    clicked_at: int = 0
    at_gate: int = 0  # when its turn last came
    first_at_gate: int = 0  # likewise, but the first time since its last card. Its shares are no older than this
    caps_since: list = field(default_factory=list)  # each config's caps since then
    ran_at: int = 0
    runs: int = 0
    charges: dict = field(default_factory=dict)  # by cents and order, the arguments that may have had an effect
    passed: set = field(default_factory=set)  # the names of the caps that it was allowed to pass


class Oracle:
    def __init__(self, terms, groups):
        self.terms, self.groups = terms, groups
        self.version = 1
        self.stories = defaultdict(Story)  # by call id
        self.readings = []  # the tick, the order and the output of each run of the preview
        self.asides = []  # the author of each aside that has not ended
        self.held_at = 0  # when an aside last ended, or the server last started
        self.begin_run("")
        self._ticks = count(1)

    def tick(self):
        return next(self._ticks)

    def begin_run(self, requester):
        self.requester, self.steering, self.writers, self.amounts = requester, {requester}, {requester}, {}

    @property
    def caps(self):
        if not self.terms["caps"]:
            return []
        return [Cap(name, self.terms[f"{name}_max"], self.terms[f"{name}_over"]) for name in ("total", "each")]

    def is_among(self, user, named):
        by_name = user in named or ("SOPS" in named and user in self.groups["SOPS"])
        return user not in (OUTSIDER, ROBOT) and (by_name or ("everyone" in named and user != GUEST))

    def hindrance(self, call_id):
        """What must stop a write even after its start is logged."""
        if self.asides:
            return "an aside was under way"
        return "it was denied, withdrawn or stopped" if self.stories[call_id].is_forbidden else None

    def objection(self, call_id, arguments):
        """Why the call's start may not be logged now."""
        terms, story, cents = self.terms, self.stories[call_id], arguments["cents"]
        is_used = any(other != call_id and amount <= terms["auto_up_to"] for other, amount in self.amounts.items())
        approval = "auto" if cents <= terms["auto_up_to"] and not is_used else terms["approval"]
        if cents >= terms["deny_from"] or approval == "deny":
            return "the config forbids it"
        if terms["askers"] and not all(self.is_among(user, terms["askers"]) for user in self.steering):
            return "someone who asked may not use the tool"
        needs_card = approval != "auto" or OWN in story.cards or story.runs
        if needs_card and (fault := self._against_card(story, OWN, arguments, approval)):
            return fault
        return self.hindrance(call_id) or self._against_caps(story, arguments)

    def _against_card(self, story, purpose, arguments, approval):
        shown = story.cards.get(purpose)
        if not shown or shown.arguments != arguments:
            return "nobody was shown these arguments for this start"
        yes = {user for user, preview in shown.yes.items() if preview == shown.preview}
        if not yes:
            return "nobody approved it knowing its preview"
        if shown.version != self.version:
            return "the tool had changed"
        return self._against_votes(yes, approval) or self._against_preview(story, shown)

    def _against_votes(self, yes, approval):
        terms = self.terms
        if approval == "auto":
            return None
        if approval == "ask":
            return None if self.requester in yes else "its requester did not approve"
        if approval == "finance":
            return None if yes & set(FINANCE) else "finance did not approve"
        barred = set() if terms["allow_requester"] else self.writers
        votes = [user for user in yes - barred if self.is_among(user, terms["approvers"])]
        return None if len(votes) >= terms["quorum"] else "it lacked a quorum"

    def _against_preview(self, story, shown):
        """The rows of a batch are rechecked after each wait for a person, and any other call when its turn comes."""
        if not (self.terms["preview"] and self.terms["recheck"]) or shown.preview is None:
            return None
        since = max(self.held_at, story.clicked_at, *(other.clicked_at for other in story.earlier))
        if not any(card.in_batch for card in story.cards.values()):
            since = max(since, story.at_gate)
        outputs = [output for at, order, output in self.readings if at > since and order == shown.arguments["order"]]
        return None if shown.preview in outputs else f"its approvers saw {shown.preview!r}, and the rechecks {outputs}"

    def _against_caps(self, story, arguments):
        """A share that was reserved under one config still holds under the next."""
        faults = []
        for versions in zip(*story.caps_since, strict=True):
            objections = [self._against_cap(story, arguments, cap) for cap in versions]
            if all(objections):
                faults.append(objections[-1])
        return next(iter(faults), None)

    def _against_cap(self, story, arguments, cap):
        if cap.over == "deny":
            fault = "nobody may let it"
        elif not (fault := self._against_card(story, (cap.name, cap.max), arguments, cap.over)):
            story.passed.add(cap.name)
            return None
        total = cap.load(arguments, arguments)
        for other in self.stories.values():
            has_overtaken = other.ran_at > story.first_at_gate and cap.name in other.passed
            if other is not story and not has_overtaken:
                total += sum(cap.load(charge, arguments) for charge in other.charges.values())
        return f"it took {cap} to {total}, and {fault}" if total > cap.max else None
