"""Paths into JSON values, and comparisons that tell `1` from `true`."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

Path = tuple[str | int, ...]

MISSING: Any = object()  # stands where there is no value, since `None` is one


def kind_of(value: object) -> str:
    """The value's type as JSON Schema names it. An integer is a `number`."""
    match value:
        case None:
            return "null"
        case bool():
            return "boolean"
        case int() | float() | Decimal():
            return "number"
        case str():
            return "string"
        case list():
            return "array"
    return "object"


def children(value: object) -> Iterator[tuple[str | int, Any]]:
    """The keys and values of an object, or the positions and items of a list."""
    if isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, list):
        yield from enumerate(value)


def walk(value: object, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The value and everything in it, each with its path, parents first."""
    yield path, value
    for key, child in children(value):
        yield from walk(child, (*path, key))


def value_at(value: Any, path: Path) -> Any:
    """The value that a path leads to, or `MISSING`."""
    for key in path:
        if isinstance(value, dict):
            value = value.get(key, MISSING)
        elif isinstance(value, list) and isinstance(key, int) and key < len(value):
            value = value[key]
        else:
            return MISSING
    return value


def changes(before: object, after: object) -> Iterator[Path]:
    """The paths at which `after` lacks or alters a part of `before`. A key that only `after` has is no change."""
    for path, old in walk(before):
        new = value_at(after, path)
        if type(old) is not type(new):
            yield path
        elif isinstance(old, list):
            if len(old) != len(new):
                yield path
        elif not isinstance(old, dict) and old != new:
            yield path


def dotted(path: Path) -> str:
    return ".".join(map(str, path))
