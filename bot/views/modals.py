"""The dialogs behind `Edit` and `Deny with reason`."""

import json

from bot.slack import blocks as b
from bot.slack.lengths import clip, units
from bot.thread.entries import Card
from bot.views.cards import heading
from bot.views.controls import DIALOG_FIELD
from pipelines.tools.base import Json

MAX_FIELDS = 90
MAX_EDITABLE = 3_000  # characters that Slack's text field can hold


def editable(card: Card) -> dict[str, tuple[str, str]]:
    """By block id, each argument that fits a field: its name, and its text there."""
    texts = {name: v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for name, v in card.arguments.items()}
    fitting = [(name, text) for name, text in texts.items() if units(text) <= MAX_EDITABLE]
    return {f"argument-{at}": pair for at, pair in enumerate(fitting[:MAX_FIELDS])}


def edit_modal(card: Card, metadata: str) -> Json:
    fields = editable(card)
    blocks = [b.section(heading(card)[0])]
    for block_id, (name, text) in fields.items():
        is_text = isinstance(card.arguments[name], str)
        label = name if is_text else f"{name} (JSON)"
        # Slack saves an empty field only if it is optional, and empty text is a value like any other.
        blocks.append(_input(block_id, clip(label, 200) or "(unnamed)", text, optional=is_text))
    if kept := len(card.arguments) - len(fields):
        blocks.append(b.context(f"{kept} argument(s) are too long to edit here, and stay as they are."))
    blocks.append(b.context("Saving counts as your approval of the call as edited."))
    return _modal("edit", "Edit the call", "Save and approve", blocks, metadata)


def reason_modal(card: Card, metadata: str) -> Json:
    blocks = [b.section(heading(card)[0]), _input("reason", "Why? The agent is told.", "", optional=False)]
    return _modal("reason", "Deny with reason", "Deny", blocks, metadata)


def _input(block_id: str, label: str, text: str, *, optional: bool) -> Json:
    element = {
        "type": "plain_text_input",
        "action_id": DIALOG_FIELD,
        "multiline": not text or len(text) > 60 or "\n" in text,
    }
    element |= {"initial_value": text} if text else {}
    return {"type": "input", "block_id": block_id, "label": b.plain(label), "element": element, "optional": optional}


def _modal(callback: str, title: str, submit: str, blocks: list[Json], metadata: str) -> Json:
    labels = {"title": b.plain(title), "submit": b.plain(submit), "close": b.plain("Cancel")}
    return {"type": "modal", "callback_id": callback, "private_metadata": metadata, "blocks": blocks, **labels}
