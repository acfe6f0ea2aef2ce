"""Block Kit, as far as Touchline uses it."""

import html
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from bot.config.schema import EVERYONE, is_group
from bot.slack.lengths import chunks, clip, units
from bot.slack.model_text import ModelText, room_for_names
from bot.slack.splitting import MAX_BLOCKS, split, weight
from bot.slack.text import escape, readable, visible
from pipelines.tools.base import Json

FIELD = 2_900  # of a text object, which holds 3,000
MESSAGE_SIZE = 11_800  # Slack takes 12,000 characters of Markdown, and about 13,000 in all
MESSAGE_BLOCKS = 44
_BODY_SIZE = 11_300  # a little more than `split` gives, so that a few names do not split a part again
_SMALLEST_PART = 200  # characters, which fit a message however they are drawn


@dataclass(frozen=True)
class Piece:
    """Blocks that fit one message, perhaps beside others."""

    blocks: list[Json]
    preview: str  # for the notification; not yet escaped, unless it is `Mrkdwn`
    importance: int = field(default=0, compare=False)  # In a message, the most important gives the notification.

    @property
    def size(self) -> int:
        """The length of its text as it is sent, in which one `&` of mrkdwn takes five characters."""
        return sum(map(units, texts(self.blocks, as_sent=True)))

    @property
    def weight(self) -> int:
        """How many blocks Slack makes of it."""
        return sum(weight(block["text"]) if block["type"] == "markdown" else 1 for block in self.blocks)


def mention(name: str) -> str:
    if name == EVERYONE:
        return "any member"
    return f"<!subteam^{name}>" if is_group(name) else f"<@{name}>"


def mentions(names: Iterable[str]) -> str:
    listed = list(names)
    more = f" and {len(listed) - 20} more" if len(listed) > 20 else ""
    return ", ".join(map(mention, listed[:20])) + more


def when(seconds: float) -> str:
    """A time in the reader's own zone."""
    plain_form = datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M UTC")
    return f"<!date^{int(seconds)}^{{date_short_pretty}} at {{time}}|{plain_form}>"


def literal(text: str, limit: int = 80) -> str:
    """Someone else's words inside our mrkdwn, as code, so that they can neither format nor link."""
    return _code(readable(text), limit)


def brief_call(name: str, arguments: Json) -> str:
    shown = ", ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arguments.items())
    return _code(visible(f"{name}({shown})"), 160)


def _code(text: str, limit: int) -> str:
    return f"`{escape(clip(text, limit)).replace('`', 'ˋ')}`"


def mrkdwn(text: str) -> Json:
    return {"type": "mrkdwn", "text": text, "verbatim": True}


def plain(text: str) -> Json:
    return {"type": "plain_text", "text": text, "emoji": False}


def section(text: str) -> Json:
    return {"type": "section", "text": mrkdwn(text)}


def sections(text: str) -> list[Json]:
    return [section(part) for part in chunks(text, FIELD) if part.strip()]


def context(*elements: str | Json) -> Json:
    return {"type": "context", "elements": [mrkdwn(item) if isinstance(item, str) else item for item in elements]}


def button(label: str, action_id: str, value: str, style: str = "") -> Json:
    element = {"type": "button", "text": plain(label), "action_id": action_id, "value": value}
    return element | {"style": style} if style else element


def framed(head: Sequence[Json], bodies: Sequence[list[Json]], foot: Sequence[Json], preview: str) -> list[Piece]:
    """One piece for each body, with the head on the first and the foot on the last."""
    blocks = [[*body] for body in bodies] or [[]]
    blocks[0][:0] = head
    blocks[-1] += foot
    return [Piece(piece, preview) for piece in blocks]


def prose_bodies(text: str, names: Mapping[str, str] = {}) -> list[list[Json]]:
    """A model's Markdown, leaving room in each message for a head and a foot.

    Where it is cut does not depend on `names`, which may differ from one replica or one redraw to the next.
    """
    return [body for part in split(text) for body in _bodies(part, names)]


def _bodies(part: str, names: Mapping[str, str]) -> Iterator[list[Json]]:
    """A part is split again if drawing it makes it too large."""
    text = ModelText(part)
    unnamed = Piece(text.blocks({}), "")
    room = room_for_names(part)
    fits = unnamed.size + room <= _BODY_SIZE and (not text.needs_rich_text or unnamed.weight <= MAX_BLOCKS)
    if not fits and len(part) > _SMALLEST_PART:
        for smaller in split(part, units(part) * 2 // 3):
            yield from _bodies(smaller, names)
    elif unnamed.blocks:
        yield text.blocks(names) if room else unnamed.blocks


def texts(value: object, *, as_sent: bool = False) -> Iterable[str]:
    """Every piece of text in some blocks, as it is read or else as it is sent."""
    if isinstance(value, dict):
        if isinstance(text := value.get("text"), str):
            yield html.unescape(text) if value.get("type") == "mrkdwn" and not as_sent else text
        for key in ("text", "elements"):
            yield from texts(value.get(key), as_sent=as_sent)
    elif isinstance(value, list):
        for item in value:
            yield from texts(item, as_sent=as_sent)


def simplified(blocks: Sequence[Json]) -> list[Json]:
    """The same blocks, with other people's Markdown and rich text as plain text, for when Slack refuses those."""
    kept: list[Json] = []
    for block in blocks:
        if block["type"] in ("markdown", "rich_text"):
            parts = chunks("\n".join(_lines(block)), FIELD)
            kept += [{"type": "section", "text": plain(part)} for part in parts if part.strip()]
        else:
            kept.append(block)
    return kept


def bare(blocks: Sequence[Json]) -> str:
    """The words alone, for when Slack refuses any blocks."""
    return escape("\n".join(line for block in blocks if block["type"] != "actions" for line in _lines(block)))


def _lines(block: Json) -> Iterable[str]:
    if block["type"] != "rich_text":
        return texts(block)
    return ("".join(map(_span_text, element["elements"])) for element in block["elements"])


def _span_text(span: Json) -> str:
    if span["type"] == "channel":
        return f"#{span['channel_id']}"
    text: str = span.get("text", "")
    return text if span.get("url", text) == text else f"{text} ({span['url']})"
