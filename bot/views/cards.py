"""Cards: what a person is asked to decide, shown in full, and what was decided."""

from collections.abc import Mapping

from bot.slack import blocks as b
from bot.slack.blocks import Piece
from bot.slack.lengths import clip
from bot.slack.notifications import gist
from bot.slack.text import escape
from bot.thread.cards import Card
from bot.thread.inputs import ThreadId
from bot.views import evidence
from bot.views.controls import controls
from bot.views.results import LABELS, card_result
from bot.views.titles import Title
from bot.views.values import argument_elements, line, pack
from pipelines.tools.base import Json

WARNINGS = {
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


def card_pieces(card: Card, thread: ThreadId, origin: str = "", names: Mapping[str, str] = {}) -> list[Piece]:
    """`origin` heads a copy, and says where the card comes from."""
    title, notification = heading(card)
    if card.kind == "question":
        notification = gist(card.arguments["question"], names, lead=notification)
    bodies = _bodies(card, names)
    foot = _open_foot(card, thread, is_copy=bool(origin)) if card.is_open else [b.context(describe_ending(card))]
    if len(bodies) > 1:
        foot.insert(0, b.context(f"{title}, which begins {len(bodies) - 1} message(s) above."))
    head = [b.context(origin)] if origin else []
    if why_again := evidence.reason_for_asking_again(card):
        head.append(b.section(why_again))
    head.append(b.section(f":raised_hand: {title}" if card.is_open else title))
    return b.framed(head, bodies, foot, notification)


def heading(card: Card) -> tuple[str, str]:
    """The card's heading in mrkdwn, and in plain words for its notification."""
    match card.kind:
        case "approval":
            return _approval_heading(card)
        case "outcome":
            return _outcome_heading(card)
        case "question":
            assert card.call
            name = card.call.reply.name
            return f"*{escape(name)}* has a question", f"{name} has a question"
        case "limit":
            return f"*Limit reached.* {escape(card.reason)}", f"Limit reached. {card.reason}"


def _approval_heading(card: Card) -> tuple[str, str]:
    assert card.call
    name = card.call.reply.name
    edited = f", as edited by {b.mention(card.editor)}" if card.editor else ""
    asks = f"asks to run {b.literal(card.call.name, 200)}{edited}"
    if title := _title(card):
        return f"{title.mrkdwn}\n{escape(name)} {asks}", title.plain
    return f"*{escape(name)}* {asks}", f"{name} asks to run {card.call.name}"


def _outcome_heading(card: Card) -> tuple[str, str]:
    assert card.call
    what = f"{b.literal(card.call.name, 200)} by *{escape(card.call.reply.name)}*"
    why = escape(clip(card.reason, 200).rstrip("."))
    question = f"*Outcome unknown:* did {what} take effect? ({why})"
    if title := _title(card):
        return f"{question}\n{title.mrkdwn}", f"Did this take effect? {title.plain}"
    return question, f"Did {card.call.name} take effect?"


def _title(card: Card) -> Title | None:
    return Title(card.terms.title, card.arguments) if card.terms and card.terms.title else None


def _bodies(card: Card, names: Mapping[str, str]) -> list[list[Json]]:
    if card.kind == "question":
        return b.prose_bodies(card.arguments["question"], names)
    elements = [element for name, value in card.arguments.items() for element in argument_elements(name, value)]
    if card.kind == "approval":
        if note := evidence.agent_note(card):
            elements.append(line(*note, kind="rich_text_quote"))
        elements += evidence.preview_elements(card)
    return pack(elements)


def _open_foot(card: Card, thread: ThreadId, *, is_copy: bool) -> list[Json]:
    foot = []
    if card.editor and card.editor not in card.votes:
        foot.append(b.section(":warning: The edit changed the preview, so it does not count as an approval."))
    if card.warning:
        foot.append(b.section(WARNINGS[card.warning]))
    elif card.kind == "outcome":
        foot.append(b.context(_CHECK_FIRST))
    for use in card.caps or ():
        left = evidence.cap_left(use, card.terms.title if card.terms else "")
        if use.passes:
            foot.append(b.section(f":warning: {left}. This would exceed it. {evidence.past_cap(use, card)}"))
        else:
            foot.append(b.context(left))
    terms = describe_terms(card)
    if card.kind == "question" and not is_copy:
        terms += " · or mention me with your answer" if card.arguments["choices"] else " · mention me with your answer"
    return [*foot, b.context(terms), {"type": "actions", "elements": controls(card, thread, is_copy=is_copy)}]


def describe_ending(card: Card) -> str:
    """How a card was decided, and what came of its call."""
    if card.progress:
        return f"{describe_decision(card)} · {card_result(card)}"
    was_refused = card.kind == "approval" and card.decision in ("denied", "withdrawn", "expired", "cancelled")
    if was_refused and not card.starts:
        return f"{describe_decision(card)} · {LABELS['not_run']}"
    return describe_decision(card)


def describe_terms(card: Card) -> str:
    """Who may decide an open card, who has so far, and until when."""
    terms = card.terms
    assert terms
    who = b.mentions(terms.approvers)
    needs = f"Needs {terms.quorum} approvals from {who}" if terms.quorum > 1 else f"Waiting for {who}"
    if card.kind == "outcome" and terms.quorum > 1:
        needs = f"Waiting for {who} · running it again needs {terms.quorum}"
    notes = [needs + (", other than those who asked" if terms.barred else "")]
    if votes := [user for user in card.votes if user not in terms.void]:
        notes.append(f"so far: {b.mentions(votes)}")
    if terms.too_few:
        what_is_left = "it cannot be run again" if card.kind == "outcome" else "it can only be denied or expire"
        notes.append(f":warning: too few people may approve this, so {what_is_left}")
    return " · ".join([*notes, f"expires {b.when(terms.expires)}"])


def describe_decision(card: Card) -> str:
    assert card.decision
    if card.decision == "resolved" and card.note == "error":
        return ":x: Its result arrived after all: it failed"
    joint = " from " if card.decision in ("edited", "withdrawn") else " by "
    by = joint + b.mentions(card.by) if card.by else ""
    return _DECISIONS[card.decision] + by + (f": {b.literal(card.note, 300)}" if card.note and card.by else "")
