"""A thread's log, told in order for a person to read."""

from collections.abc import Iterable, Iterator
from zoneinfo import ZoneInfo

from bot.commands.output import as_json, line, moment
from bot.threads import events as t
from bot.threads.state import ThreadState
from bot.views.text import visible
from pipelines import events as e
from pipelines.records import Reply

Step = tuple[str, str]  # what happened, and the text that goes beneath it


def transcript(events: Iterable[e.Event], state: ThreadState, zone: ZoneInfo) -> Iterator[str]:
    """It folds the events into `state` as it goes. Text is set behind a bar, so it cannot pass for a step."""
    for event in events:
        reply = state.replies.get(event.reply_id)
        state.apply(event)
        reply = reply or state.replies.get(event.reply_id)
        for what, text in _of_reply(event, reply, state) if reply else _of_thread(event, state):
            yield f"{moment(event.at, zone)}  {line(what)}"
            yield from (f"    | {visible(part.expandtabs())}" for part in text.splitlines())
        if reply and isinstance(event, e.ToolStartEvent):
            yield f"    | {as_json(event.tool_call.input)}"
        if reply and isinstance(event, e.RequireUserConfirmEvent | e.RequireExternalExecutionEvent):
            yield from (f"    | {as_json(call.input)}" for call in event.tool_calls)


def words_of(msg: e.Msg) -> str:
    if isinstance(msg.content, str):
        return msg.content
    return "\n".join(block.get("text", f"({block['type']})") for block in msg.content)


def _of_thread(event: e.Event, state: ThreadState) -> Iterator[Step]:
    match event:
        case e.MessageEvent():
            yield f"{event.msg.name} {'asks' if event.msg.role == 'request' else 'says'}", words_of(event.msg)
        case t.Voted():
            yield f"{event.user} votes for {_subject(state, event.card)}", ""
        case t.Settled():
            by = f" by {', '.join(event.by)}" if event.by else ""
            yield f"{_subject(state, event.card)}: {event.decision}{by}", event.note
        case e.UserInterruptEvent():
            yield f"the run is stopped {event.reason or f'by {event.by}'}", ""
        case e.LateResultEvent():
            yield f"{event.name} ends late: {event.status}", event.content
        case t.Noticed():
            yield "the thread is told", event.text


def _of_reply(event: e.Event, reply: Reply, state: ThreadState) -> Iterator[Step]:
    who = reply.name
    match event:
        case e.ReplyStartEvent() if not reply.parent:
            yield f"run {reply.id} begins", ""
        case e.ReplyStartEvent() if reply.assignment:
            yield f"{reply.assignment.reply.name} assigns {who}", reply.prompt
        case e.ModelReplyEvent():
            used = [block["name"] for block in event.content if block["type"] == "server_tool_use"]
            yield from ((f"{who} uses {tool}", "") for tool in used)
            if text := "".join(block["text"] for block in event.content if block["type"] == "text"):
                yield f"{who} says", text
        case e.RequireUserConfirmEvent():
            yield f"{who} needs approval for {', '.join(call.name for call in event.tool_calls)}", ""
        case e.RequireExternalExecutionEvent():
            yield f"{who} waits for an answer to {', '.join(call.name for call in event.tool_calls)}", ""
        case e.ToolStartEvent():
            yield f"{who} starts {event.tool_call.name}", ""
        case e.ToolResultEvent():
            name = next(call.name for call in reversed(reply.calls) if call.id == event.call_id)
            yield f"{name} ends: {event.status}", event.content
        case e.RequireOutcomeEvent():
            yield f"the outcome of {event.tool_call.name} is unknown", event.reason
        case e.RequireContinueEvent():
            yield "the run reaches its limit", event.reason
        case e.RetryEvent():
            yield f"{who} tries the model again", event.reason
        case e.SummaryEvent():
            yield f"{who} summarises the thread so far", event.text
        case e.VerdictEvent():
            yield f"{who}, round {event.round}: {event.verdict}", ""
        case e.ReplyEndEvent() if not reply.parent and state.run:
            yield f"run {reply.id} ends: {event.ending}, ${state.run.cost:.4f}", event.reason
        case e.ReplyEndEvent() if not reply.succeeded:
            yield f"{who} ends: {event.ending}", event.reason
        case _:
            yield from _of_thread(event, state)


def _subject(state: ThreadState, card: str) -> str:
    call = state.run_cards[card].call
    return call.name if call else "going past the limit"
