import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from bot.slack.lengths import chunks, clip
from bot.slack.markdown import defuse, settled_prefix
from bot.slack.prose import prose
from bot.slack.splitting import split, weight
from bot.slack.text import escape, visible

seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)
parse = MarkdownIt("js-default").parse


def built_from(*pieces, most=14):
    return st.lists(st.sampled_from(pieces), max_size=most).map("".join)


risky = built_from(
    *"<!@#[]():`\\_ \na>", "![", "](", "]:", "<!", "<@", "here", "chan", "nel", "U1", "https://x.test", "[a]: ", "![a]"
)
documents = built_from(
    "word ",
    "\n",
    "\n\n",
    "\n```py\n",
    "\n```\n",
    "\n# T\n",
    "\n|a|b|\n|-|-|\n",
    "|1|2|\n",
    "🙂",
    "Q",
    "Q" * 50,
    most=60,
)


def units(text):
    return len(text.encode("utf-16-le")) // 2


def tokens(markdown, kind):
    return [token for block in parse(markdown) for token in (block, *(block.children or ())) if token.type == kind]


def test_escaping_leaves_no_token_and_keeps_typed_entities():
    assert escape("<!here> &lt;") == "&lt;!here&gt; &amp;lt;"


@pytest.mark.parametrize(
    "text",
    ["<!channel>", "`<!here|x>`", "<!subteam^S1>", "<@U1>", "hi @here.", "_@channel_", "請@everyone看"],
)
def test_mentions_are_broken_invisibly(text):
    assert defuse(text) != text
    assert defuse(text).replace("\u200b", "") == text


@pytest.mark.parametrize(
    "code",
    [
        "<!DOCTYPE html><!-- x -->",
        "@decorator @channel_handler user@here.com",
        'vec![1] vec![vec![0; n]; m] vec![\n  "a\\n",\n] #![allow(x)]',
        "if (![1, 2].includes(x))",
        "(?<!foo) a <@ b <#if x>",
        "def f() -> list[str]:\n    parts: list = handlers[0](x)",
        "[label](https://example.com)",
    ],
)
def test_ordinary_code_can_still_be_copied(code):
    assert defuse(code) == code


@pytest.mark.parametrize(
    "markdown",
    [
        "![a](https://x.test)",
        "vec![a [b] c](https://x.test)",
        "![a `]` b](https://x.test)",
        "![a \\] b](https://x.test)",
        "![a [b](c]d) e](https://x.test)",
        "![a][r]\n\n[r]: https://x.test",
        "> [r]:\n> <&#104;ttps://x.test>\n\n![r]",
    ],
)
def test_no_form_of_image_survives(markdown):
    assert tokens(markdown, "image")
    assert not tokens(defuse(markdown), "image")


def test_an_image_becomes_a_link():
    assert tokens(defuse("![a](https://x.test)"), "link_open")[0].attrs["href"] == "https://x.test"


@seeded
@given(risky)
def test_defused_text_is_harmless_and_stays_as_it_is(text):
    safe = defuse(text)
    assert not re.search(r"<!(here|channel)|<@\w|(?<!\w)@(here|channel)\b", safe)
    assert not [image for image in tokens(safe, "image") if image.attrs["src"].startswith("https:")]
    assert defuse(safe) == safe


@seeded
@given(risky)
def test_a_stream_never_takes_back_what_it_sent(whole):
    sent = ""
    for end in range(len(whole) + 1):
        now = defuse(settled_prefix(whole[:end]))
        assert now.startswith(sent)
        assert defuse(whole).startswith(now)
        sent = now


def test_a_stream_holds_back_only_an_undecided_ending():
    assert settled_prefix("Tell <!chan") == "Tell <"
    assert settled_prefix("Use vec![1] and <b> as usual") == "Use vec![1] and <b> as usual"


def test_a_short_answer_is_one_part_and_a_blank_one_is_none():
    answer = "# Title\n\nText\n\n| a | b |\n|---|---|\n| 1 | |\n\n```\nx\n```"
    assert split(answer) == [answer]
    assert split(" \n\n") == []


def test_parts_end_between_paragraphs():
    assert split("one\ntwo\n\nthree\nfour", limit=18) == ["one\ntwo", "three\nfour"]


@pytest.mark.parametrize(
    ("intro", "margin", "mark"),
    [("Run:\n\n", "", "```"), ("", "", "~~~~"), ("- a\n  - b\n", "    ", "```"), ("", "> ", "```")],
)
def test_a_long_fence_is_closed_and_reopened(intro, margin, mark):
    code = [f"    print({number})\n" for number in range(1000)]
    parts = split(intro + "".join(margin + line for line in [f"{mark}python\n", *code, f"{mark}\n"]) + "\nDone.")
    fences = [fence for part in parts for fence in tokens(part, "fence")]
    assert [fence.info for fence in fences] == ["python", "python"]
    assert "".join(fence.content for fence in fences) == "".join(code)
    assert parts[0].startswith(intro)
    assert parts[0].endswith(mark)


