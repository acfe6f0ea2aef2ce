"""Whether a value meets a rule's condition, which is a JSON Schema.

JSON Schema lets a keyword pass any value of another type, so that "99999" is under every `maximum`. Here such a keyword
raises `WrongTypeError` instead, at any depth. Numbers are compared as the decimals that they are written as.
"""

import operator
import re
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal, InvalidOperation
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from pipelines.tools.base import Json
from pipelines.tools.declared import kinds_named
from pipelines.tools.values import kind_of

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_BOUNDS: dict[str, Callable[[Decimal, Decimal], bool]] = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
    "multipleOf": lambda number, step: number % step == 0,
}
_KEYWORDS_OF_KIND = {
    "number": [*_BOUNDS],
    "string": ["pattern", "minLength", "maxLength"],
    "array": ["items", "prefixItems", "contains", "minItems", "maxItems", "uniqueItems", "unevaluatedItems"],
    "object": [
        *("properties", "patternProperties", "additionalProperties", "unevaluatedProperties", "propertyNames"),
        *("required", "minProperties", "maxProperties", "dependentRequired", "dependentSchemas"),
    ],
}
KIND_OF_KEYWORD = {keyword: kind for kind, keywords in _KEYWORDS_OF_KIND.items() for keyword in keywords}
_IN_WORDS = {
    "number": "a number",
    "string": "a string",
    "boolean": "a boolean",
    "array": "an array",
    "object": "an object",
    "null": "null",
}
# In a regular expression: an escaped character, a character class, or a `$` that is in neither.
_DOLLAR = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|(\$)", re.DOTALL)

Test = Callable[[], bool]


class WrongTypeError(Exception):
    """A condition met a value of a type that it cannot test."""

    def __init__(self, value: object, wanted: Iterable[str]) -> None:
        self.value = value
        self.wanted = set(wanted)


class LineBreakError(Exception):
    """A text matches a pattern only because Python's `$` passes over a last line break."""

    def __init__(self, value: str) -> None:
        self.value = value


class Condition:
    """One argument's schema in a rule, compiled."""

    def __init__(self, schema: Json) -> None:
        from referencing import Registry

        # With an empty registry, no `$ref` is ever fetched.
        self._validator = _validator_class()(schema, registry=Registry())

    def is_met_by(self, value: object) -> bool:
        # Every error is collected, so that a keyword which fails hides no later one that cannot be applied.
        return not list(self._validator.iter_errors(value))


def in_words(kinds: Iterable[str]) -> str:
    """JSON types as words, such as "a number or a string"."""
    return " or ".join(words for kind, words in _IN_WORDS.items() if kind in kinds)


@cache
def _validator_class() -> Any:
    from jsonschema import Draft202012Validator, ValidationError, validators

    def as_keyword(test: Callable[["Validator", Any, Any, Json], bool]) -> Any:
        """Jsonschema expects a keyword's function to return errors, and ours return whether the value passes."""
        return lambda *context: [] if test(*context) else [ValidationError("The condition is not met.")]

    tests: dict[str, Any] = {"const": _const, "enum": _enum, "not": _not, "anyOf": _any_of, "oneOf": _one_of}
    tests |= {keyword: partial(_typed, keyword) for keyword in KIND_OF_KEYWORD}
    checker = Draft202012Validator.TYPE_CHECKER.redefine("integer", lambda _, value: _is_integer(value))
    keywords = {keyword: as_keyword(test) for keyword, test in tests.items()}
    return validators.extend(Draft202012Validator, keywords, type_checker=checker)  # type: ignore[no-untyped-call]


def _typed(keyword: str, validator: "Validator", setting: Any, value: Any, schema: Json) -> bool:
    """Apply a keyword that tests only one type of value."""
    from jsonschema import Draft202012Validator

    wanted = KIND_OF_KEYWORD[keyword]
    if isinstance(value, Decimal) and wanted == "string":
        value = str(value)  # A Decimal parameter is declared as both a number and text.
    if kind_of(value) != wanted:
        if {kind_of(value), wanted} <= kinds_named(schema):  # The rule's `type` allows both.
            return True
        raise WrongTypeError(value, [wanted])
    if keyword in _BOUNDS:
        try:
            return _BOUNDS[keyword](_decimal(value), _decimal(setting))
        except InvalidOperation:  # The value is NaN, or too large to divide.
            raise WrongTypeError(value, [wanted]) from None
    if keyword == "pattern":
        return _matches(setting, value)
    find_errors: Callable[..., Any] = Draft202012Validator.VALIDATORS[keyword]
    return not list(find_errors(validator, setting, value, schema))


