"""A notification says what its message is about."""

import re
from itertools import permutations

import pytest

from bot.delivery.forms import Form, message_arguments
from bot.thread import entries
from bot.thread.cards import Card
from bot.thread.events import Terms
from bot.thread.inputs import ThreadId
from bot.views import posts
from pipelines.engine.records import Call, Memory, Reply, Round, Run

THREAD = ThreadId("T1", "C1", "1700000000.000100")
IDS = {"key": "1.0.f", "at": 0}


def reply(name, text="", role="member", parent=None, kind="agent", ending="completed"):
    return Reply(name, name, kind, role, parent, Memory(), False, text=text, last_words=text, ending=ending)


def run_of(root):
    return Run(root, 0, [], began=1, is_first=True, ended=2)


def answer(text):
    root = reply("lead", text, "entry")
    return entries.Answer(**IDS, reply=root, run=run_of(root))


def verdict(text):
    keeper = reply("checked", kind="goalkeeper")
    keeper.rounds.append(Round(reply("lead"), reply("judge", text), verdict="pass"))
    return entries.Judgement(**IDS, goalkeeper=keeper, round=1)


def open_card():
    root = reply("ops")
    terms = Terms(approvers=["U1"], quorum=1, expires=1_800_000_000)
    call = Call("toolu_1", root, "deploy", "deploy", {})
    return Card(**IDS, kind="approval", run=run_of(root), call=call, arguments={}, terms=terms)


def notification_of(*merged):
    pieces = [piece for entry in merged for piece in posts.pieces(entry, THREAD, str, {"U1": "Bob"})]
    return message_arguments(pieces, Form.FORMATTED)["text"]


def test_the_most_important_piece_of_a_post_gives_it_in_any_order():
    lesser = [verdict("verdict: pass"), entries.Summary(**IDS, reply=reply("ops", "Shipped."))]
    failed = reply("lead", ending="error")
    failed.reason = "Claude is overloaded"
    for others, expected in [
        ([entries.Notice(**IDS, text="Still waiting.")], "Still waiting."),
        ([answer("All is well."), entries.Notice(**IDS, text="Still waiting.")], "All is well."),
        ([entries.Failure(**IDS, run=run_of(failed))], "I could not finish: Claude is overloaded"),
        ([answer("All is well."), open_card()], "ops asks to run deploy"),
    ]:
        assert {notification_of(*order) for order in permutations([*lesser, *others])} == {expected}


def test_a_report_or_a_verdict_alone_gives_its_words():
    assert notification_of(entries.Summary(**IDS, reply=reply("ops", "Shipped."))) == "ops has reported: Shipped."
    assert notification_of(verdict("verdict: pass\nIt adds up.")) == "The work passed its check in round 1: It adds up."


def test_a_notice_gives_its_own_words_and_mentions():
    text = "Looking into this for <!subteam^S1> &amp; <@U1>."
    assert notification_of(entries.Notice(**IDS, text=text)) == text


@pytest.mark.parametrize("padding", range(12))
def test_a_long_notice_is_never_cut_inside_a_mention_or_an_entity(padding):
    text = notification_of(entries.Notice(**IDS, text="x" * padding + " <@U12345> &amp; words," * 100))
    assert re.fullmatch(r"(?:<@U12345>|&amp;|[^<>&])*…", text)
    assert len(text) < 300


@pytest.mark.parametrize(
    ("markdown", "expected"),
    [
        ("## Cause\n\n**The pool** is [full](https://x.test).", "Cause The pool is full."),
        ("<@U1> is in <#C1|ops>, <!here>", "Bob is in <#C1>, &lt;!here&gt;"),
        ("```sh\nnpm i @here/cli\n```", "npm i @here/cli"),
    ],
)
def test_an_answer_gives_its_words_without_markup(markdown, expected):
    assert notification_of(answer(markdown)) == expected
