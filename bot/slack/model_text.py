"""A model's Markdown as Slack should show it: with its code unaltered, people by name, and nobody notified.

Two rules are kept apart, so that neither depends on our reading Markdown as Slack does:

- Whatever is sent as Markdown goes through `defuse` last, code or not. So it is harmless however Slack reads it.
- A block with code that `defuse` would alter is not sent as Markdown, but as rich text, which needs no defusing.

Parsing is slow, so text is parsed only if it may hold such code, and then one message's worth at a time.
"""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import accumulate
from typing import TYPE_CHECKING

from bot.slack.markdown import CHANNEL, MAX_NAME, PERSON, RISKY, defuse, settled_prefix, with_names
from bot.slack.rich_text import rich_text
from pipelines.tools.base import Json

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token
    from markdown_it.tree import SyntaxTreeNode

_MAX_DEPTH = 50  # Markup that is nested more deeply would overflow the stack, so it is shown as it was written.
_MAX_BRACKETS = 100  # The parser looks far ahead from each "[", so past this many it reads no links.
_SIGNS_OF_CODE = ("`", "~~~", "    ", "\t")
_LINE_END = re.compile(r"\r\n?")
_UNFINISHED_MENTION = re.compile(r"<(?:[@#]\w{0,30}(?:\|[^<>\n]{0,100})?)?\Z")


class ModelText:
    """Markdown of about one message, divided into what can stay Markdown and the blocks that cannot."""

    def __init__(self, markdown: str) -> None:
        self._markdown = markdown
        self._is_risky = RISKY.search(markdown) is not None
        may_have_risky_code = self._is_risky and any(sign in markdown for sign in _SIGNS_OF_CODE)
        self._segments = _segments(markdown) if may_have_risky_code else [markdown]

    @property
    def needs_rich_text(self) -> bool:
        return not all(isinstance(segment, str) for segment in self._segments)

    def blocks(self, names: Mapping[str, str]) -> list[Json]:
        """How many there are does not depend on `names`."""
        if not self._is_risky:
            return [{"type": "markdown", "text": self._markdown}]
        blocks: list[Json] = []
        for segment in self._segments:
            if isinstance(segment, str):
                blocks.append({"type": "markdown", "text": defuse(_with_mentions_shown(segment, names))})
            elif block := rich_text(segment, names):
                blocks.append(block)
        return blocks


def room_for_names(markdown: str) -> int:
    """By how much the text can grow, whatever the names turn out to be."""
    return MAX_NAME * len(PERSON.findall(markdown))


def streamed(markdown: str, names: Mapping[str, str], *, is_whole: bool) -> str | None:
    """What a stream may show of the text. None if it needs rich text, which a stream cannot hold."""
    if not is_whole:
        markdown = settled_prefix(_UNFINISHED_MENTION.sub("", markdown))
    if ModelText(markdown).needs_rich_text:
        return None
    if is_whole:
        return defuse(_with_mentions_shown(markdown, names))
    return defuse(settled_prefix(_with_mentions_shown(_before_possible_code(markdown), names)))


def _before_possible_code(markdown: str) -> str:
    """A mention that follows a backtick may prove to be code, so it is held back until its line has ended."""
    backtick = markdown.find("`", markdown.rfind("\n") + 1)
    risk = RISKY.search(markdown, backtick) if backtick >= 0 else None
    return markdown[: risk.start()] if risk else markdown


def _with_mentions_shown(markdown: str, names: Mapping[str, str]) -> str:
    """A channel's label is dropped, because Slack gives the name itself to those who may see it."""
    return with_names(CHANNEL.sub(r"<#\g<channel>>", markdown), names)


def _segments(markdown: str) -> "list[str | SyntaxTreeNode]":
    """Only outermost blocks are taken out, so that what is left around them reads as it did."""
    from markdown_it.tree import SyntaxTreeNode

    markdown = _LINE_END.sub("\n", markdown)  # as the parser does before it counts lines
    lines = markdown.split("\n")
    tokens = _parser(links=markdown.count("[") <= _MAX_BRACKETS).parse(markdown)
    if _depth(tokens) > _MAX_DEPTH:
        as_code = "\n".join(f"    {line}" for line in lines)
        return [*SyntaxTreeNode(_parser(links=False).parse(as_code)).children]

    segments: list[str | SyntaxTreeNode] = []
    done = 0
    for block in SyntaxTreeNode(tokens).children:
        if block.map and any(map(_is_risky_code, block.walk())):
            segments += ["\n".join(lines[done : block.map[0]]).strip("\n"), block]
            done = block.map[1]
    segments.append("\n".join(lines[done:]).strip("\n"))
    return [segment for segment in segments if not isinstance(segment, str) or segment.strip()]


def _depth(tokens: "Sequence[Token]") -> int:
    levels = accumulate(token.nesting for token in tokens)
    depths = (level + _depth(token.children or ()) for level, token in zip(levels, tokens, strict=True))
    return max(depths, default=-1) + 1


def _is_risky_code(node: "SyntaxTreeNode") -> bool:
    return node.type in ("fence", "code_block", "code_inline") and RISKY.search(node.content) is not None


@cache
def _parser(*, links: bool) -> "MarkdownIt":
    from markdown_it import MarkdownIt  # It is slow to load, and most answers never need it.

    parser = MarkdownIt("js-default").disable("reference")  # `defuse` makes a link's definition ordinary text
    return parser if links else parser.disable(["link", "image"])
