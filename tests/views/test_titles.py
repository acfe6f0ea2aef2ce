import re

import pytest

from bot.config.titles import Placeholder, parse_title
from bot.views.titles import Title


def test_a_title_is_words_and_placeholders_and_doubled_braces_are_words():
    cents, order = Placeholder("cents", as_cents=True), Placeholder("order", as_cents=False)
    assert parse_title("Refund {cents:cents} on {order}") == ("Refund ", cents, " on ", order)
    assert Title("Set {{{order}}}", {"order": "o1"}).plain == "Set {o1}"
    assert parse_title("") == ()


@pytest.mark.parametrize("title", ["{", "a } b", "{order", "{}", "{order!r}", "{cents:.2f}", "{a:{b}}", "{:cents}"])
def test_anything_but_a_name_or_cents_is_refused_with_the_right_form(title):
    with pytest.raises(ValueError, match=r"\{name\}"):
        parse_title(title)


def test_a_placeholder_is_only_a_name_and_reaches_into_nothing():
    assert Title("{order.__class__} {order[0]}", {"order": "o1"}).plain == "(not given) (not given)"


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (1250, "12.50"),
        (0, "0.00"),
        (5, "0.05"),
        (-5, "-0.05"),
        (100000, "1000.00"),
        (1250.0, "12.50"),
        (0.5, "0.005"),
        ("1250", "12.50"),
        (1e21, "10000000000000000000.00"),
        (10**40 + 1, f"{10**38}.01"),
        (True, "true"),
        (None, "null"),
        ("lots", "lots"),
        (float("inf"), "Infinity"),
        ([1250], "[1250]"),
    ],
)
def test_cents_are_shown_exactly_and_what_is_no_number_is_shown_as_it_is(value, shown):
    assert Title("{cents:cents}", {"cents": value}).plain == shown


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("o1", "o1"),
        ("1042", "1042"),
        (1042, "1042"),
        ("", '""'),
        (" a", '" a"'),
        ("null", '"null"'),
        ({"a": 1}, '{"a": 1}'),
    ],
)
def test_an_odd_value_can_be_told_from_the_words_around_it(value, shown):
    assert Title("Order {order}", {"order": value}).plain == f"Order {shown}"


@pytest.mark.parametrize(
    "value",
    [
        "<!channel>",
        "<@U9> &amp;",
        "<https://example.com|here>",
        "`*approved*`",
        "a\n> b\n",
        "\u202egpj",
        "{cents}",
        "x" * 9000,
    ],
)
def test_a_hostile_value_stays_one_short_piece_of_code(value):
    title = Title("Refund {order} of {cents:cents} <now>", {"order": value, "cents": 1})
    assert re.fullmatch(r"\*Refund `[^`<>\n\u202e]{1,100}` of `0.01` &lt;now&gt;\*", title.mrkdwn)
    assert title.plain.isprintable()
    assert [bool(span.get("style")) for span in title.spans] == [False, True, False, True, False]


def test_only_a_value_that_can_be_read_whole_counts_as_shown():
    title = Title("{short} {long} {absent}", {"short": "a", "long": "b" * 81, "unnamed": "c"})
    assert title.shown_in_full == {"short"}
    assert title.plain.endswith("… (not given)")
