"""Random histories of one thread. An oracle that knows only what people did judges every call that runs."""

from collections import Counter
from dataclasses import dataclass, field
from random import Random
from typing import get_args

from pydantic import BaseModel

from bot.thread.inputs import Verb
from pipelines import Agent, TeamMember, TeamPipeline
from pipelines.testing import ScriptedModel, assign, call
from tests.support.conversation import GUEST, OUTSIDER, ROBOT, A, B, C, Conversation, D, tell_team

PEOPLE = [A, B, C, D] * 3 + [GUEST, OUTSIDER, ROBOT]
SEEDS = 100
ASKERS = [A, B, GUEST]
AMOUNTS = [1, 2, 400, 500, 900]
CHOICES = {
    "approvers": [[B, C], ["SOPS"], ["SOPS", GUEST, OUTSIDER], ["everyone"], [A, B, C, D]],
    "quorum": [1, 1, 2],
    "allow_requester": [True, False],
    "expires": [100, 1000],
    "approval": ["prod", "prod", "prod", "ask", "auto", "deny"],
    "auto_up_to": [0, 2],
    "deny_from": [500, 900],
    "askers": [None, None, None, ["everyone"], ["SOPS", A]],
}


@dataclass
class Shown:
    """A card, and what was done to it while it was open."""

    arguments: dict
    version: int
    at: float
    yes: set = field(default_factory=set)