def _matches(pattern: str, text: str) -> bool:
    compiled = re.compile(pattern)
    found = bool(compiled.search(text))
    if text.endswith("\n") and not compiled.flags & re.MULTILINE:
        to_the_very_end = _DOLLAR.sub(lambda token: r"\Z" if token[1] else token[0], pattern)
        if found != bool(re.search(to_the_very_end, text)):
            raise LineBreakError(text)
    return found


def _const(validator: "Validator", expected: Any, value: Any, schema: Json) -> bool:
    return _enum(validator, [expected], value, schema)


def _enum(validator: "Validator", choices: list[Any], value: Any, schema: Json) -> bool:
    allowed_kinds = kinds_named(schema)
    kinds_without_choices = allowed_kinds - {kind_of(choice) for choice in choices}
    if len(allowed_kinds) > 1 and kind_of(value) in kinds_without_choices:
        return False  # The rule's `type` allows this value, so it is a plain mismatch and no error.
    return _count_met([partial(_equals, value, choice) for choice in choices], value) > 0


def _equals(value: Any, expected: Any) -> bool:
    if value is None or expected is None:
        return value is expected
    if isinstance(value, Decimal) and isinstance(expected, str) and _reads_as_number(expected):
        expected = Decimal(expected)
    if kind_of(value) != kind_of(expected):
        raise WrongTypeError(value, [kind_of(expected)])
    # Every part is compared, so that a part which differs hides no later one of the wrong type.
    if isinstance(value, list):
        results = [_equals(item, other) for item, other in zip(value, expected, strict=False)]
        return len(value) == len(expected) and all(results)
    if isinstance(value, dict):
        results = [_equals(value[key], expected[key]) for key in value if key in expected]
        return value.keys() == expected.keys() and all(results)
    if kind_of(value) == "number":
        return _decimal(value) == _decimal(expected)
    return bool(value == expected)


def _not(validator: "Validator", schema: Any, value: Any, _: Json) -> bool:
    return not _is_met(validator, schema, value)


def _any_of(validator: "Validator", branches: list[Any], value: Any, _: Json) -> bool:
    return _count_met(_branch_tests(validator, branches, value), value) > 0


def _one_of(validator: "Validator", branches: list[Any], value: Any, _: Json) -> bool:
    return _count_met(_branch_tests(validator, branches, value), value) == 1


def _branch_tests(validator: "Validator", branches: list[Any], value: Any) -> Iterator[Test]:
    """A branch that only names another type is left out, since it says nothing about a value of this type."""
    for branch in branches:
        kinds = kinds_named(branch) if isinstance(branch, dict) else set()
        only_names_another_type = kinds and kind_of(value) not in kinds and branch.keys() == {"type"}
        if not only_names_another_type:
            yield partial(_is_met, validator, branch, value)


def _is_met(validator: "Validator", schema: Any, value: Any) -> bool:
    return not list(validator.evolve(schema=schema).iter_errors(value))


def _count_met(alternatives: Iterable[Test], value: Any) -> int:
    """How many alternatives a value meets. They may be for different types, as in "all" or a number."""
    results: list[bool] = []
    errors: list[WrongTypeError] = []
    for alternative in alternatives:
        try:
            results.append(alternative())
        except WrongTypeError as error:
            errors.append(error)
    if any(results) or not errors:
        return sum(results)
    for each in errors:
        if each.value is not value:  # The alternative is for this type of value, and failed on a part of it.
            raise each
    wanted = {kind for each in errors for kind in each.wanted}
    if not results or _is_quoted(value, wanted):
        raise WrongTypeError(value, wanted)
    return 0


def _is_quoted(value: object, wanted: set[str]) -> bool:
    """Whether this is a wanted number or boolean, but sent as text."""
    if not isinstance(value, str):
        return False
    if "number" in wanted and _reads_as_number(value):
        return True
    return "boolean" in wanted and value.strip().lower() in ("true", "false")


def _reads_as_number(text: str) -> bool:
    try:
        Decimal(text)
    except InvalidOperation:
        return False
    return True


def _is_integer(value: Any) -> bool:
    return kind_of(value) == "number" and _decimal(value) == _decimal(value).to_integral_value()


def _decimal(number: int | float | Decimal) -> Decimal:
    return Decimal(str(number)) if isinstance(number, float) else Decimal(number)
