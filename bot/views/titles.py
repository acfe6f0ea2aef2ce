"""A tool's `title`, filled in with a call's arguments. The values are set as code, apart from the config's words."""

from typing import NamedTuple

from bot.config.titles import Placeholder, parse_title, placeholders
from bot.slack import blocks as b
from bot.slack.lengths import clip
from bot.slack.text import escape, readable, visible
from bot.thread.amounts import as_number, show_amount
from bot.views.values import as_text, span
from pipelines.tools.base import Json

MAX_VALUE = 80  # characters
MAX_VALUES = 320  # characters, together


class _Part(NamedTuple):
    text: str
    is_value: bool


class Title:
    """One call's title, in each of the forms that Slack needs."""

    def __init__(self, template: str, arguments: Json) -> None:
        self.shown_in_full: set[str] = set()  # the arguments whose values can be read exactly from the title
        self._arguments = arguments
        self._room = min(MAX_VALUE, MAX_VALUES // max(len(placeholders(template)), 1))
        self._parts = [self._fill(part) for part in parse_title(template)]

    @property
    def plain(self) -> str:
        return "".join(part.text for part in self._parts)

    @property
    def mrkdwn(self) -> str:
        parts = (b.literal(part.text) if part.is_value else escape(part.text) for part in self._parts)
        return f"*{''.join(parts).strip()}*"

    @property
    def spans(self) -> list[Json]:
        return [span(part.text, "code") if part.is_value else span(part.text) for part in self._parts]

    def _fill(self, part: str | Placeholder) -> _Part:
        if isinstance(part, str):
            return _Part(part.replace("\n", " "), is_value=False)
        if part.argument not in self._arguments:
            return _Part("(not given)", is_value=False)
        value = self._arguments[part.argument]
        number = as_number(value) if part.as_cents else None
        text = _in_a_sentence(value) if number is None else show_amount(number, as_cents=True)
        shown = clip(readable(text), self._room)
        if shown == visible(text):
            self.shown_in_full.add(part.argument)
        return _Part(shown, is_value=True)


def _in_a_sentence(value: object) -> str:
    """Text that looks like a number, such as an order's id, needs no quotes here."""
    is_digits = isinstance(value, str) and value.replace(".", "", 1).isdecimal()
    return str(value) if is_digits else as_text(value)
