"""Reads a tool's `title`, such as "Refund {cents:cents} USD on order {order}"."""

import re
from functools import lru_cache
from itertools import pairwise
from string import Formatter
from typing import NamedTuple


class Placeholder(NamedTuple):
    """The place of an argument's value in a title."""

    argument: str
    as_cents: bool  # 1250 is shown as 12.50


@lru_cache(maxsize=1024)
def parse_title(title: str) -> tuple[str | Placeholder, ...]:
    """The title's words and placeholders, in order. A `ValueError` says what is wrong with it."""
    try:
        fields = list(Formatter().parse(title))
    except ValueError:
        raise ValueError("a brace is not closed or not opened, so write {name}, or {{ and }} for braces") from None
    parts: list[str | Placeholder] = []
    for words, argument, form, conversion in fields:
        if words:
            parts.append(words)
        if argument is None:
            continue
        if not argument or conversion or form not in ("", "cents"):
            raise ValueError("write each placeholder as {name} or {name:cents}")
        parts.append(Placeholder(argument, as_cents=form == "cents"))
    return tuple(parts)


def placeholders(title: str) -> list[Placeholder]:
    return [part for part in parse_title(title) if isinstance(part, Placeholder)]


def cents_arguments(title: str) -> list[str]:
    return [placeholder.argument for placeholder in placeholders(title) if placeholder.as_cents]


def currency_of(title: str, argument: str) -> str:
    """The code that follows the argument's amount in the title, such as "USD", if one does."""
    for part, following in pairwise(parse_title(title)):
        is_amount = part == Placeholder(argument, as_cents=True)
        if is_amount and isinstance(following, str) and (code := re.match(r" ([A-Z]{3})\b", following)):
            return code[1]
    return ""
