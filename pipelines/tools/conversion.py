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
from itertools import chain, groupby
from typing import Any

import pydantic
from pydantic import BaseModel, RootModel, ValidationError
from pydantic_core import PydanticSerializationError, from_json, to_json, to_jsonable_python

from pipelines.tools.base import IGNORED_KEY, InvalidArgumentsError, Json, describe, invalid
from pipelines.tools.values import MISSING, Path, changes, value_at, walk

_SECRETS = (pydantic.Secret, pydantic.SecretStr, pydantic.SecretBytes)
_FIELD_LISTS = ("model-fields", "dataclass-args", "typed-dict")
_AUTHORS_DATA = ("default", "metadata", "serialization")  # These keys of a core schema hold no schemas.
_UNSTABLE = (
    "the tool changes this value each time that it validates it, so what runs would differ from what was checked. "
    "Nothing ran. The tool's author must move that conversion from the validator into the function"
)
_HIDDEN_FROM_RULES = (
    "the tool reads this value by an AliasPath and forbids extra keys, so rules could not see it under its own name. "
    "Nothing ran. The tool's author must use a nested model in place of the AliasPath"
)


@dataclasses.dataclass
class _Fields:
    """How the fields of one class are sent, where that differs from their names and values."""

    aliases: dict[str, str] = dataclasses.field(default_factory=dict)
    alias_paths: dict[str, list[Path]] = dataclasses.field(default_factory=dict)  # for those read only by `AliasPath`
    json_text: set[str] = dataclasses.field(default_factory=set)  # those whose type includes `pydantic.Json`
    forbids_extra: bool = False


class Converter:
    """Converts arguments by a model that has one field for each of a function's parameters."""

    def __init__(self, model: type[BaseModel], defaults: Json) -> None:
        """An argument that equals its entry in `defaults` counts as left out, since a default may break its type."""
        self._model = model
        self._defaults = defaults
        self._fields: dict[type, _Fields] = defaultdict(_Fields)  # Every TypedDict is under `dict`.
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
            written: Json = _Writer(self._fields, keep_decimals).write(parsed, arguments, ())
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
        keys = _key_paths(arguments)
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

    def _survey_fields(self, fields: Any, notes: _Fields) -> None:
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


