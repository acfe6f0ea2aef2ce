"""What a JSON Schema declares about each place in a tool's arguments.

Validation says only whether arguments pass. To refuse a key that nothing lists, or to see that a rule compares a
number with text, one needs the schemas that describe a place, gathered through `$ref`, `anyOf` and their kin.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pipelines.tools.schema_drafts import Schema, referred, upgraded
from pipelines.tools.schema_patterns import matches
from pipelines.tools.values import MISSING, kind_of

Fits = Callable[[Any], bool]  # whether the value at hand is valid under a schema

_FOR_OTHER_KEYS = ("additionalProperties", "unevaluatedProperties")
_ALL_KINDS = frozenset({"null", "boolean", "number", "string", "array", "object"})


@dataclass(frozen=True)
class Declared:
    """The schemas that describe one place in a tool's arguments. With none, anything may stand there."""

    root: Schema  # in draft 2020-12
    schemas: Sequence[Any]
    is_top: bool = False

    @classmethod
    def top(cls, schema: Schema) -> "Declared":
        root = upgraded(schema)
        return cls(root, [root], is_top=True)

    def narrowed(self, fits: Fits) -> "Declared":
        """Only the alternatives that a value fits, already expanded."""
        return _Expanded(self.root, list(self._expand(fits)), self.is_top)

    def parts(self) -> Sequence[Schema]:
        """Its schemas, and all those that they refer to or combine."""
        return list(self._expand(None))

    def certain_parts(self) -> list[Schema]:
        """Those of its parts that apply whatever the value is."""
        parts: list[Schema] = []
        pending = list(self.schemas)
        while pending:
            schema = pending.pop(0)
            if isinstance(schema, dict) and not any(schema is part for part in parts):
                parts.append(schema)
                pending += [*referred(self.root, schema), *_list(schema, "allOf")]
        return parts

    def defaults(self) -> dict[str, Any]:
        """The defaults of an object's keys. One that only an alternative gives is not among them."""
        defaults: dict[str, Any] = {}
        for part in self.certain_parts():
            for name, schema in _table(part, "properties").items():
                for described in Declared(self.root, [schema]).certain_parts():
                    if "default" in described:
                        defaults.setdefault(name, described["default"])
        return defaults

    def required(self) -> list[str]:
        """The keys that an object here must have, whichever alternative it fits."""
        return [name for part in self.certain_parts() for name in _list(part, "required")]

    def names(self) -> list[str]:
        """The keys that are listed for an object here."""
        names: list[str] = []
        for part in self.parts():
            names += _table(part, "properties")
            names += _list(part, "required")
        return list(dict.fromkeys(names))

    def takes(self, key: str) -> bool:
        """Whether the tool reads this key. A schema that lists keys takes no others, unless it says that it does."""
        parts = self.parts()
        if key in self.names() or self.child(key).schemas:
            return True
        if self.is_top:  # an empty list at the top is how a tool says that it has no arguments
            return not any("properties" in part for part in parts)
        return not any(part.get("properties") for part in parts)

    def child(self, key: str | int | None) -> "Declared":
        """The place of an object's key or a list's position. `None` stands for any position."""
        found: list[Any] = []
        for part in self.parts():
            found += _for_key(part, key) if isinstance(key, str) else _for_position(part, key)
        return Declared(self.root, [schema for schema in found if schema is not False])

    def kinds(self) -> frozenset[str]:
        """The types that a value here can have."""
        if not self.schemas:
            return _ALL_KINDS
        return frozenset().union(*(self._kinds(schema, ()) for schema in self.schemas))

    def wants_integer(self) -> bool:
        """Whether a whole number here is meant as an integer and not as a float."""
        types = {name for part in self.parts() for name in types_named(part)}
        choices = [choice for part in self.parts() for choice in choices_of(part)]
        if "number" in types or any(type(choice) is float for choice in choices):
            return False
        return "integer" in types or any(type(choice) is int for choice in choices)

    def _kinds(self, schema: Any, enclosing: tuple[int, ...]) -> frozenset[str]:
        if not isinstance(schema, dict) or id(schema) in enclosing:
            return _ALL_KINDS
        enclosing = (*enclosing, id(schema))
        kinds = _ALL_KINDS
        if named := kinds_named(schema):
            kinds &= named
        if choices := choices_of(schema):
            kinds &= set(map(kind_of, choices))
        for part in (*referred(self.root, schema), *_list(schema, "allOf")):
            kinds &= self._kinds(part, enclosing)
        for keyword in ("anyOf", "oneOf"):
            if branches := _list(schema, keyword):
                kinds &= frozenset().union(*(self._kinds(branch, enclosing) for branch in branches))
        return kinds

    def _expand(self, fits: Fits | None) -> Iterator[Schema]:
        pending = list(self.schemas)
        seen: set[int] = set()
        while pending:
            schema = pending.pop(0)
            if not isinstance(schema, dict) or id(schema) in seen:
                continue
            seen.add(id(schema))
            yield schema
            pending += referred(self.root, schema)
            pending += _list(schema, "allOf")
            pending += _table(schema, "dependentSchemas").values()
            for branch in (*_list(schema, "anyOf"), *_list(schema, "oneOf")):
                if fits is None or fits(branch):
                    pending.append(branch)
            if "if" in schema:
                if fits is None or fits(schema["if"]):
                    pending += [schema["if"], schema.get("then")]
                if fits is None or not fits(schema["if"]):
                    pending.append(schema.get("else"))


class _Expanded(Declared):
    def parts(self) -> Sequence[Schema]:
        return self.schemas


def types_named(schema: Schema) -> list[str]:
    """What the schema's own `type` lists."""
    return [schema["type"]] if isinstance(schema.get("type"), str) else _list(schema, "type")


def kinds_named(schema: Schema) -> set[str]:
    """What the schema's own `type` lists, with `integer` counted as `number`."""
    return {"number" if name == "integer" else name for name in types_named(schema)}


def choices_of(schema: Schema) -> list[Any]:
    """The values that the schema's own `const` or `enum` allows."""
    return [schema["const"]] if "const" in schema else _list(schema, "enum")


def _for_key(schema: Schema, key: str) -> list[Any]:
    found = [part for pattern, part in _table(schema, "patternProperties").items() if _may_match(pattern, key)]
    if (listed := _table(schema, "properties").get(key, MISSING)) is not MISSING:
        found.append(listed)
    return found or [schema[keyword] for keyword in _FOR_OTHER_KEYS if keyword in schema]


def _may_match(pattern: str, key: str) -> bool:
    """Validation has the last word, both on the dialect and on a broken pattern."""
    try:
        return matches(pattern, key, "python") or matches(pattern, key, "javascript")
    except ValueError:
        return True


def _for_position(schema: Schema, position: int | None) -> list[Any]:
    first = _list(schema, "prefixItems")
    others = [schema["items"]] if "items" in schema else []
    if position is None:
        return [*first, *others]
    return [first[position]] if position < len(first) else others


def _list(schema: Schema, keyword: str) -> list[Any]:
    value = schema.get(keyword)
    return value if isinstance(value, list) else []


def _table(schema: Schema, keyword: str) -> Schema:
    value = schema.get(keyword)
    return value if isinstance(value, dict) else {}
