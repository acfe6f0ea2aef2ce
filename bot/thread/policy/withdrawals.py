"""Withdraws what waits for approval, because of something that a person wrote."""

from bot.thread import rights
from bot.thread.cards import Card
from bot.thread.policy import settle
from bot.thread.rights import Facts, Person
from bot.thread.state import ThreadState
from pipelines import events as e
from pipelines.engine import history


def cards_at_stake(state: ThreadState) -> list[Card]:
    """The open approval cards, and those of approved writes that have not started."""
    open_approvals = [card for card in state.cards.open.values() if card.kind == "approval"]
    return open_approvals + state.approvals.waiting()


def cards_to_withdraw(state: ThreadState, facts: Facts, person: Person) -> list[Card]:
    return [card for card in cards_at_stake(state) if rights.may_deny(card, facts, person)]


def withdraw(cards: list[Card], person: Person, reason: str) -> list[e.Event]:
    """`reason` is for the model. Each agent is told it once, and not for every row of a batch."""
    events: list[e.Event] = []
    told: set[str] = set()
    for card in cards:
        events += _withdraw_one(card, person, "" if card.reply_id in told else reason)
        told.add(card.reply_id)
    return events


def _withdraw_one(card: Card, person: Person, reason: str) -> list[e.Event]:
    call = card.call
    assert call
    if card.is_open:
        return settle.refuse(card, "withdrawn", [person.id], reason)
    # A call that was to be run again keeps its unknown outcome.
    status: e.Status = "unknown" if call.starts else "withdrawn"
    content = history.CUT_SHORT if call.starts else history.refusal("withdrawn", reason)
    return [e.ToolResultEvent(reply_id=call.reply.id, call_id=call.id, status=status, content=content)]
