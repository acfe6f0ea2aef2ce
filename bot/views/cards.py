"""Cards: what a person is asked to decide, shown in full, and what was decided."""

import json

from bot.slack import blocks as b
from bot.slack.blocks import Piece
from bot.slack.lengths import chunks, clip, units
from bot.slack.text import escape, visible
from bot.thread.entries import Card
from bot.thread.inputs import ThreadId
from bot.views.controls import controls
from pipelines.tools.base import Json

ARGUMENT_ROOM = 8_500  # characters a message, leaving room for the head, and for the foot as it grows
ARGUMENTS_PER_MESSAGE = 40
_WARNINGS = {
    "ran": ":warning: The same call has already run in this run.",
    "unsure": ":warning: The same call was started before and may have taken effect. Check that first.",
    "running": ":warning: It may still be running. Its result will settle this card if it comes.",
    "changed": ":warning: The tool or one of its variables has changed since the last card, so this asks again.",
    "restored": ":warning: My records may have lost their last steps, so this call may have run already. Check first.",
}
_CHECK_FIRST = (
    "Check before you run it again. A lost connection or a timeout does not prove that the first attempt has ended."
)
_DECISIONS = {
    "approved": ":white_check_mark: Approved",
    "denied": ":no_entry_sign: Denied",
    "edited": ":pencil2: Replaced by an edit",
    "withdrawn": ":leftwards_arrow_with_hook: Withdrawn by a message",
    "expired": ":hourglass: Expired",
    "answered": ":white_check_mark: Answered",
    "happened": ":white_check_mark: Confirmed as done",
    "again": ":repeat: Run once more, as approved",
    "skipped": ":fast_forward: Skipped",
    "continued": ":arrow_forward: Continued",
    "cancelled": ":octagonal_sign: Cancelled",
    "resolved": ":white_check_mark: Its result arrived after all",
}


def card_pieces(card: Card, thread: ThreadId, origin: str = "") -> list[Piece]:
    """`origin` heads a copy, and says where the card comes from."""
    title, preview = heading(card)
    if card.kind == "question":
        bodies = b.prose_bodies(card.arguments["question"])
    else:
        bodies = [[block] for block in _argument_blocks(card.arguments)]
    foot = [b.context(_decision(card) if card.decision else _terms(card))]
    if len(bodies) > 1:
        foot.insert(0, b.context(f"{title}, which begins {len(bodies) - 1} message(s) above."))
    if card.warning and not card.decision:
        foot.insert(0, b.section(_WARNINGS[card.warning]))
    elif card.kind == "outcome" and not card.decision:
        foot.insert(0, b.context(_CHECK_FIRST))
    if not card.decision:
        foot.append({"type": "actions", "elements": controls(card, thread)})
        title = f":raised_hand: {title}"
    return b.framed([*([b.context(origin)] if origin else []), b.section(title)], bodies, foot, preview)


def heading(card: Card) -> tuple[str, str]:
    """The card's title in mrkdwn, and in plain words for its notification."""
    if card.call is None:
        return f"*Limit reached.* {escape(card.reason)}", f"Limit reached. {card.reason}"
    name = card.call.reply.name
    tool = card.call.name
    who = f"*{escape(name)}*"
    what = b.literal(tool, 200)
    if card.kind == "question":
        return f"{who} has a question", f"{name} has a question"
    if card.kind == "outcome":
        why = escape(clip(card.reason, 200).rstrip("."))
        return f"*Outcome unknown:* did {what} by {who} take effect? ({why})", f"Did {tool} take effect?"
    edited = f", as edited by {b.mention(card.editor)}" if card.editor else ""
    return f"{who} asks to run {what}{edited}", f"{name} asks to run {tool}"


def _terms(card: Card) -> str:
    terms = card.terms
    assert terms
    who = b.mentions(terms.approvers)
    needs = f"Needs {terms.quorum} approvals from {who}" if terms.quorum > 1 else f"Waiting for {who}"
    if card.kind == "outcome" and terms.quorum > 1:
        needs = f"Waiting for {who} · running it again needs {terms.quorum}"
    notes = [needs + (", other than those who asked" if terms.barred else "")]
    if votes := [user for user in card.votes if user not in terms.void]:
        notes.append(f"so far: {b.mentions(votes)}")
    if card.kind == "question":
        notes.append("or mention me with your answer" if card.arguments["choices"] else "mention me with your answer")
    if terms.too_few:
        notes.append(":warning: too few people may approve this, so it can only be denied or expire")
    return " · ".join([*notes, f"expires {b.when(terms.expires)}"])


def _decision(card: Card) -> str:
    assert card.decision
    if card.decision == "resolved" and card.note == "error":
        return ":x: Its result arrived after all: it failed"
    joint = " from " if card.decision in ("edited", "withdrawn") else " by "
    by = joint + b.mentions(card.by) if card.by else ""
    return _DECISIONS[card.decision] + by + (f": {b.literal(card.note, 300)}" if card.note and card.by else "")


def _argument_blocks(arguments: Json) -> list[Json]:
    """Rich text, because Slack shows it literally. Each block fills at most one message."""
    messages: list[list[Json]] = []
    room = 0
    for name, value in arguments.items():
        for element, size in _argument_elements(name, value):
            if size > room or len(messages[-1]) == ARGUMENTS_PER_MESSAGE:
                messages.append([])
                room = ARGUMENT_ROOM
            messages[-1].append(element)
            room -= size
    return [{"type": "rich_text", "elements": elements} for elements in messages]


def _argument_elements(name: str, value: object) -> list[tuple[Json, int]]:
    """The elements that show one argument, each with the room that it takes."""
    label = visible(name).replace("\n", "\\n")
    shown = visible(_as_text(value))
    if len(label) > 200:
        shown = f"{label}\n{shown}"
        label = "(a long name, then its value)"
    bold = {"type": "text", "text": f"{label}: ", "style": {"bold": True}}
    if len(shown) <= 120 and "\n" not in shown:
        line = [bold, {"type": "text", "text": shown, "style": {"code": True}}]
        return [({"type": "rich_text_section", "elements": line}, 2 * len(label + shown) + 4)]
    boxes = [
        ({"type": "rich_text_preformatted", "elements": [{"type": "text", "text": part}]}, units(part))
        for part in chunks(shown, 8_000)
    ]
    return [({"type": "rich_text_section", "elements": [bold]}, 2 * len(label) + 4), *boxes]


def _as_text(value: object) -> str:
    """A string as it is, unless it could then be taken for another value, or would hide its ends."""
    if isinstance(value, str) and value and value == value.strip() and not _reads_as_json(value):
        return value
    if isinstance(value, str) and "\n" in value.strip():
        return f'"""{value}"""'
    return json.dumps(value, ensure_ascii=False)


def _reads_as_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return text.startswith('"""')
    return True
