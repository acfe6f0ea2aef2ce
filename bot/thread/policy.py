"""What follows from what someone did. `decide` and `tend` are pure: they return events, and the worker logs them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from bot.config.schema import EVERYONE
from bot.slack.blocks import mention, mentions
from bot.slack.text import escape
from bot.thread import events as t
from bot.thread import rights
from bot.thread.entries import Card
from bot.thread.inputs import MAX_MESSAGE, Click, Message, Stop, Trigger
from bot.thread.rights import Facts, Person
from bot.thread.state import ThreadState, requests
from pipelines import events as e
from pipelines.engine.records import signature
from pipelines.tools.base import ToolError

NOT_AN_ASKER = "You are not among the people who may ask me here."
SHARED = "I do not work in this channel, because it is shared with another organisation."
NOTHING_TO_STOP = "Nothing is running in this thread."


@dataclass
class Outcome:
    events: list[e.Event] = field(default_factory=list)
    private: str = ""  # mrkdwn, for the person who acted


@dataclass(frozen=True)
class Said:
    """A message, with its files read and the thread's unseen messages fetched."""

    message: Message
    msg: t.SlackMsg
    earlier: list[t.SlackMsg] | None = None  # None if they were not fetched
    old_reactions: list[str] | None = None  # who had a stop reaction on the thread's first message; None if unknown


def decide(state: ThreadState, facts: Facts, person: Person, act: Said | Click | Stop) -> Outcome:
    match act:
        case Said():
            outcome = _said(state, facts, person, act)
        case Stop():
            return stop(state, facts, person, act)
        case Click() if (card := state.cards.get(act.card)) and card.terms:
            outcome = _click(state, facts, person, act, card, card.terms)
        case _:
            return Outcome(private="That card is already settled, so your click changed nothing.")
    return Outcome(_standing(state, person) + outcome.events, outcome.private) if outcome.events else outcome


def is_addressed(state: ThreadState, facts: Facts, message: Message, earlier: Sequence[t.SlackMsg] = ()) -> bool:
    follow = facts.config.channel(facts.channel).follow
    speakers = state.speakers | {other.user for other in earlier if other.user}
    alone = speakers == {message.user} and message.user in state.askers
    follows = not message.to_others and (follow == "all" or (follow == "auto" and alone))
    return bool(message.user) and (message.direct or follows)


def refusal(state: ThreadState, facts: Facts, person: Person, message: Message) -> str:
    """Why an addressed message may not start or steer a run."""
    if message.shared and not facts.config.channel(facts.channel).external:
        return SHARED
    if not rights.may_ask(state, facts, person):
        return NOT_AN_ASKER
    if message.too_long:
        return f"That message is over {MAX_MESSAGE:,} characters. Please attach it as a file."
    return ""


def is_overtaken(state: ThreadState, ts: str) -> bool:
    """Whether a stop that was sent after this message has been heard before it."""
    return state.last_stop is not None and float(ts) < float(state.last_stop.ts)


def trigger(state: ThreadState, facts: Facts, maker: Person | None, fired: Trigger, time: str) -> list[e.Event]:
    """An alert's text is data. The request is the trigger's prompt, and only a thread's first alert makes one."""
    if fired.shared and not facts.config.channel(facts.channel).external:
        return []
    if maker and not rights.may_ask(state, facts, maker):
        return [t.Noticed(text=f"This schedule did not run, because {mention(maker.id)} may no longer ask me here.")]
    events = _standing(state, maker) if maker else []
    if fired.alert:
        alert = t.SlackMsg(name=f"alert from {fired.name}", content=fired.alert, role="update", time=time, ts=fired.ts)
        events.append(t.Heard(msg=alert, alert=True))
    if fired.alert and state.alerts:
        return events
    if is_overtaken(state, fired.ts):
        return [*events, *_stopped_early(state)]
    ask = t.SlackMsg(name=fired.name, content=fired.prompt, time=time, ts=fired.ts, user=fired.maker)
    ask.owner = "" if maker else fired.owner
    notice = [t.Noticed(text=f"Looking into this for {mention(fired.owner)}.")] if fired.alert else []
    return [*events, *notice, t.Heard(msg=ask)]


