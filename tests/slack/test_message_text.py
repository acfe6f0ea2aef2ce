import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bot.slack.message_text import is_stop, mentions, message_text

FIXTURES = Path(__file__).parents[1] / "fixtures" / "slack"


def lines_of(fixture):
    return message_text(json.loads((FIXTURES / f"{fixture}.json").read_bytes())).split("\n")


def section(text):
    return {"type": "section", "text": {"type": "mrkdwn", "text": text}}


def rich(text, kind="rich_text_section"):
    return {"type": "rich_text", "elements": [{"type": kind, "elements": [{"type": "text", "text": text}]}]}


@pytest.mark.parametrize(
    ("raw", "read"),
    [
        ("<@U1|alice> in <#C1|ops> or <#C2|>", "<@U1> in #ops or <#C2>"),
        ("<!here|here> <!subteam^S1|@sre> <!date^1^{date}|Jan 1>", "@here @sre Jan 1"),
        ("<https://x.test?a=1&amp;b=2|docs> <https://y.test>", "docs (https://x.test?a=1&b=2) https://y.test"),
        ("&lt;!here&gt; &amp;lt; &copy;", "<!here> &lt; &copy;"),
        ("```dig <http://x.test|x.test> &amp;&amp;\n  a &lt; b```", "```dig x.test &&\n  a < b```"),
        ("<mailto:a@x.test|a@x.test> <nil>", "a@x.test <nil>"),
        ("half \ud83d", "half \ufffd"),
    ],
)
def test_text_reads_as_it_was_typed(raw, read):
    assert message_text({"text": raw}) == read


def test_an_alertmanager_alert_is_read():
    assert lines_of("alertmanager") == [
        "[FIRING:2] HighErrorRate checkout (prod critical)",
        "https://alertmanager.example.com/#/alerts?receiver=slack",
        "*Summary:* 5xx rate > 5% for 10m",
        "• pod: `checkout-7d9f-abcde`",
        "• pod: `checkout-7d9f-fghij`",
        "Runbook (https://runbooks.example.com/high-error-rate)",
    ]


def test_a_pagerduty_incident_is_read_without_its_controls():
    assert lines_of("pagerduty") == [
        "#4821: Checkout latency above 2s (https://example.pagerduty.com/incidents/Q0EXAMPLE4821)",
        "*Service:* checkout (https://example.pagerduty.com/services/PEXAMPL)",
        "*Urgency:* High",
        "*Assigned:* <@UA>",
        "Triggered Jan 2, 2027 at 03:00 UTC",
    ]


def test_a_datadog_monitor_is_read():
    lines = lines_of("datadog")
    assert lines[0] == "Triggered: Disk usage is high on host:db-2"
    assert {"db-2 at 98% @dba", "Tags: env:prod, host:db-2"} < set(lines)


def test_a_pasted_table_keeps_its_columns():
    assert lines_of("pasted_table") == [
        "<@UBOT> which is worst?",
        "| Host | Disk | Note |",
        "| --- | --- | --- |",
        "| db-1 | 41% |  |",
        "| db-2 | 98% | a\\|b c |",
    ]


def test_a_forward_is_quoted_once_with_its_author():
    assert lines_of("forward") == [
        "<@UBOT> look into this",
        "Forwarded from bob (https://example.slack.com/archives/C0SUPPORT/p1798858000000200):",
        "> Refunds fail",
        "> since noon",
    ]


@pytest.mark.parametrize(
    "shape",
    [
        {"text": "", "attachments": [{"title": "Disk full", "text": "db-2 at 98%", "fallback": "unused"}]},
        {"attachments": [{"pretext": "db-2 at 98%", "title": "Disk full"}]},
        {"attachments": [{"fallback": "Disk full\ndb-2 at 98%"}]},
        {"blocks": [section("*Disk full*"), {"type": "divider"}, section("db-2 at 98%")]},
        {"text": "Disk full", "blocks": [section("*Disk full*\ndb-2 at 98%")]},
        {"text": "Disk full", "blocks": [rich("db-2 at 98%")]},
        {"text": "*Disk full*\ndb-2 at 98%", "blocks": [rich("Disk full\ndb-2 at 98%")]},
        {"text": "db-2 at 98%", "blocks": [{"type": "header", "text": {"type": "plain_text", "text": "Disk full"}}]},
    ],
)
def test_an_alert_of_any_shape_starts_with_its_headline_and_says_things_once(shape):
    assert message_text({"bot_id": "B9", **shape}) == "Disk full\ndb-2 at 98%"


def test_a_call_for_attention_is_not_a_headline():
    alert = {"bot_id": "B9", "text": "<!channel>", "attachments": [{"title": "Disk full"}]}
    assert message_text(alert) == "Disk full\n@channel"


def test_rich_text_alone_is_read_and_code_stays_code():
    assert message_text({"blocks": [rich("a &amp; <b>", "rich_text_preformatted")]}) == "```\na &amp; <b>\n```"


KEYS = ["text", "blocks", "attachments", "elements", "fields", "rows", "style", "url", "message_blocks", "is_share"]
TYPES = ["section", "table", "rich_text", "rich_text_list", "text", "link", "button", "date", [], None]
shapes = st.recursive(
    st.sampled_from([None, True, 1, "", "<a:b|c>", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.builds(dict, st.dictionaries(st.sampled_from(KEYS), inner, max_size=4), type=st.sampled_from(TYPES))
    ),
    max_leaves=12,
)


@settings(derandomize=True, deadline=None, database=None)
@given(shapes, st.sampled_from([None, "B9"]))
def test_any_shape_gives_text_that_can_be_stored(shape, bot_id):
    text = message_text({"bot_id": bot_id, "text": shape, "blocks": shape, "attachments": shape})
    assert "\ud800" not in text


def test_endless_nesting_leaves_the_text():
    block = {}
    for _ in range(2000):
        block = {"elements": [block]}
    assert message_text({"text": "hello", "blocks": [block]}) == "hello"


def test_mentions_are_the_tokens_that_notify():
    raw = "<@U1> <@W2|bob> <!subteam^S1|@sre> <!here> <#C1> &lt;@U3&gt; @channel <!date^1^{date}|x>"
    assert mentions(raw) == {"U1", "W2", "S1", "here"}


@pytest.mark.parametrize(
    "raw", ["stop", " Cancel. ", "<@UBOT> STOP!!", "<@UBOT>: *stop*", "stop！", "_stop_。 <@U1|a>"]
)
def test_stop_is_heard_however_it_is_written(raw):
    assert is_stop(raw)


@pytest.mark.parametrize("raw", ["", "<@UBOT>", "don't stop", "stop the pod", "stopped", "&gt; stop", ":stop:"])
def test_other_messages_are_not_a_stop(raw):
    assert not is_stop(raw)
