"""Turning short, simple Markdown into literal text, for places where Slack draws no Markdown."""

import re
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING

from bot.slack.markdown import CHANNEL, with_plain_names
from bot.slack.model_text import room_for_names

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

_POSSIBLE_MARKUP = re.compile(
    r"""
      [*_`~\[<&|\\]                      # anywhere: emphasis, code, a link, an entity, a table or an escape
    | ^(?: [ \t] | [-+\#>=] | \d+[.)] )  # at the start of a line: an indent, a list, a heading, a quote or a rule
    """,
    re.VERBOSE | re.MULTILINE,
)
# The parser reads 2*3*4 and __init__ as emphasis, and would drop their marks.
_FALSE_EMPHASIS = re.compile(r"[A-Za-z0-9]\*+[A-Za-z0-9]|__\w")
# CommonMark does not read ** as bold between a Chinese or Japanese letter and punctuation, so it stays in the text.
_LEFTOVER_BOLD = re.compile(r"\*\*(?=[^\0-\x7f])|(?<=[^\0-\x7f])\*\*")


def prose(markdown: str, names: Mapping[str, str] = {}, limit: int = 700) -> str | None:
    """A few short paragraphs or bullets as literal text, not yet escaped. None for whatever needs real Markdown.

    Which of the two it gives does not depend on `names`.
    """
    if len(markdown) > limit or room_for_names(markdown) > limit or CHANNEL.search(markdown):
        return None
    if not _POSSIBLE_MARKUP.search(markdown):
        return markdown.strip() or None
    outside_code_spans = "".join(markdown.split("`")[::2])
    if _FALSE_EMPHASIS.search(outside_code_spans):
        return None
    tokens = _parser().parse(markdown)
    text = _blocks_as_text(tokens, names={})
    # The text can outgrow the Markdown, because the parser percent-encodes the addresses of links.
    if text is None or len(text) > 2 * limit:
        return None
    return (_blocks_as_text(tokens, names) or "").strip() or None


def _blocks_as_text(tokens: "list[Token]", names: Mapping[str, str]) -> str | None:
    """None unless there are only paragraphs and one level of bullets."""
    text = ""
    separator = ""  # what goes before the next paragraph
    for token in tokens:
        match token.type:
            case "inline":
                paragraph = _inline_as_text(token.children or [], names)
                if paragraph is None:
                    return None
                text += separator + paragraph
                separator = "\n\n"
            case "list_item_open" if token.level == 1:
                separator += "• "
            case "list_item_close":
                separator = "\n"
            case "bullet_list_close":
                separator = "\n\n"
            case "paragraph_open" | "paragraph_close" | "bullet_list_open":
                pass
            case _:
                return None
    return text


def _inline_as_text(tokens: "list[Token]", names: Mapping[str, str]) -> str | None:
    """Emphasis is dropped, and a link becomes "label (address)". None if there is other markup."""
    text = ""
    url = ""
    label_start = 0
    for token in tokens:
        match token.type:
            case "text":
                text += with_plain_names(_LEFTOVER_BOLD.sub("", token.content), names)
            case "code_inline":
                text += token.content
            case "softbreak" | "hardbreak":
                text += "\n"
            case "link_open":
                url = str(token.attrs["href"])
                label_start = len(text)
            case "link_close":
                label_is_url = token.markup == "autolink" or text[label_start:] == url
                if not label_is_url:
                    text += f" ({url})"
            case "em_open" | "em_close" | "strong_open" | "strong_close":
                pass
            case _:
                return None
    return text


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt  # It is slow to load, and text without markup never needs it.

    return MarkdownIt("js-default", {"inline_definitions": True})  # CommonMark with tables, without HTML
