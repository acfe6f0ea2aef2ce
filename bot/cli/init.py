"""`touchline init`: create the Slack app, a config and `.env`. Nothing is written until every check has passed."""

import json
import os
import re
import sys
import webbrowser
from collections.abc import Callable
from getpass import getpass
from pathlib import Path
from typing import NamedTuple

from bot.cli.credentials import check_anthropic_key, check_app_token, check_bot_token, check_cloud_model
from bot.cli.findings import NotCheckedError
from bot.cli.manifest import create_app_link, manifest
from bot.cli.output import silence_logs
from bot.config.clouds import VARIABLES, missing_variables, require_packages
from bot.config.files import read_text
from bot.config.load import DEFAULT_CONFIG, load_config, parse_config
from bot.config.schema import Config
from bot.config.settings import Settings, load_environment, parse_settings, read_env_file
from bot.errors import SetupError
from pipelines.tools.template import VARIABLE

TEMPLATES = Path(__file__).parents[1] / "templates"
_ENV = Path(".env")
_GITIGNORE = Path(".gitignore")
_PATTERNS_THAT_IGNORE_ENV = {b".env", b"/.env", b".env*", b"*.env", b"**/.env"}
_BUILT_IN_CONFIG = '# With no [agents] here, the built-in team serves.\naskers = ["@your-askers"]\n'


class Blank(NamedTuple):
    """A value in a template that only the installer knows."""

    placeholder: str
    question: str


class Credential(NamedTuple):
    """A variable that `init` asks for, and how to check its value."""

    where_to_find: str
    check: Callable[[Settings], str] | None = None


# Each blank is listed under the flag that can fill it.
_BLANKS = {
    "askers": Blank('"@your-askers"', "Who may ask the bot? (everyone, or @groups and member ids with commas)"),
    "owner": Blank('"@your-owner"', "Who approves its actions? (an @group or a member id)"),
    "channel": Blank('"#your-alerts"', "Which channel do alerts arrive in? (#name)"),
    "alert-bot": Blank('"B0YOURBOT"', "Which bot posts them? (its id, B...)"),
}
_CREDENTIALS = {
    "SLACK_BOT_TOKEN": Credential("Install App > Install to Workspace, then copy the xoxb- token.", check_bot_token),
    "SLACK_APP_TOKEN": Credential(
        "Basic Information > App-Level Tokens: generate one with the scope connections:write.", check_app_token
    ),
    "SLACK_SIGNING_SECRET": Credential("Basic Information > App Credentials > Signing Secret."),
    "ANTHROPIC_API_KEY": Credential("Create an API key in the Claude Console.", check_anthropic_key),
    "KUBECONFIG": Credential("The full path of a kubeconfig that may read pods and roll deployments back."),
    "STRIPE_API_KEY": Credential("A restricted Stripe key that reads customers and writes charges and refunds."),
    "GITHUB_TOKEN": Credential("A fine-grained GitHub token for contents, issues and pull requests."),
}
_REPO_PLACEHOLDER = "your-org/your-repo"
# These are saved too if they are set, because the credentials were checked against them.
_ENDPOINTS = ("SLACK_API_URL", "ANTHROPIC_BASE_URL")


def main(
    template: str | None,
    answers: dict[str, str],
    url: str | None,
    open_browser: bool,
    agent_view: bool = True,
    provider: str | None = None,
) -> None:
    """`answers` holds the flags that were given, by name."""
    silence_logs()
    load_environment(Path.cwd())
    files: dict[Path, str] = {}
    if os.path.lexists(DEFAULT_CONFIG) and not template and not answers:
        print(f"Keeping {DEFAULT_CONFIG}.")
        config, _ = load_config(None)
        if provider and provider != config.claude.provider:
            raise SetupError(
                f'init changes no config: write provider = "{provider}" under [claude] in {DEFAULT_CONFIG}.'
            )
    else:
        config, files = _fill_template(template, answers, provider)
    require_packages(config.claude.provider)

    app_link = create_app_link(manifest(config, url, agent_view=agent_view))
    if not os.environ.get("SLACK_BOT_TOKEN"):
        print(f"\nCreate the Slack app here: pick your workspace, then Create.\n\n{app_link}")
        if agent_view:
            print("\nIf guests will use the bot, start again with --no-agent-view: Slack bars them from this app.")
        if open_browser and sys.stdin.isatty():
            webbrowser.open(app_link)

    needed = _needed_variables(files.get(DEFAULT_CONFIG, ""), url, config.claude.provider)
    variables = {name: _get_credential(name) for name in needed}
    if config.claude.provider != "anthropic":
        variables |= _get_cloud_variables(config)
    variables |= _endpoints()

    print()
    try:
        _write_files(files)
        _add_to_env_file(variables)
    except OSError as error:
        raise SetupError(f"{error.filename} cannot be written ({error.strerror}): use another folder.") from None
    if Path("touchline.test.toml") in files:
        print("\n`touchline test` checks the config's rules. Run it after each change to them.")
    print("\nNext, run `touchline doctor` and `touchline serve`, invite the bot to a channel and mention it.")


