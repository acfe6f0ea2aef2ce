"""Whatever a model writes, every message fits Slack's limits and shows all of it."""

import re

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bot.delivery.forms import Form, message_arguments
from bot.slack import blocks
from bot.thread import entries as shown
from bot.thread.cards import Card, Copy
from bot.thread.events import SlackMsg, Terms
from bot.thread.inputs import ThreadId
from bot.views import modals, posts
from pipelines.engine.records import Call, Memory, Reply, Round, Run
from pipelines.events import LateResultEvent, UserInterruptEvent
from tests.support.slack import Call as SlackCall
from tests.support.validators import validate_message, validate_view

THREAD = ThreadId("T0000000001", "C0000000001", "1700000000.000100")
TERMS = Terms(approvers=["U1", "S1"], quorum=2, barred=["U2"], expires=1_800_000_000, too_few=True)
FRAGMENTS = [
    "<!channel>",
    "@here",
    "<@U9>",
    "<&>",
    "`",
    "```\n",
    "\n",
    "# h\n",
    "|a|b|\n|-|-|\n",
    "🙂",
    "漢",
    "\u202e",
    "x ",
]
texts = st.builds(
    lambda parts, times: "w" + "".join(parts) * times,
    st.lists(st.sampled_from(FRAGMENTS), max_size=6),
    st.sampled_from([1, 1, 40, 900]),
)
quickly = settings(derandomize=True, max_examples=40, deadline=None, suppress_health_check=list(HealthCheck))


def reply(path, role="member", parent=None, kind="agent", **fields):
    return Reply(path, path, kind, role, parent, Memory(), False, **fields)


def run_of(root):
    return Run(
        root,
        0,
        [SlackMsg(name="alice", content="go", ts=THREAD.ts, user="U1")],
        began=1,
        is_first=True,
        ended=75,
        cost=0.03,
    )


def card(arguments, kind="approval", **fields):
    root = reply("ops", "entry")
    call = Call("toolu_1", root, "deploy", "deploy", arguments)
    return Card(key="1.0.f", at=0, kind=kind, run=run_of(root), call=call, arguments=arguments, terms=TERMS, **fields)


def drawn(entry):
    return posts.pieces(entry, THREAD, lambda ts: "https://example.com/thread")


def every_entry(text):
    keeper = reply("checked", "entry", kind="goalkeeper", ending="passed")
    worker = reply("lead", "worker", keeper, text=text, ending="completed")
    judge = reply("judge", "validator", keeper, text=text, last_words=text, ending="completed")
    keeper.rounds.append(Round(worker, judge, verdict="pass"))
    passed, ids = run_of(keeper), {"key": "1.0.f", "at": 0}
    task = Call("toolu_2", worker, "TeamAssign", "TeamAssign", {"member": "ops", "prompt": text})
    yield shown.Answer(**ids, reply=worker, run=passed)
    yield shown.Judgement(**ids, goalkeeper=keeper, round=1)
    yield shown.TaskList(**ids, run=passed, tasks=[task] * 60)
    yield shown.AsideAnswer(**ids, agent="lead", text=text, user="U1")
    yield shown.AlertCount(**ids, count=199)
    yield shown.LateResultNotice(**ids, result=LateResultEvent(call_id="c", name="deploy", attempt=1, content=text))
    for ending in ("completed", "error"):
        yield shown.Summary(**ids, reply=reply("ops", text=text, reason=text, ending=ending, assignment=task))
    for ending in ("interrupted", "exhausted", "impossible", "error"):
        run = run_of(reply("lead", "entry", ending=ending, reason=text))
        run.stop = UserInterruptEvent(by="U1")
        for status in ("ok", "error", "unknown", "interrupted") * 15:
            run.calls.append(
                Call("c", run.root, "deploy", "deploy", {"x": text[:300]}, effect="write", starts=1, status=status)
            )
        yield shown.Failure(**ids, run=run)
    open_card = card({"note": text, text[:300]: [1, text]}, warning="ran", votes=["U1"])
    yield open_card
    yield Copy(**ids, original=open_card, place="U1", reminder=True)
    yield card({"note": text}, decision="denied", by=["U1"], note=text)
    yield card({"note": text}, kind="outcome", reason=text)
    yield card({"question": text[:8000], "choices": [text[:75], "no"]}, kind="question")


@quickly
@given(texts)
def test_every_message_passes_independent_validators_and_notifies_only_whom_we_name(text):
    for entry in every_entry(text):
        for piece in drawn(entry):
            assert piece.size <= 12_500, type(entry)
            assert piece.weight <= 50
            for form in Form:
                message = message_arguments([piece], form)
                validate_message(message["blocks"])
                assert set(SlackCall("chat.postMessage", message).notifies) <= {"U1", "S1"}


@quickly
@given(texts)
def test_both_dialogs_pass_an_independent_validator(text):
    asked = card({"note": text, text[:300]: 5, "empty": ""})
    validate_view(modals.edit_modal(asked, "[]"))
    validate_view(modals.reason_modal(asked, "[]"))


def test_a_card_shows_every_argument_uncut_and_ends_with_its_controls():
    arguments = {"short": "s" * 250, "long": "<&>" * 9000, **{f"n{number}": number for number in range(100)}}
    pieces = drawn(card(arguments))
    seen = "".join(blocks.texts([block for piece in pieces for block in piece.blocks if block["type"] == "rich_text"]))

    assert "s" * 250 in seen
    assert "<&>" * 9000 in seen
    assert re.findall(r"n(\d+): \1", seen) == [str(number) for number in range(100)]
    assert [any(block["type"] == "actions" for block in piece.blocks) for piece in pieces][-2:] == [False, True]


def test_values_that_differ_never_look_alike_on_a_card():
    values = [5, "5", '"5"', None, "null", "", " ", "a", "a ", "a\u200b", "a\\u200b", "a\nb", "a\nb\n", ["a"], '["a"]']
    looks = {"".join(blocks.texts(drawn(card({"value": value}))[0].blocks)) for value in values}

    assert len(looks) == len(values)
