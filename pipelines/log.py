"""The stored form of events: records of JSON, each with the format's version."""

from collections.abc import Iterable

from pydantic import ValidationError
from pydantic_core import from_json, to_json

from pipelines.events import Event

FORMAT = 2
READABLE_FORMATS = range(1, FORMAT + 1)  # each format only adds events and fields, so older ones are read as they are
MAX_FILE_BYTES = 25_000_000  # of the files in one event, together
MAX_DEPTH = 50  # of a value in an event: a record that is nested 200 deep cannot be read back


class UnknownFormatError(Exception):
    """The record was written by a newer release."""


def encode(events: Iterable[Event], record_id: str = "") -> bytes:
    """One record. Its id comes first, so that a store can tell records apart without parsing them."""
    pairs = b",".join(map(_name_and_fields, events))
    return b'{"id":%b,"format":%d,"events":[%b]}' % (to_json(record_id), FORMAT, pairs)


def _name_and_fields(event: Event) -> bytes:
    fields = event.__pydantic_serializer__.to_json(event, exclude_defaults=True)
    return b'["%b",%b]' % (event.stored_as.encode(), fields)


def decode(record: bytes) -> list[Event]:
    data = from_json(record)
    if data["format"] not in READABLE_FORMATS:
        raise UnknownFormatError(f"a record has format {data['format']}, and this release reads up to {FORMAT}")
    try:
        return [Event.by_stored_name[name].model_validate(fields) for name, fields in data["events"]]
    except (KeyError, ValidationError) as error:
        raise UnknownFormatError("a record holds an event that this release does not know") from error


def record_id(record: bytes) -> str:
    start = len(b'{"id":"')
    return record[start : record.index(b'"', start)].decode()


def too_deep(value: object, depth: int = 0) -> bool:
    """Whether a value is nested too deeply to be stored."""
    if depth > MAX_DEPTH:
        return True
    if isinstance(value, dict):
        value = list(value.values())
    return isinstance(value, list) and any(too_deep(item, depth + 1) for item in value)
