"""What a JSON Schema declares about each place in a tool's arguments.

Validation says only whether arguments pass. To refuse a key that nothing lists, or to see that a rule compares a
number with text, one needs the schemas that describe a place, gathered through `$ref`, `anyOf` and their kin.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pipelines.tools.values import MISSING, kind_of

Schema = dict[str, Any]
Fits = Callable[[Any], bool]  # whether the value at hand is valid under a schema

_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_FOR_OTHER_KEYS = ("additionalProperties", "unevaluatedProperties")
_ALL_KINDS = frozenset({"null", "boolean", "number", "string", "array", "object"})


@dataclass(frozen=True)
class Declared:
    """The schemas that describe one place in a tool's arguments. With none, anything may stand there."""

    root: Schema
    schemas: Sequence[Any]
    is_top: bool = False

    @classmethod
    def top(cls, root: Schema) -> "Declared":
        return cls(root, [root], is_top=True)

    def narrowed(self, fits: Fits) -> "Declared":
        """Only the alternatives that a value fits, already expanded."""
        return _Expanded(self.root, list(self._expand(fits)), self.is_top)

    def parts(self) -> Sequence[Schema]:
        """Its schemas, and all those that they refer to or combine."""
        return list(self._expand(None))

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
        for part in (*self._referred(schema), *_list(schema, "allOf")):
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
            pending += self._referred(schema)
            pending += _list(schema, "allOf")
            pending += _table(schema, "dependentSchemas").values()
            pending += _table(schema, "dependencies").values()
            for branch in (*_list(schema, "anyOf"), *_list(schema, "oneOf")):
                if fits is None or fits(branch):
                    pending.append(branch)
            if "if" in schema:
                if fits is None or fits(schema["if"]):
                    pending += [schema["if"], schema.get("then")]
                if fits is None or not fits(schema["if"]):
                    pending.append(schema.get("else"))

    def _referred(self, schema: Schema) -> list[Any]:
        """The targets of a schema's references. Only the tool's own schema is searched, and nothing is fetched."""
        from referencing import Registry
        from referencing.exceptions import Unresolvable
        from referencing.jsonschema import DRAFT202012

        targets = []
        for keyword in _REFERENCES:
            if isinstance(reference := schema.get(keyword), str):
                resolver = Registry().resolver_with_root(DRAFT202012.create_resource(self.root))
                try:
                    targets.append(resolver.lookup(reference).contents)
                except Unresolvable:  # validation reports a broken reference, so here it only declares nothing
                    targets.append(True)
        return targets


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
    try:
        return bool(re.search(pattern, key))
    except re.error:  # the pattern may be valid in JavaScript, and validation has the last word on it
        return True


def _for_position(schema: Schema, position: int | None) -> list[Any]:
    if isinstance(schema.get("items"), list):  # drafts before 2020 write a tuple this way
        first, rest = schema["items"], schema.get("additionalItems", MISSING)
    else:
        first, rest = _list(schema, "prefixItems"), schema.get("items", MISSING)
    others = [] if rest is MISSING else [rest]
    if position is None:
        return [*first, *others]
    return [first[position]] if position < len(first) else others


def _list(schema: Schema, keyword: str) -> list[Any]:
    value = schema.get(keyword)
    return value if isinstance(value, list) else []


def _table(schema: Schema, keyword: str) -> Schema:
    value = schema.get(keyword)
    return value if isinstance(value, dict) else {}
