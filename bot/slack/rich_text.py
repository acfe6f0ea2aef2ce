"""Parsed Markdown as Slack's rich text, in which nothing is markup and only a mention element notifies.

This makes no mention element but a channel's link. Lists and tables become lines, since code may stand inside either.
"""

import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from bot.slack.markdown import CHANNEL, with_plain_names
from pipelines.tools.base import Json

if TYPE_CHECKING:
    from markdown_it.tree import SyntaxTreeNode

_STYLES = {"strong": "bold", "em": "italic", "s": "strike"}
_ADDRESS = re.compile(r"(?:https?://|mailto:)\S{1,2000}")
_LINKED = re.compile(rf"{CHANNEL.pattern}|(?P<url>https?://[^\s<>]{{0,2000}}[\w/=])")
_INDENT = "    "


def rich_text(block: "SyntaxTreeNode", names: Mapping[str, str]) -> Json | None:
    """A paragraph, list, quote, table or piece of code. None if it shows nothing."""
    elements = [element for element in _Writer(names).elements(block) if element["elements"]]
    return {"type": "rich_text", "elements": elements} if elements else None


class _Writer:
    def __init__(self, names: Mapping[str, str]) -> None:
        self._names = names

    def elements(self, node: "SyntaxTreeNode", depth: int = 0) -> list[Json]:
        """The lines and boxes that show a block. `depth` counts the lists around it."""
        match node.type:
            case "fence" | "code_block":
                return [{"type": "rich_text_preformatted", "elements": _text(node.content.removesuffix("\n"))}]
            case "paragraph":
                return [_line(self._spans(node))]
            case "heading":
                return [_line(self._spans(node, "bold"))]
            case "tr":
                return [_line(self._row(node))]
            case "bullet_list" | "ordered_list":
                return list(self._list(node, depth))
            case "blockquote":
                return [_quoted(element) for element in self._inner_elements(node, depth)]
            case _:
                return self._inner_elements(node, depth)

    def _inner_elements(self, node: "SyntaxTreeNode", depth: int) -> list[Json]:
        return [element for child in node.children for element in self.elements(child, depth)]

    def _list(self, node: "SyntaxTreeNode", depth: int) -> Iterator[Json]:
        for number, item in enumerate(node.children, start=int(node.attrs.get("start", 1))):
            marker = _text(_INDENT * depth + (f"{number}. " if node.type == "ordered_list" else "• "))
            elements = self._inner_elements(item, depth + 1)
            if item.children and item.children[0].type in ("paragraph", "heading"):
                marker += elements.pop(0)["elements"]
            yield _line(marker)
            yield from elements

    def _row(self, row: "SyntaxTreeNode") -> list[Json]:
        spans: list[Json] = []
        for index, cell in enumerate(row.children):
            if index:
                spans += _text(" | ")
            spans += self._spans(cell, "bold") if cell.type == "th" else self._spans(cell)
        return spans

    def _spans(self, node: "SyntaxTreeNode", *styles: str) -> list[Json]:
        match node.type:
            case "text" | "text_special":
                return _linked(with_plain_names(node.content, self._names), *styles)
            case "code_inline":
                return _text(node.content, *styles, "code")
            case "softbreak" | "hardbreak":
                return _text("\n")
            case "strong" | "em" | "s":
                return self._inner_spans(node, *styles, _STYLES[node.type])
            case "link" | "image":
                url = str(node.attrs.get("href") or node.attrs.get("src") or "")
                return _link(url, self._inner_spans(node, *styles))
            case _:
                return self._inner_spans(node, *styles)

    def _inner_spans(self, node: "SyntaxTreeNode", *styles: str) -> list[Json]:
        return [span for child in node.children for span in self._spans(child, *styles)]


def _line(spans: list[Json]) -> Json:
    return {"type": "rich_text_section", "elements": spans}


def _quoted(element: Json) -> Json:
    return element | {"type": "rich_text_quote"} if element["type"] == "rich_text_section" else element


def _text(text: str, *styles: str) -> list[Json]:
    """One span, or none, because Slack refuses an empty one."""
    style = {"style": dict.fromkeys(styles, True)} if styles else {}
    return [{"type": "text", "text": text, **style}] if text else []


def _linked(text: str, *styles: str) -> list[Json]:
    """Slack links channels and bare addresses by itself in Markdown, but not in rich text."""
    spans = []
    done = 0
    for match in _LINKED.finditer(text):
        spans += _text(text[done : match.start()], *styles)
        if match["url"]:
            spans.append({"type": "link", "url": match["url"], "text": match["url"]})
        else:
            spans.append({"type": "channel", "channel_id": match["channel"]})
        done = match.end()
    return spans + _text(text[done:], *styles)


def _link(url: str, label: list[Json]) -> list[Json]:
    if not _ADDRESS.fullmatch(url):  # Slack would refuse the message for it.
        return label + _text(f" ({url})" if url else "")
    spans = label or _text(url)
    return [span | {"type": "link", "url": url} if "text" in span else span for span in spans]