@dataclasses.dataclass(frozen=True)
class _Writer:
    """Writes Python values as the JSON that represents them. `given` is always what was sent for the value at hand."""

    fields: Mapping[type, _Fields]  # It has a default for any class.
    keep_decimals: bool
    in_default: bool = False
    in_json_field: bool = False

    def write(self, value: Any, given: Any, path: Path) -> Any:
        if self.in_json_field and value != given and _is_json_text(given):
            return self._json_text(value, given, path)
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

    def _json_text(self, value: Any, text: str, path: Path) -> str:
        """A `pydantic.Json` value is written as text. The text that was sent is kept if it says exactly the same."""
        sent = from_json(text)
        written = dataclasses.replace(self, keep_decimals=False, in_json_field=False).write(value, sent, path)
        for inner_path in _key_paths(sent):
            if value_at(written, inner_path) is MISSING:
                raise invalid((*path, *inner_path), IGNORED_KEY)
        rewritten = json.dumps(written, ensure_ascii=False)
        return text if _spelled_out(text) == _spelled_out(rewritten) else rewritten

    def _scalar(self, value: Any, given: Any, path: Path) -> Any:
        if isinstance(value, float) and not math.isfinite(value):
            raise invalid(path, "it must be a finite number")
        if isinstance(value, Decimal):
            if self.keep_decimals:
                return value
            was_number = type(given) in (int, float) and Decimal(str(given)) == value
            return given if was_number else str(value)  # Only text keeps every digit.
        if isinstance(value, bytes) and isinstance(given, str):  # Only the parameter's type knows their encoding.
            return given
        try:
            return to_jsonable_python(value)
        except (PydanticSerializationError, UnicodeDecodeError):
            if given is MISSING:
                raise invalid(path, f"a {type(value).__name__} cannot be written as JSON") from None
            return given  # An object of the author's own class is represented by what it was made from.

    def _items(self, items: Iterable[Any], given: Any, path: Path) -> list[Any]:
        return [self.write(item, value_at(given, (at,)), (*path, at)) for at, item in enumerate(items)]

    def _mapping(self, mapping: Mapping[Any, Any], given: Any, path: Path) -> Json:
        written = {}
        for name, value in mapping.items():
            key = self.write(name, MISSING, path)
            if not isinstance(key, str):
                key = str(key) if isinstance(key, Decimal) else json.dumps(key)
            # A TypedDict is a plain dict by now, so only what was sent tells whether this key has an alias.
            alias = self.fields[dict].aliases.get(key)
            writer = self._for_field(dict, key) if key in self.fields[dict].json_text else self
            if isinstance(given, dict) and alias in given and alias not in mapping:
                key = alias
            written[key] = writer.write(value, value_at(given, (key,)), (*path, key))
        return written

    def _model(self, model: BaseModel, given: Any, path: Path) -> Json:
        written: Json = {}
        owner = type(model)
        for name, field in owner.model_fields.items():
            key = self.fields[owner].aliases.get(name, name)
            sent = value_at(given, (key,))
            if name not in model.model_fields_set:
                written |= self._default(key, getattr(model, name))
            elif isinstance(sent, str) and any(isinstance(note, pydantic.EncodedStr) for note in field.metadata):
                written[key] = sent  # The declared type is the encoded text.
            else:
                self._add_field(written, model, name, given, path)
        return written | self._mapping(model.model_extra or {}, given, path)

    def _add_field(self, written: Json, instance: Any, name: str, given: Any, path: Path) -> None:
        """A field with an `AliasPath` is written twice: where pydantic reads it, and under the key that rules know."""
        owner = type(instance)
        key = self.fields[owner].aliases.get(name, name)
        source = self._alias_path_used(owner, name, given) or (key,)
        writer = self._for_field(owner, name)
        written[key] = writer.write(getattr(instance, name), value_at(given, source), (*path, *source))
        if len(source) == 1:
            return
        value = deepcopy(written[key])
        if source[0] == key:
            del written[key]  # The path starts at the field's own key, so that key must hold the path.
        elif self.fields[owner].forbids_extra:
            raise invalid((*path, *source), _HIDDEN_FROM_RULES)
        _put(written, source, value, given)

    def _alias_path_used(self, owner: type, name: str, given: Any) -> Path | None:
        paths = self.fields[owner].alias_paths.get(name, [])
        return next((path for path in paths if value_at(given, path) is not MISSING), None)

    def _for_field(self, owner: type, name: str) -> "_Writer":
        in_json_field = name in self.fields[owner].json_text
        if in_json_field == self.in_json_field:
            return self
        return dataclasses.replace(self, in_json_field=in_json_field)

    def _dataclass(self, instance: Any, given: Any, path: Path) -> Json:
        written: Json = {}
        owner = type(instance)
        for field in dataclasses.fields(instance):
            if not field.init:
                continue
            key = self.fields[owner].aliases.get(field.name, field.name)
            is_left_out = isinstance(given, dict) and key not in given and field.name not in given
            if is_left_out and not self._alias_path_used(owner, field.name, given):
                written |= self._default(key, getattr(instance, field.name))
            else:
                self._add_field(written, instance, field.name, given, path)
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


def _key_paths(value: object) -> list[Path]:
    """The path of every key of every object in the value."""
    return [path for path, _ in walk(value) if path and isinstance(path[-1], str)]


def _spelled_out(text: str) -> str:
    """What JSON text says, whatever its spacing. A key that is repeated stays repeated."""
    return repr(json.loads(text, object_pairs_hook=tuple))


def _differences(one: object, other: object) -> Iterator[Path]:
    yield from changes(one, other)
    yield from changes(other, one)


def _remove(value: Json, path: Path) -> bool:
    """Take a key out of its object, and say whether it was there."""
    parent = value_at(value, path[:-1])
    return bool(path) and isinstance(parent, dict) and parent.pop(path[-1], MISSING) is not MISSING


def _put(written: Any, path: Path, value: Any, given: Any) -> None:
    """Set a value at a path, and make the objects and lists on the way. A list's unread positions hold null."""
    for key in path[:-1]:
        given = given[key]
        if value_at(written, (key,)) in (MISSING, None):
            written[key] = [None] * len(given) if isinstance(given, list) else {}
        written = written[key]
    written[path[-1]] = value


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


def _is_json_text(value: object) -> bool:
    if not isinstance(value, str):
        return False
    try:
        from_json(value)
    except ValueError:
        return False
    return True
