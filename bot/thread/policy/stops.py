"""What a stop does. It ends a run that was asked for before it, and never a later one."""

import math
from collections.abc import Sequence

from bot.thread import events as t
from bot.thread import rights
from bot.thread.inputs import Stop
from bot.thread.policy.asides import end_asides
from bot.thread.policy.common import PolicyResult
from bot.thread.policy.questions import answer_with_choice
from bot.thread.rights import Facts, Person
from bot.thread.runs import asked_at
from bot.thread.state import ThreadState
from pipelines.events import Event, UserInterruptEvent

NOTHING_TO_STOP = "Nothing is running in this thread."


def on_stop(
    state: ThreadState, facts: Facts, person: Person, stop: Stop, overtaken: Sequence[str] = ()
) -> PolicyResult:
    """`overtaken` holds the ts of each message that was stored before the stop, and is still in the inbox."""
    run = state.live
    if stop.user and not rights.may_ask(state, facts, person):
        return PolicyResult(private="Only people who may ask me here may stop a run." if person.human else "")
    if stop.text and (answer := _as_answer(state, facts, person, stop)):
        return PolicyResult(answer)
    if stop.card and not (run and state.cards.post(stop.card)):
        return PolicyResult(private="That card's run has already ended.")
    if run and stop.target and float(stop.target) < asked_at(run):  # a reaction to a message of an earlier run
        return PolicyResult(private=NOTHING_TO_STOP)

    ends_run = run is not None and float(stop.ts) >= asked_at(run)
    events = _record(stop, overtaken, ends_run=ends_run)
    if not ends_run:
        asides = end_asides(state, before=float(stop.ts))
        return PolicyResult(events + asides, "" if overtaken or asides else NOTHING_TO_STOP)
    interrupt = UserInterruptEvent(by=stop.user, reason="" if stop.user else "by an operator")
    return PolicyResult([*events, *end_asides(state, before=math.inf), interrupt])


def _as_answer(state: ThreadState, facts: Facts, person: Person, stop: Stop) -> list[Event]:
    """A word that is one of a question's choices is that choice, unless it was typed before the question was asked."""
    asked = [card.at for card in state.cards.open.values() if card.kind == "question"]
    if not asked or float(stop.ts) < min(asked):
        return []
    return answer_with_choice(state, facts, person, stop.ts, stop.text)


def _record(stop: Stop, overtaken: Sequence[str], *, ends_run: bool) -> list[Event]:
    """The event by which a request that was sent before the stop, but is heard after it, starts nothing."""
    ts = stop.ts
    if not stop.user:
        # An operator's time is not by Slack's clock, so their stop covers just what was ahead of it in the inbox.
        if not overtaken:
            return []
        ts = f"{max(map(float, overtaken)) + 0.00001:.6f}"
    is_button = not stop.typed and not stop.is_reaction
    return [
        t.StopHeard(ts=ts, user=stop.user, typed=stop.typed, button=is_button, target=stop.target, ended_run=ends_run)
    ]