def tend(state: ThreadState, facts: Facts) -> list[e.Event]:
    """Bring open cards up to date with the policy as it stands, their votes and the clock."""
    events: list[e.Event] = []
    for card in state.cards.values():
        policy = rights.policy_for(card, facts, card.arguments)
        terms = rights.terms_for(state, facts, card, policy)
        votes = rights.valid_votes(state, facts, card, terms)
        terms.void = [user for user in card.votes if user not in votes]
        if terms != card.terms:
            events.append(t.TermsSet(card=card.key, terms=terms))
        if facts.now >= terms.expires:
            events += _expire(card)
            if card.kind == "limit":
                break  # that stops the run, and with it the other cards
        elif len(votes) >= terms.quorum:
            events += _approve(card, votes)
        elif terms.remind and facts.now >= terms.remind and not card.reminded:
            places = _places(policy.notify or ["dm"], card, terms, facts)
            events.append(t.Copied(card=card.key, places=places, reminder=True))
            events.append(t.Noticed(text=f"Still waiting for {mentions(terms.approvers)} to decide."))
        elif policy.notify and not card.copied:
            events.append(t.Copied(card=card.key, places=_places(policy.notify, card, terms, facts)))
    return events


def next_deadline(state: ThreadState) -> float | None:
    """When `tend` will next have something to do by the clock alone."""
    cards = [(card, card.terms) for card in state.cards.values() if card.terms]
    reminders = [terms.remind for card, terms in cards if terms.remind and not card.reminded]
    return min([terms.expires for _, terms in cards] + reminders, default=None)


def _standing(state: ThreadState, person: Person) -> list[e.Event]:
    return [t.Standing(user=person.id, guest=person.guest)] if person.guest != (person.id in state.guests) else []


def _said(state: ThreadState, facts: Facts, person: Person, said: Said) -> Outcome:
    message, msg = said.message, said.msg
    addressed = person.human and is_addressed(state, facts, message, said.earlier or ())
    refused = refusal(state, facts, person, message) if addressed else ""
    earlier: list[e.Event] = [t.Heard(msg=other) for other in said.earlier or []]
    as_context = [] if msg.ts in state.seen else [*earlier, t.Heard(msg=msg.model_copy(update={"role": "context"}))]
    if addressed and not refused and is_overtaken(state, msg.ts):
        return Outcome([*as_context, *_stopped_early(state)])

    settling = _settled_by(state, facts, person, message) if addressed and refused in ("", NOT_AN_ASKER) else []
    answers = any(isinstance(event, e.ExternalExecutionResultEvent) for event in settling)
    if settling and (refused or (answers and not message.files)):
        return Outcome([t.Used(ts=msg.ts, user=person.id), *settling])
    if addressed and not refused:
        request = t.Heard(msg=_unless_quoted(state, msg), caught_up=said.earlier is not None)
        if said.old_reactions is not None and {("", user) for user in said.old_reactions} != state.stop_reactions:
            earlier.append(t.OldReactions(users=said.old_reactions))
        return Outcome([*earlier, request, *settling])
    events = as_context if state.messages and not message.too_long else []
    return Outcome(events, refused if message.direct or message.too_long else "")


def _stopped_early(state: ThreadState) -> list[e.Event]:
    heard = state.last_stop
    assert heard
    by = mention(heard.user) if heard.user else "an operator"
    return [] if heard.ended_run else [t.Noticed(text=f":octagonal_sign: *Stopped* by {by} before anything began.")]


