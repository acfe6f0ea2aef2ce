"""The environment, and `.env`."""

import io
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from dotenv.parser import parse_stream
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from bot.config.files import read_text
from bot.config.schema import describe_invalid
from bot.errors import SetupError

DATA_FOLDER = ".touchline"
_PREFIXED = ("data_dir", "host", "port", "allow_volatile_redis", "secret_key")
_SHORTEST_SECRET_KEY = 32


def check_credential(value: str) -> str:
    if not re.fullmatch(r"[!-~]*", value):
        raise ValueError("it holds a space, a curly quote or an invisible character, so paste it again")
    return value


def check_web_url(value: str) -> str:
    if value and not re.fullmatch(r"https?://[^\s/]+\S*", value):
        raise ValueError("write a URL that starts with https://")
    return value


def _redis_url(value: str) -> str:
    if value and not re.fullmatch(r"rediss?(\+sentinel|\+cluster)?|unix", urlsplit(value).scheme):
        raise ValueError("start it with redis://, rediss://, redis+sentinel://, redis+cluster:// or unix://")
    return value


Hidden = Annotated[str, Field(repr=False)]
Credential = Annotated[Hidden, AfterValidator(check_credential)]
WebUrl = Annotated[Hidden, AfterValidator(check_web_url)]


class Settings(BaseModel):
    """The credentials and addresses that the server uses.

    Only `load_settings` reads the environment, so settings made by hand can never reach production.
    """

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    slack_bot_token: Credential = ""
    slack_app_token: Credential = ""
    slack_signing_secret: Credential = ""
    slack_api_url: Annotated[WebUrl, AfterValidator(lambda url: url.rstrip("/") + "/")] = "https://slack.com/api/"
    anthropic_api_key: Credential = ""
    anthropic_base_url: WebUrl = ""
    redis_url: Annotated[Hidden, AfterValidator(_redis_url)] = ""
    data_dir: Path = Path(DATA_FOLDER)
    host: str = "127.0.0.1"
    port: int = Field(3000, ge=0, le=65535)
    allow_volatile_redis: bool = False
    secret_key: Hidden = ""
    otel_exporter_otlp_endpoint: Hidden = ""
    otel_exporter_otlp_traces_endpoint: Hidden = ""
    otel_sdk_disabled: str = ""  # By the SDK's rule, any value but "true" means false.

    @property
    def exports_traces(self) -> bool:
        endpoint = self.otel_exporter_otlp_endpoint or self.otel_exporter_otlp_traces_endpoint
        return bool(endpoint) and self.otel_sdk_disabled.lower() != "true"

    def credentials(self) -> list[str]:
        """What must never appear in a tool's result."""
        password = urlsplit(self.redis_url).password or ""
        slack = [self.slack_bot_token, self.slack_app_token, self.slack_signing_secret]
        return [*slack, self.anthropic_api_key, password, self.secret_key]

    def require_serving(self, provider: str = "anthropic") -> None:
        """Raise unless everything that `serve` needs is here. A cloud's variables are checked in `clouds.py`."""
        if self.slack_bot_token.startswith("xapp-") and self.slack_app_token.startswith("xoxb-"):
            raise SetupError("SLACK_BOT_TOKEN and SLACK_APP_TOKEN are swapped: the bot token is the xoxb- one.")
        if not self.slack_bot_token:
            raise SetupError("SLACK_BOT_TOKEN is not set: run `touchline init`, or put the app's xoxb- token in .env.")
        if not self.slack_app_token and not self.slack_signing_secret:
            raise SetupError(
                "Slack has no way to reach the bot: "
                "set SLACK_APP_TOKEN (xapp-) for Socket Mode, or SLACK_SIGNING_SECRET for HTTP."
            )
        self.require_token_kinds()
        if provider == "anthropic" and not self.anthropic_api_key:
            raise SetupError("ANTHROPIC_API_KEY is not set: create a key in the Claude Console and put it in .env.")

    def require_secret_key(self) -> None:
        """Raise unless there is a key that can encrypt the tokens of MCP servers with `auth = "oauth"`."""
        if len(self.secret_key) < _SHORTEST_SECRET_KEY:
            fault = f"has fewer than {_SHORTEST_SECRET_KEY} characters" if self.secret_key else "is not set"
            raise SetupError(
                f"TOUCHLINE_SECRET_KEY {fault}, and sign-ins are encrypted with it: "
                "make one with `openssl rand -hex 32`, and put it in .env."
            )

    def require_token_kinds(self) -> None:
        if self.slack_bot_token and not self.slack_bot_token.startswith("xoxb-"):
            raise SetupError("SLACK_BOT_TOKEN is not a bot token: copy the xoxb- one from OAuth & Permissions.")
        if self.slack_app_token and not self.slack_app_token.startswith("xapp-"):
            raise SetupError("SLACK_APP_TOKEN is not an app-level token: copy the xapp- one from Basic Information.")


def variable(field: str) -> str:
    """The environment variable behind a field of `Settings`."""
    return f"TOUCHLINE_{field.upper()}" if field in _PREFIXED else field.upper()


def read_env_file(path: Path) -> dict[str, str]:
    """The variables that have a value, taken literally. A file that does not exist has none."""
    if not path.is_file():
        return {}
    values = {}
    for key, value, original, error in parse_stream(io.StringIO(read_text(path))):
        if error or (key and not re.fullmatch(r"[\w.-]+", key, re.ASCII)):
            # The parser counts the blank lines before an entry as part of it.
            leading_space = original.string.removesuffix(original.string.lstrip())
            line = original.line + leading_space.count("\n")
            raise SetupError(f"Line {line} of {path} cannot be read: write NAME=value, and close any quotes.")
        if key and value:
            values[key] = value
    return values


def load_environment(folder: Path) -> None:
    """Add `.env` to the environment. What is set already wins, then the config's folder, then the current one."""
    from_files = read_env_file(Path(".env")) | read_env_file(folder / ".env")
    for key, value in from_files.items():
        os.environ[key] = os.environ.get(key) or value


def parse_settings(variables: Mapping[str, str], folder: Path) -> Settings:
    """An empty variable is an unset one, and a relative data folder starts at `folder`."""
    values = {}
    for field in Settings.model_fields:
        if value := variables.get(variable(field), "").strip():
            values[field] = value
    # `Path.expanduser` would raise for an unknown user.
    data_dir = os.path.expanduser(values.get("data_dir", DATA_FOLDER))  # noqa: PTH111
    values["data_dir"] = str(folder.absolute() / data_dir)
    try:
        return Settings.model_validate(values)
    except ValidationError as errors:
        error = errors.errors()[0]
        name = variable(str(error["loc"][0]))
        raise SetupError(f"{name} is not valid: {describe_invalid(error)}.") from None


def load_settings(folder: Path) -> Settings:
    """The settings in the environment and `.env`, for the config in `folder`."""
    load_environment(folder)
    return parse_settings(os.environ, folder)
