"""Reading a Slack message as plain text for the model.

A message's words may be in its `text`, its `blocks` or its `attachments`, and are often in more than one. Any app can
post any shape, so every field is read through `_string` or `_nodes`, which ignore a value of the wrong type.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from bot.slack.lengths import clip
from bot.slack.payloads import SLACK_ITSELF

MAX_EMAIL_BODY = 5_000  # characters; a longer e-mail also comes whole, as a file
MAX_PREVIEWS = 3
MAX_PREVIEW = 300  # characters

_Node = dict[str, Any]  # a message, an attachment, a block, or an element inside one

# Slack writes mentions, links and dates as <target> or <target|label>.
_TOKEN = re.compile(r"<(?P<target>[^<>|]+)(?:\|(?P<label>[^<>]*))?>")
_USER_MENTION = re.compile(r"<@\w+(?:\|[^<>]*)?>")
_MENTION = re.compile(
    r"""
    <
    (?: (?:@|!subteam\^) (?P<id>\w+)            # a user or a group
      | ! (?P<broadcast>here|channel|everyone) )
    (?: \| [^<>]* )?                            # a label
    >
    """,
    re.VERBOSE,
)
_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*:(?://)?(?P<after_scheme>\S+)")
# Chinese and Japanese keyboards type full-width letters and punctuation.
_STOP = re.compile(
    r"""
    [\s*_~`,:，：、]*                   # formatting, or the punctuation that follows a mention
    (?:stop|cancel|ｓｔｏｐ|ｃａｎｃｅｌ)
    [\s*_~`.,;!?…。｡．，、；！？]*      # formatting, or the punctuation that ends a sentence
    """,
    re.VERBOSE | re.IGNORECASE,
)
_BOLD = re.compile(r"(?<!\w)\*(?=\S)([^*]+)\*(?!\w)")  # *bold*, but not 2*3*4
_BETWEEN_WORDS = re.compile(r"[\W_]+")
_SURROGATE = re.compile("[\ud800-\udfff]")


def mentions(raw_text: str) -> set[str]:
    """The ids of the users and groups mentioned, and "here", "channel" or "everyone"."""
    return {match["id"] or match["broadcast"] for match in _MENTION.finditer(raw_text)}


def is_stop(raw_text: str) -> bool:
    """Whether the whole message, apart from mentions of users, is "stop" or "cancel"."""
    without_mentions = _USER_MENTION.sub(" ", raw_text)
    return _STOP.fullmatch(without_mentions) is not None


def message_text(message: dict[str, Any]) -> str:
    """All that a person would read, once. The first line of a bot's message is its headline, or an e-mail's subject.

    Users stay as `<@U123>`. Channels and groups that come without a name stay as `<#C123>` and `<!subteam^S123>`.
    """
    is_from_bot = message.get("bot_id") or message.get("user") in SLACK_ITSELF
    try:
        text = _bot_message(message) if is_from_bot else _user_message(message)
    except RecursionError:  # The blocks are nested more deeply than anything that Slack draws.
        text = _mrkdwn(message, "text")
    if text.isascii():
        return text
    return _SURROGATE.sub("\ufffd", text)  # JSON can carry half of a surrogate pair, which UTF-8 cannot store.


def message_files(message: dict[str, Any]) -> list[_Node]:
    """Slack's description of each file that comes with the message, or with a message or an e-mail inside it."""
    files: dict[str, _Node] = {}
    with suppress(RecursionError):  # as in `message_text`
        for file in _files(message):
            files.setdefault(_string(file, "id"), file)
    return list(files.values())


def _files(message: _Node) -> Iterator[_Node]:
    for file in _nodes(message, "files"):
        if not _is_email(file) or not _has_whole_body(file):
            yield file
        if _is_email(file):
            yield from _email_attachments(file)
    for block in _nodes(message, "blocks"):
        for image in _nodes(block, "slack_file"):  # An image block names its file by id or by address.
            url = _string(image, "url")
            yield {"id": _string(image, "id") or url, "name": _string(block, "alt_text"), "url_private": url}
    for attachment in _nodes(message, "attachments"):
        if not _is_preview(attachment):
            yield from _files(attachment)


def _is_email(file: _Node) -> bool:
    """Slack keeps an e-mail that was sent to it as an HTML file, whose description holds its headers and its text."""
    return "email" in (file.get("filetype"), file.get("mode")) and ("subject" in file or "from" in file)


def _has_whole_body(email: _Node) -> bool:
    return 0 < len(_string(email, "plain_text").strip()) <= MAX_EMAIL_BODY and not email.get("has_more")


def _email_attachments(email: _Node) -> Iterator[_Node]:
    """These are described in other words than files are, and may have no id."""
    for number, attachment in enumerate(_nodes(email, "attachments"), start=1):
        yield {
            "id": _string(attachment, "slack_file_id") or f"{_string(email, 'id')}-{number}",
            "name": _string(attachment, "filename"),
            "mimetype": _string(attachment, "mimetype"),
            "size": attachment.get("size"),
            "url_private": _string(attachment, "url"),
        }