def _settled_by(state: ThreadState, facts: Facts, person: Person, message: Message) -> list[e.Event]:
    """An addressed message withdraws the cards that its author may deny, and answers one question."""
    events: list[e.Event] = []
    answer = message.text or ("(see the file in their message)" if message.files else "")
    if not rights.may_ask(state, facts, person):
        answer = ""
    for card in state.cards.values():
        if card.kind == "approval" and rights.may_deny(card, facts, person):
            events += _refuse(card, "withdrawn", [person.id], f"{person.name} wrote: {message.text}")
        elif card.kind == "question" and answer and rights.is_requester(card.run, facts, person):
            events += _answer(card, person, answer)
            answer = ""
    return events


def _unless_quoted(state: ThreadState, msg: t.SlackMsg) -> t.SlackMsg:
    """A message can become a request after it was context, as when an edit adds the mention."""
    if msg.ts in state.seen and any((old.time, old.content) == (msg.time, msg.content) for old in state.messages):
        return msg.model_copy(update={"content": f"My message of {msg.time}, quoted above, is a request to you."})
    return msg


def stop(state: ThreadState, facts: Facts, person: Person, order: Stop, overtaken: Sequence[str] = ()) -> Outcome:
    """`overtaken` holds the ts of each message that was stored before the stop, and is still in the inbox."""
    if order.user and not rights.may_ask(state, facts, person):
        return Outcome(private="Only people who may ask me here may stop a run." if person.human else "")
    run = state.live
    if order.card and not (run and order.card in state.run_cards):
        return Outcome(private="That card's run has already ended.")
    began = float(requests(run)[0].ts) if run else math.inf
    if run and order.target and float(order.target) < began:
        return Outcome(private=NOTHING_TO_STOP)
    ends = float(order.ts) >= began
    heard = t.StopHeard(ts=order.ts, user=order.user, typed=order.typed, ended_run=ends, target=order.target)
    heard.button = not order.typed and not order.is_reaction
    if not order.user and overtaken:  # an operator's time is not by Slack's clock, so the inbox's order decides
        heard.ts = f"{max(map(float, overtaken)) + 0.00001:.6f}"
    events: list[e.Event] = [heard] if order.user or overtaken else []
    if not ends:
        return Outcome(events, "" if overtaken else NOTHING_TO_STOP)
    return Outcome([*events, e.UserInterruptEvent(by=order.user, reason="" if order.user else "by an operator")])


def _click(state: ThreadState, facts: Facts, person: Person, click: Click, card: Card, terms: t.Terms) -> Outcome:
    by = [person.id]
    if (card.kind, click.verb) == ("approval", "deny") and rights.may_deny(card, facts, person):
        reason = f"{person.name} said: {click.reason}" if click.reason else f"{person.name} gave no reason."
        return Outcome(_refuse(card, "denied", by, reason, click.reason))
    if not facts.covers(terms.approvers, person):
        return Outcome(private=f"Only {mentions(terms.approvers)} may decide this.")
    if person.id in terms.barred:
        return Outcome(private="You took part in asking for this, so someone else must decide it.")
    if not rights.may_approve(state, terms, facts, person):
        return Outcome(private="You may no longer ask me here, so you cannot decide this.")
    match card.kind, click.verb:
        case ("approval", "approve") | ("outcome", "again") if card.warning != "running":
            return _vote(card, person)
        case "outcome", "again":
            return Outcome(private="The first attempt may still be running, so it cannot be run again yet.")
        case "approval", "edit":
            return _edit(state, facts, person, click, card)
        case "outcome", "happened" | "skip":
            return Outcome(_resolve(card, "happened" if click.verb == "happened" else "skipped", by))
        case "question", "answer" if click.choice < len(card.arguments["choices"]):
            return Outcome(_answer(card, person, card.arguments["choices"][click.choice]))
        case "limit", "continue":
            return Outcome(
                [t.Settled(card=card.key, decision="continued", by=by), e.ContinueEvent(reply_id=card.reply_id)]
            )
    return Outcome(private="That is not one of this card's choices.")


def _vote(card: Card, person: Person) -> Outcome:
    assert card.terms
    if person.id in card.votes:
        return Outcome(private=f"Your approval is already counted. This needs {card.terms.quorum}.")
    return Outcome([t.Voted(card=card.key, user=person.id)])


