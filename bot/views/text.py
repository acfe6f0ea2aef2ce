"""Model text on its way to Slack: made harmless, and cut to fit. Everything here is pure and linear."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

_MAX_BLOCKS = 40
# Slack takes one table a message, of at most 100 rows (the header is one) and 10,000 characters.
_TABLE_ROWS = 99
_TABLE_SIZE = 10_000


def _label_patterns(depth: int) -> tuple[str, str]:
    """What stands between two brackets that surely pair up, and any beginning of that. Depth keeps scans linear."""
    plain = r"[^\[\]`<\\]|\\[\s\S]"  # code spans and autolinks can hide a bracket
    if not depth:
        return f"(?:{plain})*", rf"(?:{plain})*\\?"
    inner, begun = _label_patterns(depth - 1)
    whole = rf"(?:{plain}|\[{inner}\](?!\())*"
    return whole, rf"{whole}(?:\\|\[{begun})?"


_LABEL, _LABEL_BEGUN = _label_patterns(2)
# Each branch matches one character, after which a zero-width space takes the meaning away.
_LIVE = re.compile(
    rf"""<(?=!(?i:here|channel|everyone|group|subteam)|@\w|\#[A-Z])
    | @(?<![A-Za-z0-9]@)(?=(?i:here|channel|everyone)(?!_?[A-Za-z0-9]))
    | !(?=\[)(?!\[{_LABEL}\](?!\())                   # an image, unless it is plainly like vec![1]
    | \](?=:[\s>]*<?(?i:https?\\?:|[a-z]*&))          # a link definition, which could make vec![1] an image
    """,
    re.VERBOSE,
)
# The same branches, where the text ends too early to tell.
_UNDECIDED = re.compile(
    rf"(?:<[!@#][a-z_]{{0,9}}|@[a-z_]{{1,9}}|!\[(?:{_LABEL}\]|{_LABEL_BEGUN})|\]:[\s>]*<?[a-z\\]*)\Z", re.IGNORECASE
)

_FENCE = re.compile(r"(?P<margin>[ \t>]*(?:(?:[-*+]|\d+[.)]) +)?)(?P<mark>`{3,}(?=[^`]*$)|~{3,})(?P<info>.*)")
_HEADING_OR_RULE = re.compile(r"[ \t>]*(?:#{1,6}\s|[-*_=](?: *[-*_=]){2,}\s*$)")
_NESTED = re.compile(r" {4,}(?=```|~~~|[-*+] |\d+[.)] )")
_JOINER = re.compile("[\u200d\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f]")  # also skin tones and flag tags
_FLAG_LETTERS = "".join(map(chr, range(0x1F1E6, 0x1F200)))

_MARKUP = re.compile(r"[*_`~\[<&|\\]|^(?:[ \t]|[-+#>=]|\d+[.)])", re.MULTILINE)
_NOT_EMPHASIS = re.compile(r"[A-Za-z0-9]\*+[A-Za-z0-9]|__\w")  # 2*3*4 and __init__ would lose characters
_CJK_BOLD = re.compile(r"\*\*(?=[^\0-\x7f])|(?<=[^\0-\x7f])\*\*")  # CommonMark leaves these beside punctuation

_SUSPECT = re.compile(r"(?=[^\n -\[\]-~])(\\*)(u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[^\n -~])?")
# Python calls these printable, but they draw nothing: fillers, variation selectors, the empty braille cell.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc\U0001d159\U000e0100-\U000e01ef]"
)


def escape(text: str) -> str:
    """For mrkdwn and a message's top-level text."""
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def defuse(markdown: str) -> str:
    """Markdown that notifies nobody and embeds no image. It only gains zero-width spaces, so call it before `split`."""
    return _LIVE.sub("\\g<0>\u200b", markdown)


def settled_prefix(markdown: str) -> str:
    """Unfinished text, less any ending that `defuse` might treat differently once more has arrived."""
    undecided = _UNDECIDED.search(markdown)
    return markdown[: undecided.start() + 1] if undecided else markdown


@dataclass(slots=True)
class _Block:
    kind: Literal["prose", "heading", "code", "table"]
    lines: list[str] = field(default_factory=list)
    head: str = ""  # a fence's first line, or a table's first two
    tail: str = ""  # a fence's last line

    def weight(self, previous: str, max_blocks: int) -> int:
        if self.kind == "table":
            return max_blocks // 2 + 1
        return 0 if self.kind == previous == "prose" else 1


def weight(markdown: str) -> int:
    """About how many blocks Slack expands this into. A table weighs so much that two never share a message."""
    total, previous = 0, ""
    for block in _blocks(markdown):
        total += block.weight(previous, _MAX_BLOCKS)
        previous = block.kind
    return total


def split(markdown: str, limit: int = 11_000, max_blocks: int = _MAX_BLOCKS) -> list[str]:
    """Parts that each fit one message and read well alone: at most `limit` UTF-16 units, and one table."""
    parts: list[list[str]] = [[]]
    size, load, previous = 0, 0, ""
    for block in _blocks(markdown):
        room = limit - size if load + block.weight(previous, max_blocks) <= max_blocks else 0
        for index, piece in enumerate(_pieces(block, limit, room)):
            length = units(piece)
            if index or length > room:
                parts.append([])
                size, load, previous = 0, 0, ""
            parts[-1].append(piece)
            size, load, previous = size + length, load + block.weight(previous, max_blocks), block.kind
    texts = [text for part in parts if (text := "".join(part).strip("\n")).strip()]
    return texts[:1] + [_outdent(text) for text in texts[1:]]


def _blocks(markdown: str) -> Iterator[_Block]:
    """Scanned by line: a full parse of a long answer would hold up the event loop."""
    lines = (line + "\n" for line in markdown.strip("\n").split("\n"))
    block = _Block("prose")
    for line in lines:
        finished = block
        if fence := _FENCE.match(line):
            block = _fenced(fence, lines)
        elif block.kind == "prose" and block.lines and "|" in block.lines[-1] and _is_table_rule(line):
            block = _Block("table", head=block.lines.pop() + line)
        elif _HEADING_OR_RULE.match(line):
            block = _Block("heading", [line])
        elif line.isspace() and block.kind == "heading":
            block.lines.append(line)
        elif block.kind == "table" and not line.isspace():
            if len(block.lines) == _TABLE_ROWS and len(block.head) < _TABLE_SIZE // 2:
                block = _Block("table", head=block.head)
            block.lines.append(line)
        elif block.kind != "prose" or (block.lines and block.lines[-1].isspace() and not line.isspace()):
            block = _Block("prose", [line])
        else:
            block.lines.append(line)
        if finished is not block and (finished.lines or finished.head):
            yield finished
    yield block


def _is_table_rule(line: str) -> bool:
    return "|" in line and "-" in line and not line.strip("|-:> \t\r\n")


def _fenced(opening: re.Match[str], lines: Iterator[str]) -> _Block:
    block = _Block("code", head=opening.string)
    for line in lines:
        if (
            (closing := _FENCE.match(line))
            and closing["mark"].startswith(opening["mark"])
            and not closing["info"].strip()
            and len(closing["margin"]) < len(opening["margin"]) + 4
            and closing["margin"].split() == _margin(opening).split()
        ):
            block.tail = line
            break
        block.lines.append(line)
    return block


def _margin(fence: re.Match[str]) -> str:
    """What a fence's later lines start with: its quote marks, and spaces in place of a bullet."""
    return re.sub(r"[^>\s]", " ", fence["margin"])


def _pieces(block: _Block, limit: int, room: int) -> list[str]:
    """The block whole if any message can hold it; else pieces that stand alone, the first fitting `room` if it can."""
    body = "".join(block.lines)
    whole = block.head + body + block.tail
    if block.kind == "table":
        limit = min(limit, _TABLE_SIZE)
    if units(whole) <= limit:
        return [whole]
    head, tail = block.head, ""
    if block.kind == "code" and (fence := _FENCE.match(head)):
        tail = _margin(fence) + fence["mark"] + "\n"
    frame = units(head + tail) + 1
    if frame > limit // 2 or not body:  # too large to repeat
        return chunks(whole, limit)
    if room < max(limit // 2, frame + units(block.lines[0])):
        room = limit
    slices = _slices(body, limit - frame, first=min(room, limit) - frame)
    return [head + text.removesuffix("\n") + "\n" + tail for text in slices]


def _outdent(part: str) -> str:
    """Cut off from the list that it was nested in, an indented bullet or fence would read as literal code."""
    if not (indent := _NESTED.match(part)):
        return part
    lines = part.split("\n")
    for index, line in enumerate(lines):
        if line.strip() and not line.startswith(indent[0]):
            break
        lines[index] = line.removeprefix(indent[0])
    return "\n".join(lines)


def chunks(text: str, limit: int) -> list[str]:
    """Literal text in pieces of at most `limit` UTF-16 units, cut at line ends where possible."""
    return list(_slices(text, limit, first=limit))


def _slices(text: str, limit: int, first: int) -> Iterator[str]:
    start, room = 0, first
    while start < len(text):
        window = text[start : start + room]
        while (excess := units(window) - room) > 0:
            window = window[: -((excess + 1) // 2)]
        end = len(window)
        if start + end < len(text):
            end = (
                window.rfind("\n") + 1
                or window.rfind(" ", end // 2) + 1
                or _grapheme_start(text[start : start + end + 1], end)
                or 1
            )
        yield text[start : start + end]
        start, room = start + end, limit


def units(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode("utf-16-le", "surrogatepass")) // 2


def _grapheme_start(text: str, index: int) -> int:
    """The nearest place at or before `index` that is not inside what a reader sees as one character."""
    for at in range(index, max(index - 32, 0), -1):
        char = text[at]
        joined = text[at - 1] == "\u200d" or _JOINER.match(char) or unicodedata.category(char).startswith("M")
        half_flag = char in _FLAG_LETTERS and (at - len(text[:at].rstrip(_FLAG_LETTERS))) % 2
        if not (joined or half_flag):
            return at
    return index


def clip(text: str, limit: int) -> str:
    """One line of at most `limit` characters."""
    line = " ".join(text.split())
    return line if len(line) <= limit else line[: _grapheme_start(line, limit - 1)].rstrip() + "…"


def prose(markdown: str, limit: int = 700) -> str | None:
    """A few short paragraphs or bullets as literal text, not yet escaped. None for whatever needs real Markdown."""
    if len(markdown) > limit:
        return None
    if not _MARKUP.search(markdown):
        return markdown.strip() or None
    if _NOT_EMPHASIS.search("".join(markdown.split("`")[::2])):
        return None
    text, gap = "", ""
    for token in _parser().parse(markdown):
        if token.type == "inline" and (line := _plain(token.children or [])) is not None:
            text, gap = text + gap + line, "\n\n"
        elif token.type == "list_item_open" and token.level == 1:
            gap += "• "
        elif token.type == "list_item_close":
            gap = "\n"
        elif token.type == "bullet_list_close":
            gap = "\n\n"
        elif token.type not in ("paragraph_open", "paragraph_close", "bullet_list_open"):
            return None
    return text.strip() or None if len(text) <= 2 * limit else None  # an address grows when it is percent-encoded


def _plain(tokens: "list[Token]") -> str | None:
    text, url, label_start = "", "", 0
    for token in tokens:
        match token.type:
            case "text":
                text += _CJK_BOLD.sub("", token.content)
            case "code_inline":
                text += token.content
            case "softbreak" | "hardbreak":
                text += "\n"
            case "link_open":
                url, label_start = str(token.attrs["href"]), len(text)
            case "link_close":
                text += "" if token.markup == "autolink" or text[label_start:] == url else f" ({url})"
            case other if not other.startswith(("em_", "strong_")):
                return None
    return text


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("js-default", {"inline_definitions": True})  # CommonMark with tables, without HTML


def visible(text: str) -> str:
    r"""Text in which nothing hides: such characters become \u200b, and backslashes that could pass for that double."""
    return _SUSPECT.sub(_reveal, text)


def _reveal(match: re.Match[str]) -> str:
    backslashes, after = match.groups("")
    if len(after) > 1:
        return backslashes * 2 + after
    if after.isprintable() and not _BLANK.match(after):
        return match[0]
    before = match.string[match.start(2) - 1 : match.start(2)]
    if after == "\ufe0f" and not before.isascii() and unicodedata.category(before)[0] in "SP":
        return match[0]  # it makes the symbol before it an emoji
    code = ord(after)
    return backslashes * 2 + (f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}")
