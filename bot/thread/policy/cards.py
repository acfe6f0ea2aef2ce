"""Keeps open cards up to date with the config, their votes and the clock."""

from bot.config.schema import EVERYONE, ApprovalTable
from bot.slack.blocks import mentions
from bot.thread import events as t
from bot.thread import rights
from bot.thread.entries import Card
from bot.thread.policy import settle
from bot.thread.rights import Facts
from bot.thread.state import ThreadState
from pipelines.events import Event


def update_cards(state: ThreadState, facts: Facts) -> list[Event]:
    """Give each open card its current terms, then expire it, approve it, or send its copies, as is due."""
    events: list[Event] = []
    for card in state.cards.open.values():
        policy = rights.policy_for(card, facts, card.arguments)
        terms = rights.terms_for(state, facts, card, policy)
        votes = rights.valid_votes(state, facts, card, terms)
        terms.void = [user for user in card.votes if user not in votes]
        if terms != card.terms:
            events.append(t.TermsSet(card=card.key, terms=terms))
        if facts.now >= terms.expires:
            events += settle.expire(card)
            if card.kind == "limit":
                break  # that stops the run, and with it the other cards
        elif len(votes) >= terms.quorum:
            events += settle.approve(card, votes)
        else:
            events += _copies(card, policy, terms, facts)
    return events


def next_deadline(state: ThreadState) -> float | None:
    """When `update_cards` will next have something to do by the clock alone."""
    times = []
    for card in state.cards.open.values():
        if card.terms:
            times.append(card.terms.expires)
            if card.terms.remind and not card.reminded:
                times.append(card.terms.remind)
    return min(times, default=None)


def _copies(card: Card, policy: ApprovalTable, terms: t.Terms, facts: Facts) -> list[Event]:
    if terms.remind and facts.now >= terms.remind and not card.reminded:
        return [
            t.CardCopied(card=card.key, places=_places(policy.notify or ["dm"], card, terms, facts), reminder=True),
            t.NoticeAdded(text=f"Still waiting for {mentions(terms.approvers)} to decide."),
        ]
    if policy.notify and not card.copied:
        return [t.CardCopied(card=card.key, places=_places(policy.notify, card, terms, facts))]
    return []


def _places(notify: list[str], card: Card, terms: t.Terms, facts: Facts) -> list[str]:
    """The channels to notify and, for "dm", each approver who can still vote."""
    channels = [place for place in notify if place not in ("dm", facts.channel)]
    if "dm" not in notify:
        return channels
    people = facts.members(terms.approvers) - {*terms.barred, *card.votes, EVERYONE}
    return channels + sorted(people)
