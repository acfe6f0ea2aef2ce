"""The environment of Bedrock, Vertex and Foundry.

The SDK and the clouds' own libraries read it themselves, so it is not part of `Settings`. This module reports what is
missing at the start, and finds the secrets that must be masked.
"""

import asyncio
import json
import os
from configparser import Error as IniError
from configparser import RawConfigParser
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from bot.config.settings import Settings, check_credential, check_web_url
from bot.errors import SetupError
from pipelines.models import claude
from pipelines.models.providers import ANTHROPIC, BEDROCK, MANTLE, PROVIDERS, VERTEX, Provider

if TYPE_CHECKING:
    from pipelines.models.claude import Client


class Variables(NamedTuple):
    """The variables that the SDK reads for one cloud."""

    required: dict[str, str]  # each with where to find its value
    secret: tuple[str, ...]
    optional: tuple[str, ...]

    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.required, *self.secret, *self.optional]))


VARIABLES = {
    "bedrock": Variables(
        required={"AWS_REGION": "the region in which to call Bedrock, such as us-east-1"},
        secret=("AWS_BEARER_TOKEN_BEDROCK", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
        optional=(
            "AWS_DEFAULT_REGION",
            "AWS_PROFILE",
            "ANTHROPIC_BEDROCK_BASE_URL",
            "ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
        ),
    ),
    "vertex": Variables(
        required={
            "CLOUD_ML_REGION": "the region in which to call Vertex, such as global",
            "ANTHROPIC_VERTEX_PROJECT_ID": "the id of the Google Cloud project",
        },
        secret=(),
        optional=("GOOGLE_APPLICATION_CREDENTIALS", "ANTHROPIC_VERTEX_BASE_URL"),
    ),
    "foundry": Variables(
        required={
            "ANTHROPIC_FOUNDRY_RESOURCE": "the name of the Foundry resource",
            "ANTHROPIC_FOUNDRY_API_KEY": "one of the Foundry resource's keys",
        },
        secret=("ANTHROPIC_FOUNDRY_API_KEY",),
        optional=("ANTHROPIC_FOUNDRY_BASE_URL",),
    ),
}
# Secrets that the clouds' libraries also read, but that `init` has no reason to save.
_OTHER_SECRETS = ("ANTHROPIC_AWS_API_KEY", "AWS_CONTAINER_AUTHORIZATION_TOKEN", "AWS_SECURITY_TOKEN")


async def connect_claude(name: str, settings: Settings) -> "Client":
    """The client for the provider that the config names. Nothing is asked of Claude."""
    provider = PROVIDERS[name]
    if provider is ANTHROPIC:
        return claude.connect(settings.anthropic_api_key, settings.anthropic_base_url or None)

    require_cloud(name)
    if provider is BEDROCK and os.environ.get("ANTHROPIC_BEDROCK_MANTLE_BASE_URL"):
        provider = MANTLE
    try:
        client = claude.connect_cloud(provider)
    except Exception as error:  # The SDK and botocore raise errors of many kinds, each with a sentence.
        raise SetupError(f"{provider.title} cannot be used: {error}") from None
    try:
        await asyncio.to_thread(_require_credentials, PROVIDERS[name], client)
    except BaseException:
        await client.close()
        raise
    return client


def require_packages(name: str) -> None:
    if advice := PROVIDERS[name].missing_package():
        raise SetupError(advice)


def require_cloud(name: str) -> None:
    """Raise unless this cloud's packages are installed, and its variables are set and well formed."""
    require_packages(name)
    variables = VARIABLES[name]
    for variable in variables.names():
        value = os.environ.pop(variable, "").strip()
        if not value:
            continue  # It stays removed, because the SDK would take an empty value for a real one.
        os.environ[variable] = value
        try:
            if variable.endswith("_URL"):
                check_web_url(value)
            elif variable in variables.secret:
                check_credential(value)
        except ValueError as error:
            raise SetupError(f"{variable} is not valid: {error}.") from None
    for variable in missing_variables(name):
        raise SetupError(f"{variable} is not set: put {variables.required[variable]} in .env.")


def missing_variables(name: str) -> list[str]:
    """The required variables that are not set, and for which nothing else stands in."""
    missing = [variable for variable in VARIABLES[name].required if not os.environ.get(variable, "").strip()]
    if "ANTHROPIC_FOUNDRY_RESOURCE" in missing and os.environ.get("ANTHROPIC_FOUNDRY_BASE_URL"):
        missing.remove("ANTHROPIC_FOUNDRY_RESOURCE")
    if "AWS_REGION" in missing and _has_other_aws_region():
        missing.remove("AWS_REGION")
    return missing


def _has_other_aws_region() -> bool:
    """Whether AWS_DEFAULT_REGION or the profile names one."""
    import boto3
    from botocore.exceptions import BotoCoreError

    try:
        return bool(boto3.Session().region_name)
    except BotoCoreError as error:
        raise SetupError(f"AWS's configuration cannot be used ({error}): check AWS_PROFILE.") from None


def _require_credentials(provider: Provider, client: "Client") -> None:
    """Look where the SDK will look at the first request. That can end at the machine's metadata service."""
    has_own_header = any(name.lower() == "authorization" for name in client.default_headers)
    try:
        if provider is BEDROCK and not getattr(client, "api_key", None):
            import boto3

            if not boto3.Session().get_credentials():
                raise LookupError("none were found")
        elif provider is VERTEX and not has_own_header:
            import google.auth

            google.auth.default()
    except Exception as error:  # Each source of credentials has its own errors.
        reason = str(error).partition(". ")[0].rstrip(".")
        raise SetupError(f"{provider.title} has no credentials ({reason}): set {provider.credentials}.") from None


def cloud_secrets(name: str) -> list[str]:
    """What must never appear in a tool's result. A command can read the files too, since it is given HOME."""
    if name not in VARIABLES:
        return []
    secrets = [os.environ.get(variable, "") for variable in (*VARIABLES[name].secret, *_OTHER_SECRETS)]
    if name == "bedrock":
        secrets += _aws_file_secrets()
    if name == "vertex":
        secrets += _google_file_secrets()
    return secrets


def _aws_file_secrets() -> list[str]:
    profiles = RawConfigParser(strict=False)
    try:
        profiles.read_string(_read(os.environ.get("AWS_SHARED_CREDENTIALS_FILE") or "~/.aws/credentials"))
    except IniError:
        return []
    keys = ("aws_secret_access_key", "aws_session_token")
    return [profile[key] for profile in profiles.values() for key in keys if key in profile]


def _google_file_secrets() -> list[str]:
    """A private key is given line by line, so that it is found however its line ends are written."""
    secrets: list[str] = []

    def collect(table: dict[str, object]) -> None:
        for key in ("private_key", "refresh_token", "client_secret"):
            secrets.extend(line for line in str(table.get(key, "")).splitlines() if not line.startswith("-----"))

    gcloud = os.environ.get("CLOUDSDK_CONFIG") or "~/.config/gcloud"
    path = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS") or f"{gcloud}/application_default_credentials.json"
    try:
        json.loads(_read(path), object_hook=collect)  # The hook also sees credentials that are nested in others.
    except ValueError:
        return []
    return secrets


def _read(path: str) -> str:
    """A file that cannot be read holds no secret that a tool could show."""
    try:
        return Path(path).expanduser().read_text(encoding="utf-8", errors="replace")
    except (OSError, RuntimeError):
        return ""
