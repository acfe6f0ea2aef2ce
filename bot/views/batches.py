"""A batch: its rows, which are posted once, and its foot, which is drawn again as they are decided and run."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from decimal import Decimal
from itertools import groupby

from bot.config.titles import cents_arguments
from bot.slack import blocks as b
from bot.slack.blocks import Piece
from bot.slack.lengths import clip
from bot.slack.text import escape
from bot.thread.amounts import as_number, show_amount
from bot.thread.cards import Batch, Card
from bot.thread.inputs import ThreadId
from bot.views import evidence
from bot.views.cards import PREVIEW_CHANGED, WARNINGS, describe_decision, describe_terms
from bot.views.controls import batch_controls
from bot.views.results import LABELS, card_result
from bot.views.titles import Title
from bot.views.values import Element, argument_elements, inline_argument, line, pack, span
from pipelines.tools.base import Json

MAX_NOTE_IN_ROW = 200  # characters
MAX_INLINE_ARGUMENTS = 12
ROOM_FOR_RESULTS = 1_500  # characters


def batch_pieces(batch: Batch, thread: ThreadId, origin: str = "") -> list[Piece]:
    """`origin` heads a copy, and says where the batch comes from."""
    bodies = pack(_rows(batch))
    title, notification = batch_heading(batch)

    foot = []
    if len(bodies) > 1:
        foot.append(b.section(f"{title}\nIts rows begin {len(bodies) - 1} message(s) above."))
    if decisions := _decisions(batch):
        foot.append(b.context(decisions))
    if origin and not batch.final and any(card.progress for card in batch.cards):
        foot.append(b.context("The thread shows how far it has got."))
    elif results := _results(batch):
        foot.append(b.context(results))
    if batch.is_open:
        foot += [*_warnings(batch), *_caps(batch), b.context(describe_terms(batch.open_cards[0]))]
        foot.append({"type": "actions", "elements": batch_controls(batch, thread)})
    head = [b.context(origin)] if origin else []
    return b.framed([*head, b.section(title)], bodies, foot, notification)


def batch_heading(batch: Batch) -> tuple[str, str]:
    """The batch's heading in mrkdwn, and in plain words for its notification."""
    call = batch.cards[0].call
    assert call
    count = len(batch.cards)
    part = f" (of {batch.among} in all)" if batch.among else ""
    title = f"*{escape(call.reply.name)}* asks to run {b.literal(call.name, 200)} *{count} times*{part}"
    notification = f"{call.reply.name} asks to run {call.name} {count} times"
    for argument in batch.totals:
        total, remark = _total(batch, argument)
        is_only_amount = batch.totals == cents_arguments(batch.title)[:1]
        label = "Total" if is_only_amount else f"Total of {b.literal(argument, 30)}"
        title += f"\n{label}: *{total}*{remark}"
        notification += f", total {total}"
    return title, notification


def row_summary(batch: Batch, card: Card) -> tuple[str, str]:
    """A row in plain words: its title or its first argument, and then the rest."""
    title = Title(batch.title, card.arguments)
    others = [
        "".join(each["text"] for each in inline_argument(name, value) or [span(f"{name}: …")])
        for name, value in card.arguments.items()
        if name not in title.shown_in_full
    ]
    first = title.plain or (others.pop(0) if others else "(no arguments)")
    return first, ", ".join(others)


def _total(batch: Batch, argument: str) -> tuple[str, str]:
    """The total, and a remark if it could mislead."""
    numbers = [as_number(card.arguments.get(argument)) for card in batch.cards]
    total = sum((number for number in numbers if number is not None), Decimal(0))
    remark = ""
    if negative := sum(number is not None and number < 0 for number in numbers):
        remark += f", with {negative} negative"
    if missing := numbers.count(None):
        remark += f", leaving out {missing} with no amount"
    return clip(show_amount(total, as_cents=argument in cents_arguments(batch.title)), 40), remark


# The rows


def _rows(batch: Batch) -> Iterable[Element]:
    has_one_note = len({card.agent_note for card in batch.cards}) == 1
    if has_one_note and (note := evidence.agent_note(batch.cards[0])):
        yield line(*note, kind="rich_text_quote")
    for number, card in enumerate(batch.cards, 1):
        yield from _row(number, card, Title(batch.title, card.arguments), with_note=not has_one_note)


