"""A tool's schema as Claude is told of it.

One schema that Claude refuses fails the whole request. It must be valid in draft 2020-12, be a plain object at the top,
and name its properties with up to 64 letters, digits and `_.-`. The offer may allow more than the real schema does,
because every call is checked against the real one.
"""

import json
import re
from itertools import count
from typing import Any

from pipelines.tools.declared import Declared
from pipelines.tools.schema_drafts import Schema, all_parts, referred, with_parts
from pipelines.tools.schema_patterns import is_portable

_ACCEPTED_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_COMBINING = ("$ref", "allOf", "anyOf", "oneOf")


def aliases_for(root: Schema) -> dict[str, str]:
    """For each property name that Claude would refuse, one that it accepts and that the schema uses nowhere."""
    names = {name for part in all_parts(root) for name in _names_in(part)}
    aliases = {}
    for name in sorted(names):
        if not _ACCEPTED_NAME.fullmatch(name):
            stem = re.sub(r"[^a-zA-Z0-9_.-]", "_", name)[:58] or "_"
            candidates = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
            aliases[name] = next(alias for alias in candidates if alias not in names)
            names.add(aliases[name])
    return aliases


def offered(root: Schema, aliases: dict[str, str]) -> Schema:
    """An upgraded schema, in a form that Claude accepts unless the schema is invalid."""
    return _flattened(_acceptable(root, root, aliases)) | {"type": "object"}


def _names_in(schema: Schema) -> list[str]:
    listed = [schema.get(keyword) for keyword in ("properties", "required")]
    return [name for names in listed if isinstance(names, dict | list) for name in names if isinstance(name, str)]


def _acceptable(schema: Any, root: Schema, aliases: dict[str, str]) -> Any:
    if not isinstance(schema, dict):
        return schema
    schema = with_parts(schema, lambda part: _acceptable(part, root, aliases))
    if "$ref" in schema and not referred(root, schema):
        del schema["$ref"]
    if aliases:
        _rename(schema, aliases)
    # Which regular expressions Claude accepts is not documented, so it is told of a doubtful one in words.
    if "pattern" in schema and not is_portable(schema["pattern"]):
        pattern = schema.pop("pattern")
        schema = _noted(schema, f"It must match the regular expression {pattern}")
    if not all(map(is_portable, schema.get("patternProperties", ()))):
        patterns = schema.pop("patternProperties")
        schema.pop("additionalProperties", None)
        schema.pop("unevaluatedProperties", None)
        schema = _noted(schema, f"It takes keys that match these regular expressions: {_compact(patterns)}")
    return schema


def _rename(schema: Schema, aliases: dict[str, str]) -> None:
    def renamed(names: list[str]) -> list[str]:
        return [aliases.get(name, name) for name in names]

    for name, part in schema.get("properties", {}).items():
        if name in aliases and isinstance(part, dict):
            schema["properties"][name] = _noted(part, f"The tool receives this as {_compact(name)}.")
    if "required" in schema:
        schema["required"] = renamed(schema["required"])
    if "dependentRequired" in schema:
        schema["dependentRequired"] = {name: renamed(names) for name, names in schema["dependentRequired"].items()}
    for keyword in ("properties", "dependentRequired", "dependentSchemas"):
        if keyword in schema:
            schema[keyword] = {aliases.get(name, name): part for name, part in schema[keyword].items()}


def _flattened(root: Schema) -> Schema:
    """One object with the properties of all that the root combines. Its description gives the alternatives."""
    if not root.keys() & _COMBINING:
        return root
    top = Declared(root, [root])
    certain = top.certain_parts()
    flat: Schema = {}
    for part in certain:
        flat |= {keyword: value for keyword, value in part.items() if keyword not in (*flat, *_COMBINING)}

    properties = {}
    for name in top.names():
        if schemas := _schemas_of(name, certain):
            properties[name] = _combined("allOf", schemas)
        else:
            properties[name] = _combined("anyOf", _schemas_of(name, list(top.parts())) or [{}])
    flat["properties"] = properties
    if required := [name for part in certain for name in part.get("required", ())]:
        flat["required"] = list(dict.fromkeys(required))

    for part in certain:
        for keyword, how_many in (("anyOf", "at least"), ("oneOf", "exactly")):
            if keyword in part:
                flat = _noted(flat, f"The arguments must fit {how_many} one of these: {_compact(part[keyword])}")
    return flat


def _schemas_of(name: str, parts: list[Schema]) -> list[Any]:
    """The different schemas that the parts give to a property."""
    schemas = [part["properties"][name] for part in parts if name in part.get("properties", ())]
    return list({_compact(schema): schema for schema in schemas}.values())


def _combined(keyword: str, schemas: list[Any]) -> Any:
    return schemas[0] if len(schemas) == 1 else {keyword: schemas}


def _noted(schema: Schema, note: str) -> Schema:
    return schema | {"description": f"{schema.get('description', '')}\n{note}".lstrip()}


def _compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
