"""When a message starts an aside, and what follows from the way in which the aside ends.

An aside is one short reply to a message that comes while something waits for approval. It answers the message, or
passes it on to the team. `runtime/asides.py` runs it.
"""

from bot.slack.blocks import mention
from bot.thread import events as t
from bot.thread import rights
from bot.thread.cards import Card
from bot.thread.policy import settle
from bot.thread.policy.common import as_request
from bot.thread.rights import Facts, Person
from bot.thread.runs import own_words
from bot.thread.state import ThreadState
from pipelines import events as e
from pipelines.engine import history
from pipelines.engine.records import Call


def starts_aside(state: ThreadState, facts: Facts, person: Person) -> bool:
    """Whether an addressed message from this person would start an aside."""
    if not state.live or state.live.stop:
        return False
    cards = _cards_at_stake(state)
    if rights.may_ask(state, facts, person):
        return bool(cards)
    return any(rights.may_deny(card, facts, person) for card in cards)


def on_aside_answered(msg: t.SlackMsg, agent: str, answer: str) -> list[e.Event]:
    """The question and its answer are only context, so the author is not barred from approving."""
    said = e.Msg(name=f"{agent} (you, in an aside)", content=answer, role="context")
    ended = t.AsideEnded(ts=msg.ts, ending="answered", agent=agent, answer=answer)
    return [ended, _as_context(msg), e.MessageEvent(msg=said)]


def on_aside_told(
    state: ThreadState, facts: Facts, person: Person, msg: t.SlackMsg, *, withdraw: bool, has_failed: bool = False
) -> list[e.Event]:
    """Pass the message on to the team. Someone who may not ask can only withdraw."""
    withdrawals = _withdrawals(state, facts, person, msg) if withdraw else []
    may_ask = rights.may_ask(state, facts, person)
    if may_ask:
        heard: e.Event = t.MessageHeard(msg=as_request(state, msg))
    elif withdrawals:
        heard = t.MessageUsed(ts=msg.ts, user=person.id)
    else:
        heard = _as_context(msg)

    events = [t.AsideEnded(ts=msg.ts, ending="failed" if has_failed else "told"), heard, *withdrawals]
    if not may_ask and not withdrawals:
        text = (
            f"{mention(person.id)}, you may not ask me here, so I have not passed that on. You can still deny a card."
        )
        events.append(t.NoticeAdded(text=text))
    elif not withdrawals and _cards_at_stake(state):
        events.append(t.NoticeAdded(text="I have passed that on to the team. What is waiting above still stands."))
    elif has_failed and withdrawals:
        events.append(t.NoticeAdded(text="I could not answer that, so to be safe I have withdrawn what was waiting."))
    return events


def end_asides(state: ThreadState, before: float) -> list[e.Event]:
    """A stop ends the asides that were asked before it. Their messages become context."""
    events: list[e.Event] = []
    for msg in state.asides.waiting.values():
        if float(msg.ts) <= before:
            events += [t.AsideEnded(ts=msg.ts, ending="stopped"), _as_context(msg)]
    return events


def _cards_at_stake(state: ThreadState) -> list[Card]:
    """The open approval cards, and those of approved writes that have not started."""
    open_approvals = [card for card in state.cards.open.values() if card.kind == "approval"]
    return open_approvals + state.approvals.waiting()


def _withdrawals(state: ThreadState, facts: Facts, person: Person, msg: t.SlackMsg) -> list[e.Event]:
    events: list[e.Event] = []
    told: set[str] = set()  # a reply is quoted the message once, and not for each row of a batch
    for card in _cards_at_stake(state):
        if not rights.may_deny(card, facts, person):
            continue
        assert card.call
        reason = "" if card.reply_id in told else f"{person.name} wrote: {own_words(msg)}"
        told.add(card.reply_id)
        if card.is_open:
            events += settle.refuse(card, "withdrawn", [person.id], reason)
        else:
            events.append(_end_approved_call(card.call, reason))
    return events


def _end_approved_call(call: Call, reason: str) -> e.Event:
    """A call that was to be run again keeps its unknown outcome."""
    status: e.Status = "unknown" if call.starts else "withdrawn"
    content = history.CUT_SHORT if call.starts else history.refusal("withdrawn", reason)
    return e.ToolResultEvent(reply_id=call.reply.id, call_id=call.id, status=status, content=content)


def _as_context(msg: t.SlackMsg) -> t.MessageHeard:
    return t.MessageHeard(msg=msg.model_copy(update={"role": "context"}))
