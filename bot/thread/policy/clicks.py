"""What a click on a card does. A click that approves is only a vote: `cards.py` counts the votes."""

from bot.slack.blocks import mentions
from bot.slack.text import escape
from bot.thread import approvals, rights
from bot.thread import events as t
from bot.thread.cards import Batch, Card
from bot.thread.inputs import Click
from bot.thread.policy import settle
from bot.thread.policy.common import PolicyResult, guest_note
from bot.thread.rights import Facts, Person
from bot.thread.state import ThreadState
from pipelines import events as e
from pipelines.engine.records import signature
from pipelines.tools.base import ToolError

_NO_SUCH_CHOICE = "That is not one of this card's choices."


def on_click(state: ThreadState, facts: Facts, person: Person, click: Click) -> PolicyResult:
    post = state.cards.post(click.card)
    if isinstance(post, Batch) and post.is_open:
        result = _on_batch(state, facts, person, click, post)
    elif isinstance(post, Card) and post.is_open and post.terms:
        result = _on_card(state, facts, person, click, post)
    else:
        return PolicyResult(private="That card is already settled, so your click changed nothing.")
    if result.events:
        result.events = guest_note(state, person) + result.events
    return result


def _on_card(state: ThreadState, facts: Facts, person: Person, click: Click, card: Card) -> PolicyResult:
    assert card.terms
    if card.kind == "approval" and click.verb == "deny" and rights.may_deny(card, facts, person):
        return _deny(card, person, click.reason)
    if why_not := _why_not_allowed(state, facts, person, card.terms):
        return PolicyResult(private=why_not)
    return _choose(state, facts, person, click, card)


def _on_batch(state: ThreadState, facts: Facts, person: Person, click: Click, batch: Batch) -> PolicyResult:
    """A click on a batch is a click on each of its open rows. The person is told if that did nothing on all of them."""
    if click.verb not in ("approve", "deny", "choose"):
        return PolicyResult(private=_NO_SUCH_CHOICE)
    results = []
    for row, card in enumerate(batch.cards):
        if card.is_open and click.verb == "choose":
            results.append(_on_chosen_row(state, facts, person, card, is_ticked=row in click.rows))
        elif card.is_open:
            results.append(_on_card(state, facts, person, click, card))
    events = [event for result in results for event in result.events]
    return PolicyResult(events, "" if events else results[0].private)


def _on_chosen_row(state: ThreadState, facts: Facts, person: Person, card: Card, *, is_ticked: bool) -> PolicyResult:
    """Only an approver may choose. Otherwise a requester who meant to approve some rows would only deny the rest."""
    assert card.terms
    if why_not := _why_not_allowed(state, facts, person, card.terms):
        return PolicyResult(private=why_not)
    return _vote(card, person) if is_ticked else _deny(card, person, "")


def _why_not_allowed(state: ThreadState, facts: Facts, person: Person, terms: t.Terms) -> str:
    if not facts.covers(terms.approvers, person):
        return f"Only {mentions(terms.approvers)} may decide this."
    if person.id in terms.barred:
        return "You took part in asking for this, so someone else must decide it."
    if not rights.may_approve(state, terms, facts, person):
        return "You may no longer ask me here, so you cannot decide this."
    return ""


def _choose(state: ThreadState, facts: Facts, person: Person, click: Click, card: Card) -> PolicyResult:
    """What each button does on each kind of card, for someone who may decide it."""
    match card.kind, click.verb:
        case "approval", "approve":
            return _vote(card, person)
        case "approval", "edit":
            return _edit(state, facts, person, click, card)
        case "outcome", "again" if card.warning == "running":
            return PolicyResult(private="The first attempt may still be running, so it cannot be run again yet.")
        case "outcome", "again":
            return _vote(card, person)
        case "outcome", "happened":
            return PolicyResult(settle.resolve(card, "happened", [person.id]))
        case "outcome", "skip":
            return PolicyResult(settle.resolve(card, "skipped", [person.id]))
        case "question", "answer" if click.answer:
            return PolicyResult(settle.answer(card, person.id, click.answer))
        case "question", "answer" if click.choice < len(card.arguments["choices"]):
            return PolicyResult(settle.answer(card, person.id, card.arguments["choices"][click.choice]))
        case "limit", "continue":
            return PolicyResult(settle.continue_run(card, person.id))
    return PolicyResult(private=_NO_SUCH_CHOICE)


def _deny(card: Card, person: Person, reason: str) -> PolicyResult:
    for_model = f"{person.name} said: {reason}" if reason else f"{person.name} gave no reason."
    return PolicyResult(settle.refuse(card, "denied", [person.id], for_model, note=reason))


def _vote(card: Card, person: Person) -> PolicyResult:
    assert card.terms
    if person.id in card.votes:
        return PolicyResult(private=f"Your approval is already counted. This needs {card.terms.quorum}.")
    return PolicyResult([t.Voted(card=card.key, user=person.id)])


def _edit(state: ThreadState, facts: Facts, person: Person, click: Click, card: Card) -> PolicyResult:
    """The edited call gets a new card, so that no vote or click on the old one can count for it."""
    assert card.call
    tool = facts.tool(card.call.name)
    if not tool:
        return PolicyResult(private="That tool is unavailable now, so the edit cannot be checked.")
    try:
        arguments = tool.check(click.arguments)
        ruling = approvals.review(state, facts, card.call, tool, arguments)
    except ToolError as error:
        return PolicyResult(private=f"Your edit was not applied. {escape(str(error))}")
    if signature(tool.name, arguments) == card.call.signature:  # nothing was changed, so saving is just a vote
        return _vote(card, person)
    if card.starts:  # the audit and `max_per_run` know a call by one set of arguments, which must be those that ran
        return PolicyResult(private="Your edit was not applied: this call has been started before. You can deny it.")
    if ruling.approval == "deny":
        return PolicyResult(private=f"Your edit was not applied. {escape(ruling.reason)}")
    policy = approvals.own_policy(card, facts, arguments)
    if approvals.terms_under(state, facts, card, policy, editor=person.id).too_few:
        return PolicyResult(private="Your edit was not applied: too few people would be left who may approve it.")

    edited = e.ToolCall(id=card.call.id, name=tool.name, input=arguments)
    ask_again = e.RequireUserConfirmEvent(
        reply_id=card.reply_id, tool_calls=[edited], definition=card.definition, effect=tool.effect, ruling=ruling.name
    )
    return PolicyResult(
        [
            t.CardSettled(card=card.key, decision="edited", by=[person.id]),
            ask_again,
            t.CallEdited(reply_id=card.reply_id, call_id=card.call.id, user=person.id),
        ]
    )