def _row(number: int, card: Card, title: Title, *, with_note: bool) -> list[Element]:
    """One line, with any long arguments beneath it. An argument that the title shows in full is not repeated."""
    spans = [span(f"{number}. ", "bold"), *title.spans]
    beneath: list[Element] = []
    others = [(name, value) for name, value in card.arguments.items() if name not in title.shown_in_full]
    for position, (name, value) in enumerate(others):
        inline = inline_argument(name, value) if position < MAX_INLINE_ARGUMENTS else None
        if not inline:
            beneath += argument_elements(name, value)
            continue
        if len(spans) > 1:
            spans.append(span(" · "))
        spans += inline
    if with_note and (note := evidence.agent_note(card, MAX_NOTE_IN_ROW)):
        spans += [span("\n"), *note]
    return [line(*spans, *evidence.preview_in_row(card)), *beneath]


# The foot


def _decisions(batch: Batch) -> str:
    """Only the first lines are shown if many people have each decided some rows."""
    text = _lines(batch, lambda card: "" if card.is_open else describe_decision(card))
    return text if len(text) <= b.FIELD else text[: text.rindex("\n", 0, b.FIELD)]


def _results(batch: Batch) -> str:
    def result(card: Card) -> str:
        if card.is_open:
            return ""
        return card_result(card) if card.progress else LABELS["not_run"]

    text = _lines(batch, result)
    if len(text) <= ROOM_FOR_RESULTS:
        return text
    # The errors are too many to list, so the rows are grouped without them.
    without_errors = _lines(batch, lambda card: LABELS[card.progress] if card.progress else result(card))
    return f"{without_errors}\n`touchline runs show` has the errors."


def _lines(batch: Batch, describe: Callable[[Card], str]) -> str:
    """One line for each description, with the rows that it applies to."""
    groups = _rows_by(batch, describe)
    return "\n".join(f"{text} · {_which(batch, rows)}" for text, rows in groups.items())


def _warnings(batch: Batch) -> list[Json]:
    changed = _rows_by(batch, lambda card: PREVIEW_CHANGED if card.is_open and card.preview_has_changed else "")
    warned = _rows_by(batch, lambda card: WARNINGS[card.warning] if card.is_open and card.warning else "")
    return [b.section(f"{text} ({_which(batch, rows)})") for text, rows in (changed | warned).items()]


def _caps(batch: Batch) -> list[Json]:
    """A cap that has `by` has another amount left for each row, so only its size is shown."""
    first = batch.cards[0]
    blocks = []
    for use in first.caps or ():
        text = f"{evidence.cap_name(use)}: {evidence.cap_size(use, batch.title)}"
        if not use.by:
            text = evidence.cap_left(use, batch.title)
        passing = [
            number
            for number, card in enumerate(batch.cards, 1)
            if any(other.key == use.key and other.passes for other in card.caps or ())
        ]
        if passing:
            consequence = evidence.past_cap(use, batch.cards[passing[0] - 1])
            blocks.append(
                b.section(f":warning: {text}. It would be passed by {_which(batch, passing)}, and {consequence}.")
            )
        else:
            blocks.append(b.context(text))
    return blocks


def _rows_by(batch: Batch, describe: Callable[[Card], str]) -> dict[str, list[int]]:
    groups = defaultdict(list)
    for number, card in enumerate(batch.cards, 1):
        if text := describe(card):
            groups[text].append(number)
    return groups


def _which(batch: Batch, rows: list[int]) -> str:
    """Such as "all 40", "row 7" or "38 rows: 1-6, 8, 10-40"."""
    if len(rows) == len(batch.cards):
        return f"all {len(rows)}"
    if len(rows) == 1:
        return f"row {rows[0]}"
    ranges = []
    for _, consecutive in groupby(enumerate(rows), key=lambda pair: pair[1] - pair[0]):
        numbers = [number for _, number in consecutive]
        ranges.append(f"{numbers[0]}-{numbers[-1]}" if len(numbers) > 1 else str(numbers[0]))
    return f"{len(rows)} rows: {', '.join(ranges)}"
