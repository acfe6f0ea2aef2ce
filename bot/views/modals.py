"""The dialogs behind a card's controls."""

import json

from bot.slack import blocks as b
from bot.slack.lengths import chunks, clip, units
from bot.thread.cards import Batch, Card, CardPost
from bot.views.batches import batch_heading, row_summary
from bot.views.cards import heading
from bot.views.controls import DIALOG_FIELD
from pipelines.tools.base import Json

MAX_FIELDS = 90
MAX_EDITABLE = 3_000  # characters that Slack's text field can hold
OPTIONS_PER_GROUP = 10  # Slack's limits for checkboxes
MAX_OPTION_TEXT = 75


def modal_for(post: CardPost, verb: str, metadata: str) -> Json | None:
    """The dialog behind one of a post's controls, if it has that control."""
    match post, verb:
        case Batch() as batch, "choose":
            return choose_modal(batch, metadata)
        case Card() as card, "edit":
            return edit_modal(card, metadata)
        case Card() as card, "reason":
            return reason_modal(card, metadata)
        case Card() as card, "type":
            return answer_modal(card, metadata)
    return None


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
    unless = ", unless that changes the preview" if card.preview else ""
    note = f"Saving counts as your approval of the call as edited{unless}."
    if card.terms and card.terms.over:
        note = "The edited call needs its own approval again, and yours if it still exceeds the cap."
    blocks.append(b.context(note))
    return _modal("edit", "Edit the call", "Save and approve", blocks, metadata)


def reason_modal(card: Card, metadata: str) -> Json:
    blocks = [b.section(heading(card)[0]), _input("reason", "Why? The agent is told.", "", optional=False)]
    return _modal("reason", "Deny with reason", "Deny", blocks, metadata)


def answer_modal(card: Card, metadata: str) -> Json:
    blocks = [b.section(heading(card)[0]), _input("answer", "Your answer", "", optional=False)]
    return _modal("type", "Answer", "Send", blocks, metadata)


def choose_modal(batch: Batch, metadata: str) -> Json:
    """Every row begins ticked, since people usually leave out only a few."""
    blocks = [b.section(batch_heading(batch)[0]), b.context("Ticked rows are approved, and the rest are denied.")]
    rows = [position for position, card in enumerate(batch.cards) if card.is_open]
    for start in range(0, len(rows), OPTIONS_PER_GROUP):
        group = rows[start : start + OPTIONS_PER_GROUP]
        options = [_option(batch, position) for position in group]
        element = {"type": "checkboxes", "action_id": DIALOG_FIELD, "options": options, "initial_options": options}
        label = b.plain(f"Rows {group[0] + 1} to {group[-1] + 1}")
        blocks.append(
            {"type": "input", "block_id": f"rows-{start}", "label": label, "element": element, "optional": True}
        )
    return _modal("choose", "Choose rows", "Approve ticked", blocks, metadata)


def _option(batch: Batch, position: int) -> Json:
    first, rest = row_summary(batch, batch.cards[position])
    option = {"text": _option_text(f"{position + 1}. {first}"), "value": str(position)}
    return option | {"description": _option_text(rest)} if rest else option


def _option_text(text: str) -> Json:
    """Slack counts most emoji as two characters, so a text that was clipped can still be too long."""
    return b.plain(chunks(clip(text, MAX_OPTION_TEXT), MAX_OPTION_TEXT)[0])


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
