"""Other people's values, shown exactly. They are rich text, because Slack reads no markup in that."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from bot.slack.lengths import chunks, units
from bot.slack.text import visible
from pipelines.tools.base import Json

ROOM = 8_500  # characters a message, leaving room for the head, and for the foot as it grows
ELEMENTS_PER_MESSAGE = 40
MAX_INLINE = 120  # characters of a value that stands on its name's line


class Element(NamedTuple):
    """A line or a box of rich text."""

    json: Json
    size: int  # the room that it takes


def span(text: str, *styles: str) -> Json:
    """Text within a line. A style is "bold", "italic" or "code"."""
    return {"type": "text", "text": text} | ({"style": dict.fromkeys(styles, True)} if styles else {})


def line(*spans: Json, kind: str = "rich_text_section") -> Element:
    return Element({"type": kind, "elements": list(spans)}, sum(units(each["text"]) + 2 for each in spans))


def boxes(text: str) -> list[Element]:
    return [
        Element({"type": "rich_text_preformatted", "elements": [span(part)]}, units(part))
        for part in chunks(text, 8_000)
    ]


def pack(elements: Iterable[Element], per_message: int = ELEMENTS_PER_MESSAGE) -> list[list[Json]]:
    """The body of each message that the elements need."""
    messages: list[list[Json]] = []
    room = 0
    for element in elements:
        if element.size > room or len(messages[-1]) == per_message:
            messages.append([])
            room = ROOM
        messages[-1].append(element.json)
        room -= element.size
    return [[{"type": "rich_text", "elements": message}] for message in messages]


def inline_argument(name: str, value: object) -> list[Json] | None:
    """An argument as its name and its value within a line, if both are short."""
    label = _label(name)
    shown = visible(as_text(value))
    if len(label) > 200 or len(shown) > MAX_INLINE or "\n" in shown:
        return None
    return [span(f"{label}: ", "bold"), span(shown, "code")]


def argument_elements(name: str, value: object) -> list[Element]:
    """The sizes here are generous, and must stay as they are: an open card has to keep its number of pieces."""
    label = _label(name)
    shown = visible(as_text(value))
    if len(label) > 200:
        shown = f"{label}\n{shown}"
        label = "(a long name, then its value)"
    if spans := inline_argument(name, value):
        return [line(*spans)._replace(size=2 * len(label + shown) + 4)]
    return [line(span(f"{label}: ", "bold"))._replace(size=2 * len(label) + 4), *boxes(shown)]


def as_text(value: object) -> str:
    """A string as it is, unless it could then be taken for another value, or would hide its ends."""
    if isinstance(value, str) and value and value == value.strip() and not _reads_as_json(value):
        return value
    if isinstance(value, str) and "\n" in value.strip():
        return f'"""{value}"""'
    return json.dumps(value, ensure_ascii=False)


def _label(name: str) -> str:
    return visible(name).replace("\n", "\\n")


def _reads_as_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return text.startswith('"""')
    return True
