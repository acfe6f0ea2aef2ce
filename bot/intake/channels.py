"""Whether the bot works in a channel, for work that no event there has started."""

from bot.config.schema import Config
from bot.slack.client import Slack


async def works_in(config: Config, slack: Slack, channel: str) -> bool:
    """It does not in a channel that is shared with another organisation, unless the config says so."""
    if config.channel(channel).external:
        return True
    answer = await slack.call_with_retry("conversations.info", 2, channel=channel)
    return not answer["channel"].get("is_ext_shared")
