"""The ways to settle a card. Each gives two events: one closes the card, and one tells the library."""

from bot.thread import events as t
from bot.thread.cards import Card
from pipelines import events as e


def approve(card: Card, votes: list[str]) -> list[e.Event]:
    """The call that is confirmed is the one that the card showed."""
    if card.kind == "outcome":
        return resolve(card, "again", votes)
    assert card.kind == "approval", "no other kind of card takes votes"
    result = e.ConfirmResult(confirmed=True, tool_call=_shown_call(card))
    settled = t.CardSettled(card=card.key, decision="approved", by=votes, shows_result=True)
    return [settled, e.UserConfirmResultEvent(reply_id=card.reply_id, confirm_results=[result])]


def refuse(card: Card, how: e.Refusal, by: list[str], reason: str, note: str = "") -> list[e.Event]:
    """`reason` is for the model, and `note` is shown on the card."""
    result = e.ConfirmResult(confirmed=False, tool_call=_shown_call(card), refusal=how, reason=reason)
    settled = t.CardSettled(card=card.key, decision=how, by=by, note=note)
    return [settled, e.UserConfirmResultEvent(reply_id=card.reply_id, confirm_results=[result])]


def resolve(card: Card, decision: t.Decision, by: list[str]) -> list[e.Event]:
    """Settle an outcome card."""
    outcome = decision if decision in ("happened", "again") else "skip"
    settled = t.CardSettled(card=card.key, decision=decision, by=by, shows_result=decision == "again")
    return [settled, e.OutcomeEvent(reply_id=card.reply_id, call_id=_shown_call(card).id, outcome=outcome)]


def answer(card: Card, user: str, text: str) -> list[e.Event]:
    settled = t.CardSettled(card=card.key, decision="answered", by=[user], note=text[:300])
    return [settled, _question_result(card, text, "ok")]


def continue_run(card: Card, user: str) -> list[e.Event]:
    return [t.CardSettled(card=card.key, decision="continued", by=[user]), e.ContinueEvent(reply_id=card.reply_id)]


def expire(card: Card) -> list[e.Event]:
    """What each kind of card comes to when nobody decides it in time."""
    settled = t.CardSettled(card=card.key, decision="expired")
    match card.kind:
        case "approval":
            return refuse(card, "expired", [], "Nobody decided in time.")
        case "outcome":
            return resolve(card, "expired", [])
        case "question":
            return [settled, _question_result(card, "The question expired: nobody answered in time.", "expired")]
        case "limit":
            return [settled, e.UserInterruptEvent(reason="at its limit")]


def _question_result(card: Card, text: str, status: e.Status) -> e.Event:
    result = e.ExternalResult(call_id=_shown_call(card).id, content=text, status=status)
    return e.ExternalExecutionResultEvent(reply_id=card.reply_id, execution_results=[result])


def _shown_call(card: Card) -> e.ToolCall:
    assert card.call
    return e.ToolCall(id=card.call.id, name=card.call.name, input=card.arguments)