def _edit(state: ThreadState, facts: Facts, person: Person, click: Click, card: Card) -> Outcome:
    """The edited call gets a new card, so that no vote or click on the old one can count for it."""
    assert card.call
    if not (tool := facts.tool(card.call.name)):
        return Outcome(private="That tool is unavailable now, so the edit cannot be checked.")
    try:
        arguments = tool.check(click.arguments)
        ruling = rights.review(state, facts, card.call, tool, arguments)
    except ToolError as error:
        return Outcome(private=f"Your edit was not applied. {escape(str(error))}")
    if signature(tool.name, arguments) == card.call.signature:
        return _vote(card, person)
    if ruling.approval == "deny":
        return Outcome(private=f"Your edit was not applied. {escape(ruling.reason)}")
    terms = rights.terms_for(state, facts, card, rights.policy_for(card, facts, arguments), editor=person.id)
    if terms.too_few:
        return Outcome(private="Your edit was not applied: too few people would be left who may approve it.")
    edited = e.ToolCall(id=card.call.id, name=tool.name, input=arguments)
    return Outcome(
        [
            t.Settled(card=card.key, decision="edited", by=[person.id]),
            e.RequireUserConfirmEvent(reply_id=card.reply_id, tool_calls=[edited], definition=card.call.definition),
            t.Edited(reply_id=card.reply_id, call_id=card.call.id, user=person.id),
        ]
    )


def _approve(card: Card, votes: list[str]) -> list[e.Event]:
    if card.kind == "outcome":
        return _resolve(card, "again", votes)
    result = e.ConfirmResult(confirmed=True, tool_call=_shown(card))
    settled = t.Settled(card=card.key, decision="approved", by=votes)
    return [settled, e.UserConfirmResultEvent(reply_id=card.reply_id, confirm_results=[result])]


def _refuse(card: Card, how: e.Refusal, by: list[str], reason: str, note: str = "") -> list[e.Event]:
    result = e.ConfirmResult(confirmed=False, tool_call=_shown(card), refusal=how, reason=reason)
    settled = t.Settled(card=card.key, decision=how, by=by, note=note)
    return [settled, e.UserConfirmResultEvent(reply_id=card.reply_id, confirm_results=[result])]


def _resolve(card: Card, decision: t.Decision, by: list[str]) -> list[e.Event]:
    outcome = decision if decision in ("happened", "again") else "skip"
    settled = t.Settled(card=card.key, decision=decision, by=by)
    return [settled, e.OutcomeEvent(reply_id=card.reply_id, call_id=_shown(card).id, outcome=outcome)]


def _answer(card: Card, person: Person | None, text: str) -> list[e.Event]:
    result = e.ExternalResult(call_id=_shown(card).id, content=text, status="ok" if person else "expired")
    settled = t.Settled(card=card.key, decision="expired")
    if person:
        settled = t.Settled(card=card.key, decision="answered", by=[person.id], note=text[:300])
    return [settled, e.ExternalExecutionResultEvent(reply_id=card.reply_id, execution_results=[result])]


def _expire(card: Card) -> list[e.Event]:
    match card.kind:
        case "approval":
            return _refuse(card, "expired", [], "Nobody decided in time.")
        case "outcome":
            return _resolve(card, "expired", [])
        case "question":
            return _answer(card, None, "The question expired: nobody answered in time.")
    return [t.Settled(card=card.key, decision="expired"), e.UserInterruptEvent(reason="at its limit")]


def _places(notify: list[str], card: Card, terms: t.Terms, facts: Facts) -> list[str]:
    people = facts.members(terms.approvers) - {*terms.barred, *card.votes, EVERYONE} if "dm" in notify else set()
    return [place for place in notify if place not in ("dm", facts.channel)] + sorted(people)


def _shown(card: Card) -> e.ToolCall:
    assert card.call
    return e.ToolCall(id=card.call.id, name=card.call.name, input=card.arguments)
