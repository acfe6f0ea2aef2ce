"""From the text in an `Edit` dialog to a call's arguments."""

import json

from pydantic_core import from_json

from bot.thread.cards import Card
from bot.views import modals
from pipelines.log import too_deep
from pipelines.tools.base import InvalidArgumentsError, Json, Tool, ToolError, brief
from pipelines.tools.values import changes, value_at


def edited_arguments(card: Card, texts: dict[str, str], tool: Tool | None = None) -> tuple[Json, dict[str, str]]:
    """The arguments after an edit, and what is wrong, by field. Text is taken exactly as it was saved."""
    arguments = dict(card.arguments)
    errors: dict[str, str] = {}
    fields = modals.editable(card)
    edited: dict[str, str] = {}  # block ids, by argument
    for block_id, (name, before) in fields.items():
        after = texts.get(block_id, before)
        if after == before:
            continue
        edited[name] = block_id
        try:
            arguments[name] = after if isinstance(arguments[name], str) else _loggable(after)
        except ValueError:
            errors[block_id] = 'Write this as JSON, such as 5, true, "text" or ["a", "b"].'
    if errors or not tool or not fields:
        return arguments, errors
    try:
        checked = tool.check(arguments)
    except ToolError as error:
        path = error.path if isinstance(error, InvalidArgumentsError) else ()
        at_fault = [block_id for block_id, (name, _) in fields.items() if path[:1] == (name,)]
        block_id = next(iter(at_fault or edited.values() or fields))
        return arguments, {block_id: str(error)}
    for name, block_id in edited.items():
        # Saving is an approval, so the tool must not turn the text into a value that nobody has seen.
        if _is_altered(arguments[name], checked.get(name)):
            shown = brief(json.dumps(checked.get(name), ensure_ascii=False))
            errors[block_id] = f"The tool would change this to {shown}. If that is what you mean, write it that way."
    return arguments, errors


def _is_altered(saved: object, converted: object) -> bool:
    """A default that is filled in alters nothing, and neither does 5 for 5.0."""
    return any(value_at(saved, path) != value_at(converted, path) for path in changes(saved, converted))


def _loggable(text: str) -> object:
    if too_deep(value := from_json(text)):
        raise ValueError("it is nested too deeply")
    return value
