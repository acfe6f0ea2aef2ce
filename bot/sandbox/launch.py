"""`touchline sandbox`: the unchanged server, between stand-ins that exist only while it runs."""

import asyncio
import logging
import os
import tempfile
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from zoneinfo import ZoneInfo

import uvloop

from bot import observe
from bot.app import serving
from bot.config.load import load_config
from bot.config.schema import Config
from bot.config.settings import Settings, load_environment, parse_settings
from bot.console.indexer import indexing
from bot.console.pages import Console
from bot.console.site import Site
from bot.errors import SetupError
from bot.sandbox.adapt import adapt_config
from bot.sandbox.claude import Claude, Script
from bot.sandbox.local import Json
from bot.sandbox.page import Page, Suggestion
from bot.sandbox.pretend import pretending
from bot.sandbox.slack import Slack
from bot.sandbox.stories.script import scripted_reply
from bot.sandbox.typed_calls import EXAMPLE, typed_reply
from bot.sandbox.workspace import ALERT_BOT, ALERTS, BOT, PEOPLE
from bot.storage.database import connect
from bot.storage.embedded import embedded_redis
from bot.web.local import cancel_on_signals, listen, open_in_browser
from pipelines.tools.base import Tool

_STORIES = Path(__file__).parent / "stories" / "touchline.toml"
_PRODUCTION = ("SLACK_", "REDIS_URL", "TOUCHLINE_")
_ALERT = {
    "color": "danger",
    "title": "[FIRING] HighErrorRate checkout",
    "text": "Over 5% of requests have failed for 10 min.",
}
_ASK_FOR_REFUNDS = f"<@{BOT}> Refund everyone who was charged twice in the outage."
_QUESTIONS = {"roll_back": "Will we lose any data?", "refund": "What goes over the cap?"}


def main(config_path: Path | None, real_writes: bool, port: int, open_browser: bool) -> None:
    config, folder = load_config(config_path or _STORIES)
    load_environment(folder)
    _forget_production(config)
    _keep_loopback_direct()
    claude = parse_settings({name: value for name, value in os.environ.items() if "ANTHROPIC_" in name}, folder)
    is_scripted = config.claude.provider == "anthropic" and not claude.anthropic_api_key
    script: Script = partial(typed_reply, config) if config_path else scripted_reply
    observe.configure(logging.ERROR)

    async def run() -> None:
        cancel_on_signals()
        async with AsyncExitStack() as stack:
            slack = Slack()
            if config_path:
                served, differences = adapt_config(config, slack.workspace)
                mode = _config_mode(config_path, is_scripted, real_writes)
                page = _config_page(slack, served, [mode, *differences])
            else:
                served = config
                page = _stories_page(slack, is_scripted)
            data_dir = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="touchline-")))
            await _add_console(slack, config, data_dir, stack)
            await listen(slack, port, stack)
            settings = await _settings(slack, claude, script if is_scripted else None, data_dir, stack)

            def wrap(tool: Tool) -> Tool:
                return pretending(tool, slack.workspace) if config_path and not real_writes else tool

            await stack.enter_async_context(serving(served, folder, settings, wrap))
            while not slack.dispatcher.sockets:  # an event sent sooner would wait a minute for Slack's retry
                await asyncio.sleep(0.01)
            print(f"The sandbox is at {slack.url} (Ctrl-C ends it).\n{page.notes[0]}", flush=True)
            if open_browser:
                open_in_browser(slack.url)
            await asyncio.Event().wait()

    with suppress(asyncio.CancelledError, KeyboardInterrupt):
        uvloop.run(run())


def _forget_production(config: Config) -> None:
    """Unset production's variables, since Slack's libraries and a config's tools read the environment themselves."""
    for name in config.variables_used():
        if name.startswith(_PRODUCTION):
            raise SetupError(f"The config uses ${{{name}}}, which the sandbox never reads: give it another name.")
    for name in [name for name in os.environ if name.startswith(_PRODUCTION)]:
        del os.environ[name]


