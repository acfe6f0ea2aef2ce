"""Paging and searching, against what splitting the text and Python's own regular expressions give."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bot.tools.read_data import lines, search
from pipelines.tools.base import ToolError
from pipelines.tools.results import MAX_RESULT_BYTES

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)
LINES = st.lists(st.text("ab é漢", max_size=12), min_size=1, max_size=30).filter(lambda rows: rows[-1])
ENDINGS = st.sampled_from(["\n", "\r\n"])
PATTERNS = st.sampled_from(["a", "^a", "b$", "^$", "a.*b", r"a\s+b", "[^a]b", "é|漢", "a*", "(?i)AB"])
LOG = "".join(f"12:00 request {number} served\n" for number in range(1, 100_001)).encode()


def read(content, **place):
    return lines.page(content, **{"start": 1, "column": 1, "most": 200} | place)


def find(content, pattern, is_cancelled=lambda: False, **place):
    return search.search(content, pattern, is_cancelled, **{"start": 1, "column": 1, "most": 200} | place)


def all_pages(show):
    """Follow each page's advice on how to go on."""
    place = {}
    while True:
        page = show(**place)
        assert len(page.encode()) < MAX_RESULT_BYTES
        yield page
        advice = re.search(r" on with (.*)\.\]\Z", page)
        if not advice:
            return
        place = {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", advice[1])}


@seeded
@given(LINES, ENDINGS, st.booleans(), st.integers(1, 5), st.integers(4, 40))
def test_the_pages_hold_the_whole_text_once(rows, ending, ends_in_break, most, room):
    content = (ending.join(rows) + ending * ends_in_break).encode()
    seen = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "MAX_SHOWN_BYTES", room)
        patch.setattr(lines, "_BLOCK", 7)
        for page in all_pages(lambda **place: read(content, most=most, **place)):
            for number, words in re.findall(r"(?m)^(\d+): (.*)$", page):
                seen[int(number)] = seen.get(int(number), "") + words
    assert seen == dict(enumerate(rows, 1))


@seeded
@given(LINES, ENDINGS, PATTERNS, st.integers(1, 5), st.booleans())
def test_a_search_finds_each_matching_line_once_and_counts_them(rows, ending, pattern, most, has_small_windows):
    content = ending.join(rows).encode()
    with pytest.MonkeyPatch.context() as patch:
        if has_small_windows:
            patch.setattr(search, "WINDOW_WORK", 80 * search._compile(pattern).programsize)
        pages = list(all_pages(lambda **place: find(content, pattern, most=most, **place)))

    expected = [(str(number), row) for number, row in enumerate(rows, 1) if re.search(pattern, row)]
    assert re.findall(r"(?m)^(\d+): (.*)$", "\n".join(pages)) == expected
    assert pages[0].startswith(f"Matching lines in all: {len(expected)} of {len(rows)}.")
    for number, row in re.findall(r"(?m)^(\d+)- (.*)$", "\n".join(pages)):
        assert rows[int(number) - 1] == row


def test_a_match_comes_with_the_lines_around_it():
    assert find(LOG, "request 6000[01] ").splitlines() == [
        "Matching lines in all: 2 of 100,000.",
        "59998- 12:00 request 59998 served",
        "59999- 12:00 request 59999 served",
        "60000: 12:00 request 60000 served",
        "60001: 12:00 request 60001 served",
        "60002- 12:00 request 60002 served",
        "60003- 12:00 request 60003 served",
    ]


def test_each_match_in_one_long_line_is_shown_by_itself_and_can_be_read_on_from():
    orders = [{"id": number, "state": "failed" if number % 200 == 7 else "paid"} for number in range(100_000)]
    content = json.dumps(orders).encode()

    pages = list(all_pages(lambda **place: find(content, r'"id": \d+, "state": "failed"', **place)))

    assert pages[0].startswith("Matching lines in all: 1 of 1, with 500 matches.")
    assert re.findall(r'(\d+), "state": "failed"', "\n".join(pages)) == [str(id) for id in range(7, 100_000, 200)]
    last_column = int(re.findall(r"(?m)^1, column (\d+):", pages[-1])[-1])
    assert '\n1: "id": 99807, "state": "failed"}' in read(content, column=last_column)


def test_a_line_longer_than_a_window_is_searched_whole_and_the_model_is_told_what_may_be_missed(monkeypatch):
    monkeypatch.setattr(search, "WINDOW_WORK", 10_000)
    for offset in range(3000, 4200, 3):
        result = find(b"x" * offset + b"needle" + b"x" * 3000, "needle")
        assert f"1, column {offset + 1}: " in result
        assert "may be missed" in result


def test_a_pattern_that_would_backtrack_for_ever_is_answered():
    assert find(b"a" * 1_000_000, "(a+)+b").startswith("Matching lines in all: 0 of 1.")


def test_a_search_that_is_ended_says_how_far_it_got():
    turns = iter(range(1000))
    assert "ran out of time at line 501," in find(LOG, "served", lambda: next(turns) == 500)


@pytest.mark.parametrize(
    ("pattern", "why"),
    [("(", r"missing \): \(\)"), (r"(a)\1", "backreferences"), ("(?=a)", "lookaround"), (r"\pL{100}", "too large")],
)
def test_a_pattern_that_cannot_be_used_is_refused_with_the_reason(pattern, why):
    with pytest.raises(ToolError, match=why):
        find(LOG, pattern)


@pytest.mark.parametrize(("place", "why"), [({"start": 3}, "The last is line 2"), ({"column": 4}, "It has 3")])
def test_a_place_past_the_end_is_refused(place, why):
    with pytest.raises(ToolError, match=why):
        read(b"one\ntwo\n", **place)
