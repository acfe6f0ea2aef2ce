"""The sizes and shapes of content that Slack refuses."""

from collections.abc import Iterator, Sized

from bot.sandbox.local import Json
from bot.sandbox.workspace import Refusal

# The longest that each field may be, by the type of the object that holds it.
_LONGEST = {
    "section": {"text": 3000, "fields": 10},
    "header": {"text": 150},
    "context": {"elements": 10},
    "actions": {"elements": 25},
    "button": {"text": 75, "value": 2000},
    "overflow": {"options": 5},
    "checkboxes": {"options": 10, "initial_options": 10},
    "plan": {"tasks": 50},
    "plain_text": {"text": 3000},
    "mrkdwn": {"text": 3000},
    "markdown": {"text": 12000},
    "text": {"text": 12000},
    "plain_text_input": {"initial_value": 3000},
    "modal": {"title": 24, "submit": 24, "close": 24},
    "option": {"text": 75, "description": 75, "value": 150},
}
_ANYWHERE = {"action_id": 255, "block_id": 255, "private_metadata": 3000}


def objects(value: object) -> Iterator[Json]:
    """Every object in a piece of Block Kit, outermost first."""
    if isinstance(value, dict):
        yield value
        for child in value.values():
            yield from objects(child)
    elif isinstance(value, list):
        for child in value:
            yield from objects(child)


def check_length(limit: int, value: Sized, error: str, what: str) -> None:
    if len(value) > limit:
        raise Refusal(error, f"{what} has length {len(value)}, and the limit is {limit}")


def check_blocks(holder: Json, max_blocks: int, error: str) -> None:
    """Check the blocks of a message or a view, and give an id to each that has none."""
    blocks = holder.get("blocks", [])
    check_length(max_blocks, blocks, error, "blocks")
    for part in objects(holder):
        kind = part.get("type", "option" if "value" in part else "")
        for field, limit in (_LONGEST.get(kind, {}) | _ANYWHERE).items():
            value = part.get(field)
            value = value["text"] if isinstance(value, dict) else value
            check_length(limit, value or "", error, f"{kind}.{field}")
            if value in ("", []) and field in ("text", "elements", "options", "initial_options", "description"):
                raise Refusal(error, f"{kind}.{field} is empty")
        if kind == "checkboxes":
            _check_options(part, error)
    for number, block in enumerate(blocks):
        block.setdefault("block_id", f"auto{number}")
    _check_unique("block_id", blocks, error)
    for block in blocks:
        _check_unique("action_id", block.get("elements", []), error)


def _check_options(checkboxes: Json, error: str) -> None:
    options = checkboxes.get("options")
    if not options:
        raise Refusal(error, "checkboxes.options is empty")
    _check_unique("value", options, error)
    if any(option not in options for option in checkboxes.get("initial_options", [])):
        raise Refusal(error, "each of initial_options must equal one of options")


def _check_unique(key: str, siblings: list[Json], error: str) -> None:
    ids = [each[key] for each in siblings if key in each]
    if len(ids) != len(set(ids)):
        raise Refusal(error, f"{key} is repeated")


def checked_content(args: Json) -> Json:
    """The fields of a message, from the arguments of a call that posts or updates one."""
    content: Json = {key: args[key] for key in ("text", "blocks", "attachments", "metadata") if key in args}
    if "markdown_text" in args:
        if "text" in args or "blocks" in args:
            raise Refusal("markdown_text_conflict")
        content |= {"text": args["markdown_text"], "blocks": [{"type": "markdown", "text": args["markdown_text"]}]}
    if not any(content.get(key) for key in ("text", "blocks", "attachments")):
        raise Refusal("no_text")
    if "metadata" in content and not {"event_type", "event_payload"} <= set(content["metadata"]):
        raise Refusal("invalid_metadata_format")
    blocks = content.get("blocks", [])
    # Slack would cut longer text short. It is refused here, so that the loss is noticed.
    check_length(40000, content.get("text", ""), "msg_too_long", "text")
    markdown = "".join(block["text"] for block in blocks if block["type"] == "markdown")
    check_length(12000, markdown, "msg_too_long", "markdown")
    check_blocks({"blocks": blocks}, 50, "invalid_blocks")
    words = "".join(part["text"] for part in objects(blocks) if isinstance(part.get("text"), str))
    check_length(13000, words, "msg_blocks_too_long", "the text of all blocks")
    return content