def _emails(message: _Node) -> list[str]:
    return [_email(file) for file in _nodes(message, "files") if _is_email(file)]


def _email(file: _Node) -> str:
    subject = " ".join(_string(file, "subject").split()) or "(no subject)"
    headers = [_addresses(file, header) for header in ("From", "To", "Cc")]
    body = (_string(file, "plain_text") or _string(file, "preview_plain_text")).strip()
    rest = "" if _has_whole_body(file) else "[The whole e-mail is in its file.]"
    return _lines(subject, *headers, body[:MAX_EMAIL_BODY].replace("\r\n", "\n"), rest)


def _addresses(email: _Node, header: str) -> str:
    people = []
    for person in _nodes(email, header.lower()):
        name = _string(person, "name")
        address = _string(person, "address")
        people.append(f"{name} <{address}>" if name and address else name or address)
    return clip(f"{header}: {', '.join(people)}", 500) if any(people) else ""


def _user_message(message: _Node) -> str:
    text = _mrkdwn(message, "text")
    blocks = _nodes(message, "blocks")
    if text:
        # Slack sends what a person typed twice: as `text`, and as a rich_text block.
        blocks = [block for block in blocks if block.get("type") != "rich_text"]
    blocks_text = _lines(*map(_block, blocks))
    if blocks_text == text:
        blocks_text = ""
    emails = [f"Forwarded e-mail:\n{_quote(email)}" for email in _emails(message)]
    return _lines(text, blocks_text, *_attachments(message), *emails, *_previews(message))


def _bot_message(message: _Node) -> str:
    """A bot's `text` may be its headline, a copy of its blocks for notifications, or only a call for attention."""
    raw_text = _string(message, "text")
    text = _mrkdwn(message, "text")
    blocks = _nodes(message, "blocks")
    if text:
        words_of_text = _words(raw_text) | _words(text)
        blocks = [block for block in blocks if not _is_rich_text_copy(block, words_of_text)]
    body = _lines(*map(_block, blocks), *_attachments(message))
    if _is_repeated_in(text, body):
        text = ""

    starts_with_header = bool(blocks) and blocks[0].get("type") == "header"
    text_is_only_mentions = not _MENTION.sub("", raw_text).strip()
    body_has_headline = starts_with_header or text_is_only_mentions
    whole = _lines(body, text) if body_has_headline else _lines(text, body)

    headline, newline, rest = whole.lstrip().partition("\n")
    return _lines(*_emails(message), _BOLD.sub(r"\1", headline) + newline + rest, *_previews(message))


def _words(text: str) -> set[str]:
    return {word for word in _BETWEEN_WORDS.split(text) if word}


def _is_rich_text_copy(block: _Node, words_of_text: set[str]) -> bool:
    return block.get("type") == "rich_text" and _words(_block(block)) <= words_of_text


def _is_repeated_in(text: str, body: str) -> bool:
    """Only letters and digits are compared, because the two copies are often formatted differently."""
    letters = _BETWEEN_WORDS.sub("", text)
    return bool(letters) and letters in _BETWEEN_WORDS.sub("", body)


def _attachments(message: _Node) -> list[str]:
    return [_attachment(node) for node in _nodes(message, "attachments") if not _is_preview(node)]


def _is_forward(attachment: _Node) -> bool:
    return bool(attachment.get("is_share") or attachment.get("is_msg_unfurl"))


def _is_preview(attachment: _Node) -> bool:
    is_of_link = attachment.get("from_url") or attachment.get("original_url") or attachment.get("is_app_unfurl")
    return bool(is_of_link) and not _is_forward(attachment)


def _previews(message: _Node) -> list[str]:
    """Whoever made a linked page chose its preview's words, so each is kept to one labelled line."""
    previews = []
    for node in filter(_is_preview, _nodes(message, "attachments")):
        url = _string(node, "original_url") or _string(node, "from_url") or _string(node, "app_unfurl_url")
        if words := clip(_attachment(node | {"title_link": ""}).replace("\n", " · "), MAX_PREVIEW):
            link = clip(url, 200) or "a link"
            previews.append(f"Preview of {link}, in the linked page's words and not the author's:\n> {words}")
    return previews[:MAX_PREVIEWS]


def _attachment(node: _Node) -> str:
    if _is_forward(node):
        return _forwarded_message(node)

    # The title goes first, on a line of its own, because it is an alert's headline.
    opening = [_mrkdwn(node, key) for key in ("title", "title_link", "pretext", "text")]
    opening = list(dict.fromkeys(opening))  # Some apps put the same words in two of these.
    fields = [_attachment_field(field) for field in _nodes(node, "fields")]
    body = _lines(*opening, *fields, *_children(node, "blocks")) or _mrkdwn(node, "fallback")
    return _lines(body, *_children(node, "actions"), _mrkdwn(node, "author_name"), _mrkdwn(node, "footer"))


def _attachment_field(field: _Node) -> str:
    title = _mrkdwn(field, "title")
    value = _mrkdwn(field, "value")
    if title and value:
        return f"{title}: {value}"
    return title or value


