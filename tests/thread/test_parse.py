import json
from copy import deepcopy
from datetime import UTC, datetime
from random import Random
from typing import Annotated

import pytest
from pydantic import AfterValidator

from bot.config.schema import Config
from bot.slack.payloads import Identity
from bot.storage.threads import entry_id, read_entry
from bot.thread import parse
from bot.thread.cards import Card
from bot.thread.inputs import MAX_MESSAGE, Stop, ThreadId
from bot.views import controls
from bot.views.edits import edited_arguments
from pipelines import tool

ME = Identity("T1", "", "UBOT", "BBOT", "https://example.slack.com/")
CONFIG = Config(entry="ops", triggers={"alerts": {"channel": "C1", "bots": ["B9"], "owner": "UA"}})
ROOT, TS = "1700000000.000100", "1700000001.000200"
THREAD = ThreadId("T1", "C1", ROOT)
FILE = {"id": "F1", "name": "a.txt", "size": 5, "mimetype": "text/plain", "url_private": "https://files.slack.com/a"}
REPLY = {"type": "message", "channel": "C1", "user": "UA", "ts": TS, "thread_ts": ROOT, "text": "hi", "files": [FILE]}
MENTION = REPLY | {"text": "<@UBOT> hi"}
EDIT = {
    "event_ts": "1700000009.000000",
    "type": "message",
    "subtype": "message_changed",
    "channel": "C1",
    "message": MENTION,
    "previous_message": REPLY,
}
ALERT = {"type": "message", "channel": "C1", "bot_id": "B9", "ts": TS, "attachments": [{"title": "Disk full"}]}
REACTION = {"reaction": "x", "user": "UA", "event_ts": TS, "item": {"type": "message", "channel": "C1", "ts": ROOT}}
CLICK = {
    "user": {"id": "UA"},
    "container": {"channel_id": "C1"},
    "message": {"thread_ts": ROOT},
    "actions": [{"action_id": "answer:1", "value": f"{THREAD} 3.0.a", "action_ts": TS}],
}
STOP_CLICK = CLICK | {"actions": [CLICK["actions"][0] | {"action_id": "stop"}]}
DIALOG = {
    "user": {"id": "UA"},
    "view": {
        "id": "V1",
        "callback_id": "reason",
        "private_metadata": json.dumps([str(THREAD), "3.0.a", "C1", ROOT]),
        "state": {"values": {"reason": {"value": {"value": " too much "}}}},
    },
}


def heard(event):
    return parse.parse_event(event, ME, shared=False)


def test_the_events_for_one_version_of_a_mention_have_the_same_id():
    events = [MENTION, MENTION | {"type": "app_mention"}, MENTION | {"type": "app_mention", "edited": {}}]
    assert {(thread, given.id, given.direct) for thread, given in map(heard, events)} == {
        (THREAD, heard(MENTION)[1].id, True)
    }
    others = [REPLY, EDIT, MENTION | {"files": [{"id": "FOTHER"}]}]
    assert len({heard(event)[1].id for event in [MENTION, *others]}) == 4


@pytest.mark.parametrize(
    "event",
    [
        REPLY | {"thread_ts": None},
        REPLY | {"subtype": "channel_join"},
        MENTION | {"bot_id": "BBOT"},
        EDIT | {"previous_message": MENTION},
        EDIT | {"channel_type": "im", "message": {"bot_id": "BBOT", "ts": TS, "text": "see <https://example.com>"}},
        {"type": "app_mention", "channel": "C1", "ts": TS, "bot_id": "B9", "text": "<@UBOT> status"},
        {"type": "message", "channel": "D1", "channel_type": "im", "ts": TS, "user": "USLACKBOT", "text": "hi"},
    ],
)
def test_chatter_unfurls_and_bots_start_nothing(event):
    assert heard(event) is None


@pytest.mark.parametrize("text", ["stop", "<@UBOT> Cancel!", "STOP."])
def test_stop_as_a_whole_message_is_a_stop_unless_a_bot_says_it(text):
    assert isinstance(heard(REPLY | {"text": text})[1], Stop)
    assert not isinstance(heard(REPLY | {"text": text, "bot_id": "B9"})[1], Stop)
    assert not isinstance(heard(REPLY | {"text": f"{text} the deploy"})[1], Stop)


def test_only_two_reactions_stop_and_none_can_pass_for_an_operators():
    assert parse.parse_reaction(REACTION | {"reaction": "octagonal_sign"}).target == ROOT
    assert parse.parse_reaction(REACTION | {"reaction": "eyes"}) is None
    assert parse.parse_reaction(REACTION | {"user": ""}) is None


def test_an_overlong_message_is_marked_and_cut():
    _, message = heard(REPLY | {"text": "a" * (3 * MAX_MESSAGE)})
    assert message.too_long
    assert len(message.text) < MAX_MESSAGE + 100


