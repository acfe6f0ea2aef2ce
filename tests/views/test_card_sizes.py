"""Seeded cards and batches, taken from their first post to their results. Slack must take each drawing."""

from copy import deepcopy
from dataclasses import dataclass, field
from random import Random

import pytest

from bot.delivery.forms import Form, message_arguments
from bot.sandbox.limits import checked_content, objects
from bot.sandbox.webapi import checked_view
from bot.slack import blocks
from bot.slack.lengths import units
from bot.thread.cards import Batch, Copy
from bot.thread.entries import Answer
from bot.views import modals, posts
from pipelines import Output, Tool
from pipelines.testing import call
from pipelines.tools.base import ToolError
from tests.support.conversation import THREAD, A, Conversation
from tests.support.slack import Call as SlackCall
from tests.support.validators import validate_message, validate_view

FRAGMENTS = [
    "<!channel>",
    "@here",
    "<@U9>",
    "<&>",
    "&",
    "`",
    "```\n",
    "\n",
    "*",
    "🙂",
    "漢",
    "\u202e",
    "\x00",
    "x ",
    "9",
]
APPROVERS = [f"U{number:010}" for number in range(25)]
BY = [letter * 40 for letter in "wxyz"]
SLACK_TAKES = 13_000  # characters in one message


@dataclass(kw_only=True, eq=False)
class Scripted(Tool):
    give: object
    schema: dict = field(default_factory=lambda: {"type": "object", "additionalProperties": True})

    async def run(self, arguments, context):
        return Output(self.give())


class Case(Conversation):
    """One reply of `rows` calls, with texts that are repeated up to `most` times."""

    def __init__(self, seed, rows, most, ledger):
        self.random, self.most = Random(seed), most
        self.first = {}  # by post and whether it is a copy, its pieces and its growth when it was posted
        self.preview = self.text()
        names = ["order", *(self.text()[:300] + str(n) for n in range(self.random.choice([0, 2, 14])))]
        amount = self.random.choice(["cents", "c" * 40])
        calls = [self.call(names, amount, row) for row in range(rows)]
        title = self.random.choice(
            ["", f"Refund {{{amount}:cents}} on {{order}}", "{order}" * 28, "&" * 190 + "{order}"]
        )
        over = "p" * 40
        caps = [
            {"sum": amount, "by": BY[: n % 5], "max": self.random.choice([1, 10**11]), "per": f"{seed + 1}d{n + 1}s"}
            | {"over": over}
            for n in range([10, 0, 10, 1][seed % 4])
        ]
        policy = {"approvers": APPROVERS, "quorum": 2, "allow_requester": False}
        settings = {"approval": "own", "title": title, "preview": "look", "caps": caps}
        write = Scripted(name="pay", give=self.outcome)
        config = {"tools": {"pay": settings}, "approvals": {"own": policy, over: policy}}
        super().__init__(calls, real=write, ledger=ledger, **config)
        self.tools["look"] = Scripted(name="look", effect="read", give=lambda: self.preview)

    def text(self):
        parts = self.random.choices(FRAGMENTS, k=self.random.choice([1, 1, 3, 6]))
        return "".join(parts) * self.random.choice([1, 12, self.most])

    def call(self, names, amount, row):
        arguments = {name: self.random.choice([self.text(), self.text()[:100], [1, None]]) for name in names}
        cents = self.random.choice([row, -row, 0.0001, 10**10, 1e300])
        return call("pay", **arguments, **{amount: cents}, row=row, note_for_approver=self.text())

    def outcome(self):
        error = self.random.choice([None, ToolError, RuntimeError])
        if error:
            raise error(f"{self.random.random()} {self.text()}")
        return "Paid."

    async def play(self):
        await self.say(A, self.text())
        self.check()
        self.preview += self.text()
        for clicks in range(40):
            if not self.cards:
                return
            post = self.card.post
            rows = [row for row in range(100) if self.random.random() < 0.7]
            verb = self.random.choice(["approve"] * 5 + ["choose" if isinstance(post, Batch) else "approve"] * 3)
            user = self.random.choice(APPROVERS)
            await self.click(user, "deny" if clicks > 8 else verb, post, rows=rows, reason=self.text())
            self.check()

    def check(self):
        for post in dict.fromkeys(card.post for card in self.state.cards.of_run.values()):
            self.check_post(post, post)
            self.check_post(post, Copy(key="copy", at=0, original=post, place="U1", reminder=True))
            for verb in ("choose", "edit", "reason") if post.is_open else ():
                if view := modals.modal_for(post, verb, "[]"):
                    check_view(view)

    def check_post(self, post, entry):
        pieces = drawn(entry)
        key = post, entry is not post
        if key in self.first:
            first, growth = self.first[key]
            assert len(pieces) == len(first)
            if isinstance(post, Batch):
                assert pieces[:-1] == first[:-1]
            if entry is post:  # a copy is posted alone, and anything else may share a message that was filled up to it
                assert pieces[-1].size - first[-1].size <= growth + SLACK_TAKES - blocks.MESSAGE_SIZE
            pieces = [piece for piece, old in zip(pieces, first, strict=True) if piece != old]
        else:
            self.first[key] = pieces, entry.growth
        for piece in pieces:
            check_message(piece)


def drawn(entry):
    return posts.pieces(entry, THREAD, lambda ts: f"https://example.slack.com/archives/COPS/p{ts}?thread_ts={ts}")


def check_message(piece):
    assert piece.size <= SLACK_TAKES
    for form in Form:
        message = message_arguments([piece], form)
        checked_content(deepcopy(message))
        assert set(SlackCall("chat.postMessage", message).notifies) <= {A, *APPROVERS}
    validate_message(piece.blocks)


def check_view(view):
    checked_view(deepcopy(view))
    validate_view(view)
    for part in objects(view):
        if "value" in part:
            assert max(units(part[field]["text"]) for field in ("text", "description") if field in part) <= 75


@pytest.mark.parametrize(
    ("rows", "most", "seeds"), [(1, 2000, range(16)), (5, 500, range(28, 36)), (100, 20, range(36, 38))]
)
async def test_every_drawing_fits_slack_and_keeps_its_number_of_pieces(ledger, rows, most, seeds):
    seen = set()
    for seed in seeds:
        case = Case(seed, rows, most, ledger)
        try:
            await case.play()
            [answer] = [entry for entry in case.state.outbox.entries.values() if isinstance(entry, Answer)]
            [piece] = drawn(answer)
            check_message(piece)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
        assert "Actions: " in "".join(blocks.texts(piece.blocks))
        seen |= {card.progress for card in case.state.cards.of_run.values()}
    assert seen >= {"ran", "failed", "failed_uncertainly", "asked_again"}
