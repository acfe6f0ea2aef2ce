"""When an aside starts, and what follows from the way in which it ends.

An aside is one short reply while the run waits for a person. It answers a message or passes it on to the team, or else
it looks into new alerts. `runtime/asides.py` runs it.
"""

from bot.slack.blocks import mention
from bot.thread import events as t
from bot.thread import rights
from bot.thread.policy.common import as_request
from bot.thread.policy.withdrawals import cards_at_stake, cards_to_withdraw, withdraw
from bot.thread.rights import Facts, Person
from bot.thread.runs import own_words
from bot.thread.state import ThreadState
from pipelines import events as e


def starts_aside(state: ThreadState, facts: Facts, person: Person) -> bool:
    """Whether an addressed message from this person would start an aside."""
    if not state.live or state.live.stop:
        return False
    if rights.may_ask(state, facts, person):
        return bool(cards_at_stake(state))
    return bool(cards_to_withdraw(state, facts, person))


def aside_for_alerts(state: ThreadState) -> list[e.Event]:
    """For a parked run: the alerts that have joined it are read together, since its leader cannot read them now."""
    unread = state.alerts.unread()
    return [t.AsideAsked(msg=unread[-1], alerts=[msg.ts for msg in unread])] if unread else []


def on_aside_answered(asked: t.AsideAsked, agent: str, answer: str) -> list[e.Event]:
    """The question and its answer are only context, so the author is not barred from approving."""
    said = e.Msg(name=f"{agent} (you, in an aside)", content=answer, role="update" if asked.alerts else "context")
    ended = t.AsideEnded(ts=asked.msg.ts, ending="answered", agent=agent, answer=answer)
    return [ended, *_as_context(asked), e.MessageEvent(msg=said)]


def on_aside_failed(state: ThreadState, facts: Facts, person: Person, asked: t.AsideAsked) -> list[e.Event]:
    """Nobody knows what the message meant, so it is taken for an objection."""
    ended = t.AsideEnded(ts=asked.msg.ts, ending="failed")
    if asked.alerts:
        return [ended, t.NoticeAdded(text="I could not look into the new alert. The team reads it when it goes on.")]
    events = [ended, *_pass_on(state, facts, person, asked, withdraws=True)]
    if cards_to_withdraw(state, facts, person):
        events.append(t.NoticeAdded(text="I could not answer that, so to be safe I have withdrawn what was waiting."))
    return events


def on_aside_told(
    state: ThreadState, facts: Facts, person: Person, asked: t.AsideAsked, *, withdraws: bool
) -> list[e.Event]:
    return [t.AsideEnded(ts=asked.msg.ts, ending="told"), *_pass_on(state, facts, person, asked, withdraws=withdraws)]


def end_asides(state: ThreadState, before: float) -> list[e.Event]:
    """A stop ends the asides that were asked before it. Their messages become context."""
    events: list[e.Event] = []
    for ts, asked in state.asides.waiting.items():
        if float(ts) <= before:
            events += [t.AsideEnded(ts=ts, ending="stopped"), *_as_context(asked)]
    return events


def _pass_on(
    state: ThreadState, facts: Facts, person: Person, asked: t.AsideAsked, *, withdraws: bool
) -> list[e.Event]:
    """Someone who may not ask can only withdraw."""
    msg = asked.msg
    cards = cards_to_withdraw(state, facts, person) if withdraws else []
    if rights.may_ask(state, facts, person):
        events = [
            t.MessageHeard(msg=as_request(state, msg)),
            *withdraw(cards, person, f"Read {person.name}'s message."),
        ]
        if cards_at_stake(state) and not cards:
            events.append(t.NoticeAdded(text="I have passed that on to the team. What is waiting still stands."))
        return events
    if cards:
        used = t.MessageUsed(ts=msg.ts, user=person.id, call_ids=[card.call.id for card in cards if card.call])
        return [used, *withdraw(cards, person, f"{person.name} wrote: {own_words(msg)}")]
    text = f"{mention(person.id)}, you may not ask me here, so I have not passed that on. You can still deny a card."
    return [*_as_context(asked), t.NoticeAdded(text=text)]


def _as_context(asked: t.AsideAsked) -> list[e.Event]:
    """Alerts are in the conversation already."""
    return [] if asked.alerts else [t.MessageHeard(msg=asked.msg.model_copy(update={"role": "context"}))]