def test_clicks_and_dialogs_name_their_thread_and_card():
    action = controls.parse_action(CLICK)
    assert (action.thread, action.card, action.verb, action.choice) == (THREAD, "3.0.a", "answer", 1)
    thread, click, _ = controls.parse_submission(DIALOG)
    assert (thread, click.card, click.verb, click.reason) == (THREAD, "3.0.a", "deny", "too much")


def edit(arguments, *texts, real=None):
    card = Card(key="k", at=0, kind="approval", run=None, arguments=arguments)
    return edited_arguments(card, {f"argument-{at}": text for at, text in enumerate(texts)}, real)


def test_an_edit_keeps_types_and_leaves_untouched_fields_exactly_as_they_were():
    before = {"script": " a\r\nb\n", "name": "7", "count": 1, "long": "x" * 4000}
    assert edit(before, before["script"], "8", "2") == (before | {"name": "8", "count": 2}, {})


@pytest.mark.parametrize(("before", "saved"), [(" api", "api"), ("api", "api\n"), ("a\r\nb", "a\nb"), ("api", "")])
def test_the_text_that_is_saved_is_the_text_that_runs(before, saved):
    assert edit({"service": before}, saved) == ({"service": saved}, {})


@pytest.mark.parametrize(
    ("texts", "faulty"),
    [
        (["b", "[2.0]"], []),
        (["B", "[1]"], ["argument-0"]),
        (["a", "[-2]"], ["argument-1"]),
        (["b", "{}"], ["argument-1"]),
    ],
)
def test_an_edit_that_the_tool_would_alter_or_refuse_is_an_error_on_its_field(texts, faulty):
    @tool
    def scale(name: Annotated[str, AfterValidator(str.lower)], sizes: list[Annotated[int, AfterValidator(abs)]]): ...

    _, errors = edit({"name": "a", "sizes": [1]}, *texts, real=scale)
    assert list(errors) == faulty


@pytest.mark.parametrize("text", ["", "five", r'"\ud800"', "[" * 199 + "]" * 199, "[" * 3000])
def test_an_edit_that_could_not_be_stored_is_an_error_on_its_field(text):
    arguments, errors = edit({"value": []}, text)
    assert (arguments, list(errors)) == ({"value": []}, ["argument-0"])


ODD_TEXTS = ["", "nan", "inf", "-1", "1e999", "9" * 5000, "٣.٤", "²", "1_0", "1.5\n", "a b", "a:b", "{a}", "\ud800"]
ODD = [*ODD_TEXTS, None, True, 7, 1.5, [], {}, [None], [{}], {"id": []}]
ODD += [
    form.format(text)
    for text in ODD_TEXTS
    for form in ("answer:{}", "T1:C1:{} k", "T1:{}:1.5 k", "T1:C1:1.5 {}", '["T1:C1:{}", "k", "C1", null]')
]


def spots(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from spots(node[key])


def clicked(body):
    return (action := controls.parse_action(body)) and (action.thread, action.as_input())


def submitted(body):
    return (submission := controls.parse_submission(body)) and (submission.thread, submission.click)


@pytest.mark.parametrize(
    ("payload", "parser"),
    [
        *((event, heard) for event in (REPLY, MENTION, EDIT, REPLY | {"text": "stop"}, ALERT | {"thread_ts": ROOT})),
        (ALERT, lambda event: (alert := parse.parse_alert(event, ME, CONFIG, shared=False)) and (THREAD, alert)),
        (REACTION, lambda event: (stop := parse.parse_reaction(event)) and (THREAD, stop)),
        (CLICK, clicked),
        (STOP_CLICK, clicked),
        (DIALOG, submitted),
    ],
)
def test_an_odd_payload_gives_nothing_or_an_input_that_a_worker_can_take(payload, parser):
    random, taken = Random(1), 0
    for _ in range(1500):
        odd = deepcopy(payload)
        for node, key in random.sample(list(spots(odd)), random.randint(1, 2)):
            node[key] = deepcopy(random.choice(ODD))
            if isinstance(node, dict) and random.random() < 0.1:
                del node[key]
        if not (parsed := parser(odd)):
            continue
        thread, given = parsed
        entry, taken = f"{given.id} {given.model_dump_json()}".encode(), taken + 1
        assert (entry_id(entry), read_entry(entry), ThreadId.parse(str(thread))) == (given.id, given, thread)
        assert not set("{} ") & set(str(thread))
        for ts in (thread.ts, getattr(given, "ts", TS), getattr(given, "target", "") or TS):
            assert ts.isascii()
            datetime.fromtimestamp(float(ts), UTC)
        assert not isinstance(given, Stop) or given.user
        for file in getattr(given, "files", []):
            assert all(isinstance(value, int if key == "size" else str) for key, value in file.items())
    assert taken
