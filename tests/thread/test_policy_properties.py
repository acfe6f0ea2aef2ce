"""Random histories of one thread, under the real gate, previews, caps and asides. An oracle judges every write."""

from collections import Counter
from dataclasses import dataclass, field
from random import Random
from typing import get_args

from pydantic import BaseModel

from bot.config import schema
from bot.runtime import previews
from bot.storage.keys import CAP_TOTALS
from bot.thread import events as t
from bot.thread.caps import SCALE, cap_key
from bot.thread.inputs import Verb
from pipelines import Agent, Output, TeamMember, TeamPipeline, Tool
from pipelines import events as e
from pipelines.models.protocol import ModelError
from pipelines.testing import ScriptedModel, assign, call
from pipelines.tools.base import ToolError
from tests.support.conversation import GUEST, OUTSIDER, ROBOT, A, B, C, Conversation, D, tell_team
from tests.support.ledger import blocking_ledger
from tests.support.oracle import ASKERS, FAILED, FINANCE, OWN, Cap, Oracle, Shown
from tests.support.timelines import check_timeline

SEEDS = 80
PEOPLE = [A, B, C, D] * 3 + [GUEST, OUTSIDER, ROBOT]
AMOUNTS = [-400, 1, 2, 300, 400, 500, 900]
ORDERS = ["o1", "o2", "o3"]
FIXED = {"preview": [True, True, False], "caps": [True, True, False]}  # for a whole history
CHOICES = {
    "approvers": [[B, C], ["SOPS"], ["SOPS", GUEST, OUTSIDER], ["everyone"], [A, B, C, D]],
    "quorum": [1, 1, 2],
    "allow_requester": [True, False],
    "expires": [100, 1000],
    "approval": ["prod"] * 5 + ["ask", "ask", "auto", "auto", "deny"],
    "auto_up_to": [0, 2],
    "deny_from": [500, 900, 900],
    "askers": [None] * 6 + [["everyone"], ["SOPS", A]],
    "recheck": [True] * 5 + [False],
    "total_max": [300, 800, 1500],
    "total_over": ["deny", "ask", "finance", "prod"],
    "each_max": [1, 3, 9],
    "each_over": ["deny", "ask", "finance"],
}
CAP_NAMES = {
    cap_key(schema.Cap(**Cap(name, most, "deny").table())): (name, most)
    for name in ("total", "each")
    for most in CHOICES[f"{name}_max"]
}
ASIDE_TURNS = {
    "answered": "It is the order that you asked about.",
    "told": tell_team(withdraw=False),
    "withdrawn": tell_team(withdraw=True),
    "failed": ModelError("It broke.", "fatal"),
    "reading": [call("order", order="o9"), call("refund", cents=1)],  # an aside must not have the second
}
RARE = ("auto", "approved", "edited", "again", "in a batch", "past a cap", "PreviewChanged", "SharesReturned")
RARE += ("CapsReached", "choose", "answered", "told", "withdrawn", "failed", "stopped")


@dataclass(kw_only=True, eq=False)
class Order(Tool):
    history: "History"
    schema: dict = field(default_factory=lambda: {"type": "object", "properties": {"order": {"type": "string"}}})

    async def run(self, arguments, context):
        oracle, order = self.history.oracle, arguments["order"]
        state = self.history.orders.get(order, 0)
        output = FAILED if state is None else f"{order} has {state} refunds"
        oracle.readings.append((oracle.tick(), order, output))
        if state is None:
            raise ToolError(f"Request {oracle.tick()} failed.")
        return Output(output)


