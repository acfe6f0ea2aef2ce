"""The `touchline` command. Each command imports its module when it runs, so that `--help` is quick."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter, validators

from bot.errors import SetupError

_EXIT_SETUP_ERROR = 2
# Shells report these two codes for a process that was ended by SIGINT or by SIGPIPE.
_EXIT_INTERRUPTED = 130
_EXIT_BROKEN_PIPE = 141


def _version() -> str:
    from importlib.metadata import version

    return version("touchline")


app = App(
    name="touchline",
    help="A team of Claude agents in Slack.",
    version=_version,
    help_format="plaintext",
    help_formatter="plain",
    default_parameter=Parameter(negative=()),
)

ConfigFile = Annotated[Path | None, Parameter(help="The config. By default touchline.toml, else the built-in team.")]
PublicUrl = Annotated[str | None, Parameter(help="The bot's public https:// address, for HTTP instead of Socket Mode.")]
NoAgentView = Annotated[bool, Parameter(help="Leave out Slack's agent view, so that guests can use the bot.")]
Thread = Annotated[str, Parameter(help="An id from `runs list`, CHANNEL:TS, the thread's ts, or a Slack link.")]
Server = Annotated[str, Parameter(help='The NAME of an [mcp.NAME] that has auth = "oauth".')]
Format = Annotated[Literal["table", "jsonl", "csv"], Parameter(help="JSON Lines and CSV suit other programs.")]
Since = Annotated[str | None, Parameter(help="From this date or time, or this long ago, such as 7d.")]
Until = Annotated[str | None, Parameter(help="Before this date or time, or this long ago.")]
Channel = Annotated[str | None, Parameter(help="In this channel, by id.")]
Ending = Literal["completed", "passed", "exhausted", "impossible", "interrupted", "error"]
Unended = Literal["running", "waiting", "queued", "set aside", "unreadable"]

runs = App(name="runs", help="List, read, export, stop and forget threads.")
app.command(runs)


@app.command
def serve(*, config: ConfigFile = None) -> None:
    """Run the bot."""
    # structlog and redis-py load these if they can, for features that the server does not use. They take 5 MB.
    with _hidden("rich", "greenlet", "opentelemetry.sdk"):
        from bot.app import main

    main(config)


@contextmanager
def _hidden(*packages: str) -> Iterator[None]:
    """Make importing these packages fail meanwhile, unless they are loaded already."""
    hidden = [name for name in packages if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


@app.command
def sandbox(
    *,
    config: Annotated[
        Path | None,
        Parameter(help="A config to try. With no key, you type its calls. By default, two built-in stories."),
    ] = None,
    real_writes: Annotated[bool, Parameter(help="With --config, run its writes instead of pretending to.")] = False,
    port: Annotated[int, Parameter(help="The page's port; 0 takes a free one.")] = 0,
    no_open: Annotated[bool, Parameter(help="Print the page's address without opening a browser.")] = False,
) -> None:
    """Try the bot behind a local Slack in the browser."""
    from bot.sandbox.launch import main

    main(config, real_writes, port, open_browser=not no_open)


@app.command
def console(
    *,
    config: ConfigFile = None,
    port: Annotated[int, Parameter(help="The page's port; 0 takes a free one.")] = 3100,
    no_open: Annotated[bool, Parameter(help="Print the page's address without opening a browser.")] = False,
) -> None:
    """Look at runs, the audit and charts in the browser."""
    from bot.console.launch import main

    main(config, port, open_browser=not no_open)


@app.command
def init(
    *,
    template: Annotated[
        Literal["incident", "support", "code"] | None, Parameter(help="A team to start from, else the built-in one.")
    ] = None,
    askers: Annotated[str | None, Parameter(help="Who may ask: everyone, or @handles and ids with commas.")] = None,
    owner: Annotated[str | None, Parameter(help="Who approves, for incident and support: an @handle or id.")] = None,
    channel: Annotated[str | None, Parameter(help="Where alerts arrive, for incident: a #name or id.")] = None,
    alert_bot: Annotated[str | None, Parameter(help="The id (B...) of the bot that posts them.")] = None,
    repo: Annotated[str | None, Parameter(help="The repository on GitHub, for code: owner/name.")] = None,
    provider: Annotated[
        Literal["anthropic", "bedrock", "vertex", "foundry"] | None, Parameter(help="Who serves Claude.")
    ] = None,
    url: PublicUrl = None,
    no_agent_view: NoAgentView = False,
    no_open: Annotated[bool, Parameter(help="Print Slack's link without opening a browser.")] = False,
) -> None:
    """Create the Slack app, touchline.toml and .env.

    It asks for whatever the flags and the environment leave out, and overwrites nothing.
    """
    from bot.cli.init import main

    flags = {"askers": askers, "owner": owner, "channel": channel, "alert-bot": alert_bot, "repo": repo}
    answers = {flag: value for flag, value in flags.items() if value}
    main(template, answers, url, open_browser=not no_open, agent_view=not no_agent_view, provider=provider)


@app.command
def manifest(*, config: ConfigFile = None, url: PublicUrl = None, no_agent_view: NoAgentView = False) -> None:
    """Print the Slack app manifest."""
    from bot.cli.manifest import main

    main(config, url, agent_view=not no_agent_view)


@app.command
def doctor(
    *,
    config: ConfigFile = None,
    offline: Annotated[bool, Parameter(help="Use no network and no credentials, as in CI.")] = False,
    permissions: Annotated[bool, Parameter(help="Print who can make which agent run what, instead.")] = False,
) -> int:
    """Check Slack, Claude, Redis and each tool, and say how to fix each fault."""
    if permissions:
        from bot.cli.permissions import print_permissions

        print_permissions(config, offline)
        return 0
    from bot.cli.doctor import main

    return main(config, offline)


@app.command
def test(
    file: Annotated[
        Path | None, Parameter(help="The cases. By default touchline.test.toml, beside the config.")
    ] = None,
    /,
    *,
    config: ConfigFile = None,
    calls_only: Annotated[bool, Parameter(help="Leave out the [[runs]] cases, which call Claude.")] = False,
    history: Annotated[
        str | None,
        Parameter(help="Run no cases, but list the stored calls since then, such as 30d, that would change."),
    ] = None,
) -> int:
    """Try the config on cases, or on the stored calls. No tool runs."""
    if history is None:
        from bot.cli import cases

        return cases.main(config, file, calls_only=calls_only)
    if file or calls_only:
        raise SetupError("--history runs no cases: give it no file and no --calls-only.")
    from bot.cli.history import main

    return main(config, history)


@app.command
def login(
    name: Server,
    /,
    *,
    config: ConfigFile = None,
    no_open: Annotated[bool, Parameter(help="Print the address without opening a browser.")] = False,
) -> None:
    """Sign in to an MCP server, for every replica."""
    from bot.cli.login import login

    login(config, name, open_browser=not no_open)


@app.command
def logout(name: Server, /, *, config: ConfigFile = None) -> None:
    """Delete and revoke the sign-in to an MCP server."""
    from bot.cli.login import logout

    logout(config, name)


@runs.command(name="list")
def list_threads(
    *,
    config: ConfigFile = None,
    limit: Annotated[int, Parameter(help="How many threads.", validator=validators.Number(gte=1))] = 20,
    channel: Channel = None,
    user: Annotated[str | None, Parameter(help="With a run that this user asked for, by id.")] = None,
    ending: Annotated[Literal[Ending, Unended] | None, Parameter(help="Whose latest run is in this state.")] = None,
    since: Since = None,
    until: Until = None,
    format: Format = "table",
) -> None:
    """List the latest threads, newest first, each with its first request and its whole cost."""
    from bot.cli import data, runs
    from bot.reports.scope import parse_scope

    zone = data.zone_of(config)
    scope = parse_scope(zone, since, until, channel, user)
    data.with_database(config, lambda database: runs.list_threads(database, zone, limit, scope, ending, format))


@runs.command
def show(
    thread: Thread,
    /,
    *,
    config: ConfigFile = None,
    format: Annotated[
        Literal["text", "json", "jsonl"], Parameter(help="JSON is one object, and JSON Lines one for each step.")
    ] = "text",
) -> None:
    """Print a thread's transcript, with tool calls, results and each step's cost."""
    from bot.cli import data, runs

    zone = data.zone_of(config)
    data.with_database(config, lambda database: runs.show(database, zone, thread, format))


@runs.command
def export(thread: Thread, /, *, config: ConfigFile = None) -> None:
    """Print a thread's first run as a case for `touchline test`."""
    from bot.cli.export import main

    main(config, thread)


