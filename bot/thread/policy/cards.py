"""Keeps open cards up to date with the config, their votes and the clock."""

from bot.config.schema import EVERYONE
from bot.slack.blocks import mentions
from bot.thread import approvals
from bot.thread import events as t
from bot.thread.cards import Card, CardPost
from bot.thread.policy import settle
from bot.thread.policy.new_cards import introduce_cards
from bot.thread.rights import Facts
from bot.thread.runs import requester
from bot.thread.state import ThreadState
from pipelines.events import Event


def update_cards(state: ThreadState, facts: Facts) -> list[Event]:
    """The events of the first of these steps that has any. Call it again until it returns none."""
    return introduce_cards(state, facts) or _update_terms_and_settle(state, facts) or _send_copies(state, facts)


def next_deadline(state: ThreadState) -> float | None:
    """When `update_cards` will next have something to do by the clock alone."""
    times = [card.terms.expires for card in state.cards.open.values() if card.terms]
    for post in state.cards.open_posts():
        terms = post.open_cards[0].terms
        if terms and terms.remind and not post.reminded:
            times.append(terms.remind)
    return min(times, default=None)


def _update_terms_and_settle(state: ThreadState, facts: Facts) -> list[Event]:
    events: list[Event] = []
    for card in state.cards.open.values():
        if not card.terms:
            continue
        terms = approvals.terms_for(state, facts, card, approvals.policy_for(state, facts, card))
        votes = [user for user in card.votes if user not in terms.void]
        if terms != card.terms:
            events.append(t.TermsSet(card=card.key, terms=terms))
        if facts.now >= terms.expires:
            events += settle.expire(card)
            if card.kind == "limit":
                break  # that stops the run, and with it the other cards
        elif len(votes) >= terms.quorum:
            events += settle.approve(card, votes)
    return events


def _send_copies(state: ThreadState, facts: Facts) -> list[Event]:
    events: list[Event] = []
    for post in state.cards.open_posts():
        card = post.open_cards[0]  # a batch's rows were all under one policy when it was made
        if card.terms:
            notify = approvals.policy_for(state, facts, card).notify
            events += _copies(post, card, notify, facts, is_shared=state.outbox.is_shared)
    return events


def _copies(post: CardPost, card: Card, notify: list[str], facts: Facts, *, is_shared: bool) -> list[Event]:
    """Where outsiders can read the thread, the copies are the only way in which a card is seen."""
    assert card.terms
    is_reminder = bool(card.terms.remind) and facts.now >= card.terms.remind and not post.reminded
    if not is_reminder and (post.copied or not (notify or is_shared)):
        return []
    places = [place for place in notify if place not in ("dm", facts.channel)]
    if "dm" in notify or not notify or is_shared:
        people = facts.members(card.terms.approvers) - {*card.terms.barred, *card.votes, EVERYONE}
        if is_shared and not people:
            people = facts.members([requester(card.run)])
        places += sorted(people)
    events: list[Event] = [t.CardCopied(card=post.key, places=places, reminder=is_reminder)]
    if is_reminder:
        events.append(t.NoticeAdded(text=f"Still waiting for {mentions(card.terms.approvers)} to decide."))
    return events
