"""A thread's log, as steps for a person to read."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from bot.thread import events as t
from bot.thread.previews import whole_text
from bot.thread.runs import all_words
from bot.thread.state import ThreadState
from pipelines import events as e
from pipelines.engine.records import Reply


@dataclass(frozen=True)
class Step:
    """One thing that happened in a thread. Its texts are raw, so whoever shows them must escape them."""

    headline: str
    detail: str = ""  # what a person, a model or a tool wrote
    calls: Sequence[e.ToolCall] = ()  # the calls whose arguments belong with this step
    usage: e.Usage | None = None  # if it is a model call
    at: float = 0


def transcript(events: Iterable[e.Event], state: ThreadState) -> Iterator[Step]:
    """The steps of a log, in order. Each event is folded into `state` on the way."""
    for event in events:
        # An event may start its reply or remove it from the state, so the reply is looked up both before and after.
        reply = state.replies.get(event.reply_id)
        state.apply(event)
        reply = reply or state.replies.get(event.reply_id)

        steps = _reply_steps(event, reply, state) if reply else _thread_steps(event, state)
        for step in steps:
            yield replace(step, at=event.at)


def _thread_steps(event: e.Event, state: ThreadState) -> Iterator[Step]:
    match event:
        case e.MessageEvent():
            verb = "asks" if event.msg.role == "request" else "says"
            yield Step(f"{event.msg.name} {verb}", all_words(event.msg))
        case t.MessageDeleted():
            yield Step(f"the message {event.ts} is deleted in Slack, and agents are no longer told it")
        case t.Voted():
            yield Step(f"{event.user} votes for {_card_subject(state, event.card)}")
        case t.CardSettled():
            by = f" by {', '.join(event.by)}" if event.by else ""
            yield Step(f"{_card_subject(state, event.card)}: {event.decision}{by}", event.note)
        case e.UserInterruptEvent():
            cause = event.reason or f"by {event.by}"
            yield Step(f"the run is stopped {cause}")
        case e.LateResultEvent():
            yield Step(f"{event.name} ends late: {event.status}", event.content)
        case t.PreviewTaken():
            how = "is previewed" if event.preview.digest else "has a preview that fails"
            yield Step(f"{_card_subject(state, event.card)} {how}", event.preview.text)
        case t.PreviewChanged():
            name = state.known_call(event.reply_id, event.call_id).name
            yield Step(f"the preview of {name} has changed", event.preview.text)
        case t.ChangesProposed():
            yield Step("the changes to push are checked", whole_text(event.preview))
        case t.CapsReached():
            yield Step(f"{state.known_call(event.reply_id, event.call_id).name} would exceed a cap")
        case t.AsideAsked():
            yield Step(f"{event.msg.name} starts an aside", all_words(event.msg))
        case t.AsideCalled():
            name = event.tool_call.name
            yield Step(f"{event.agent} uses {name} in the aside: {event.status}", event.content, [event.tool_call])
        case t.AsideEnded():
            yield Step(f"the aside ends: {event.ending}", event.answer)
        case e.ExtraSpendEvent():
            yield Step(f"{event.agent} has a model call in an aside, or one that is cut short", usage=event.usage)
        case t.NoticeAdded():
            yield Step("the thread is told", event.text)


def _reply_steps(event: e.Event, reply: Reply, state: ThreadState) -> Iterator[Step]:
    who = reply.name
    match event:
        case e.ReplyStartEvent() if not reply.parent:
            yield Step(f"run {reply.id} begins")
        case e.ReplyStartEvent() if reply.assignment:
            yield Step(f"{reply.assignment.reply.name} assigns {who}", reply.prompt)
        case e.ModelReplyEvent():
            for block in event.content:
                if block["type"] == "server_tool_use":
                    yield Step(f"{who} uses {block['name']}")
            text = "".join(block["text"] for block in event.content if block["type"] == "text")
            tools = ", ".join(block["name"] for block in event.content if block["type"] == "tool_use")
            headline = f"{who} calls {tools}" if tools and not text else f"{who} says"
            yield Step(headline, text, usage=event.usage)
        case e.RequireUserConfirmEvent():
            yield Step(f"{who} needs approval for {_names(event.tool_calls)}", calls=event.tool_calls)
        case e.RequireExternalExecutionEvent():
            yield Step(f"{who} waits for an answer to {_names(event.tool_calls)}", calls=event.tool_calls)
        case e.ToolStartEvent():
            yield Step(f"{who} starts {event.tool_call.name}", calls=[event.tool_call])
        case e.ToolResultEvent():
            name = next(call.name for call in reversed(reply.calls) if call.id == event.call_id)
            effect = ", and may have had an effect" if event.uncertain else ""
            yield Step(f"{name} ends: {event.status}{effect}", event.content)
        case e.StartUndoneEvent():
            yield Step(f"{who}'s call does not begin after all, because it must be checked again")
        case e.RequireOutcomeEvent():
            yield Step(f"the outcome of {event.tool_call.name} is unknown", event.reason)
        case e.RequireContinueEvent():
            yield Step("the run reaches its limit", event.reason)
        case e.RetryEvent():
            yield Step(f"{who} tries the model again", event.reason, usage=event.usage)
        case e.SummaryEvent():
            yield Step(f"{who} summarises the thread so far", event.text, usage=event.usage)
        case e.VerdictEvent():
            yield Step(f"{who}, round {event.round}: {'no verdict' if event.malformed else event.verdict}")
        case e.ReplyEndEvent() if not reply.parent and state.run:
            yield Step(f"run {reply.id} ends: {event.ending}, ${state.run.cost:.4f}", event.reason)
        case e.ReplyEndEvent() if not reply.succeeded:
            yield Step(f"{who} ends: {event.ending}", event.reason)
        case _:
            yield from _thread_steps(event, state)


def _names(calls: Iterable[e.ToolCall]) -> str:
    return ", ".join(call.name for call in calls)


def _card_subject(state: ThreadState, card: str) -> str:
    """The only card without a call is the one that offers `Continue`."""
    call = state.cards.of_run[card].call
    return call.name if call else "going past the limit"
