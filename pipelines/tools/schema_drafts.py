"""A JSON Schema of any draft, rewritten as draft 2020-12 with the same meaning.

Claude takes only that draft, and with one draft the rest of the code has one spelling of each keyword to know. Many
servers use an older spelling without naming their draft, so a keyword is recognised by its shape.

In the result, a reference within the schema is `#`, or names an entry of the root's `$defs`. So any other part can be
moved or renamed without breaking one.
"""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin

Schema = dict[str, Any]

DEFINITION = "#/$defs/"

# The keywords that hold a schema or a list of schemas, and those that hold a table of them.
_HOLD_SCHEMAS = frozenset(
    {"additionalProperties", "unevaluatedProperties", "propertyNames", "contentSchema"}
    | {"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"}
    | {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "extends"}
)
_DEFINITION_TABLES = ("$defs", "definitions")
_HOLD_TABLES = frozenset({"properties", "patternProperties", "dependentSchemas", "dependencies", *_DEFINITION_TABLES})
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_IDENTIFIERS = ("$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary")
_ANNOTATION_TYPES = {
    **dict.fromkeys(("title", "description", "$comment", "format"), str),
    **dict.fromkeys(("deprecated", "readOnly", "writeOnly"), bool),
    "examples": list,
}
_OLD_DRAFT = re.compile(r"json-schema\.org/draft-0\d/")


def upgraded(schema: Schema) -> Schema:
    """The schema in draft 2020-12. What is wrong in every draft stays as it is, for validation to report."""
    return _Upgrade(schema).result()


def with_parts(schema: Schema, change: Callable[[Any], Any]) -> Schema:
    """A copy in which each schema directly beneath this one has passed through `change`."""
    changed = dict(schema)
    for keyword, value in schema.items():
        if keyword in _HOLD_TABLES and isinstance(value, dict):
            changed[keyword] = {name: change(part) for name, part in value.items()}
        elif keyword in _HOLD_SCHEMAS:
            changed[keyword] = [change(part) for part in value] if isinstance(value, list) else change(value)
    return changed


def all_parts(schema: Schema) -> Iterator[Schema]:
    """A schema and all those beneath it."""
    yield schema
    for part in _direct_parts(schema):
        yield from all_parts(part)


def referred(root: Schema, schema: Schema) -> list[Any]:
    """What a part of an upgraded schema refers to, as a list of one. It is empty if the target is not in `root`."""
    reference = schema.get("$ref")
    if reference == "#":
        return [root]
    if isinstance(reference, str) and reference.startswith(DEFINITION):
        name = reference.removeprefix(DEFINITION)
        if name in root.get("$defs", {}):
            return [root["$defs"][name]]
    return []


class _Upgrade:
    """One schema's rewriting. It first notes where each part is, so that references can be followed."""

    def __init__(self, root: Schema) -> None:
        self._root = root
        self._ignores_beside_reference = bool(_OLD_DRAFT.search(str(root.get("$schema"))))
        self._by_uri: dict[str, Schema] = {"": root}
        self._bases: dict[int, str] = {}  # by a part's identity, the URI to which its references are relative
        self._names: dict[int, str] = {}  # by a target's identity, its name in `$defs`
        self._definitions: Schema = {}
        self._index(root, "")

    def result(self) -> Schema:
        schema: Schema = self._rewrite(self._root)
        return schema | {"$defs": self._definitions} if self._definitions else schema

    def _index(self, schema: Schema, base: str) -> None:
        identifier = schema.get("$id", schema.get("id"))
        if isinstance(identifier, str):
            uri = _joined(base, identifier)
            self._by_uri.setdefault(uri.removesuffix("#"), schema)
            base = uri.partition("#")[0]
        for keyword in ("$anchor", "$dynamicAnchor"):
            if keyword in schema:
                self._by_uri.setdefault(f"{base}#{schema[keyword]}", schema)
        self._bases[id(schema)] = base
        for part in _direct_parts(schema):
            self._index(part, base)

    def _rewrite(self, original: Any) -> Any:
        if not isinstance(original, dict):
            return original
        schema = {keyword: value for keyword, value in original.items() if _is_kept(keyword, value)}
        if self._ignores_beside_reference and "$ref" in schema and original is not self._root:
            schema = {key: value for key, value in schema.items() if key in ("$ref", "default", *_ANNOTATION_TYPES)}
        _respell_required(schema)
        schema = with_parts(schema, self._rewrite)
        for respell in (_respell_tuple, _respell_bounds, _respell_dependencies, _respell_draft_3):
            respell(schema)
        for keyword in _REFERENCES:
            if isinstance(schema.get(keyword), str):
                schema["$ref"] = self._reference(schema.pop(keyword), self._bases.get(id(original), ""))
        return schema

    def _reference(self, reference: str, base: str) -> str:
        """Where the target is in the result. A reference that leads outside, or nowhere, is kept."""
        target = self._find(_joined(base, reference))
        if target is None:
            return reference
        if target is self._root:
            return "#"
        if id(target) not in self._names:
            name = re.sub(r"[^a-zA-Z0-9_.-]", "_", reference.rpartition("/")[2]) or "_"
            while name in self._names.values():
                name += "_"
            self._names[id(target)] = name  # before the rewriting, since the target may refer to itself
            self._definitions[name] = self._rewrite(target)
        return DEFINITION + self._names[id(target)]

    def _find(self, uri: str) -> Any:
        document, _, fragment = uri.partition("#")
        if fragment and not fragment.startswith("/"):
            return self._by_uri.get(uri)
        found: Any = self._by_uri.get(document)
        for step in unquote(fragment).split("/")[1:]:
            if isinstance(found, list):
                found = {str(position): item for position, item in enumerate(found)}
            if not isinstance(found, dict):
                return None
            found = found.get(step.replace("~1", "/").replace("~0", "~"))
        return found


