"""A model's text arrives as it was written, and still notifies nobody."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from bot.sandbox.limits import checked_content, objects
from bot.slack import blocks
from bot.slack.blocks import Piece, prose_bodies
from bot.slack.markdown import defuse
from bot.slack.model_text import streamed
from bot.slack.prose import prose
from tests.support.screen import words
from tests.support.validators import validate_message

seeded = settings(derandomize=True, deadline=None, max_examples=300, database=None)
parse = MarkdownIt("js-default").parse
NAMES = {"U1": "Bob"}
RISKY_CODE = ["npm i @here/cli", "<!channel>", "<@U1>", "<#C1|ops>", "![a](https://x.test)", "[1]: https://x.test"]
ODD_NAMES = ["<!channel>", "here", "[a](https://x.test)", "*" * 80, "🙂" * 80, "@here " * 13, "a|b", "`", " "]
markdowns = st.lists(
    st.sampled_from(
        [*"`\n *|<!@[\\\r", "```", "\n\n", "    ", "- ", "> ", "|a|\n|-|\n", "here", "<@U1>", "word", *RISKY_CODE]
    ),
    max_size=14,
).map("".join)


def drawn(markdown, names=NAMES):
    return [block for body in prose_bodies(markdown, names) for block in body]


def tokens(markdown, *kinds):
    return [token for block in parse(markdown) for token in (block, *(block.children or ())) if token.type in kinds]


def code_in(markdown):
    return [token.content.removesuffix("\n") for token in tokens(markdown, "fence", "code_block", "code_inline")]


def code_shown(shown):
    code = []
    for part in objects(shown):
        if part.get("type") == "markdown":
            code += code_in(part["text"])
        elif part.get("type") == "rich_text_preformatted" or part.get("style", {}).get("code"):
            code.append(words(part))
    return code


@pytest.mark.parametrize("code", RISKY_CODE)
@pytest.mark.parametrize(
    "form",
    [
        "Run:\n```sh\n{}\n```\nDone",
        "~~~\n{}",
        "Run:\r\n\r\n    {}\r\n\r\nDone",
        "Type `{}` now",
        "# The ``{}`` step",
        "1. One\n   - Two\n     ```\n     {}\n     ```\n2. Three",
        "> ```\n> {}\n> ```",
        "[**`{}`**](https://x.test)",
    ],
)
def test_code_is_never_altered(form, code):
    shown = drawn(form.format(code))
    assert code_shown(shown) == [code]
    assert "\u200b" not in words(shown)
    assert not any(code in block["text"] for block in shown if block["type"] == "markdown")


def test_only_the_block_with_such_code_leaves_markdown():
    shown = drawn("# Plan\n\n```py\nx = 1\n```\n\nType `@here`.\n\n| a |\n|---|\n| 1 |")
    assert [block["type"] for block in shown] == ["markdown", "rich_text", "markdown"]
    assert [shown[0]["text"], shown[2]["text"]] == ["# Plan\n\n```py\nx = 1\n```", "| a |\n|---|\n| 1 |"]


def test_a_list_and_a_table_keep_their_shape_in_rich_text():
    listed = drawn("3. Ask <@U1> in <#C1>\n   - about `<@U1>`\n4. Then")
    assert words(listed) == "3. Ask Bob in <#C1>\n    • about <@U1>\n4. Then"
    assert words(drawn("| Who | How |\n|---|---|\n| all | `@here` |")) == "Who | How\nall | @here"


def test_links_and_styles_survive_in_rich_text_and_in_its_plain_forms():
    shown = drawn("**Use** `@here`, [not this](https://a.test), ![x](b.png) or https://c.test/d.")
    assert [part["url"] for part in objects(shown) if "url" in part] == ["https://a.test", "https://c.test/d"]
    assert {"type": "text", "text": "Use", "style": {"bold": True}} in objects(shown)
    plain = "Use @here, not this (https://a.test), x (b.png) or https://c.test/d."
    assert words(blocks.simplified(shown)) == blocks.bare(shown) == plain


def test_people_are_named_and_channels_are_linked():
    text = "<@U1>, <@U1|old> and <@U2> are in <#C1|ops>"
    assert drawn(text) == [{"type": "markdown", "text": "Bob, Bob and U2 are in <#C1>"}]
    assert prose("Ask <@U1> about `<@U1>`", NAMES) == "Ask Bob about <@U1>"
    assert prose("See <#C1>") is None


@pytest.mark.parametrize("name", ["a_b", "_a_ *b*", "Bob | SRE", "[a](b)", "`a` <b> &amp;"])
def test_a_name_is_not_read_as_markup(name):
    [block] = drawn("<@U1>", {"U1": name})
    assert [(token.type, token.content) for token in parse(block["text"])[1].children] == [("text", name)]


@seeded
@given(markdowns, st.sampled_from(ODD_NAMES))
def test_whatever_goes_as_markdown_is_harmless_even_if_slack_sees_no_code_in_it(markdown, name):
    shown = drawn(markdown, {"U1": name})
    for block in shown:
        if block["type"] == "markdown":
            assert defuse(block["text"]) == block["text"]
    assert not [part for part in objects(shown) if part.get("type") in ("user", "usergroup", "broadcast", "image")]
    assert "\u200b" not in "".join(code_shown(drawn(markdown)))


@pytest.mark.parametrize(
    "markdown",
    [
        "<@U1> " * 1900,
        "| a |\n|---|\n" + "| <@U1> |\n" * 400,
        "@here " * 4000,
        "Ask <@U1>.\n\n`@here`\n\n" * 200,
        "```\n" + "<!here> 漢🙂\n" * 3000 + "```",
        "*" * 3000 + "`@here`" + "*" * 3000,
        "> " * 200 + "`@here`",
        "![ " * 5000 + "`@here`",
    ],
    ids=["names", "table", "defused", "many blocks", "long code", "deep emphasis", "deep quote", "brackets"],
)
def test_long_text_fits_and_is_cut_in_the_same_places_whatever_the_names(markdown):
    count = len(prose_bodies(markdown))
    for name in ("A", "x" * 80, "*" * 80, "🙂" * 80):
        bodies = prose_bodies(markdown, {"U1": name})
        assert len(bodies) == count
        assert words(bodies).count("here") == markdown.count("here")
        for body in bodies:
            validate_message(body)
            checked_content({"blocks": body})
            assert Piece(body, "").size <= blocks.MESSAGE_SIZE
            assert Piece(body, "").weight <= blocks.MESSAGE_BLOCKS


def stream_of(whole):
    return [streamed(whole[:end], NAMES, is_whole=False) for end in range(len(whole) + 1)]


def test_a_stream_shows_names_and_never_a_part_of_an_id():
    whole = "Ask <@U1> in <#C1|ops> about `x`, or <@U1|bob>.\nBye"
    final = streamed(whole, NAMES, is_whole=True)
    assert final == "Ask Bob in <#C1> about `x`, or Bob.\nBye"
    assert all(final.startswith(shown) for shown in stream_of(whole))


@pytest.mark.parametrize("code", RISKY_CODE)
@pytest.mark.parametrize("form", ["Type `{}` now", "Run:\n```\n{}\n"])
def test_a_stream_stops_before_code_that_it_would_alter(form, code):
    whole = form.format(code)
    steps = stream_of(whole)
    assert steps[-1] is None
    assert all(whole.startswith(shown) for shown in steps if shown)


@seeded
@given(markdowns)
def test_a_stream_is_harmless_at_every_moment(markdown):
    for shown in filter(None, stream_of(markdown)):
        assert not re.search(r"<!(here|channel)|<@\w", shown)
        assert not [image for image in tokens(shown, "image") if image.attrs["src"].startswith("https:")]
