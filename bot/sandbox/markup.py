"""Text on its way between the page and the workspace."""

import html
import re
import unicodedata
from functools import cache, lru_cache
from typing import Any

import emoji
from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline, emphasis
from markdown_it.tree import SyntaxTreeNode

from bot.sandbox.workspace import Workspace

_TYPED = re.compile(r"(?P<url>https?://(?:(?!&[lg]t;)\S)*[\w/])|(?<!\w)[@#][\w-]+")
_TOKEN = re.compile(r"<([^<>]+)>")
# Slack's own names for some common emoji, which the emoji package knows by others.
_SLACK_EMOJI = {"octagonal_sign": "🛑", "large_green_circle": "🟢", "large_yellow_circle": "🟡"}


def as_sent(typed: str, workspace: Workspace) -> str:
    """What Slack's composer makes of typed text."""
    tokens = _tokens(workspace)

    def as_token(match: re.Match[str]) -> str:
        return f"<{match[0]}>" if match["url"] else tokens.get(match[0].lower(), match[0])

    return _TYPED.sub(as_token, html.escape(typed, quote=False))


def as_typed(sent: str, workspace: Workspace) -> str:
    """The reverse of `as_sent`, for a message that is being edited."""
    names = {token: name for name, token in _tokens(workspace).items()}
    return html.unescape(_TOKEN.sub(lambda match: names.get(match[0], match[1]), sent))


def _tokens(workspace: Workspace) -> dict[str, str]:
    """By the name that people type, what stands for it in a message."""
    users = {f"@{user['name']}": f"<@{id}>" for id, user in workspace.users.items()}
    groups = {f"@{group['handle']}": f"<!subteam^{id}>" for id, group in workspace.groups.items()}
    channels = {f"#{channel['name']}": f"<#{id}|{channel['name']}>" for id, channel in workspace.channels.items()}
    return users | groups | channels


@cache
def emoji_by_name() -> dict[str, str]:
    found = dict(_SLACK_EMOJI)
    for symbol, facts in emoji.EMOJI_DATA.items():
        if facts["status"] == emoji.STATUS["fully_qualified"]:  # the other forms may be drawn as plain text
            found |= {name.strip(":"): symbol for name in [facts["en"], *facts.get("alias", [])]}
    return found


def with_trees(value: Any) -> Any:
    """A copy in which each markdown block has a `tree` of elements, so that the page never parses HTML."""
    if isinstance(value, list):
        return [with_trees(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("type") == "markdown":
        return value | {"tree": _parse(value["text"])}
    return {key: with_trees(item) for key, item in value.items()}


@lru_cache(maxsize=256)
def _parse(text: str) -> Any:
    return _tree(SyntaxTreeNode(_parser().parse(text)))


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("gfm-like", {"html": False, "tasklists": True})
    parser.inline.ruler.at("emphasis", _emphasis)
    assert parser.linkify
    parser.linkify.set({"fuzzy_link": False})  # or setup.py would be a link
    return parser


def _emphasis(state: StateInline, silent: bool) -> bool:
    """CommonMark's rule, eased for Chinese and Japanese. They have no spaces, so it would refuse `**「重要」**な`."""
    start = state.pos
    known = len(state.delimiters)
    if not emphasis.tokenize(state, silent):
        return False
    before = state.src[start - 1] if start else " "
    after = state.src[state.pos] if state.pos < state.posMax else " "
    if state.src[start] == "*" and (_is_wide(before) or _is_wide(after)):
        for delimiter in state.delimiters[known:]:
            delimiter.open = not after.isspace()
            delimiter.close = not before.isspace()
    return True


def _is_wide(character: str) -> bool:
    return unicodedata.east_asian_width(character) in ("W", "F")


def _tree(node: SyntaxTreeNode) -> Any:
    children = [_tree(child) for child in node.children]
    if node.type in ("root", "inline") or node.hidden:
        return children
    if node.type == "text":
        return node.content
    if node.type == "image":  # Slack shows a link too, because drawing an image would fetch it
        return {"tag": "a", "href": node.attrs["src"], "children": children or [node.attrs["src"]]}
    return {
        **node.attrs,
        "tag": "pre" if node.type in ("fence", "code_block") else node.tag,
        "align": str(node.attrs.get("style", "")).removeprefix("text-align:"),
        "checked": node.meta.get("checked"),  # None unless it is an item of a task list
        "children": children or [node.content.removesuffix("\n")],
    }
