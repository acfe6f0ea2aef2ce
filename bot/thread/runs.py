"""Who asked for a run."""

from bot.thread.events import SlackMsg
from pipelines.engine.records import Run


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
