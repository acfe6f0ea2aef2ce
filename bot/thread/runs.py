"""Who asked for a run, and in which words."""

from collections.abc import Iterable

from bot.thread.events import SlackMsg
from bot.thread.inputs import ThreadId
from pipelines.engine.records import Call, Run
from pipelines.events import Msg
from pipelines.tools.base import ToolContext


def requests(run: Run) -> list[SlackMsg]:
    """The message that began the run, and those that steered it."""
    return [msg for msg in run.requests if isinstance(msg, SlackMsg)]


def requester(run: Run) -> str:
    """The user who began the run, or the user or group that stands in for them."""
    first = requests(run)[0]
    return first.user or first.owner


def asked_at(run: Run) -> float:
    """When the message that began the run was sent, by Slack's clock."""
    return float(requests(run)[0].ts)


def own_words(msg: Msg) -> str:
    """What the author typed, without the contents of their files."""
    if isinstance(msg.content, str):
        return msg.content
    return str(msg.content[0].get("text", "")) if msg.content else ""


def all_words(msg: Msg) -> str:
    """A message's text and that of its files, with a placeholder such as "(image)" for each file that has none."""
    if isinstance(msg.content, str):
        return msg.content
    return "\n".join(block.get("text", f"({block['type']})") for block in msg.content)


def tool_context(thread: ThreadId, run: Run, call: Call, approvers: Iterable[str] = ()) -> ToolContext:
    return ToolContext(call.id, requester(run), thread.channel, thread.ts, tuple(dict.fromkeys(approvers)))
