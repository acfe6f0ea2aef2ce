"""`touchline doctor`: report every fault in one run, each with how to fix it. It changes nothing."""

import asyncio
import os
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from bot.cli.check_slack import check_slack
from bot.cli.check_tools import ToolCheck
from bot.cli.credentials import check_anthropic_key, check_cloud, check_cloud_model, check_model
from bot.cli.findings import Finding, Level, attempt, count_faults
from bot.cli.output import line, silence_logs
from bot.config.clouds import VARIABLES
from bot.config.load import load_config
from bot.config.schema import Config
from bot.config.settings import Settings, load_environment, load_settings, parse_settings, variable
from bot.errors import SetupError
from bot.storage.database import OUTAGE, Database, connect
from bot.storage.durability import durability_wait, volatility
from bot.storage.embedded import has_data, redis_url
from bot.storage.pause import is_paused
from bot.storage.redis_binary import find_server
from bot.storage.requirements import require_features
from pipelines.models.providers import PROVIDERS
from pipelines.tools.base import describe

_NO_DURABILITY_WAIT = (
    "It offers no wait for the disk or a replica. Unless it has `appendfsync always`, a power loss can lose about the "
    "last second, and a write that began in it could run again. Redis 7.2, Valkey 8 or a replica closes that window."
)


def main(config_path: Path | None, offline: bool) -> int:
    """Returns the exit code."""
    silence_logs()
    try:
        config, folder = load_config(config_path)
        findings = [Finding("ok", "config", f"is valid, and starts with {config.entry}")]
    except SetupError as error:
        config = None
        folder = config_path.parent.resolve() if config_path else Path.cwd()
        findings = [Finding("FAULT", "config", str(error))]

    environment_faults = _check_environment(folder)
    findings += environment_faults
    # With a wrong address among the settings, a credential could be sent to the wrong place.
    settings = None if environment_faults or offline else load_settings(folder)
    findings += asyncio.run(_check_services_and_tools(config, folder, settings, offline))

    _print_report(findings)
    return 1 if count_faults(findings) else 0


def _print_report(findings: list[Finding]) -> None:
    width = max(len(finding.subject) for finding in findings)
    for finding in findings:
        print(line(f"{finding.level:5}  {finding.subject:{width}}  {finding.text}"))
    faults = count_faults(findings)
    print(f"\n{faults} fault(s) to mend." if faults else "\nNo faults.")


def _check_environment(folder: Path) -> list[Finding]:
    """Returns only faults. Each variable is parsed alone, because parsing stops at the first wrong one."""
    try:
        load_environment(folder)
    except SetupError as error:
        return [Finding("FAULT", ".env", str(error))]
    faults = []
    for field in Settings.model_fields:
        name = variable(field)
        try:
            parse_settings({name: os.environ.get(name, "")}, folder)
        except SetupError as error:
            faults.append(Finding("FAULT", name, str(error)))
    return faults


async def _check_services_and_tools(
    config: Config | None, folder: Path, settings: Settings | None, offline: bool
) -> list[Finding]:
    # The tools are checked first and alone, because importing them blocks the loop and would time other checks out.
    tools = await ToolCheck(config, folder, offline=offline).run() if config else []
    if config and config.workspaces:
        from bot.cli.check_workspaces import check_workspaces

        tools += await check_workspaces(config, folder, offline=offline)
    if not settings:
        if config and (advice := PROVIDERS[config.claude.provider].missing_package()):
            tools.insert(0, Finding("FAULT", config.claude.provider, advice))
        why = "offline" if offline else "until the environment is valid"
        return [Finding("note", "services", f"Slack, Claude and Redis are not checked {why}."), *tools]
    slack, claude, redis = await asyncio.gather(
        check_slack(settings, config),
        asyncio.to_thread(_check_claude, settings, config),
        _check_redis(settings),
    )
    return slack + claude + redis + tools


