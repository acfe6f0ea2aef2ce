"""Between a call's JSON arguments and the Python values that its function takes.

Rules, cards and the audit hold JSON, and the function gets Python values, perhaps days later in another process. The
two are one value because the JSON is written from the converted Python values, and is accepted only if converting it
again gives the same JSON. The writing does not use pydantic's serializers, since those may hide, rename or alter a
field.
"""

import dataclasses
import inspect
import json
import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from decimal import Decimal
from enum import Enum
from itertools import groupby
from typing import Any

import pydantic
from pydantic import BaseModel, RootModel, ValidationError
from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from pipelines.tools.base import IGNORED_KEY, InvalidArgumentsError, Json, describe, invalid
from pipelines.tools.values import MISSING, Path, changes, value_at, walk

_SECRETS = (pydantic.Secret, pydantic.SecretStr, pydantic.SecretBytes)
_ENCODINGS: Any = (pydantic.Json, pydantic.EncodedStr)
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
        self._aliases: dict[type, dict[str, str]] = defaultdict(dict)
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
        if "generator" in self._types:  # writing has used up the iterators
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
        except Exception as error:  # a validator of the function's author may raise anything
            raise _refusal(error, arguments) from None

    def _validate(self, arguments: Json) -> BaseModel:
        given = {name: value for name, value in arguments.items() if not self._is_default(name, value)}
        return self._model.model_validate_json(to_json(given))

    def _is_default(self, name: str, value: object) -> bool:
        return name in self._defaults and not list(_differences(value, self._defaults[name]))

    def _write(self, parsed: BaseModel, arguments: Json, *, keep_decimals: bool = False) -> Json:
        try:
            written: Json = _Writer(self._aliases, keep_decimals).write(parsed, arguments, ())
        except InvalidArgumentsError:
            raise
        except Exception as error:  # an iterator validates its items only as they are read
            raise _refusal(error, arguments) from None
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
        keys = [path for path, _ in walk(arguments) if path and isinstance(path[-1], str)]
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
        """Note the types in pydantic's description of the model, and the alias of each field, by its class."""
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
        if kind in ("model-fields", "dataclass-args", "typed-dict"):
            fields = node["fields"]
            named = fields if isinstance(fields, dict) else {field["name"]: field for field in fields}
            for name, field in named.items():
                if alias := _plain_alias(field.get("validation_alias")):
                    self._aliases[dict if kind == "typed-dict" else owner][name] = alias
        for key, child in node.items():
            is_the_authors_data = isinstance(kind, str) and key in ("default", "metadata", "serialization")
            if not is_the_authors_data:
                self._survey(child, owner)
        if kind in ("model", "dataclass") and node.get("config", {}).get("validate_by_alias") is False:
            self._aliases.pop(owner, None)