def _fill_template(
    template: str | None, answers: dict[str, str], provider: str | None
) -> tuple[Config, dict[Path, str]]:
    """The template's config with its blanks filled in, and the text of each file to write."""
    folder = TEMPLATES / (template or "")
    files = _read_template(folder) if template else {DEFAULT_CONFIG: _BUILT_IN_CONFIG}
    for path in files:
        if os.path.lexists(path):
            raise SetupError(f"{path} exists, and init overwrites nothing: move it away, or use another folder.")

    text = files[DEFAULT_CONFIG]
    flags = [flag for flag, blank in _BLANKS.items() if blank.placeholder in text]
    has_repo = _REPO_PLACEHOLDER in text
    unused = sorted(answers.keys() - flags - ({"repo"} if has_repo else set()))
    if unused:
        raise SetupError(f"The {template or 'built-in'} team has no use for --{unused[0]}: leave it out.")
    for flag in flags:
        text = _fill_blank(text, folder, flag, answers.get(flag))
    if has_repo:
        text = _fill_repo(text, answers.get("repo"))
    if provider:
        text += f'\n[claude]\nprovider = "{provider}"\n'
    files[DEFAULT_CONFIG] = text
    return parse_config(text, folder), files


def _read_template(folder: Path) -> dict[Path, str]:
    sources = sorted(path for path in folder.rglob("*") if path.suffix in (".toml", ".md", ".py"))
    return {source.relative_to(folder): read_text(source) for source in sources}


def _fill_blank(text: str, folder: Path, flag: str, given: str | None) -> str:
    """The config's text with one blank filled in, from its flag or else by asking."""
    blank = _BLANKS[flag]

    def accept(answer: str) -> str:
        values = answer.replace(",", " ").split() if flag == "askers" else [answer]
        if not values:
            raise SetupError("Nobody would be able to ask: name someone, or write everyone.")
        # A JSON string is also a TOML string, with any quotes in it escaped.
        strings = ", ".join(json.dumps(value, ensure_ascii=False) for value in values)
        filled = text.replace(blank.placeholder, strings)
        parse_config(filled, folder)  # This raises if the answer is not valid there.
        return filled

    if given:
        return accept(given)
    return _ask(input, f"{blank.question} ", accept, missing=f"--{flag} is missing: pass it")


def _fill_repo(text: str, given: str | None) -> str:
    """Unlike a blank, this may be left for later. `doctor` then reports that the repository cannot be read."""

    def accept(answer: str) -> str:
        found = re.fullmatch(r"(?:https://github\.com/)?([\w.-]+/[\w.-]+?)(?:\.git|/)?", answer, re.ASCII)
        if not found:
            raise SetupError(f'"{answer}" is not a repository on GitHub: write it as owner/name.')
        return text.replace(_REPO_PLACEHOLDER, found[1])

    if given:
        return accept(given)
    if not sys.stdin.isatty():
        print(f"--repo was not given, so put your repository in place of {_REPO_PLACEHOLDER} in {DEFAULT_CONFIG}.")
        return text
    return _ask(input, "Which repository on GitHub? (owner/name) ", accept, missing="--repo is missing: pass it")