@runs.command
def stop(thread: Thread, /, *, config: ConfigFile = None) -> int:
    """Stop a thread's live run."""
    from bot.cli import data, runs

    return data.with_database(config, lambda database: runs.stop(database, thread))


@runs.command
def forget(thread: Thread, /, *, config: ConfigFile = None) -> None:
    """Delete all that is stored of a thread, its audit rows included."""
    from bot.cli import data, runs

    data.with_database(config, lambda database: runs.forget(database, thread))


@app.command
def audit(
    *,
    config: ConfigFile = None,
    format: Format = "table",
    since: Since = None,
    until: Until = None,
    channel: Channel = None,
    user: Annotated[str | None, Parameter(help="Asked for or decided by this user, by id.")] = None,
    tool: Annotated[str, Parameter(help="Of this tool, by name or glob.")] = "*",
) -> int:
    """Print each tool call: who asked, who approved, and what ran."""
    from bot.cli import audit, data
    from bot.reports.audit import Filter
    from bot.reports.scope import parse_scope

    zone = data.zone_of(config)
    wanted = Filter(**vars(parse_scope(zone, since, until, channel, user)), tool=tool)
    return data.with_database(config, lambda database: audit.audit(database, zone, wanted, format))


@app.command
def usage(
    *,
    config: ConfigFile = None,
    by: Annotated[
        Literal["month", "week", "day", "channel", "user", "agent"], Parameter(help="What a row is.")
    ] = "month",
    since: Since = None,
    until: Until = None,
    format: Format = "table",
) -> None:
    """Print model calls, tokens and cost."""
    from zoneinfo import ZoneInfo

    from bot.cli import data, usage
    from bot.reports.scope import parse_scope

    # The ledger's days are already local, so only a period needs the config.
    zone = data.zone_of(config) if since or until else ZoneInfo("UTC")
    scope = parse_scope(zone, since, until)
    data.with_database(config, lambda database: usage.usage(database, by, format, scope, zone))


@app.command
def pause(*, config: ConfigFile = None) -> None:
    """Hold every tool call that is not a read, on every replica."""
    from bot.cli import data, pause

    data.with_database(config, pause.pause)


@app.command
def resume(*, config: ConfigFile = None) -> None:
    """Let the held calls start."""
    from bot.cli import data, pause

    data.with_database(config, pause.resume)


def main() -> None:
    """Run the command line, and turn the failures that need no traceback into exit codes."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The terminal's encoding may lack what people wrote.
    try:
        _run_and_flush()
    except BrokenPipeError:
        _discard_output()
        sys.exit(_EXIT_BROKEN_PIPE)
    except KeyboardInterrupt:
        sys.exit(_EXIT_INTERRUPTED)
    except SetupError as error:
        print(error, file=sys.stderr)
        sys.exit(_EXIT_SETUP_ERROR)


def _run_and_flush() -> None:
    try:
        app()
    finally:
        sys.stdout.flush()  # A closed pipe must be noticed now, while `main` can still handle it.


def _discard_output() -> None:
    """Python flushes standard output again as it exits, and would print an error about the closed pipe."""
    devnull = os.open(os.devnull, os.O_WRONLY)
    os.dup2(devnull, sys.stdout.fileno())
