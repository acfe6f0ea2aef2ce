"""`touchline init`: from nothing to an app, a config and `.env`. Nothing is written until every check has passed."""

import json
import os
import re
import sys
import webbrowser
from collections.abc import Callable
from getpass import getpass
from pathlib import Path
from typing import NamedTuple

from bot.commands.credentials import check_anthropic_key, check_app_token, check_bot_token
from bot.commands.manifest import create_app_link, manifest
from bot.config.files import read_text
from bot.config.load import DEFAULT_CONFIG, load_config, parse_config
from bot.config.schema import Config
from bot.config.settings import Settings, load_environment, parse_settings, read_env_file
from bot.errors import SetupError

TEMPLATES = Path(__file__).parents[1] / "templates"
_ENV = Path(".env")
_BUILT_IN = '# With no [agents] here, the built-in team serves.\naskers = ["@your-askers"]\n'


class Blank(NamedTuple):
    """A value in a template that only the installer knows."""

    placeholder: str
    question: str


class Credential(NamedTuple):
    where: str
    check: Callable[[Settings], str] | None = None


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
_ENDPOINTS = ("SLACK_API_URL", "ANTHROPIC_BASE_URL")  # saved beside the credentials that they accepted


def main(template: str | None, answers: dict[str, str], url: str | None, open_browser: bool) -> None:
    """`answers` holds the flags that were given, by name."""
    load_environment(Path.cwd())
    files: dict[Path, str] = {}
    if os.path.lexists(DEFAULT_CONFIG) and not (template or answers):
        print(f"Keeping {DEFAULT_CONFIG}.")
        config, _ = load_config(None)
    else:
        config, files = _from_template(template, answers)
    app = manifest(config, url)
    if not os.environ.get("SLACK_BOT_TOKEN"):
        link = create_app_link(app)
        print(f"\nCreate the Slack app here: pick your workspace, then Create.\n\n{link}")
        if open_browser and sys.stdin.isatty():
            webbrowser.open(link)

    over_http = url or (os.environ.get("SLACK_SIGNING_SECRET") and not os.environ.get("SLACK_APP_TOKEN"))
    needed = ["SLACK_BOT_TOKEN", "SLACK_SIGNING_SECRET" if over_http else "SLACK_APP_TOKEN", "ANTHROPIC_API_KEY"]
    needed += re.findall(r"\$\{(\w+)\}", files.get(DEFAULT_CONFIG, ""))
    variables = {name: _credential(name) for name in dict.fromkeys(needed)}
    variables |= {name: os.environ[name] for name in _ENDPOINTS if os.environ.get(name)}

    print()
    try:
        _write(files, variables)
    except OSError as error:
        raise SetupError(f"{error.filename} cannot be written ({error.strerror}): use another folder.") from None
    print("\nNext, run `touchline doctor` and `touchline serve`, invite the bot to a channel and mention it.")


def _from_template(template: str | None, answers: dict[str, str]) -> tuple[Config, dict[Path, str]]:
    folder = TEMPLATES / (template or "")
    files = {DEFAULT_CONFIG: _BUILT_IN}
    if template:
        sources = sorted(path for path in folder.rglob("*") if path.suffix in (".toml", ".md", ".py"))
        files = {source.relative_to(folder): read_text(source) for source in sources}
    for path in files:
        if os.path.lexists(path):
            raise SetupError(f"{path} exists, and init overwrites nothing: move it away, or use another folder.")

    text = files[DEFAULT_CONFIG]
    blanks = [flag for flag, blank in _BLANKS.items() if blank.placeholder in text]
    for flag in sorted(answers.keys() - blanks):
        raise SetupError(f"The {template or 'built-in'} team has no use for --{flag}: leave it out.")
    for flag in blanks:
        text = _fill(text, folder, flag, answers.get(flag))
    return parse_config(text, folder), files | {DEFAULT_CONFIG: text}


def _fill(text: str, folder: Path, flag: str, given: str | None) -> str:
    def accept(answer: str) -> str:
        values = answer.replace(",", " ").split() if flag == "askers" else [answer]
        if not values:
            raise SetupError("Nobody would be able to ask: name someone, or write everyone.")
        filled = text.replace(_BLANKS[flag].placeholder, json.dumps(values, ensure_ascii=False)[1:-1])
        parse_config(filled, folder)
        return filled

    if given:
        return accept(given)
    return _ask(input, f"{_BLANKS[flag].question} ", accept, f"--{flag} is missing: pass it")


def _credential(name: str) -> str:
    where, check = _CREDENTIALS[name]

    def accept(value: str) -> str:
        settings = parse_settings({n: os.environ.get(n, "") for n in _ENDPOINTS} | {name: value}, Path.cwd())
        print(f"{name} {check(settings) if check else 'is set, but not checked'}.")
        return value

    if given := os.environ.get(name, "").strip():
        return accept(given)
    print(f"\n{where}")
    return _ask(getpass, f"{name} (hidden): ", accept, f"{name} is not set: set it")


def _ask(read: Callable[[str], str], prompt: str, accept: Callable[[str], str], missing: str) -> str:
    """Ask until an answer is accepted."""
    while sys.stdin.isatty():
        try:
            if answer := read(prompt).strip():
                return accept(answer)
        except SetupError as error:
            print(error)
        except EOFError:
            break
    raise SetupError(f"{missing}, or run `touchline init` in a terminal and answer its question.")


def _write(files: dict[Path, str], variables: dict[str, str]) -> None:
    ignore = Path(".gitignore")
    if not os.path.lexists(ignore):
        files = files | {ignore: ".env\n"}
    elif not {b".env", b"/.env", b".env*", b"*.env", b"**/.env"} & set(ignore.read_bytes().split()):
        print("Add .env to your .gitignore: it holds secrets.")
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
        print(f"Wrote {path}.")

    saved = read_env_file(_ENV)
    for name in (name for name, value in variables.items() if saved.get(name, value) != value):
        print(f"{_ENV} holds another {name} than the one that was checked: change it there.")
    if new := [name for name in variables if name not in saved]:
        _ENV.touch(mode=0o600)
        _ENV.chmod(0o600)
        with _ENV.open("a", encoding="utf-8") as file:
            file.write("\n" if file.tell() else "")
            file.writelines(f"{name}={_quoted(variables[name])}\n" for name in new)
        print(f"Added {', '.join(new)} to {_ENV}, which only you can read.")


def _quoted(value: str) -> str:
    """Bare where possible, since `docker run --env-file` and `kubectl create secret` keep quotes as part of a value."""
    if re.fullmatch(r"[\w@%+=:,./-]+", value):
        return value
    return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"
