"""A Slack message on its way to the model. Any app can post any shape, so no field's type is taken on trust."""

import re
from typing import Any

_Node = dict[str, Any]

_TOKEN = re.compile(r"<([^<>|]+)(?:\|([^<>]*))?>")
_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*:(?://)?(\S+)")
_MENTION = re.compile(r"<(?:(?:@|!subteam\^)(\w+)|!(here|channel|everyone))(?:\|[^<>]*)?>")
_USER = re.compile(r"<@\w+(?:\|[^<>]*)?>")
_STOP = re.compile(
    r"[\s*_~`,:，：、]*(?:stop|cancel|ｓｔｏｐ|ｃａｎｃｅｌ)[\s*_~`.,;!?…。｡．，、；！？]*", re.IGNORECASE
)
_BOLD = re.compile(r"(?<!\w)\*(?=\S)([^*]+)\*(?!\w)")
_NOT_WORD = re.compile(r"[\W_]+")
_SURROGATE = re.compile("[\ud800-\udfff]")


def mentions(raw_text: str) -> set[str]:
    """The ids of the users and groups mentioned, and "here", "channel" or "everyone"."""
    return {someone or everyone for someone, everyone in _MENTION.findall(raw_text)}


def is_stop(raw_text: str) -> bool:
    """Whether the whole message is "stop" or "cancel"."""
    return _STOP.fullmatch(_USER.sub(" ", raw_text)) is not None


def message_text(message: dict[str, Any]) -> str:
    """All that a person would read, once. Users stay as `<@U123>`; a bot's first line is its headline."""
    try:
        text = _bot_message(message) if message.get("bot_id") else _message(message)
    except RecursionError:  # nested more deeply than anything Slack draws
        text = _mrkdwn(message, "text")
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def _message(message: _Node) -> str:
    text = _mrkdwn(message, "text")
    blocks = [block for block in _nodes(message, "blocks") if not (text and block.get("type") == "rich_text")]
    shown = _lines(*map(_block, blocks))
    return _lines(text, "" if shown == text else shown, *map(_attachment, _nodes(message, "attachments")))


def _bot_message(message: _Node) -> str:
    """A bot's `text` may be its headline, a copy of its blocks for notifications, or only a call for attention."""
    raw, text = _string(message, "text"), _mrkdwn(message, "text")
    words = set(_NOT_WORD.split(f" {raw} {text} "))
    blocks = [
        block
        for block in _nodes(message, "blocks")
        if block.get("type") != "rich_text" or not (text and words.issuperset(_NOT_WORD.split(_block(block))))
    ]
    shown = _lines(*map(_block, blocks), *map(_attachment, _nodes(message, "attachments")))
    if (letters := _NOT_WORD.sub("", text)) and letters in _NOT_WORD.sub("", shown):
        text = ""
    has_header = bool(blocks) and blocks[0].get("type") == "header"
    parts = (shown, text) if has_header or not _MENTION.sub("", raw).strip() else (text, shown)
    headline, newline, rest = _lines(*parts).lstrip().partition("\n")
    return _BOLD.sub(r"\1", headline) + newline + rest


def _attachment(node: _Node) -> str:
    if node.get("is_share") or node.get("is_msg_unfurl"):
        return _forward(node)
    if node.get("from_url") or node.get("original_url") or node.get("is_app_unfurl"):
        return ""  # a link's preview: a web page's words, not the author's
    fields = (
        ": ".join(filter(None, (_mrkdwn(field, "title"), _mrkdwn(field, "value")))) for field in _nodes(node, "fields")
    )
    # The title leads, on a line of its own, because it is an alert's headline.
    heading = (_mrkdwn(node, key) for key in ("title", "title_link", "pretext", "text"))
    body = _lines(*dict.fromkeys(heading), *fields, *map(_block, _nodes(node, "blocks")))
    links = map(_block, _nodes(node, "actions"))
    return _lines(body or _mrkdwn(node, "fallback"), *links, _mrkdwn(node, "author_name"), _mrkdwn(node, "footer"))


def _forward(node: _Node) -> str:
    author = _mrkdwn(node, "author_name") or (f"<@{user}>" if (user := _string(node, "author_id")) else "someone")
    source = f" ({url})" if (url := _string(node, "from_url")) else ""
    originals = [original for entry in _nodes(node, "message_blocks") for original in _nodes(entry, "message")]
    blocks = [block for original in originals for block in _nodes(original, "blocks")] or node.get("blocks")
    files = (f"[file: {_string(file, 'name')}]" for file in _nodes(node, "files"))
    body = _lines(_message({**node, "blocks": blocks}), *files) or _mrkdwn(node, "fallback")
    return _lines(f"Forwarded from {author}{source}:", _quote(body))


def _block(node: _Node) -> str:
    """A block, or any element inside one."""
    match node.get("type"):
        case "mrkdwn":
            return _mrkdwn(node, "text")
        case "plain_text":
            return _decode(_string(node, "text"))
        case "text" | "raw_text" | "raw_number" | "markdown":
            text, style = _string(node, "text") or _string(node, "value"), node.get("style")
            return f"`{text}`" if isinstance(style, dict) and style.get("code") else text
        case "link":
            return _link(_string(node, "url"), _string(node, "text"))
        case "button":  # a link, such as to a runbook, is content; a control is not
            url = _mrkdwn(node, "url")
            return url and _link(url, _string(node, "text") or "".join(_children(node, "text")))
        case "user":
            return f"<@{_string(node, 'user_id')}>"
        case "usergroup" | "broadcast":
            return "@" + (_string(node, "usergroup_id") or _string(node, "range"))
        case "channel":
            return "#" + _string(node, "channel_id")
        case "emoji":
            return f":{_string(node, 'name')}:"
        case "date":
            return _string(node, "fallback") or _string(node, "timestamp")
        case "rich_text_section":
            return "".join(_children(node, "elements"))
        case "rich_text_preformatted":
            return "```\n" + "".join(_children(node, "elements")) + "\n```"
        case "rich_text_quote":
            return _quote("".join(_children(node, "elements")))
        case "rich_text_list":
            ordered, items = node.get("style") == "ordered", enumerate(_children(node, "elements"), 1)
            return _lines(*(f"{number}. {item}" if ordered else f"- {item}" for number, item in items))
        case "table" | "data_table":
            return _table(node.get("rows"))
        case _:
            return _lines(*_children(node, "title", "text", "fields", "elements", "accessory"))


def _table(rows: object) -> str:
    if not isinstance(rows, list):
        return ""
    cells = [[_cell(cell) for cell in row] for row in rows if isinstance(row, list)]
    if cells:
        cells.insert(1, ["---"] * len(cells[0]))
    return _lines(*("| " + " | ".join(row) + " |" for row in cells))


def _cell(cell: object) -> str:
    return " ".join(_block(cell).split()).replace("|", "\\|") if isinstance(cell, dict) else ""


def _mrkdwn(node: _Node, key: str) -> str:
    # Tokens first: brackets that someone typed arrive as entities, and must not be taken for one.
    return _decode(_TOKEN.sub(_resolve, _string(node, key)))


def _resolve(token: re.Match[str]) -> str:
    target, label = token.groups("")
    if target.startswith("@"):
        return f"<{target}>"
    if target.startswith("#"):
        return "#" + (label or target[1:])
    if target.startswith("!subteam^"):
        return "@" + (label.removeprefix("@") or target.removeprefix("!subteam^"))
    if target in ("!here", "!channel", "!everyone"):
        return "@" + target[1:]
    if target.startswith("!"):
        return label or token[0]
    return _link(target, label) if _URL.fullmatch(target) else token[0]


def _link(url: str, label: str) -> str:
    # Slack links a host name or an address by itself, even in code. The label is what was typed.
    if label == url or ((parts := _URL.fullmatch(url)) and parts[1] == label):
        return label
    return f"{label} ({url})" if label else url


def _decode(text: str) -> str:
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _quote(text: str) -> str:
    return "\n".join("> " + line for line in text.splitlines())


def _lines(*parts: str) -> str:
    return "\n".join(part.strip("\n") for part in parts if part.strip())


def _children(node: _Node, *keys: str) -> list[str]:
    return [_block(child) for key in keys for child in _nodes(node, key)]


def _nodes(node: _Node, key: str) -> list[_Node]:
    value = node.get(key)
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict)]


def _string(node: _Node, key: str) -> str:
    value = node.get(key)
    return str(value) if isinstance(value, str | int | float) else ""
