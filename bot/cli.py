"""The `touchline` command. Each command imports its module when it runs, so that `--help` is quick."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter

from bot.errors import SetupError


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


@app.command
def serve(*, config: ConfigFile = None) -> None:
    """Run the bot."""
    from bot.app import main

    main(config)


@app.command
def sandbox(
    *,
    config: ConfigFile = None,
    real_writes: Annotated[bool, Parameter(help="Run the config's writes instead of pretending to.")] = False,
    port: Annotated[int, Parameter(help="The page's port; 0 takes a free one.")] = 0,
    no_open: Annotated[bool, Parameter(help="Print the page's address without opening a browser.")] = False,
) -> None:
    """Try the bot behind a local Slack in the browser."""
    from bot.sandbox.launch import main

    main(config, real_writes, port, not no_open)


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
    url: PublicUrl = None,
    no_open: Annotated[bool, Parameter(help="Print Slack's link without opening a browser.")] = False,
) -> None:
    """Create the Slack app, touchline.toml and .env.

    It asks for whatever the flags and the environment leave out, and overwrites nothing.
    """
    from bot.commands.init import main

    answers = {"askers": askers, "owner": owner, "channel": channel, "alert-bot": alert_bot}
    main(template, {flag: answer for flag, answer in answers.items() if answer}, url, not no_open)


@app.command
def manifest(*, config: ConfigFile = None, url: PublicUrl = None) -> None:
    """Print the Slack app manifest."""
    from bot.commands.manifest import main

    main(config, url)


def main() -> None:
    try:
        app()
    except SetupError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
