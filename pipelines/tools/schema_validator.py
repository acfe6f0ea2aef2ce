"""The validator of a tool's arguments. jsonschema is slow to import, so import this module only when it is needed."""

from collections.abc import Iterator
from fractions import Fraction
from functools import cache, partial
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators
from jsonschema.protocols import Validator
from referencing import Registry

from pipelines.tools.schema_drafts import Schema
from pipelines.tools.schema_patterns import Dialect, matches

_Errors = Iterator[ValidationError]


def validator_of(schema: Schema, dialect: Dialect) -> Validator:
    """A validator for an upgraded schema. Its registry is empty, so a `$ref` in a stranger's is never fetched."""
    return _validator_class(dialect)(schema, registry=Registry())


def fault_of(schema: Schema) -> str | None:
    """Why a schema is not valid in draft 2020-12."""
    error = next(Draft202012Validator(Draft202012Validator.META_SCHEMA).iter_errors(schema), None)
    return f"at {error.json_path}, {error.message}" if error else None


@cache
def _validator_class(dialect: Dialect) -> type[Validator]:
    keywords = {
        "pattern": partial(_pattern, dialect),
        "patternProperties": partial(_pattern_properties, dialect),
        "additionalProperties": partial(_additional_properties, dialect),
        "unevaluatedProperties": partial(_unevaluated_properties, dialect),
        "multipleOf": _multiple_of,
    }
    return validators.extend(Draft202012Validator, keywords)  # type: ignore[no-untyped-call, no-any-return]


def _pattern(dialect: Dialect, validator: Validator, pattern: str, value: Any, schema: Schema) -> _Errors:
    if isinstance(value, str) and not matches(pattern, value, dialect):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(dialect: Dialect, validator: Any, table: Schema, value: Any, schema: Schema) -> _Errors:
    for key in value if isinstance(value, dict) else ():
        for pattern, part in table.items():
            if matches(pattern, key, dialect):
                yield from validator.descend(value[key], part, path=key)


def _additional_properties(dialect: Dialect, validator: Validator, others: Any, value: Any, schema: Schema) -> _Errors:
    listed = _with_matches_listed(schema, value, dialect)
    yield from Draft202012Validator.VALIDATORS["additionalProperties"](validator, others, value, listed)


def _unevaluated_properties(dialect: Dialect, validator: Validator, others: Any, value: Any, schema: Schema) -> _Errors:
    listed = _with_matches_listed(schema, value, dialect)
    yield from Draft202012Validator.VALIDATORS["unevaluatedProperties"](validator, others, value, listed)


def _with_matches_listed(schema: Schema, value: Any, dialect: Dialect) -> Schema:
    """The schema with the keys that match its `patternProperties` named outright. jsonschema would use `re`."""
    if not isinstance(value, dict) or "patternProperties" not in schema:
        return schema
    listed = dict(schema)
    patterns = listed.pop("patternProperties")
    matched = [key for key in value if any(matches(pattern, key, dialect) for pattern in patterns)]
    return listed | {"properties": dict.fromkeys(matched, True) | schema.get("properties", {})}


def _multiple_of(validator: Validator, step: float, value: Any, schema: Schema) -> _Errors:
    """Numbers are compared as they are written. In binary, 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value!r} is not a multiple of {step}")
