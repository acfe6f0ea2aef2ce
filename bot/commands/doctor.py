"""`touchline doctor`: every fault in one run, each with how to mend it. It changes nothing."""

import asyncio
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from bot.commands.check_slack import check_slack
from bot.commands.check_tools import ToolCheck
from bot.commands.credentials import check_anthropic_key, check_model
from bot.commands.findings import Finding, attempt
from bot.commands.output import line
from bot.config.load import load_config
from bot.config.schema import Config
from bot.config.settings import Settings, load_environment, load_settings, parse_settings, variable
from bot.database import OUTAGE, connect, durability_wait, volatility
from bot.embedded import find_server, redis_url
from bot.errors import SetupError
from bot.threads.ledger import is_paused
from pipelines.tools import describe

_WINDOW = (
    "It offers no wait for the disk or a replica. Unless it has `appendfsync always`, a power loss can lose about the "
    "last second, and a write that began in it could run again. Redis 7.2, Valkey 8 or a replica closes that window."
)


def main(config_path: Path | None, offline: bool) -> int:
    config, folder = None, config_path.parent.resolve() if config_path else Path.cwd()
    try:
        config, folder = load_config(config_path)
        found = [Finding("ok", "config", f"is valid, and starts with {config.entry}")]
    except SetupError as error:
        found = [Finding("FAULT", "config", str(error))]
    found += (faults := _environment(folder))
    # With a wrong address among the settings, a credential could be sent to the wrong place.
    settings = None if faults or offline else load_settings(folder)
    found += asyncio.run(_examine(config, folder, settings, offline))

    width = max(len(finding.subject) for finding in found)
    for level, subject, text in found:
        print(line(f"{level:5}  {subject:{width}}  {text}"))
    count = sum(finding.level == "FAULT" for finding in found)
    print(f"\n{count} fault(s) to mend." if count else "\nNo faults.")
    return 1 if count else 0


def _environment(folder: Path) -> list[Finding]:
    def parse(name: str) -> str:
        return str(parse_settings({name: os.environ.get(name, "")}, folder))

    try:
        load_environment(folder)
    except SetupError as error:
        return [Finding("FAULT", ".env", str(error))]
    found = (attempt(name, partial(parse, name)) for name in map(variable, Settings.model_fields))
    return [finding for finding in found if finding.level == "FAULT"]


async def _examine(config: Config | None, folder: Path, settings: Settings | None, offline: bool) -> list[Finding]:
    # The tools go first and alone, since importing them blocks the loop and would time the other checks out.
    tools = await ToolCheck(config, folder, offline=offline).run() if config else []
    if not settings:
        why = "offline" if offline else "until the environment is valid"
        return [Finding("note", "services", f"Slack, Claude and Redis are not checked {why}."), *tools]
    checks = check_slack(settings, config), asyncio.to_thread(_claude, settings, config), _redis(settings)
    return [*(finding for found in await asyncio.gather(*checks) for finding in found), *tools]


def _claude(settings: Settings, config: Config | None) -> list[Finding]:
    subject = "ANTHROPIC_API_KEY"
    if not settings.anthropic_api_key:
        return [Finding("FAULT", subject, "It is not set: create a key in the Claude Console and put it in .env.")]
    key = attempt(subject, partial(check_anthropic_key, settings))
    models = {agent.model for agent in config.agents.values()} if config and key.level != "FAULT" else set()
    return [key, *(attempt(model, partial(check_model, settings, model)) for model in sorted(models))]


async def _redis(settings: Settings) -> list[Finding]:
    try:
        if not settings.redis_url and not os.access(settings.data_dir / "redis", os.F_OK):
            return [Finding("ok", "Redis", _first_start(settings.data_dir))]
        async with redis_url(settings, create=False) as url, connect(url) as database:
            servers, paused = await database.servers(), await is_paused(database)
            found = [*dict.fromkeys(_losses(servers, settings))]
            try:
                await database.require_durability(allow_volatile=True)  # what is left to fail is the version
            except SetupError as error:
                found.insert(0, Finding("FAULT", "Redis", str(error)))
    except SetupError as error:
        return [Finding("FAULT", "Redis", str(error))]
    except OUTAGE as error:
        return [Finding("FAULT", "Redis", f"It failed ({describe(error)}): check that REDIS_URL's user may run INFO.")]
    version = servers[0].get("valkey_version") or servers[0]["redis_version"]
    held = [Finding("note", "Redis", "Actions are paused, until `touchline resume`.")] if paused else []
    answers = f"version {version} answers" + ("" if found else ", is durable and evicts nothing")
    return [Finding("ok", "Redis", answers), *found, *held]


def _losses(servers: list[dict[str, Any]], settings: Settings) -> Iterator[Finding]:
    risks = [risk for server in servers if (risk := volatility(server))]
    for risk in risks:
        yield Finding("note" if settings.allow_volatile_redis else "FAULT", "Redis", f"{risk}.")
    if any(server.get("role") == "slave" for server in servers):
        yield Finding("FAULT", "Redis", "It is a replica, which takes no writes: point REDIS_URL at the primary.")
    if settings.redis_url and not risks and not durability_wait(servers):
        yield Finding("note", "Redis", _WINDOW)


def _first_start(folder: Path) -> str:
    nearest = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise SetupError(f"Data cannot be kept in {folder}: set TOUCHLINE_DATA_DIR to a folder you can write.")
    return f"`serve` will run {find_server()} on {folder}, and sync every update"
