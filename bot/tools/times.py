"""Reads a time as a model may write it."""

import re
from datetime import datetime, timedelta, tzinfo

from bot.config.schema import SECONDS
from pipelines.tools.base import ToolError

_AGO = re.compile(r"(?:last |past |-)?(\d+(?:\.\d+)?)? ?(s|m|h|d|w|sec|second|min|minute|hr|hour|day|week)s?(?: ago)?")
_TIMESTAMP = re.compile(r"\d{9,}(\.\d+)?")
_DATE_AND_TIME = re.compile(r"\d{4}-?\d\d-?\d\d[T ]\d")
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_AND_ZONE = re.compile(r"^[a-z]{3} | [a-z]{3,4}$")  # as in the times that agents are shown


def parse_time(given: str | float, now: datetime, *, end: bool = False) -> datetime:
    """The time in the timezone of `now`. A whole day stands for its start or, with `end`, for its end."""
    words = " ".join(str(given).lower().split())
    try:
        if day := _whole_day(words, now):
            return day + timedelta(days=1) if end else day
        return _instant(words, now)
    except (ValueError, OverflowError, OSError):
        fix = f'write "3h", "2d", "yesterday" or "{now:%Y-%m-%d %H:%M}"'
        raise ToolError(f'"{words[:80]}" is not a time: {fix}.') from None


def iso_timestamp(written: str, zone: tzinfo) -> float:
    """An ISO 8601 date and time, which is in `zone` unless it gives an offset. Raises `ValueError` for anything else.

    A time that daylight saving repeats is its first pass. One that it skips is moved on by the length of the gap.
    """
    written = written.strip().upper()
    if not _DATE_AND_TIME.match(written):
        raise ValueError(f"{written!r} lacks a date or a time of day")
    time = datetime.fromisoformat(written).replace(microsecond=0)
    return (time if time.tzinfo else time.replace(tzinfo=zone)).timestamp()


def _whole_day(words: str, now: datetime) -> datetime | None:
    """The start of the day that the words name, if they name one."""
    days_ago = {"today": 0, "yesterday": 1}
    days_ago |= {name: (now.weekday() - number) % 7 for number, name in enumerate(_WEEKDAYS)}
    days_ago |= {f"last {name}": days or 7 for name, days in days_ago.items()}
    if words in days_ago:
        return now.replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=days_ago[words])
    is_date = len(words) <= len("2026-03-01") and words[:4].isdecimal()
    if is_date and not _AGO.fullmatch(words) and not _TIMESTAMP.fullmatch(words):
        return _written_time(words, now)
    return None


def _instant(words: str, now: datetime) -> datetime:
    if words == "now":
        return now
    if ago := _AGO.fullmatch(words):
        count, unit = ago.groups()
        seconds = float(count or 1) * SECONDS[unit[0]]
        return datetime.fromtimestamp(max(now.timestamp() - seconds, 0), now.tzinfo)
    if _TIMESTAMP.fullmatch(words):
        return datetime.fromtimestamp(float(words), now.tzinfo)
    return _written_time(words, now)


def _written_time(words: str, now: datetime) -> datetime:
    time = datetime.fromisoformat(_DAY_AND_ZONE.sub("", words.replace(" utc", "z")).upper())
    return time.astimezone(now.tzinfo) if time.tzinfo else time.replace(tzinfo=now.tzinfo)
