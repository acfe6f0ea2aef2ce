"""Whether outsiders can read a channel, for when there is no event from it to say so."""

from bot.slack.client import Slack


async def is_shared(slack: Slack, channel: str) -> bool:
    """Whether the channel is shared with another organisation."""
    answer = await slack.call_with_retry("conversations.info", 2, channel=channel)
    return bool(answer["channel"].get("is_ext_shared"))