def _check_claude(settings: Settings, config: Config | None) -> list[Finding]:
    if config and config.claude.provider != "anthropic":
        return _check_cloud(config)
    may_use_cloud = any(name in os.environ for cloud in VARIABLES.values() for name in cloud.required)
    if not config and not settings.anthropic_api_key and may_use_cloud:
        return [Finding("note", "Claude", "It is not checked until the config is valid, which names its provider.")]
    subject = "ANTHROPIC_API_KEY"
    if not settings.anthropic_api_key:
        return [Finding("FAULT", subject, "It is not set: create a key in the Claude Console and put it in .env.")]
    key = attempt(subject, partial(check_anthropic_key, settings))
    findings = [key]
    if config and key.level != "FAULT":
        for model in sorted({agent.model for agent in config.agents.values()}):
            findings.append(attempt(model, partial(check_model, settings, model)))
    return findings


def _check_cloud(config: Config) -> list[Finding]:
    provider = config.claude.provider
    findings = [attempt(provider, partial(check_cloud, provider))]
    if not count_faults(findings):
        for model in sorted({agent.model for agent in config.agents.values()}):
            findings.append(attempt(model, partial(check_cloud_model, provider, model)))
    return findings


async def _check_redis(settings: Settings) -> list[Finding]:
    try:
        if not settings.redis_url and not has_data(settings.data_dir):
            return [_check_embedded_could_start(settings.data_dir)]
        async with redis_url(settings, create=False) as url, connect(url) as database:
            return await _check_database(database, settings)
    except SetupError as error:
        return [Finding("FAULT", "Redis", str(error))]
    except OUTAGE as error:
        return [Finding("FAULT", "Redis", f"It failed ({describe(error)}): check that REDIS_URL's user may run INFO.")]


def _check_embedded_could_start(folder: Path) -> Finding:
    """The folder is not created here, so the test is whether `serve` could create it."""
    nearest_existing = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    if not nearest_existing.is_dir() or not os.access(nearest_existing, os.W_OK | os.X_OK):
        raise SetupError(f"Data cannot be kept in {folder}: set TOUCHLINE_DATA_DIR to a folder you can write.")
    return Finding("ok", "Redis", f"`serve` will run {find_server()} on {folder}, and sync every update")


async def _check_database(database: Database, settings: Settings) -> list[Finding]:
    servers = await database.servers()
    problems = []
    try:
        await database.require_durability(allow_volatile=True)  # With volatility allowed, this checks only the version.
        await require_features(database)
    except SetupError as error:
        problems.append(Finding("FAULT", "Redis", str(error)))
    for loss in _losses(servers, settings, database.refused_waits):
        if loss not in problems:  # The primaries of a cluster usually have the same settings.
            problems.append(loss)

    version = servers[0].get("valkey_version") or servers[0]["redis_version"]
    summary = f"version {version} answers"
    if not problems:
        summary += ", is durable and evicts nothing that must last"
    findings = [Finding("ok", "Redis", summary), *problems]
    if await is_paused(database):
        findings.append(Finding("note", "Redis", "Actions are paused, until `touchline resume`."))
    return findings


def _losses(
    servers: list[dict[str, Any]], settings: Settings, refused_waits: Collection[str] = ()
) -> Iterator[Finding]:
    """The ways in which these servers could lose an update. Each server is given as its `INFO`."""
    risks = [risk for server in servers if (risk := volatility(server, refused_waits))]
    level: Level = "note" if settings.allow_volatile_redis else "FAULT"
    for risk in risks:
        yield Finding(level, "Redis", f"{risk}.")
    if any(server.get("role") == "slave" for server in servers):
        yield Finding("FAULT", "Redis", "It is a replica, which takes no writes: point REDIS_URL at the primary.")
    # The embedded server syncs every update, so it needs no wait.
    if settings.redis_url and not risks and not durability_wait(servers, refused_waits):
        yield Finding("note", "Redis", _NO_DURABILITY_WAIT)
