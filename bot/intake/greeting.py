"""What the bot says when it is invited to a channel."""

import time

from bot.config.schema import EVERYONE, Config
from bot.services import Services
from bot.slack.blocks import mention
from bot.slack.client import RefusedError, ThrottledError
from bot.storage.database import SHARED
from bot.tools.read_channel import works_in

_GREETED = f"{SHARED}:greeted"
_BY_TOOL = {
    "read_channel": "Catch me up on the last 24 hours here",
    "schedule": "Every Monday at 9:00, post a short report here",
    "remember": "Remember that we never deploy on Fridays",
    "send_file": "Turn this thread into a one-page write-up, as a file",
}
_EXPLAIN = "Explain this error (paste a log or attach a screenshot)"
_ALWAYS = ("What can you do for me?", "Summarise this thread")


async def greet(services: Services, channel: str) -> None:
    if not await works_in(services, channel) or not await services.database.call("SADD", _GREETED, channel):
        return
    text = greeting(services.config, channel, services.slack.me.user)
    try:
        await services.slack.announce(channel, "hello", text, since=time.time())
    except (RefusedError, ThrottledError):  # nothing was said, so the next invitation may try again
        await services.database.call("SREM", _GREETED, channel)
        raise


def greeting(config: Config, channel: str, me: str) -> str:
    names = config.within(config.channel(channel).entry or config.entry)
    agents = [config.agents[name] for name in names if name in config.agents]
    tools = {tool for agent in agents for tool in agent.tools}
    has_runbooks = any(agent.runbooks for agent in agents)
    reads = ["the threads in which I am asked, with their files"]
    if "read_channel" in tools:
        reads.append("this channel's history, when a request needs it")
    if any(trigger.channel == channel for trigger in config.triggers.values()):
        reads.append("the alerts posted here, which I look into unasked")
    if has_runbooks:
        reads.append("the team's runbooks")
    if tools - {*_BY_TOOL, "ask_user"}:
        reads.append("what the tools that I was given return")
    asks = [ask for tool, ask in _BY_TOOL.items() if tool in tools]
    asks[1:1] = [_EXPLAIN, *(["Which runbooks do you have?"] if has_runbooks else [])]
    is_open = all(
        EVERYONE in askers for askers in (config.askers, config.channel(channel).askers) if askers is not None
    )
    who = "Mention me to ask" if is_open else "The people I am set up for can mention me to ask"
    lines = [f"Hello! I can read {'; '.join(reads)}.", f"{who}, for example:"]
    return "\n".join([*lines, *(f"• {mention(me)} {ask}" for ask in [*asks, *_ALWAYS][:3])])