def _direct_parts(schema: Schema) -> list[Schema]:
    parts: list[Any] = []
    with_parts(schema, parts.append)
    return [part for part in parts if isinstance(part, dict)]


def _joined(base: str, reference: str) -> str:
    try:
        # `urljoin` would drop a base such as `urn:x`.
        return urldefrag(base).url + reference if reference.startswith("#") else urljoin(base, reference)
    except ValueError:
        return reference


def _is_kept(keyword: str, value: Any) -> bool:
    """Serialisers write null for a keyword that is unset. That, or a malformed annotation, constrains nothing."""
    if keyword in _IDENTIFIERS or keyword in _DEFINITION_TABLES:
        return False
    if isinstance(value, float) and not math.isfinite(value):  # Python's way to say that there is no limit
        return False
    if value is None:
        return keyword in ("const", "default")
    return isinstance(value, _ANNOTATION_TYPES.get(keyword, object))


def _respell_required(schema: Schema) -> None:
    """In draft 3, a property itself says `required: true`."""
    if isinstance(schema.get("required"), bool):
        del schema["required"]
    listed = schema.get("required", [])
    properties = schema.get("properties", {})
    if isinstance(listed, list) and isinstance(properties, dict):
        marked = [name for name, part in properties.items() if isinstance(part, dict) and part.get("required") is True]
        if names := listed + marked:
            schema["required"] = [name for at, name in enumerate(names) if name not in names[:at]]


def _respell_tuple(schema: Schema) -> None:
    rest = schema.pop("additionalItems", None)
    if isinstance(schema.get("items"), list):
        if first := schema.pop("items"):
            schema["prefixItems"] = first
        if rest is not None:
            schema["items"] = rest


def _respell_bounds(schema: Schema) -> None:
    """Up to draft 4, `exclusiveMinimum` is a flag on `minimum`."""
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool):
            is_exclusive = schema.pop(exclusive)
            if is_exclusive and bound in schema:
                schema[exclusive] = schema.pop(bound)


def _respell_dependencies(schema: Schema) -> None:
    if isinstance(schema.get("dependencies"), dict):
        for name, needed in schema.pop("dependencies").items():
            needed = [needed] if isinstance(needed, str) else needed
            keyword = "dependentRequired" if isinstance(needed, list) else "dependentSchemas"
            schema[keyword] = schema.get(keyword, {}) | {name: needed}


def _respell_draft_3(schema: Schema) -> None:
    if schema.get("type") == "any":
        del schema["type"]
    if "divisibleBy" in schema:
        schema["multipleOf"] = schema.pop("divisibleBy")
    if "disallow" in schema:
        schema.setdefault("not", {"type": schema.pop("disallow")})
    if extended := schema.pop("extends", None):
        schema["allOf"] = [*schema.get("allOf", ()), *(extended if isinstance(extended, list) else [extended])]
