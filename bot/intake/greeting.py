"""What the bot says when it is invited to a channel."""

import time

from bot.config.schema import EVERYONE, Config
from bot.slack.blocks import mention
from bot.slack.channels import is_shared
from bot.slack.client import Slack
from bot.slack.errors import RefusedError, ThrottledError
from bot.storage import keys
from bot.storage.database import Database

_BY_TOOL = {
    "read_channel": "Catch me up on the last 24 hours here",
    "schedule": "Every Monday at 9:00, post a short report here",
    "remember": "Remember that we never deploy on Fridays",
    "send_file": "Turn this thread into a one-page write-up, as a file",
}
_MEMORY_TOOLS = {"search_runs", "read_run"}
_EXPLAIN = "Explain this error (paste a log or attach a screenshot)"
_ALWAYS = ("What can you do for me?", "Summarise this thread")


async def greet(config: Config, slack: Slack, database: Database, channel: str) -> None:
    """Say hello, once for each channel."""
    if not config.channel(channel).external and await is_shared(slack, channel):
        return
    is_first_time = await database.call("SADD", keys.GREETED, channel)
    if not is_first_time:
        return
    try:
        await slack.announce(channel, "hello", greeting(config, channel, slack.me.user), since=time.time())
    except (RefusedError, ThrottledError):  # nothing was said, so the next invitation may try again
        await database.call("SREM", keys.GREETED, channel)
        raise


def greeting(config: Config, channel: str, me: str) -> str:
    names = config.within(config.entry_in(channel))
    agents = [config.agents[name] for name in names if name in config.agents]
    tools = {tool for agent in agents for tool in agent.tools}
    has_runbooks = any(agent.runbooks for agent in agents)
    reads = ["the threads in which I am asked, with their files"]
    if "read_channel" in tools:
        reads.append("this channel's history, when a request needs it")
    if tools & _MEMORY_TOOLS:
        reads.append("my earlier threads here")
    if any(trigger.channel == channel for trigger in config.triggers.values()):
        reads.append("the alerts posted here, which I look into unasked")
    if has_runbooks:
        reads.append("the team's runbooks")
    if tools - {*_BY_TOOL, *_MEMORY_TOOLS, "ask_user"}:
        reads.append("what the tools that I was given return")

    examples = [ask for tool, ask in _BY_TOOL.items() if tool in tools]
    examples.insert(1, _EXPLAIN)
    if has_runbooks:
        examples.insert(examples.index(_EXPLAIN) + 1, "Which runbooks do you have?")
    examples += _ALWAYS

    lists_of_askers = [config.askers, config.channel(channel).askers]
    is_open = all(askers is None or EVERYONE in askers for askers in lists_of_askers)
    who = "Mention me to ask" if is_open else "The people I am set up for can mention me to ask"
    lines = [f"Hello! I can read {'; '.join(reads)}.", f"{who}, for example:"]
    lines += [f"• {mention(me)} {example}" for example in examples[:3]]
    return "\n".join(lines)