@dataclasses.dataclass(frozen=True)
class _Writer:
    """Writes Python values as the JSON that stands for them. `given` is always what was sent for the value at hand."""

    aliases: Mapping[type, Mapping[str, str]]
    keep_decimals: bool
    in_default: bool = False

    def write(self, value: Any, given: Any, path: Path) -> Any:
        if isinstance(value, Enum):
            return self.write(value.value, given, path)
        if isinstance(value, RootModel):
            return self.write(value.root, given, path)
        if isinstance(value, _SECRETS):
            if self.in_default:
                raise invalid(path, "a secret that the tool's author chose is not shown")
            return self.write(value.get_secret_value(), given, path)
        if isinstance(value, BaseModel):
            return self._model(value, given, path)
        if dataclasses.is_dataclass(value) and not isinstance(value, type) and isinstance(given, dict | type(MISSING)):
            return self._dataclass(value, given, path)
        if isinstance(value, Mapping):
            return self._mapping(value, given, path)
        if isinstance(value, set | frozenset):
            return sorted(self._items(value, MISSING, path), key=_order_in_a_set)
        if isinstance(value, list | tuple | deque | Iterator):
            return self._items(value, given, path)
        return self._scalar(value, given, path)

    def _scalar(self, value: Any, given: Any, path: Path) -> Any:
        if isinstance(value, float) and not math.isfinite(value):
            raise invalid(path, "it must be a finite number")
        if isinstance(value, Decimal):
            if self.keep_decimals:
                return value
            was_number = type(given) in (int, float) and Decimal(str(given)) == value
            return given if was_number else str(value)  # only text keeps every digit
        if isinstance(value, bytes) and isinstance(given, str):  # only the parameter's type knows their encoding
            return given
        try:
            return to_jsonable_python(value)
        except (PydanticSerializationError, UnicodeDecodeError):
            if given is MISSING:
                raise invalid(path, f"a {type(value).__name__} cannot be written as JSON") from None
            return given  # an object of the author's own class is known by what it was made from

    def _items(self, items: Iterable[Any], given: Any, path: Path) -> list[Any]:
        return [self.write(item, value_at(given, (at,)), (*path, at)) for at, item in enumerate(items)]

    def _mapping(self, mapping: Mapping[Any, Any], given: Any, path: Path) -> Json:
        written = {}
        for name, value in mapping.items():
            key = self.write(name, MISSING, path)
            if not isinstance(key, str):
                key = str(key) if isinstance(key, Decimal) else json.dumps(key)
            # A TypedDict is a plain dict by now, so only what was sent tells whether this key has an alias.
            alias = self.aliases.get(dict, {}).get(key)
            if isinstance(given, dict) and alias in given and alias not in mapping:
                key = alias
            written[key] = self.write(value, value_at(given, (key,)), (*path, key))
        return written

    def _model(self, model: BaseModel, given: Any, path: Path) -> Json:
        written: Json = {}
        for name, field in type(model).model_fields.items():
            key = self.aliases.get(type(model), {}).get(name, name)
            sent = value_at(given, (key,))
            if name not in model.model_fields_set:
                written |= self._default(key, getattr(model, name))
            elif isinstance(sent, str) and any(isinstance(note, _ENCODINGS) for note in field.metadata):
                written[key] = sent  # the declared type is the encoded text
            else:
                written[key] = self.write(getattr(model, name), sent, (*path, key))
        return written | self._mapping(model.model_extra or {}, given, path)

    def _dataclass(self, instance: Any, given: Any, path: Path) -> Json:
        written: Json = {}
        for field in dataclasses.fields(instance):
            if not field.init:
                continue
            key = self.aliases.get(type(instance), {}).get(field.name, field.name)
            value = getattr(instance, field.name)
            if isinstance(given, dict) and key not in given and field.name not in given:
                written |= self._default(key, value)
            else:
                written[key] = self.write(value, value_at(given, (key,)), (*path, key))
        # An `InitVar` is passed to the class but not kept, so it is known only by what was sent.
        for name in _init_only_names(type(instance)):
            if isinstance(given, dict) and name in given:
                written[name] = given[name]
        return written

    def _default(self, key: str, value: Any) -> Json:
        """The entry for a default. There is none if the default holds a secret or cannot be written as JSON."""
        try:
            return {key: dataclasses.replace(self, in_default=True).write(value, MISSING, ())}
        except InvalidArgumentsError:
            return {}


def _init_only_names(cls: type) -> list[str]:
    kept = {field.name for field in dataclasses.fields(cls)}
    declared = getattr(cls, "__dataclass_fields__", {})
    return [name for name in inspect.signature(cls).parameters if name in declared and name not in kept]


def _markers_blamed(error: Exception) -> set[str]:
    """The texts that pydantic refused, whether it met them bare or in the list that holds a marker."""
    inputs = [each["input"] for each in error.errors()] if isinstance(error, ValidationError) else []
    unwrapped = [value[0] if isinstance(value, list) and value else value for value in inputs]
    return {value for value in unwrapped if isinstance(value, str)}


def _order_in_a_set(item: Any) -> tuple[Any, str]:
    """A set has no order, but its JSON must be the same in every process."""
    return (item if isinstance(item, int | float) else 0), json.dumps(item, default=str)


def _differences(one: object, other: object) -> Iterator[Path]:
    yield from changes(one, other)
    yield from changes(other, one)


def _remove(value: Json, path: Path) -> bool:
    """Take a key out of its object, and say whether it was there."""
    parent = value_at(value, path[:-1])
    return bool(path) and isinstance(parent, dict) and parent.pop(path[-1], MISSING) is not MISSING


def _plain_alias(alias: Any) -> str | None:
    """The key that the schema offers for a field. Pydantic keeps an alias as a key, a path or a list of paths."""
    if not isinstance(alias, list):
        return alias if isinstance(alias, str) else None
    paths = alias if isinstance(alias[0], list) else [alias]
    return next((path[0] for path in paths if len(path) == 1), None)


def _refusal(error: Exception, arguments: Json) -> InvalidArgumentsError:
    if not isinstance(error, ValidationError):
        return invalid((), describe(error))
    first = error.errors()[0]
    path: Path = ()
    for part in first["loc"]:  # a location also names the member of a union, which is no part of the value
        if value_at(arguments, (*path, part)) is not MISSING:
            path = (*path, part)
    if first["type"].startswith("missing"):
        path = (*path, first["loc"][-1])
    return invalid(path, first["msg"])
