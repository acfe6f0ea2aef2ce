"""A thread's log, told in order for a person to read."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple
from zoneinfo import ZoneInfo

from bot.cli.output import as_json, line, moment
from bot.slack.text import visible
from bot.thread import events as t
from bot.thread.state import ThreadState
from pipelines import events as e
from pipelines.engine.records import Reply


class _Step(NamedTuple):
    headline: str
    detail: str = ""  # printed beneath the headline


def transcript(events: Iterable[e.Event], state: ThreadState, zone: ZoneInfo) -> Iterator[str]:
    """The lines of the transcript. Each event is folded into `state` on the way."""
    for event in events:
        # An event may start its reply or remove it from the state, so the reply is looked up both before and after.
        reply = state.replies.get(event.reply_id)
        state.apply(event)
        reply = reply or state.replies.get(event.reply_id)

        steps = _reply_steps(event, reply, state) if reply else _thread_steps(event, state)
        for step in steps:
            yield f"{moment(event.at, zone)}  {line(step.headline)}"
            for detail in step.detail.splitlines():
                yield _quoted(visible(detail.expandtabs()))
        if reply:
            for call in _calls_to_show(event):
                yield _quoted(as_json(call.input))


def words_of(msg: e.Msg) -> str:
    """A message's text, with a placeholder such as "(image)" for each block that has none."""
    if isinstance(msg.content, str):
        return msg.content
    return "\n".join(block.get("text", f"({block['type']})") for block in msg.content)


def _quoted(text: str) -> str:
    """What people, models and tools wrote goes behind a bar, so that it cannot pass for a step."""
    return f"    | {text}"


def _calls_to_show(event: e.Event) -> list[e.ToolCall]:
    """The calls whose arguments are printed beneath this event."""
    match event:
        case e.ToolStartEvent():
            return [event.tool_call]
        case e.RequireUserConfirmEvent() | e.RequireExternalExecutionEvent():
            return list(event.tool_calls)
    return []


def _thread_steps(event: e.Event, state: ThreadState) -> Iterator[_Step]:
    match event:
        case e.MessageEvent():
            verb = "asks" if event.msg.role == "request" else "says"
            yield _Step(f"{event.msg.name} {verb}", words_of(event.msg))
        case t.Voted():
            yield _Step(f"{event.user} votes for {_card_subject(state, event.card)}")
        case t.CardSettled():
            by = f" by {', '.join(event.by)}" if event.by else ""
            yield _Step(f"{_card_subject(state, event.card)}: {event.decision}{by}", event.note)
        case e.UserInterruptEvent():
            cause = event.reason or f"by {event.by}"
            yield _Step(f"the run is stopped {cause}")
        case e.LateResultEvent():
            yield _Step(f"{event.name} ends late: {event.status}", event.content)
        case t.NoticeAdded():
            yield _Step("the thread is told", event.text)


def _reply_steps(event: e.Event, reply: Reply, state: ThreadState) -> Iterator[_Step]:
    who = reply.name
    match event:
        case e.ReplyStartEvent() if not reply.parent:
            yield _Step(f"run {reply.id} begins")
        case e.ReplyStartEvent() if reply.assignment:
            yield _Step(f"{reply.assignment.reply.name} assigns {who}", reply.prompt)
        case e.ModelReplyEvent():
            for block in event.content:
                if block["type"] == "server_tool_use":
                    yield _Step(f"{who} uses {block['name']}")
            text = "".join(block["text"] for block in event.content if block["type"] == "text")
            if text:
                yield _Step(f"{who} says", text)
        case e.RequireUserConfirmEvent():
            yield _Step(f"{who} needs approval for {_names(event.tool_calls)}")
        case e.RequireExternalExecutionEvent():
            yield _Step(f"{who} waits for an answer to {_names(event.tool_calls)}")
        case e.ToolStartEvent():
            yield _Step(f"{who} starts {event.tool_call.name}")
        case e.ToolResultEvent():
            name = next(call.name for call in reversed(reply.calls) if call.id == event.call_id)
            effect = ", and may have had an effect" if event.uncertain else ""
            yield _Step(f"{name} ends: {event.status}{effect}", event.content)
        case e.StartUndoneEvent():
            yield _Step(f"{who}'s call does not begin after all, because it must be checked again")
        case e.RequireOutcomeEvent():
            yield _Step(f"the outcome of {event.tool_call.name} is unknown", event.reason)
        case e.RequireContinueEvent():
            yield _Step("the run reaches its limit", event.reason)
        case e.RetryEvent():
            yield _Step(f"{who} tries the model again", event.reason)
        case e.SummaryEvent():
            yield _Step(f"{who} summarises the thread so far", event.text)
        case e.VerdictEvent():
            yield _Step(f"{who}, round {event.round}: {event.verdict}")
        case e.ReplyEndEvent() if not reply.parent and state.run:
            yield _Step(f"run {reply.id} ends: {event.ending}, ${state.run.cost:.4f}", event.reason)
        case e.ReplyEndEvent() if not reply.succeeded:
            yield _Step(f"{who} ends: {event.ending}", event.reason)
        case _:
            yield from _thread_steps(event, state)


def _names(calls: Iterable[e.ToolCall]) -> str:
    return ", ".join(call.name for call in calls)


def _card_subject(state: ThreadState, card: str) -> str:
    """The only card without a call is the one that offers `Continue`."""
    call = state.cards.of_run[card].call
    return call.name if call else "going past the limit"
