"""Configured text with `${SECRETS}` and `{arguments}`. It is read once, so no value is ever read as a template."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping

from pipelines.tools.base import Json, ToolContext, brief

HOLE = "\0"  # stands for a placeholder in a template's shape
CALL_FIELDS = ("call.id", "call.user", "call.channel", "call.thread", "call.approvers")
VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}", re.ASCII)
# The middle alternative passes over Go's `{{end}}`.
_TOKEN = re.compile(VARIABLE.pattern + r"|\{\{\w+\}\}|\{([A-Za-z_]\w*|call\.\w*)\}", re.ASCII)


class Template:
    """`shape` is the text with its secrets filled in and a `HOLE` for each of `names`. Other braces are literal."""

    def __init__(self, text: str, secrets: Mapping[str, str]) -> None:
        self.names: list[str] = []

        def replace(token: re.Match[str]) -> str:
            variable, name = token.groups()
            if variable:
                return secrets.get(variable, token[0])
            if not name or (name == "end" and "{range " in text):  # kubectl's jsonpath
                return token[0]
            if name.startswith("call.") and name not in CALL_FIELDS:
                known = ", ".join(f"{{{field}}}" for field in CALL_FIELDS)
                raise ValueError(f"{token[0]} is not known. A call has {known}.")
            self.names.append(name)
            return HOLE

        self.shape = _TOKEN.sub(replace, text)
        if self.shape.count(HOLE) != len(self.names):
            raise ValueError(f"{text!r} holds a NUL character.")

    def fill(self, values: Mapping[str, str], encode: Callable[[str], str] = str) -> str:
        first, *rest = self.shape.split(HOLE)
        return first + "".join(encode(values[name]) + text for name, text in zip(self.names, rest, strict=True))


def require_secrets(texts: Iterable[str], secrets: Mapping[str, str]) -> None:
    for text in texts:
        for variable in VARIABLE.findall(text):
            if variable not in secrets:
                raise ValueError(f"${{{variable}}} has no value. Set {variable} in the environment.")


def expand(text: str, secrets: Mapping[str, str]) -> str:
    """Fill in the secrets of a text that takes no arguments."""
    return VARIABLE.sub(lambda token: secrets.get(token[1], token[0]), text)


def schema_of(templates: Iterable[Template], args: Mapping[str, Json]) -> Json:
    """The schema of the placeholders and `args`. Each is a required string unless `args` says otherwise."""
    from jsonschema import Draft202012Validator, SchemaError

    names = [name for template in templates for name in template.names if name not in CALL_FIELDS]
    properties: Json = {name: {"type": "string"} for name in names}
    for name, schema in args.items():
        if name in CALL_FIELDS:
            raise ValueError(f"{{{name}}} is filled in for each call, so it cannot be in args.")
        try:
            Draft202012Validator.check_schema(schema)
        except SchemaError as error:
            raise ValueError(f"args.{name} is not a JSON Schema: {brief(error.message)}") from None
        is_typed = schema.keys() & {"type", "enum", "const", "anyOf", "oneOf", "allOf", "$ref"}
        properties[name] = schema if is_typed else {"type": "string"} | schema
    required = [name for name, schema in properties.items() if "default" not in schema]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def values_of(arguments: Json, context: ToolContext | None = None) -> dict[str, str]:
    """What fills the placeholders. A call that is only being checked has no context yet."""
    values = {name: as_text(value) for name, value in arguments.items()}
    if not context:
        return values | dict.fromkeys(CALL_FIELDS, "id")
    about_call = (context.call_id, context.user, context.channel, context.thread, ",".join(context.approvers))
    return values | dict(zip(CALL_FIELDS, about_call, strict=True))


def clean_environment() -> dict[str, str]:
    """All that a child process inherits."""
    return {name: os.environ[name] for name in ("PATH", "HOME", "LANG") if name in os.environ}
