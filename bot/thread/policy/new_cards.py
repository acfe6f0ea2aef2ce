"""Makes new cards ready to post: it gives them their terms, and puts those that belong together in batches."""

import math
from collections import defaultdict

from bot.config.titles import cents_arguments
from bot.thread import approvals
from bot.thread import events as t
from bot.thread.cards import Card
from bot.thread.previews import excerpt_of
from bot.thread.rights import Facts
from bot.thread.state import ThreadState
from pipelines.events import Event

MIN_ROWS = 4
MAX_ROWS = 100


def lacks_preview(facts: Facts, card: Card) -> bool:
    """Whether a new card still waits for its preview."""
    is_new = card.kind == "approval" and not card.terms
    return is_new and not card.preview and bool(card.call and facts.config.tool(card.call.name).preview)


def lacks_caps(facts: Facts, card: Card) -> bool:
    """Whether a new card still waits to learn what is left of its caps."""
    is_new = card.kind == "approval" and not card.terms
    return is_new and card.caps is None and bool(card.call and facts.config.tool(card.call.name).caps)


def introduce_cards(state: ThreadState, facts: Facts) -> list[Event]:
    groups: dict[object, list[Card]] = defaultdict(list)
    terms: dict[Card, t.Terms] = {}
    for card in state.cards.open.values():
        if card.terms:
            continue
        policy = approvals.policy_for(state, facts, card)
        terms[card] = approvals.terms_for(state, facts, card, policy)
        if card.call and card.kind == "approval" and not card.editor:
            groups[card.call.reply, card.call.name, id(policy), bool(terms[card].over)].append(card)
        else:
            groups[card].append(card)

    events: list[Event] = []
    for cards in groups.values():
        if not any(lacks_preview(facts, card) or lacks_caps(facts, card) for card in cards):
            events += [t.TermsSet(card=card.key, terms=terms[card]) for card in cards]
            events += _arrange(cards, facts)
    return events


def _arrange(cards: list[Card], facts: Facts) -> list[Event]:
    were_batched = len(cards) > 1 and any(card.replaces and card.replaces.batch for card in cards)
    if len(cards) < MIN_ROWS and not were_batched:
        return [event for card in cards for event in _attach_long_previews([card], in_row=False)]

    assert cards[0].call
    settings = facts.config.tool(cards[0].call.name)
    totals = list(dict.fromkeys([*cents_arguments(settings.title), *(cap.sum for cap in settings.caps if cap.sum)]))
    batch_count = math.ceil(len(cards) / MAX_ROWS)
    size = math.ceil(len(cards) / batch_count)  # 101 calls make two halves, and not a batch of one
    among = len(cards) if batch_count > 1 else 0
    events: list[Event] = []
    for start in range(0, len(cards), size):
        rows = cards[start : start + size]
        keys = [card.key for card in rows]
        events.append(t.CardsBatched(cards=keys, title=settings.title, totals=totals, among=among))
        events += _attach_long_previews(rows, in_row=True)
    return events


def _attach_long_previews(cards: list[Card], *, in_row: bool) -> list[Event]:
    keys = []
    for card in cards:
        if card.kind == "approval" and card.preview and not excerpt_of(card.preview, in_row=in_row).is_whole:
            keys.append(card.key)
    return [t.PreviewsAttached(cards=keys)] if keys else []
