"""From the text in an `Edit` dialog to a call's arguments."""

from pydantic_core import from_json

from bot.threads.entries import Card
from bot.views import modals
from pipelines.log import too_deep
from pipelines.tools import Json, Tool, ToolError


def edited_arguments(card: Card, texts: dict[str, str], tool: Tool | None = None) -> tuple[Json, dict[str, str]]:
    """The arguments after an edit, and what is wrong, by field."""
    arguments, errors, fields = dict(card.arguments), {}, modals.editable(card)
    for block_id, (name, before) in fields.items():
        after = texts.get(block_id, before)
        if after.strip().splitlines() == before.strip().splitlines():  # Slack tidies even an untouched field
            continue
        try:
            arguments[name] = after if isinstance(arguments[name], str) else _loggable(after)
        except ValueError:
            errors[block_id] = 'Write this as JSON, such as 5, true, "text" or ["a", "b"].'
    if tool and fields and not errors:
        try:
            tool.check(arguments)
        except ToolError as error:
            named = [block_id for block_id, (name, _) in fields.items() if f": {name}" in str(error)]
            errors[next(iter(named or fields))] = str(error)
    return arguments, errors


def _loggable(text: str) -> object:
    if too_deep(value := from_json(text)):
        raise ValueError("it is nested too deeply")
    return value