def _forwarded_message(node: _Node) -> str:
    url = _string(node, "from_url")
    source = f" ({url})" if url else ""
    text = _user_message({**node, "blocks": _forwarded_blocks(node)})
    files = [f"[file: {_string(file, 'name')}]" for file in _nodes(node, "files") if not _is_email(file)]
    body = _lines(text, *files) or _mrkdwn(node, "fallback")
    return _lines(f"Forwarded from {_forwarded_author(node)}{source}:", _quote(body))


def _forwarded_author(node: _Node) -> str:
    if name := _mrkdwn(node, "author_name"):
        return name
    if user := _string(node, "author_id"):
        return f"<@{user}>"
    return "someone"


def _forwarded_blocks(node: _Node) -> list[_Node]:
    blocks = []
    for entry in _nodes(node, "message_blocks"):
        for original in _nodes(entry, "message"):
            blocks += _nodes(original, "blocks")
    return blocks or _nodes(node, "blocks")


def _block(node: _Node) -> str:
    """A block, or any element inside one."""
    match node.get("type"):
        case "mrkdwn":
            return _mrkdwn(node, "text")
        case "plain_text":
            return _unescape(_string(node, "text"))
        case "text" | "raw_text" | "raw_number" | "markdown":
            return _styled_text(node)
        case "link":
            return _link(_string(node, "url"), _string(node, "text"))
        case "button":
            return _button(node)
        case "user":
            return f"<@{_string(node, 'user_id')}>"
        case "usergroup":
            return f"<!subteam^{_string(node, 'usergroup_id')}>"
        case "broadcast":
            return "@" + _string(node, "range")
        case "channel":
            return f"<#{_string(node, 'channel_id')}>"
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
            return _list(node)
        case "table" | "data_table":
            return _table(node.get("rows"))
        case _:
            return _lines(*_children(node, "title", "text", "fields", "elements", "accessory"))


def _styled_text(node: _Node) -> str:
    """Of all the styles, only code changes what the words mean."""
    text = _string(node, "text") or _string(node, "value")
    style = node.get("style")
    is_code = isinstance(style, dict) and style.get("code")
    return f"`{text}`" if is_code else text


def _button(node: _Node) -> str:
    """A button that links somewhere, such as to a runbook, is content. Any other button is left out."""
    url = _mrkdwn(node, "url")
    if not url:
        return ""
    # The label is a string in an attachment, and a text object in a block.
    label = _string(node, "text") or "".join(_children(node, "text"))
    return _link(url, label)


def _list(node: _Node) -> str:
    items = _children(node, "elements")
    if node.get("style") == "ordered":
        return _lines(*(f"{number}. {item}" for number, item in enumerate(items, start=1)))
    return _lines(*(f"- {item}" for item in items))


def _table(rows: object) -> str:
    """A Markdown table, with the first row as its header."""
    if not isinstance(rows, list):
        return ""
    table = [[_cell(cell) for cell in row] for row in rows if isinstance(row, list)]
    if not table:
        return ""
    header, *body = table
    rule = ["---"] * len(header)
    return _lines(*("| " + " | ".join(row) + " |" for row in [header, rule, *body]))


def _cell(cell: object) -> str:
    if not isinstance(cell, dict):
        return ""
    one_line = " ".join(_block(cell).split())
    return one_line.replace("|", "\\|")


def _mrkdwn(node: _Node, key: str) -> str:
    """A field in Slack's mrkdwn format, as it was typed."""
    # Brackets that someone typed arrive as &lt; and &gt;. They are unescaped last, so they are never read as a token.
    text = _TOKEN.sub(_token_text, _string(node, key))
    return _unescape(text)


def _token_text(token: re.Match[str]) -> str:
    target = token["target"]
    label = token["label"] or ""
    if target.startswith("@"):
        return f"<{target}>"
    if target.startswith("#"):
        return f"#{label}" if label else f"<{target}>"
    if target.startswith("!subteam^"):
        return "@" + label.removeprefix("@") if label else f"<{target}>"
    if target in ("!here", "!channel", "!everyone"):
        return "@" + target[1:]
    if target.startswith("!"):
        return label or token[0]
    return _link(target, label) if _URL.fullmatch(target) else token[0]


def _link(url: str, label: str) -> str:
    # Slack links a host name or an address by itself, even in code. The label is what was typed.
    parts = _URL.fullmatch(url)
    if label == url or (parts and label == parts["after_scheme"]):
        return label
    return f"{label} ({url})" if label else url


def _unescape(text: str) -> str:
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _quote(text: str) -> str:
    return "\n".join("> " + line for line in text.splitlines())


def _lines(*parts: str) -> str:
    """Join the parts that are not blank, each on its own line."""
    return "\n".join(part.strip("\n") for part in parts if part.strip())


def _children(node: _Node, *keys: str) -> list[str]:
    """The text of each element under these keys."""
    return [_block(child) for key in keys for child in _nodes(node, key)]


def _nodes(node: _Node, key: str) -> list[_Node]:
    """The objects under a key, whether it holds a list of them or only one."""
    value = node.get(key)
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, dict)]


def _string(node: _Node, key: str) -> str:
    value = node.get(key)
    return str(value) if isinstance(value, str | int | float) else ""