def _keep_loopback_direct() -> None:
    """Claude and the config's tools keep their proxy. The stand-ins are reached without one."""
    env = os.environ
    if any(name.lower().endswith("_proxy") for name in env):
        env["no_proxy"] = ",".join(filter(None, [env.get("no_proxy") or env.get("NO_PROXY"), "127.0.0.1"]))
        # Slack's SDK ignores no_proxy, and takes a blank HTTPS_PROXY for none. Other clients prefer the lower case.
        env.setdefault("https_proxy", env.get("HTTPS_PROXY", ""))
        env["HTTPS_PROXY"] = " "


def _stories_page(slack: Slack, scripted: bool) -> Page:
    """The page for the built-in stories. Its first note names the mode."""
    if scripted:
        mode = "Scripted model, made-up shop. Set ANTHROPIC_API_KEY to use Claude."
    else:
        mode = "Claude, on a made-up shop."
    support = slack.workspace.add_channel("support")
    suggestions: dict[str, Suggestion] = {
        "Fire an alert": partial(_fire_alert, slack, ALERTS, ALERT_BOT),
        "Ask for refunds": lambda user: slack.people.say(user, support, _ASK_FOR_REFUNDS),
    }
    rules = "A rollback needs Alice and Bob. Refunds past 500 USD a day need Carol."
    return Page(slack, [mode, rules], suggestions, _QUESTIONS)


def _config_mode(path: Path, is_scripted: bool, real_writes: bool) -> str:
    tools = "Reads and writes are REAL." if real_writes else "Reads are real, and writes are only pretended."
    if is_scripted:
        return f"No ANTHROPIC_API_KEY, so you type the calls for {path.name}: {EXAMPLE}. {tools}"
    return f"Claude, with {path.name}. {tools}"


def _config_page(slack: Slack, config: Config, notes: list[str]) -> Page:
    """The page for someone's own config. Its first note names the mode."""
    suggestions: dict[str, Suggestion] = {
        f"Fire an alert for {name}": partial(_fire_alert, slack, trigger.channel, trigger.bots[0])
        for name, trigger in config.triggers.items()
    }
    return Page(slack, notes, suggestions)


def _fire_alert(slack: Slack, channel: str, bot: str, user: str) -> Json:
    return slack.people.alert(channel, bot_id=bot, attachments=[_ALERT])


async def _add_console(slack: Slack, config: Config, data_dir: Path, stack: AsyncExitStack) -> None:
    """Serve the console beside the page, on the Redis that the server will join."""
    url = await stack.enter_async_context(embedded_redis(data_dir))
    database = await stack.enter_async_context(connect(url))
    zone = ZoneInfo(config.timezone)
    indexer = await stack.enter_async_context(indexing(database, url, data_dir, zone))
    names = {id: f"#{channel['name']}" for id, channel in slack.workspace.channels.items() if channel.get("name")}
    names |= {user: slack.workspace.users[user]["real_name"] for user in PEOPLE}
    Console(database, indexer, Site(zone, base="/console", slack_url="", names=names)).add_to(slack)


async def _settings(
    slack: Slack, claude: Settings, script: Script | None, data_dir: Path, stack: AsyncExitStack
) -> Settings:
    """Of the person's own settings, only the way to Claude is kept. A `script` takes Claude's place."""
    key = claude.anthropic_api_key
    url = claude.anthropic_base_url
    if script:
        scripted = Claude(script)
        await listen(scripted, 0, stack)
        key = "no-key-needed"
        url = scripted.url
    return Settings(
        slack_api_url=f"{slack.url}/api/",
        slack_bot_token=slack.bot_token,
        slack_app_token=slack.app_token,
        anthropic_api_key=key,
        anthropic_base_url=url,
        data_dir=data_dir,
        port=0,
    )