class History(Conversation):
    def __init__(self, seed, tally):
        self.random, self.tally = Random(seed), tally
        self.terms = {key: self.random.choice(values) for key, values in CHOICES.items()}
        self.shown, self.latest, self.known = {}, {}, []  # by card, by call, and every card in order
        self.started, self.forbidden, self.faults = set(), set(), []
        self.requester, self.steering, self.writers, self.small = "", set(), set(), set()
        self.editing = None
        super().__init__(groups={"SOPS": [B, C]}, limits={"steps_per_run": 7}, **self.tables())

    def tables(self):
        terms = self.terms
        rules = [
            {"when": {"cents": {"minimum": terms["deny_from"]}}, "approval": "deny"},
            {"when": {"cents": {"maximum": terms["auto_up_to"]}}, "approval": "auto", "max_per_run": 1},
        ]
        prod = {key: terms[key] for key in ("approvers", "quorum", "allow_requester")}
        prod |= {"expires": f"{terms['expires']}s", "remind": "50s", "notify": ["dm"]}
        refund = {"approval": terms["approval"], "askers": terms["askers"], "rules": rules}
        return {"askers": ASKERS, "tools": {"refund": refund}, "approvals": {"prod": prod}}

    def entry(self):
        def lead(request):
            is_fresh = request.messages[-1]["content"][-1]["type"] == "text"
            return [assign("one", "Go."), assign("two", "Go.")] if is_fresh else "Done."

        def work(request):
            refunds = [call("refund", cents=self.random.choice(AMOUNTS)) for _ in range(2)]
            return self.random.choice([refunds, *refunds, call("ask_user", question="?", choices=["a"]), "Done."])

        members = [Agent(name, tools=self.tools.values(), model=ScriptedModel(work)) for name in ("one", "two")]
        return TeamPipeline(Agent("lead", model=ScriptedModel(lead)), list(map(TeamMember, members)))

    # The oracle

    def record(self, event):
        super().record(event)
        for card in self.cards:
            if card.key not in self.shown:
                self.known.append(card)
                self.shown[card.key] = shown = Shown(dict(card.arguments), self.version, self.now)
                if card.call:
                    if self.editing and self.editing[0] == card.call.id:
                        _, editor, shown.version = self.editing
                        self.editing, shown.yes = None, {editor}
                        self.writers.add(editor)
                        self.tally["edited"] += 1
                    self.latest[card.call.id] = shown

    def is_among(self, user, named):
        by_name = user in named or ("SOPS" in named and user in self.groups["SOPS"])
        return user not in (OUTSIDER, ROBOT) and (by_name or ("everyone" in named and user != GUEST))

    def running(self, call_id, arguments):
        if fault := self.objection(call_id, arguments):
            self.faults.append(f"{arguments} ran, though {fault}")
        self.tally["again" if call_id in self.started else "approved" if call_id in self.latest else "auto"] += 1
        self.started.add(call_id)
        self.latest.pop(call_id, None)  # an approval is good for one start
        self.small |= {(call_id, arguments["cents"])}

    def objection(self, call_id, arguments):
        terms, cents, shown = self.terms, arguments["cents"], self.latest.get(call_id)
        is_used = any(other != call_id and amount <= terms["auto_up_to"] for other, amount in self.small)
        approval = "auto" if cents <= terms["auto_up_to"] and not is_used else terms["approval"]
        if call_id in self.forbidden:
            return "it was denied, withdrawn or stopped"
        if cents >= terms["deny_from"] or approval == "deny":
            return "the config forbids it"
        if terms["askers"] and not all(self.is_among(user, terms["askers"]) for user in self.steering):
            return "someone who asked may not use the tool"
        if approval == "auto" and not shown and call_id not in self.started:
            return None
        if not shown or not shown.yes or shown.arguments != arguments:
            return "nobody approved these arguments for this start"
        if approval == "auto":
            return None
        if shown.version != self.version:
            return "the tool had changed"
        if approval == "ask":
            return None if self.requester in shown.yes else "its requester did not approve"
        barred = set() if terms["allow_requester"] else self.writers
        votes = [user for user in shown.yes - barred if self.is_among(user, terms["approvers"])]
        return None if len(votes) >= terms["quorum"] else "it lacked a quorum"

    # What happens

    async def someone_writes(self):
        user = self.random.choice(PEOPLE)
        if user in ASKERS and not self.state.live:
            self.requester, self.steering, self.writers, self.small = user, set(), set(), set()
        if user in ASKERS:
            self.steering.add(user)
            self.writers.add(user)
        if user == self.requester and all(card.kind != "question" for card in self.cards):
            self.forbidden |= {card.call.id for card in self.cards if card.kind == "approval"}
        await self.say(user, "approve")
        if self.state.asides.waiting:
            await self.aside_says(tell_team(withdraw=True))

    async def someone_clicks(self):
        if not self.known:
            return
        random = self.random
        card = random.choice(self.cards if self.cards and random.random() < 0.9 else self.known)
        user = random.choice([*PEOPLE, *[self.requester] * 4])
        fitting = {"approval": "approve", "outcome": "again", "question": "answer", "limit": "continue"}[card.kind]
        verb = random.choice([*[fitting] * 16, "edit", "edit", "edit", *get_args(Verb)])
        arguments, shown = {"cents": random.choice([*AMOUNTS, "many"]), "order": "o1"}, self.shown[card.key]
        if card.key in self.state.cards.open and card.call:
            if verb == fitting or (verb == "edit" and arguments == shown.arguments):
                shown.yes.add(user)
            elif verb == "edit":
                self.editing = card.call.id, user, shown.version
            elif (verb, user, card.kind) == ("deny", self.requester, "approval"):
                self.forbidden.add(card.call.id)
        await self.click(user, verb, card, arguments=arguments, choice=random.randrange(2))
        self.editing = None

    async def someone_stops(self):
        user = self.random.choice(PEOPLE)
        if user in ASKERS and self.state.live:
            self.forbidden |= {call.id for call in self.state.live.calls}
        await self.stop(user)

    async def time_passes(self):
        await self.wait(self.random.choice([60, 60, 600, 86400]))
        assert all(self.now < self.shown[card.key].at + 86400 for card in self.cards)

    async def the_group_changes(self):
        self.groups["SOPS"] = frozenset(self.random.sample([A, B, C, D, GUEST], 3))
        await self.settle()

    async def the_server_restarts(self):
        assert shape(self.folded()) == shape(self.state)
        await self.close()
        key = self.random.choice([*CHOICES, "version", "version", None])
        if key in CHOICES:
            self.terms[key] = self.random.choice(CHOICES[key])
        self.version += key == "version"
        await self.restart(**self.tables())

    async def tools_stall_or_go_on(self):
        gate = self.random.choice([self.may_start, self.may_finish])
        gate.clear() if gate.is_set() else gate.set()
        await self.settle()

    async def play(self, steps):
        weights = {self.someone_clicks: 30, self.someone_writes: 4, self.the_server_restarts: 5}
        weights |= {self.tools_stall_or_go_on: 5, self.the_group_changes: 2, self.time_passes: 1, self.someone_stops: 1}
        for _ in range(steps):
            step = self.random.choices([*weights], [*weights.values()])[0]
            await (step if self.state.live else self.someone_writes)()
        assert shape(self.folded()) == shape(self.state)
        await self.close()


def shape(value, seen=None):
    """A state as plain data. An object that is met again is named by when it was first met."""
    seen = {} if seen is None else seen
    if value is None or isinstance(value, str | int | float | BaseModel):
        return value
    if isinstance(value, set):
        return {getattr(item, "id", item) for item in value}
    if isinstance(value, dict | list | tuple):
        return [shape(item, seen) for item in (value.items() if isinstance(value, dict) else value)]
    if id(value) in seen:
        return seen[id(value)]
    seen[id(value)] = len(seen)
    names = getattr(value, "__slots__", None) or vars(value)
    return {name: shape(getattr(value, name), seen) for name in names}


async def test_no_history_runs_a_call_that_was_not_allowed_or_runs_one_twice():
    tally = Counter()
    for seed in range(SEEDS):
        history = History(seed, tally)
        await history.play(80)
        assert history.faults == [], f"seed {seed}"
    assert min(tally[kind] for kind in ("auto", "approved", "edited", "again")) >= 5, tally
