"""Writes a function's Python arguments as the JSON that rules, cards and the audit hold.

It does not use pydantic's serializers, since those may hide, rename or alter a field.
"""

import dataclasses
import inspect
import json
import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from decimal import Decimal
from enum import Enum
from typing import Any

import pydantic
from pydantic import BaseModel, RootModel
from pydantic_core import PydanticSerializationError, from_json, to_jsonable_python

from pipelines.tools.base import IGNORED_KEY, InvalidArgumentsError, Json, invalid
from pipelines.tools.values import MISSING, Path, value_at, walk

_SECRETS = (pydantic.Secret, pydantic.SecretStr, pydantic.SecretBytes)
_HIDDEN_FROM_RULES = (
    "the tool reads this value by an AliasPath and forbids extra keys, so rules could not see it under its own name. "
    "Nothing ran. The tool's author must use a nested model in place of the AliasPath"
)


@dataclasses.dataclass
class Fields:
    """How the fields of one class are sent, where that differs from their names and values."""

    aliases: dict[str, str] = dataclasses.field(default_factory=dict)
    alias_paths: dict[str, list[Path]] = dataclasses.field(default_factory=dict)  # for those read only by `AliasPath`
    json_text: set[str] = dataclasses.field(default_factory=set)  # those whose type includes `pydantic.Json`
    forbids_extra: bool = False


@dataclasses.dataclass(frozen=True)
class Writer:
    """Writes Python values as the JSON that represents them. `given` is always what was sent for the value at hand."""

    fields: Mapping[type, Fields]  # It has a default for any class.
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
        for inner_path in key_paths(sent):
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

    def _for_field(self, owner: type, name: str) -> "Writer":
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


def _order_in_a_set(item: Any) -> tuple[Any, str]:
    """A set has no order, but its JSON must be the same in every process."""
    return (item if isinstance(item, int | float) else 0), json.dumps(item, default=str)


def key_paths(value: object) -> list[Path]:
    """The path of every key of every object in the value."""
    return [path for path, _ in walk(value) if path and isinstance(path[-1], str)]


def _spelled_out(text: str) -> str:
    """What JSON text says, whatever its spacing. A key that is repeated stays repeated."""
    return repr(json.loads(text, object_pairs_hook=tuple))


def _put(written: Any, path: Path, value: Any, given: Any) -> None:
    """Set a value at a path, and make the objects and lists on the way. A list's unread positions hold null."""
    for key in path[:-1]:
        given = given[key]
        if value_at(written, (key,)) in (MISSING, None):
            written[key] = [None] * len(given) if isinstance(given, list) else {}
        written = written[key]
    written[path[-1]] = value


def _is_json_text(value: object) -> bool:
    if not isinstance(value, str):
        return False
    try:
        from_json(value)
    except ValueError:
        return False
    return True