def _needed_variables(config_text: str, url: str | None, provider: str) -> list[str]:
    """Slack's and Anthropic's credentials, and each `${VAR}` in the config."""
    has_only_secret = os.environ.get("SLACK_SIGNING_SECRET") and not os.environ.get("SLACK_APP_TOKEN")
    for_events = "SLACK_SIGNING_SECRET" if url or has_only_secret else "SLACK_APP_TOKEN"
    names = ["SLACK_BOT_TOKEN", for_events]
    if provider == "anthropic":
        names.append("ANTHROPIC_API_KEY")
    for name in VARIABLE.findall(config_text):
        if name not in names:
            names.append(name)
    return names


def _endpoints() -> dict[str, str]:
    return {name: os.environ[name] for name in _ENDPOINTS if os.environ.get(name)}


def _get_credential(name: str) -> str:
    """A value that has passed its check, from the environment or else by asking."""
    credential = _CREDENTIALS[name]

    def accept(value: str) -> str:
        settings = parse_settings(_endpoints() | {name: value}, Path.cwd())
        try:
            result = credential.check(settings) if credential.check else "is set, but not checked"
        except NotCheckedError as error:
            result = str(error)
        print(f"{name} {result}.")
        return value

    if given := os.environ.get(name, "").strip():
        return accept(given)
    print(f"\n{credential.where_to_find}")
    return _ask(getpass, f"{name} (hidden): ", accept, missing=f"{name} is not set: set it")


def _get_cloud_variables(config: Config) -> dict[str, str]:
    """Ask for what the cloud requires, try the entry's model, and return the variables that are worth saving."""
    provider = config.claude.provider
    cloud = VARIABLES[provider]
    for name in missing_variables(provider):
        read = getpass if name in cloud.secret else input
        os.environ[name] = _ask(read, f"{name} ({cloud.required[name]}): ", str, missing=f"{name} is not set: set it")

    model = config.agents[config.leader(config.entry)].model
    try:
        result = check_cloud_model(provider, model)
    except NotCheckedError as error:
        result = str(error)
    print(f"{model} {result}.")

    variables = {name: os.environ[name] for name in cloud.names() if os.environ.get(name)}
    if "AWS_SESSION_TOKEN" in variables:  # These expire within hours, and in `.env` they would then hide a profile.
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
            variables.pop(name, None)
    return variables


def _ask(read: Callable[[str], str], prompt: str, accept: Callable[[str], str], missing: str) -> str:
    """Ask until `accept` raises no `SetupError`, and return its result. `missing` is the error if nobody can answer."""
    while sys.stdin.isatty():
        try:
            if answer := read(prompt).strip():
                return accept(answer)
        except SetupError as error:
            print(error)
        except EOFError:
            break
    raise SetupError(f"{missing}, or run `touchline init` in a terminal and answer its question.")


def _write_files(files: dict[Path, str]) -> None:
    """Write these files, and a `.gitignore` for `.env` if there is none."""
    if not os.path.lexists(_GITIGNORE):
        files = files | {_GITIGNORE: ".env\n"}
    elif _PATTERNS_THAT_IGNORE_ENV.isdisjoint(_GITIGNORE.read_bytes().split()):
        print("Add .env to your .gitignore: it holds secrets.")
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
        print(f"Wrote {path}.")


def _add_to_env_file(variables: dict[str, str]) -> None:
    """Append the variables that `.env` lacks. Those that it has are never changed."""
    saved = read_env_file(_ENV)
    new = {}
    for name, value in variables.items():
        if name not in saved:
            new[name] = value
        elif saved[name] != value:
            print(f"{_ENV} holds another {name} than the one that was checked: change it there.")
    if not new:
        return

    _ENV.touch(mode=0o600)
    _ENV.chmod(0o600)  # `touch` leaves the mode of an existing file as it is.
    with _ENV.open("a", encoding="utf-8") as file:
        if file.tell() > 0:
            file.write("\n")  # The last line may have no newline.
        for name, value in new.items():
            file.write(f"{name}={_quoted(value)}\n")
    print(f"Added {', '.join(new)} to {_ENV}, which only you can read.")


def _quoted(value: str) -> str:
    """Quote only if needed, since `docker run --env-file` and `kubectl create secret` keep quotes in a value."""
    if re.fullmatch(r"[\w@%+=:,./-]+", value):
        return value
    escaped = value.replace("\\", "\\\\").replace("'", "\\'")
    return f"'{escaped}'"