class History(Conversation):
    """People act between any two turns of the event loop, and not only once all is quiet."""

    def __init__(self, seed, tally, ledger):
        self.random, self.tally = Random(seed), tally
        self.terms = {key: self.random.choice(values) for key, values in (FIXED | CHOICES).items()}
        self.orders, self.faults = dict.fromkeys(ORDERS, 0), []
        self.shown, self.posts = {}, []  # by the key of each card, and the key of each card and batch in order
        self.cleared, self.logged = {}, {}  # by call id, the arguments that may run, and those of each logged start
        self.editing, self.aside_ending = None, "failed"
        order = Order(name="order", effect="read", history=self)
        self.oracle = Oracle(self.terms, {})
        super().__init__(real=order, ledger=ledger, groups={"SOPS": [B, C]}, **self.tables())
        self.oracle.groups = self.groups

    def tables(self):
        terms = self.terms
        rules = [
            {"when": {"cents": {"minimum": terms["deny_from"]}}, "approval": "deny"},
            {"when": {"cents": {"maximum": terms["auto_up_to"]}}, "approval": "auto", "max_per_run": 1},
        ]
        prod = {key: terms[key] for key in ("approvers", "quorum", "allow_requester")}
        prod |= {"expires": f"{terms['expires']}s", "remind": "50s", "notify": ["dm"]}
        refund = {key: terms[key] for key in ("approval", "askers", "recheck")} | {"rules": rules}
        refund |= {"preview": "order" if terms["preview"] else None, "caps": [cap.table() for cap in self.oracle.caps]}
        approvals = {"prod": prod, "finance": {"approvers": FINANCE}}
        return {"askers": ASKERS, "tools": {"refund": refund}, "approvals": approvals, "limits": {"steps_per_run": 7}}

    def entry(self):
        random = self.random

        def lead(request):
            is_fresh = request.messages[-1]["content"][-1]["type"] == "text"
            return [assign("one", "Go."), assign("two", "Go.")] if is_fresh else "Done."

        def work(request):
            refunds = [call("refund", cents=random.choice(AMOUNTS), order=random.choice(ORDERS)) for _ in range(6)]
            question = call("ask_user", question="?", choices=["a"])
            return random.choice([refunds, refunds, refunds[:2], refunds[:2], *refunds[:3], question, "Done."])

        members = [Agent(name, tools=self.tools.values(), model=ScriptedModel(work)) for name in ("one", "two")]
        return TeamPipeline(Agent("lead", model=ScriptedModel(lead)), list(map(TeamMember, members)))

    def time(self):
        self.now += 0.001
        return self.now

    async def settle(self):
        """`play` decides how far things get before the next step."""
        self.card_updater.update()

    async def stored(self, *, durably=False):
        for _ in range(self.random.choice([1, 10]) if durably else 1):
            await super().stored()

    # What the oracle is told

    def record(self, event):
        super().record(event)
        self.time()
        self.tally[type(event).__name__] += 1
        match event:
            case e.RequireUserConfirmEvent() | e.RequireOutcomeEvent():
                self.note_opened(self.cards[-1])
            case t.TermsSet() if event.card not in self.posts:
                self.note_posted(self.state.cards.open[event.card])
            case t.CardsBatched():
                self.posts.append(self.state.cards.open[event.cards[0]].post.key)
                for key in event.cards:
                    self.shown[key].in_batch = True
            case t.AsideEnded():
                self.note_aside_ended(event.ending)
            case e.ToolStartEvent(effect="write"):
                self.logged.setdefault(event.tool_call.id, []).append(event.tool_call.input)
                self.judge(self.oracle.objection(event.tool_call.id, event.tool_call.input), event.tool_call.input)
            case e.StartUndoneEvent():
                self.logged[event.call_id].pop()
            case e.ToolResultEvent(status="error", uncertain=False) if len(self.logged.get(event.call_id, ())) == 1:
                del self.logged[event.call_id]

    def judge(self, fault, arguments):
        if fault:
            self.faults.append(f"{arguments} started, though {fault}")

    def note_opened(self, card):
        story = self.oracle.stories[card.call.id]
        self.shown[card.key] = shown = Shown(dict(card.arguments), self.version, self.now)
        if self.editing:
            editor, edited = self.editing
            self.editing, shown.version, shown.yes = None, edited.version, {editor: edited.preview}
            self.oracle.writers.add(editor)
            self.tally["edited"] += 1
        if card.kind == "outcome":
            story.cards = {}
        elif not self.logged.get(card.call.id):
            story.first_at_gate, story.caps_since = 0, []

    def note_posted(self, card):
        self.posts.append(card.key)
        if shown := self.shown.get(card.key):
            shown.preview = card.preview and (card.preview.text if card.preview.digest else FAILED)
            for purpose in [CAP_NAMES[key] for key in card.terms.over] or [OWN]:
                self.oracle.stories[card.call.id].cards[purpose] = shown

    def note_request(self, user):
        if not self.state.live:
            self.oracle.begin_run(user)
        self.oracle.steering.add(user)
        self.oracle.writers.add(user)

    def note_aside_ended(self, ending):
        oracle = self.oracle
        user, intended = oracle.asides.pop(0), self.aside_ending
        oracle.held_at = oracle.tick()
        assert ending == {"withdrawn": "told"}.get(intended, intended)
        self.tally[intended] += 1
        if intended in ("withdrawn", "failed"):
            for card in self.cards_at_stake():
                oracle.stories[card.call.id].is_forbidden |= self.may_deny(user, card)
        if intended in ("told", "withdrawn", "failed") and user in ASKERS:
            self.note_request(user)

    def cards_at_stake(self):
        latest = self.state.cards.latest_for.items()
        return [card for call, card in latest if call.stage in ("asking", "approved") and call.name == "refund"]

    def may_deny(self, user, card):
        return user == self.oracle.requester or bool(card.terms and self.oracle.is_among(user, card.terms.approvers))

    async def before_call(self, call, tool):
        oracle, story = self.oracle, self.oracle.stories[call.id]
        story.at_gate = oracle.tick()
        story.first_at_gate = story.first_at_gate or story.at_gate
        story.caps_since.append(oracle.caps)
        ids = list(call.reply.batch)
        story.earlier = [oracle.stories[id] for id in ids[: ids.index(call.id)]]
        await super().before_call(call, tool)

    def may_begin(self, call):
        if may_begin := super().may_begin(call):
            self.judge(self.oracle.hindrance(call.id), call.arguments)
            self.cleared[call.id] = dict(call.arguments)
        return may_begin

    def running(self, call_id, arguments):
        oracle, story = self.oracle, self.oracle.stories[call_id]
        assert self.cleared.pop(call_id) == arguments
        self.tally["again" if story.runs else "approved" if story.cards else "auto"] += 1
        self.tally["in a batch"] += any(shown.in_batch for shown in story.cards.values())
        self.tally["past a cap"] += bool(story.passed)
        story.cards, story.ran_at, story.runs = {}, oracle.tick(), story.runs + 1  # an approval is good for one start
        story.charges[arguments["cents"], arguments["order"]] = arguments
        oracle.amounts[call_id] = arguments["cents"]
        if self.random.random() < 0.3:
            self.orders[arguments["order"]] = self.random.randrange(3)

    async def finishing(self, call_id):
        await super().finishing(call_id)
        story, luck = self.oracle.stories[call_id], self.random.random()
        if luck < 0.15:
            if story.runs == 1:
                story.charges = {}
            raise ToolError("Declined.")
        if luck < 0.2:
            raise RuntimeError("The connection broke.")

    async def aside_turn(self, request):
        await super().aside_turn(request)
        kind = self.random.choice([*ASIDE_TURNS, "answered", "told"])
        self.aside_ending = "failed" if kind == "reading" else kind  # it fails if it never does more than read
        return ASIDE_TURNS[kind]

    # What happens

    async def someone_writes(self):
        user, oracle = self.random.choice(PEOPLE), self.oracle
        self.card_updater.update()
        answers = user == oracle.requester and any(card.kind == "question" for card in self.cards)
        at_stake = [] if answers else self.cards_at_stake()
        if any(user in ASKERS or self.may_deny(user, card) for card in at_stake):
            oracle.asides.append(user)
        elif user in ASKERS:
            self.note_request(user)
        await self.say(user, "approve")
        assert [asked.msg.user for asked in self.state.asides.waiting.values()] == oracle.asides

    async def the_aside_goes_on(self):
        if self.oracle.asides:
            await self.aside_says(None)

    async def someone_clicks(self):
        self.card_updater.update()
        random = self.random
        open_posts = [post for post in self.state.cards.open_posts() if post.key in self.posts]
        if not open_posts or random.random() < 0.05:
            await self.someone_clicks_on_any_card()
            return
        post = random.choice(open_posts)
        first = post.open_cards[0]
        named = sorted(self.facts().members(first.terms.approvers) - {"everyone"})
        user = random.choice([*PEOPLE, *[self.oracle.requester] * 4, *named * 6])
        fitting = {"approval": "approve", "outcome": "again", "question": "answer", "limit": "continue"}[first.kind]
        other = "choose" if first.batch else "edit"
        await self.press(user, random.choice([*[fitting] * 18, *[other] * 6, *get_args(Verb)]), post)

    async def someone_clicks_on_any_card(self):
        """It may be settled, or a row of a batch, which has no buttons of its own."""
        key = self.random.choice(self.posts or [""])
        if post := self.state.cards.post(key):
            await self.press(self.random.choice(PEOPLE), "approve", post)
        else:
            assert "already settled" in await self.click(self.oracle.requester, card=Key(key))

    async def press(self, user, verb, post):
        random = self.random
        arguments = {"cents": random.choice([*AMOUNTS, "many"]), "order": random.choice(ORDERS)}
        rows = [row for row in range(7) if random.random() < 0.7]
        for card in post.open_cards:
            if card.key in self.shown:
                is_ticked = bool(card.batch) and post.cards.index(card) in rows
                self.note_click(user, verb, card, arguments, is_ticked=is_ticked)
        await self.click(user, verb, post, arguments=arguments, choice=random.randrange(2), rows=rows)
        self.editing = None

    def note_click(self, user, verb, card, arguments, *, is_ticked):
        shown, story = self.shown[card.key], self.oracle.stories[card.call.id]
        story.clicked_at = self.oracle.tick()
        is_edit = verb == "edit" and card.kind == "approval" and not card.batch
        is_yes = verb == ("approve" if card.kind == "approval" else "again") or (verb == "choose" and is_ticked)
        if is_yes or (is_edit and arguments == shown.arguments):
            shown.yes[user] = shown.preview
            self.tally["choose"] += verb == "choose"
        elif is_edit:
            self.editing = user, shown
        elif verb == "deny" and card.kind == "approval":
            story.is_forbidden |= self.may_deny(user, card)
        elif verb == "choose" and card.batch:
            story.is_forbidden |= self.oracle.is_among(user, card.terms.approvers) and user not in card.terms.barred

    async def someone_stops(self):
        await self.stop_as(self.random.choice(PEOPLE))

    async def stop_as(self, user):
        if user in ASKERS:
            self.aside_ending = "stopped"
            for stopped in self.state.live.calls if self.state.live else ():
                self.oracle.stories[stopped.id].is_forbidden = True
        await self.stop(user)
        assert user not in ASKERS or not self.oracle.asides

    async def time_passes(self):
        await self.wait(self.random.choice([60, 60, 600, 86400]))
        posted = [card for card in self.cards if card.key in self.posts]
        assert all(self.now < card.at + 86401 for card in posted)

    async def the_group_changes(self):
        self.groups["SOPS"] = frozenset(self.random.sample([A, B, C, D, GUEST], 3))

    async def an_order_changes(self):
        self.orders[self.random.choice(ORDERS)] = self.random.choice([0, 1, 2, None])

    async def the_server_restarts(self):
        await self.close()
        assert shape(self.folded()) == shape(self.state)
        check_timeline(self.records)
        key = self.random.choice([*CHOICES, *["version"] * 3, *[None] * 4])
        if key in CHOICES:
            self.terms[key] = self.random.choice(CHOICES[key])
        self.version = self.oracle.version = self.version + (key == "version")
        self.oracle.held_at = self.oracle.tick()
        await self.restart(**self.tables())

    async def tools_stall_or_go_on(self):
        gate = self.random.choice([self.may_start, self.may_finish])
        gate.clear() if gate.is_set() and self.random.random() < 0.5 else gate.set()

    async def play(self, steps):
        weights = {self.someone_clicks: 30, self.someone_writes: 4, self.the_aside_goes_on: 16}
        weights |= {self.the_server_restarts: 4, self.tools_stall_or_go_on: 7, self.an_order_changes: 4}
        weights |= {self.the_group_changes: 2, self.time_passes: 1, self.someone_stops: 1}
        for _ in range(steps):
            step = self.random.choices([*weights], [*weights.values()])[0]
            await (step if self.state.live or self.oracle.asides else self.someone_writes)()
            if self.random.random() < 0.4:
                await self.until_quiet()
            for _ in range(self.random.randrange(12)):
                await self.turn()
        await self.stop_as(A)
        await self.until_quiet()
        await self.close()
        assert shape(self.folded()) == shape(self.state)

    def check_totals(self, found):
        """Each call that may have had an effect is counted, and no call is whose start was never logged."""
        caps = self.oracle.caps
        charges = [charge for story in self.oracle.stories.values() for charge in story.charges.values()]
        starts = [arguments for logged in self.logged.values() for arguments in logged]
        least, most = (sum(cap.load(it, it) for it in calls for cap in caps) for calls in (charges, starts))
        assert least <= found <= most


@dataclass
class Key:
    key: str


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


async def test_no_history_starts_a_write_that_was_not_allowed_or_runs_one_twice(monkeypatch):
    tally = Counter()
    with blocking_ledger() as (ledger, redis):
        for seed in range(SEEDS):
            redis.flushall()
            history = History(seed, tally, ledger)
            monkeypatch.setattr(previews, "time", history)
            try:
                await history.play(80)
                assert history.faults == []
                history.check_totals(sum(map(int, redis.hvals(CAP_TOTALS))) / SCALE)
            except Exception as error:
                error.add_note(f"seed {seed}, which ended under {history.terms}")
                raise
    assert min(tally[kind] for kind in RARE) >= 5, {kind: tally[kind] for kind in RARE}
