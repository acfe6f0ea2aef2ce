"""Between a call's JSON arguments and the Python values that its function takes.

Rules, cards and the audit hold JSON, and the function gets Python values, perhaps days later in another process. The
two are one value because the JSON is written from the converted Python values, and is accepted only if converting it
again gives the same JSON.
"""

from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from itertools import chain, groupby
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from pipelines.tools.base import IGNORED_KEY, InvalidArgumentsError, Json, describe, invalid
from pipelines.tools.json_writer import Fields, Writer, key_paths
from pipelines.tools.values import MISSING, Path, changes, value_at, walk

_FIELD_LISTS = ("model-fields", "dataclass-args", "typed-dict")
_AUTHORS_DATA = ("default", "metadata", "serialization")  # These keys of a core schema hold no schemas.
_UNSTABLE = (
    "the tool changes this value each time that it validates it, so what runs would differ from what was checked. "
    "Nothing ran. The tool's author must move that conversion from the validator into the function"
)


class Converter:
    """Converts arguments by a model that has one field for each of a function's parameters."""

    def __init__(self, model: type[BaseModel], defaults: Json) -> None:
        """An argument that equals its entry in `defaults` counts as left out, since a default may break its type."""
        self._model = model
        self._defaults = defaults
        self._fields: dict[type, Fields] = defaultdict(Fields)  # Every TypedDict is under `dict`.
        self._types: set[str] = set()
        self._survey(model.__pydantic_core_schema__, model)

    def convert(self, arguments: Json) -> Json:
        """The arguments as the function would get them, defaults included. Converting these changes nothing."""
        first = self._round_trip(arguments)
        self._refuse_ignored_keys(arguments, first)
        second = self._settle_defaults(arguments, first)
        changed = list(_differences(first, second))
        if not changed:
            return second
        for path in changed:
            if value_at(arguments, path) is not MISSING:
                raise invalid(path, _UNSTABLE)
        # Pydantic validates a default only once it is written out, so a default may change this one time.
        third = self._settle_defaults(arguments, deepcopy(second))
        for path in _differences(second, third):
            raise invalid(path, _UNSTABLE)
        return second

    def values(self, arguments: Json) -> dict[str, Any]:
        """The Python values, by field, for arguments that came from `convert`."""
        parsed = self._parse(arguments)
        for path in changes(arguments, self._write(parsed, arguments)):
            raise invalid(path, _UNSTABLE)
        if "generator" in self._types:  # Writing has used up the iterators.
            parsed = self._parse(arguments)
        return dict(vars(parsed))

    def with_decimals(self, arguments: Json) -> Json:
        """Arguments that came from `convert`, with a `Decimal` wherever the function would get one."""
        if "decimal" not in self._types:
            return arguments
        return self._write(self._parse(arguments), arguments, keep_decimals=True)

    def _round_trip(self, arguments: Json) -> Json:
        return self._write(self._parse(arguments), arguments)

    def _parse(self, arguments: Json) -> BaseModel:
        try:
            return self._validate(arguments)
        except Exception as error:  # A validator of the function's author may raise anything.
            raise self._refusal(error, arguments) from None

    def _validate(self, arguments: Json) -> BaseModel:
        given = {name: value for name, value in arguments.items() if not self._is_default(name, value)}
        return self._model.model_validate_json(to_json(given))

    def _is_default(self, name: str, value: object) -> bool:
        return name in self._defaults and not list(_differences(value, self._defaults[name]))

    def _write(self, parsed: BaseModel, arguments: Json, *, keep_decimals: bool = False) -> Json:
        try:
            written: Json = Writer(self._fields, keep_decimals).write(parsed, arguments, ())
        except InvalidArgumentsError:
            raise
        except Exception as error:  # An iterator validates its items only as they are read.
            raise self._refusal(error, arguments) from None
        return written

    def _settle_defaults(self, arguments: Json, converted: Json) -> Json:
        """Convert once more. A default that its own type refuses, as in `name: str = None`, is left out of both."""
        left_out: list[Path] = []
        while True:
            try:
                again = self._round_trip(converted)
                break
            except InvalidArgumentsError as error:
                is_default = value_at(arguments, error.path) is MISSING
                if not is_default or not _remove(converted, error.path):
                    raise invalid(error.path, _UNSTABLE) from None
                left_out.append(error.path)
        for path in left_out:
            _remove(again, path)
        return again

    def _refuse_ignored_keys(self, arguments: Json, converted: Json) -> None:
        """A key that conversion lost was either ignored or renamed, as an alias is."""
        keys = key_paths(arguments)
        # A parameter is always read. It is absent from the result only if it holds a default that cannot be shown.
        lost = [path for path in keys if len(path) > 1 and value_at(converted, path) is MISSING]
        # Each depth is tried alone, since a marker replaces all that is beneath it.
        for _, paths in groupby(sorted(lost, key=len), key=len):
            for path in self._unread(arguments, list(paths)):
                raise invalid(path, IGNORED_KEY)

    def _unread(self, arguments: Json, paths: list[Path]) -> list[Path]:
        """Put a marker at each path. A marker that is read either causes an error or shows up in the result."""
        markers = {f"\0marker {number}\0": path for number, path in enumerate(paths)}
        marked = deepcopy(arguments)
        for marker, path in markers.items():
            value_at(marked, path[:-1])[path[-1]] = [marker]
        try:
            written = self._write(self._validate(marked), marked)
        except Exception as error:
            return self._unread_despite(error, arguments, markers)
        texts = {value for _, value in walk(written) if isinstance(value, str)}
        return [path for marker, path in markers.items() if marker not in texts]

    def _unread_despite(self, error: Exception, arguments: Json, markers: dict[str, Path]) -> list[Path]:
        """At least one of the markers was read, and caused the error. Try again without those."""
        if len(markers) == 1:
            return []
        blamed = _markers_blamed(error)
        paths = [path for marker, path in markers.items() if marker not in blamed]
        if len(paths) < len(markers):
            return self._unread(arguments, paths)
        # The error names no marker, so each half is tried alone.
        half = len(paths) // 2
        return self._unread(arguments, paths[:half]) + self._unread(arguments, paths[half:])

    def _survey(self, node: Any, owner: type) -> None:
        """Note the types in pydantic's description of the model, and how each class's fields are sent."""
        if isinstance(node, list | tuple):
            for item in node:
                self._survey(item, owner)
        if not isinstance(node, dict):
            return
        kind = node.get("type")
        if isinstance(kind, str):
            self._types.add(kind)
        if kind in ("model", "dataclass"):
            owner = node["cls"]
        if kind in _FIELD_LISTS:
            self._survey_fields(node["fields"], self._fields[dict if kind == "typed-dict" else owner])
        for child in _inner_schemas(node):
            self._survey(child, owner)
        if kind in ("model", "dataclass"):
            config = node.get("config", {})
            if config.get("validate_by_alias") is False:
                self._fields[owner].aliases.clear()
            if config.get("validate_by_name"):
                self._fields[owner].alias_paths.clear()
            self._fields[owner].forbids_extra = config.get("extra_fields_behavior") == "forbid"

    def _survey_fields(self, fields: Any, notes: Fields) -> None:
        named = fields if isinstance(fields, dict) else {field["name"]: field for field in fields}
        for name, field in named.items():
            paths = _alias_paths(field.get("validation_alias"))
            keys = [str(path[0]) for path in paths if len(path) == 1]
            if keys:
                notes.aliases[name] = keys[0]  # This is the key that the schema offers.
            elif paths:
                notes.alias_paths[name] = paths
            if _takes_json_text(field):
                notes.json_text.add(name)

    def _refusal(self, error: Exception, arguments: Json) -> InvalidArgumentsError:
        if not isinstance(error, ValidationError):
            return invalid((), describe(error))
        first = error.errors()[0]
        location = first["loc"]
        missing = self._missing_part(location) if first["type"].startswith("missing") else ()
        path: Path = ()
        # A location also names the member of a union, which is no part of the value.
        for part in location[: len(location) - len(missing)]:
            if value_at(arguments, (*path, part)) is not MISSING:
                path = (*path, part)
        return invalid((*path, *missing), first["msg"])

    def _missing_part(self, location: Path) -> Path:
        """The end of a missing field's location: its whole `AliasPath` if it has one, and otherwise its key."""
        for fields in self._fields.values():
            for path in chain.from_iterable(fields.alias_paths.values()):
                if location[-len(path) :] == path:
                    return path
        return location[-1:]


