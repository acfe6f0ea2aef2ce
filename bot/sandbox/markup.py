"""Text on its way between the page and the workspace."""

import html
import re
from functools import lru_cache
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from bot.sandbox.workspace import Workspace

_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])


def as_sent(typed: str, workspace: Workspace) -> str:
    """What Slack's composer makes of typed text."""
    tokens = {f"@{user['name']}": f"<@{id}>" for id, user in workspace.users.items()}
    tokens |= {f"@{group['handle']}": f"<!subteam^{id}>" for id, group in workspace.groups.items()}
    tokens |= {f"#{channel['name']}": f"<#{id}|{channel['name']}>" for id, channel in workspace.channels.items()}
    return re.sub(
        r"(https?://(?:(?!&[lg]t;)\S)*[\w/])|(?<!\w)[@#][\w-]+",
        lambda match: f"<{match[0]}>" if match[1] else tokens.get(match[0].lower(), match[0]),
        html.escape(typed, quote=False),
    )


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
    return _tree(SyntaxTreeNode(_MARKDOWN.parse(text)))


def _tree(node: SyntaxTreeNode) -> Any:
    children = [_tree(child) for child in node.children]
    if node.type in ("root", "inline") or node.hidden:
        return children
    if node.type == "text":
        return node.content
    if node.type == "image":  # Slack shows a link too, because drawing an image would fetch it
        return {"tag": "a", "href": node.attrs["src"], "children": children or [node.attrs["src"]]}
    tag = "pre" if node.type in ("fence", "code_block") else node.tag
    align = str(node.attrs.get("style", "")).removeprefix("text-align:")
    return {**node.attrs, "tag": tag, "align": align, "children": children or [node.content.removesuffix("\n")]}
