"""What an aside is told: its job, and where the run stands."""

import json
from collections.abc import Collection

from bot.thread.cards import Card
from bot.thread.events import SlackMsg
from bot.thread.previews import whole_text
from bot.thread.runs import all_words, own_words
from bot.thread.state import ThreadState
from pipelines.engine.records import Call
from pipelines.events import Msg
from pipelines.tools.base import Json
from pipelines.tools.results import cut

INSTRUCTIONS = """\
This turn is an aside, and this paragraph overrides the instructions above. Your team's work is waiting for a person's
approval, and someone has written in the thread meanwhile. You are given the state of the work, and then their message.
- If it is a question, a comment or thanks, answer it yourself, in a few plain sentences. Use your tools if the facts
  that you were given do not settle it. Say so if you do not know. Never make the waiting action sound safer than the
  evidence shows.
- If it corrects, objects to, pauses or adds to the work, call tell_team.
You cannot approve, run or change anything, so never say that you have. A typed "yes" or "go ahead" is no approval: tell
them to use the card's buttons."""

ALERT_INSTRUCTIONS = """\
This turn is an aside, and this paragraph overrides the instructions above. Your team's work is waiting for a person,
and new alerts have arrived meanwhile. You are given the state of the work and the alerts. Look into the newest ones
with your tools, and say in a few plain sentences what they mean, and whether they change what is waiting. You cannot
approve, run or change anything, so never say that you have."""

MAX_MESSAGES = 30
ROOM = 100_000  # bytes, for each of the messages, the calls' arguments, their results and the previews
MIN_ROOM = 300  # bytes, for each text, however many there are
_STAGES = {
    "new": "not started",
    "asking": "waiting for approval",
    "approved": "approved, not started",
    "external": "waiting for an answer",
    "running": "running",
    "unknown": "outcome unknown",
}


def briefing(state: ThreadState, alerts: Collection[str] = ()) -> list[Msg]:
    """Background for an aside. Results and previews are JSON strings, so none can pose as anything else.

    `alerts` holds the ts of each alert that must be included, however many messages there are.
    """
    assert state.run
    told = [msg for msg in state.messages if msg.content]
    older_alerts = [msg for msg in told[:-MAX_MESSAGES] if isinstance(msg, SlackMsg) and msg.ts in alerts]
    earlier = [*older_alerts, *told[-MAX_MESSAGES:]]
    messages = [_context(msg.name, cut(all_words(msg), _room(earlier)), msg.time) for msg in earlier]

    calls = state.run.calls
    lines = [_json(_describe_call(state, call, _room(calls))) for call in calls]
    messages.append(_context("system", "The calls of this run, oldest first:\n" + "\n".join(lines)))
    for question, answer in state.asides.answered[-MAX_MESSAGES:]:
        messages.append(_context(question.name, cut(own_words(question), ROOM // MAX_MESSAGES), question.time))
        messages.append(_context("you, in an earlier aside", answer))
    return messages


def _describe_call(state: ThreadState, call: Call, room: int) -> Json:
    arguments = _json(call.arguments)
    described = {
        "by": call.reply.name,
        "tool": call.name,
        "arguments": call.arguments if len(arguments) <= room else cut(arguments, room),
        "status": call.status or _STAGES[call.stage],
    }
    if call.result:
        described["result"] = cut(call.result, room)
    if call.stage != "done" and (card := state.cards.latest_for.get(call)):
        described["card"] = _describe_card(card, room)
    return described


def _describe_card(card: Card, room: int) -> Json:
    described: Json = {"votes": card.votes}
    if card.terms:
        described |= {"approvers": card.terms.approvers, "votes_needed": card.terms.quorum}
    if card.agent_note:
        described["agent_note"] = cut(card.agent_note, room)
    if card.preview:
        described["preview" if card.preview.digest else "preview_error"] = cut(whole_text(card.preview), room)
    if card.caps:
        described["caps"] = [use.model_dump(include={"sum", "by", "max", "left", "passes"}) for use in card.caps]
    return described


def _room(items: list[Msg] | list[Call]) -> int:
    return max(ROOM // max(len(items), 1), MIN_ROOM)


def _context(name: str, text: str, time: str = "") -> Msg:
    return Msg(name=name, content=text or "(no text)", role="context", time=time)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
