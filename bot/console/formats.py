"""How the pages write numbers, times, statuses and stored text."""

import json

from markupsafe import Markup

from bot.slack.text import readable

_MAX_TEXT = 20_000  # characters
_TONES = {
    "good": ("completed", "passed", "ok", "approved", "answered", "happened", "continued"),
    "bad": ("error", "denied", "unknown", "unreadable", "set aside", "failed"),
    "warn": ("exhausted", "impossible", "expired", "waiting", "discarded"),
    "busy": ("running", "edited", "again"),
}


def tone(status: str) -> str:
    """The class that gives a status its colour."""
    return next((name for name, statuses in _TONES.items() if status in statuses), "plain")


def count(number: float) -> str:
    return f"{number:,.0f}"


def dollars(amount: float, places: int = 2) -> str:
    """An amount that would round to nothing gets more places."""
    return f"${amount:,.{4 if 0 < amount < 10**-places else places}f}"


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{max(seconds, 0) * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days} d {hours} h"
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {seconds} s"


def argument(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def shortened(text: str, limit: int = _MAX_TEXT) -> str:
    rest = len(text) - limit
    return f"{text[:limit]}… ({rest:,} more characters)" if rest > 0 else text


def as_shown(value: object) -> object:
    """Every value in a page passes through here, so that no character can hide or reorder the text around it."""
    if isinstance(value, Markup) or not isinstance(value, str):
        return value
    return readable(value.replace("\r\n", "\n").expandtabs(4))