def _markers_blamed(error: Exception) -> set[str]:
    """The texts that pydantic refused, whether it met them bare or in the list that holds a marker."""
    inputs = [each["input"] for each in error.errors()] if isinstance(error, ValidationError) else []
    unwrapped = [value[0] if isinstance(value, list) and value else value for value in inputs]
    return {value for value in unwrapped if isinstance(value, str)}


def _differences(one: object, other: object) -> Iterator[Path]:
    yield from changes(one, other)
    yield from changes(other, one)


def _remove(value: Json, path: Path) -> bool:
    """Take a key out of its object, and say whether it was there."""
    parent = value_at(value, path[:-1])
    return bool(path) and isinstance(parent, dict) and parent.pop(path[-1], MISSING) is not MISSING


def _alias_paths(alias: Any) -> list[Path]:
    """The places where a field is looked for. Pydantic keeps an alias as a key, a path or a list of paths."""
    if isinstance(alias, str):
        return [(alias,)]
    if not alias:
        return []
    paths = alias if isinstance(alias[0], list) else [alias]
    return [tuple(path) for path in paths]


def _inner_schemas(node: Json) -> list[Any]:
    is_schema = isinstance(node.get("type"), str)
    return [child for key, child in node.items() if not (is_schema and key in _AUTHORS_DATA)]


def _takes_json_text(node: Any) -> bool:
    """Whether a field's core schema includes `pydantic.Json`. The fields of a nested class are judged separately."""
    if isinstance(node, list | tuple):
        return any(map(_takes_json_text, node))
    if not isinstance(node, dict) or node.get("type") in _FIELD_LISTS:
        return False
    return node.get("type") == "json" or _takes_json_text(_inner_schemas(node))
