"""What a card shows besides its call, so that it can be judged: the agent's note, the preview and the caps."""

from difflib import unified_diff

from bot.config.schema import in_units
from bot.config.titles import cents_arguments, currency_of
from bot.slack import blocks as b
from bot.slack.lengths import chunks, clip
from bot.slack.text import visible
from bot.thread.amounts import show_amount
from bot.thread.cards import Card
from bot.thread.events import CapUse, Preview
from bot.thread.previews import excerpt, excerpt_of, file_name
from bot.views.values import Element, boxes, line, span
from pipelines.tools.base import Json

MAX_NOTE = 600  # characters
MAX_QUOTE = 4_000  # characters
MAX_COMPARED_LINES = 2_000  # comparing takes quadratic time at worst
PREVIEW_CHANGED = ":warning: The preview changed after the approval, so this did not run and is asked again."
_CHANGED_AFTER_START = ":warning: The preview changed after the approval, perhaps because the first attempt worked."
_IN_FILE = "The whole preview is in the file preview.txt, in the thread."


def agent_note(card: Card, limit: int = MAX_NOTE) -> list[Json]:
    """The spans of the agent's note. Its author is named, because nothing has checked what it says."""
    if not (card.call and card.agent_note):
        return []
    words = clip(visible(card.agent_note[: 2 * limit]), limit)
    return [span(f"{clip(card.call.reply.name, 60)} says: ", "italic"), span(words)]


def preview_elements(card: Card) -> list[Element]:
    preview = card.preview
    if not preview:
        return []
    if preview.summary:
        return _diff_elements(preview, is_in_file=card.preview_in_file)
    elements = []
    if card.preview_has_changed and card.replaces and card.replaces.preview:
        elements += [line(span("What changed", "bold")), *boxes(_changes(card.replaces.preview, preview))]
    title = "Preview" if preview.digest else "The preview failed"
    elements.append(line(span(title, "bold"), span(f" ({preview.tool}, run by Touchline)")))
    elements += boxes(excerpt(preview.text, in_row=False).text or "(no output)")
    if card.preview_in_file:
        elements.append(line(span(_IN_FILE, "italic")))
    return elements


def _diff_elements(preview: Preview, *, is_in_file: bool) -> list[Element]:
    elements = [line(span("Changes", "bold"), span(" (read by Touchline from the tree that would be pushed)"))]
    for part in chunks(visible(preview.summary), MAX_QUOTE):
        elements.append(line(span(part), kind="rich_text_quote"))
    elements += boxes(excerpt_of(preview, in_row=False).text)
    if is_in_file:
        where = f"That is only the start of the diff. All of it is in the file {file_name(preview)}, in the thread."
        elements.append(line(span(where, "bold")))
    return elements


def preview_in_row(card: Card) -> list[Element]:
    """A row's preview, as a quote beneath it. Each text is one line, so it cannot pose as another row."""
    if not card.preview:
        return []
    spans = _preview_line("Preview", card.preview)
    if card.preview_in_file:
        spans.append(span(" (whole in preview.txt)", "italic"))
    if card.preview_has_changed and card.replaces and card.replaces.preview:
        spans += _preview_line("\nEarlier preview", card.replaces.preview)
    return [line(*spans, kind="rich_text_quote")]


def cap_left(use: CapUse, title: str) -> str:
    """How much of a cap was left when the card opened, in mrkdwn."""
    return f"{cap_name(use)}: {_amount(use, use.left, title)} of {cap_size(use, title)} left"


def cap_name(use: CapUse) -> str:
    each = " for each " + " and ".join(b.literal(name, 30) for name in use.by[:3]) if use.by else ""
    return f"Cap per {in_units(use.per)}{each}"


def cap_size(use: CapUse, title: str) -> str:
    size = _amount(use, use.max, title)
    if not use.sum:
        return f"{size} call" if use.max == 1 else f"{size} calls"
    if use.sum in cents_arguments(title):
        return f"{size} {currency_of(title, use.sum)}".rstrip()
    return f"{size} in {b.literal(use.sum, 30)}"


def past_cap(use: CapUse, card: Card) -> str:
    """What exceeding a cap means for the card's call, as a sentence."""
    if card.terms and use.key in card.terms.over:
        return "Approving allows that."
    if use.over == "deny":
        return "Unless there is room by then, that is refused."
    return "That needs a second approval" + ("." if use.over == "ask" else f", from {b.literal(use.over, 30)}.")


def reason_for_asking_again(card: Card) -> str:
    """Why a card follows one that was approved, in mrkdwn. It is empty for a call's first card."""
    if card.preview_has_changed:
        return _CHANGED_AFTER_START if card.starts else PREVIEW_CHANGED
    if not (card.terms and card.terms.over):
        return ""
    earlier = card.replaces
    approved = f" · already approved by {b.mentions(earlier.by[:3])}" if earlier and earlier.by else ""
    return f":chart_with_upwards_trend: *Over a cap*{approved}"


def _amount(use: CapUse, amount: float, title: str) -> str:
    return show_amount(amount, as_cents=use.sum in cents_arguments(title))


def _preview_line(label: str, preview: Preview) -> list[Json]:
    failed = "" if preview.digest else " failed"
    return [span(f"{label}{failed}: ", "italic"), span(excerpt(preview.text, in_row=True).text or "(no output)")]


def _changes(before: Preview, after: Preview) -> str:
    """The lines that were removed and added."""
    old_lines = before.text.splitlines()
    new_lines = after.text.splitlines()
    same = 0
    while same < min(len(old_lines), len(new_lines)) and old_lines[same] == new_lines[same]:
        same += 1
    end = same + MAX_COMPARED_LINES
    compared = list(unified_diff(old_lines[same:end], new_lines[same:end], n=0, lineterm=""))[2:]
    changed = [f"{'was' if row[0] == '-' else 'now'}: {row[1:]}" for row in compared if not row.startswith("@@")]
    if not changed:
        return "(The change is in the line endings, or in a part that was cut.)"
    shown = excerpt("\n".join(changed), in_row=False)
    return shown.text if shown.is_whole else f"{shown.text}\n…"
