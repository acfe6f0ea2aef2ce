"""A batch: its rows, which are posted once, and its foot, which is drawn again as they are decided and run."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from decimal import Decimal
from itertools import groupby

from bot.config.titles import cents_arguments, currency_of
from bot.slack import blocks as b
from bot.slack.blocks import Piece
from bot.slack.lengths import clip
from bot.slack.text import escape
from bot.thread.amounts import as_number, show_amount
from bot.thread.cards import Batch, Card
from bot.thread.inputs import ThreadId
from bot.thread.previews import excerpt
from bot.views import evidence
from bot.views.cards import WARNINGS, describe_decision, describe_ending, describe_terms
from bot.views.controls import batch_controls
from bot.views.results import LABELS
from bot.views.titles import Title
from bot.views.values import Element, argument_elements, inline_argument, line, pack, span
from pipelines.engine.records import signature
from pipelines.tools.base import Json

MAX_NOTE_IN_ROW = 200  # characters
MAX_TOTAL_LENGTH = 200  # characters
MAX_INLINE_ARGUMENTS = 12
ELEMENTS_PER_MESSAGE = 100  # a row and its preview are two
ROOM_FOR_ENDINGS = 2_000  # characters
_REPEATED = ":warning: The same call is in an earlier row, and each would run."


def batch_pieces(batch: Batch, thread: ThreadId, origin: str = "") -> list[Piece]:
    """`origin` heads a copy, and says where the batch comes from."""
    bodies = pack(_rows(batch), ELEMENTS_PER_MESSAGE)
    title, notification = batch_heading(batch)

    foot = []
    if len(bodies) > 1:
        foot.append(b.section(f"{title}\nIts rows begin {len(bodies) - 1} message(s) above."))
    is_copy_of_running = bool(origin) and not batch.final and any(card.progress for card in batch.cards)
    if is_copy_of_running:
        foot.append(b.context(_fitting(_lines(batch, describe_decision)), "The thread shows how far it has got."))
    elif endings := _endings(batch):
        foot.append(b.context(endings))
    if batch.is_open:
        foot += [*_warnings(batch), *_caps(batch), b.context(f":raised_hand: {describe_terms(batch.open_cards[0])}")]
        foot.append({"type": "actions", "elements": batch_controls(batch, thread)})
    head = [b.context(origin)] if origin else []
    if why_again := evidence.reason_for_asking_again(batch.cards[0]):
        head.append(b.section(why_again))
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
    """A row in plain words: its title or its first argument, and then the rest with its preview."""
    title = Title(batch.title, card.arguments)
    others = [
        "".join(each["text"] for each in inline_argument(name, value) or [span(f"{name}: …")])
        for name, value in card.arguments.items()
        if name not in title.shown_in_full
    ]
    first = title.plain or (others.pop(0) if others else "(no arguments)")
    if any(use.passes for use in card.caps or ()):
        others.insert(0, "Over a cap")
    if card.preview:
        others.append(excerpt(card.preview.text, in_row=True).text if card.preview.digest else "the preview failed")
    return first, " · ".join(others)


def _total(batch: Batch, argument: str) -> tuple[str, str]:
    """The total, and a remark if it could mislead."""
    numbers = [as_number(card.arguments.get(argument)) for card in batch.cards]
    by_currency: dict[str, Decimal] = defaultdict(Decimal)
    currency_in_title = currency_of(batch.title, argument)
    for card, number in zip(batch.cards, numbers, strict=True):
        currency = currency_in_title or _currency_argument(card)
        by_currency[currency] += number or 0
    remark = ""
    if negative := sum(number is not None and number < 0 for number in numbers):
        remark += f", with {negative} negative"
    if missing := numbers.count(None):
        remark += f", leaving out {missing} with no amount"
    as_cents = argument in cents_arguments(batch.title)
    amounts = []
    for currency, total in by_currency.items():
        amount = clip(show_amount(total, as_cents=as_cents), 40)
        amounts.append(f"{amount} {currency}".rstrip())
    return clip(" + ".join(amounts), MAX_TOTAL_LENGTH), remark


def _currency_argument(card: Card) -> str:
    """The model wrote the value, so it is shown in a heading only if it has the form of a currency's code."""
    currency = card.arguments.get("currency")
    if currency is None:
        return ""
    is_code = isinstance(currency, str) and re.fullmatch(r"[A-Za-z]{3}", currency)
    return currency.upper() if is_code else "in other currencies"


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
    return [line(*spans), *beneath, *evidence.preview_in_row(card)]


# The foot


def _endings(batch: Batch) -> str:
    text = _lines(batch, describe_ending)
    if len(text) <= ROOM_FOR_ENDINGS:
        return text

    def without_error(card: Card) -> str:
        return f"{describe_decision(card)} · {LABELS[card.progress]}" if card.progress else describe_ending(card)

    return f"{_fitting(_lines(batch, without_error))}\n`touchline runs show` has each row's result in full."


def _fitting(lines: str) -> str:
    """Only the first lines are shown if many people have each decided some rows."""
    return lines if len(lines) <= ROOM_FOR_ENDINGS else lines[: lines.rindex("\n", 0, ROOM_FOR_ENDINGS)]


def _lines(batch: Batch, describe: Callable[[Card], str]) -> str:
    """One line for each description of the settled cards, after the rows that it applies to."""
    groups = _rows_by(batch, lambda card: "" if card.is_open else describe(card))
    return "\n".join(f"*{_which(batch, rows).capitalize()}:* {text}" for text, rows in groups.items())


def _warnings(batch: Batch) -> list[Json]:
    first_with: dict[str, Card] = {}
    for card in batch.cards:
        first_with.setdefault(signature("", card.arguments), card)
    originals = set(first_with.values())
    repeated = _rows_by(batch, lambda card: _REPEATED if card.is_open and card not in originals else "")
    warned = _rows_by(batch, lambda card: WARNINGS[card.warning] if card.is_open and card.warning else "")
    return [b.section(f"{text} ({_which(batch, rows)})") for text, rows in (repeated | warned).items()]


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
            exceeded = f"{_which(batch, passing).capitalize()} would exceed it."
            consequence = evidence.past_cap(use, batch.cards[passing[0] - 1])
            blocks.append(b.section(f":warning: {text}. {exceeded} {consequence}"))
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
    """Such as "all 40", "row 7" or "38 rows (1-6, 8, 10-40)"."""
    if len(rows) == len(batch.cards):
        return f"all {len(rows)}"
    if len(rows) == 1:
        return f"row {rows[0]}"
    ranges: list[str] = []
    for _, consecutive in groupby(enumerate(rows), key=lambda pair: pair[1] - pair[0]):
        numbers = [number for _, number in consecutive]
        ranges += [f"{numbers[0]}-{numbers[-1]}"] if len(numbers) > 2 else map(str, numbers)
    return f"{len(rows)} rows ({', '.join(ranges)})"