def test_a_shorter_fence_inside_a_fence_is_code():
    code = "```\n# not a heading\n```\n" * 30
    assert "".join(tokens(part, "fence")[0].content for part in split(f"````md\n{code}````", limit=200)) == code


@pytest.mark.parametrize("width", [1, 300])
def test_a_long_table_repeats_its_header(width):
    rows = [f"| {number} | {'x' * width} |" for number in range(250)]
    parts = [part.split("\n") for part in split("\n".join(["| a | b |", "|---|---|", *rows]))]
    assert all(lines[:2] == ["| a | b |", "|---|---|"] for lines in parts)
    assert all(len(lines) <= 101 and len("".join(lines)) <= 10_000 for lines in parts)
    assert [row for lines in parts for row in lines[2:]] == rows


def test_two_tables_never_share_a_message():
    table = "a | b\n--|--\n1 | 2"
    assert split(f"{table}\n\n{table}") == [table, table]
    assert weight(table) > 20


def test_headings_count_toward_the_blocks_of_a_message_and_paragraphs_do_not():
    assert [weight(part) for part in split("## Step\n\nDo it.\n\n" * 50)] == [40, 40, 20]
    assert weight("Text.\n\n" * 100) == 1


@pytest.mark.parametrize(
    "grapheme", ["漢", "🙂", "👩‍👩‍👧", "👍🏽", "🇯🇵", "e\u0301", "1\ufe0f\u20e3", "\u1112\u1161\u11ab"]
)
def test_no_character_is_cut_in_two(grapheme):
    parts = split(grapheme * 1001, limit=103)
    assert "".join(parts) == grapheme * 1001
    assert all(units(part) <= 103 and not part.replace(grapheme, "") for part in parts)


@seeded
@given(documents, st.integers(40, 200), st.integers(1, 40))
def test_parts_fit_and_nothing_is_lost(markdown, limit, max_blocks):
    parts = split(markdown, limit, max_blocks)
    assert all(part.strip() and units(part) <= limit and len(tokens(part, "table_open")) <= 1 for part in parts)
    assert re.findall("[Q🙂12wT]", "".join(parts)) == re.findall("[Q🙂12wT]", markdown)


@seeded
@given(st.text(), st.integers(2, 20))
def test_chunks_fit_and_join_up(text, limit):
    pieces = chunks(text, limit)
    assert "".join(pieces) == text
    assert all(0 < units(piece) <= limit for piece in pieces)


def test_chunks_prefer_line_ends():
    assert chunks("one\ntwo three", 10) == ["one\n", "two three"]


@pytest.mark.parametrize(
    ("markdown", "plain"),
    [
        ("All good.", "All good."),
        ("これは**注意**。次へ", "これは注意。次へ"),
        ("これは**「注意」**です", "これは「注意」です"),
        ("See [the log](https://x.test), <https://y.test>", "See the log (https://x.test), https://y.test"),
        ("Found:\n- *one*\n- `__init__`\n\nDone", "Found:\n\n• one\n• __init__\n\nDone"),
        ("a < b, 2 * 3, snake_case_name", "a < b, 2 * 3, snake_case_name"),
    ],
)
def test_short_prose_becomes_plain_text(markdown, plain):
    assert prose(markdown) == plain


@pytest.mark.parametrize(
    "markdown",
    ["", "x" * 701, "# T", "```\nx\n```", "a|b\n-|-", "- a\n  - b", "1. a", "> a", "~~no~~", "2*3*4", "a\n\n[r]: b"],
)
def test_anything_richer_is_not_prose(markdown):
    assert prose(markdown) is None


def test_hidden_characters_are_shown():
    assert visible("a\u202eb\xa0\r\u3164\U000e0041x\ufe0f") == r"a\u202eb\u00a0\u000d\u3164\U000e0041x\ufe0f"


def test_ordinary_text_is_shown_as_it_is():
    text = 'café 漢字 🙂 ⚠️\nC:\\Users\\é "a\\n"'
    assert visible(text) == text


@seeded
@given(built_from("\\", "u200b", "\u200b", "U000e0041", "\U000e0041", "u", "é", "\ufe0f", "⚠", "\ud800"))
def test_what_is_shown_can_be_read_in_only_one_way(text):
    def read_back(match):
        pairs, odd = divmod(len(match[1]), 2)
        return "\\" * pairs + (chr(int(match[2][1:], 16)) if odd else match[2])

    assert re.sub(r"(\\+)(u[0-9a-f]{4}|U[0-9a-f]{8})", read_back, visible(text)) == text


def test_clipping_gives_one_short_line():
    assert clip(" one\n two ", 7) == "one two"
    assert clip("one two three", 9) == "one two…"
    assert clip("ab👩‍👩‍👧", 5) == "ab…"


def test_a_character_that_is_longer_than_the_limit_is_cut_at_the_limit():
    assert [len(piece) for piece in chunks("e" + "\u0301" * 24, 10)] == [10, 10, 5]
