"""Who serves Claude, and how each differs: its variables, its model ids, its tools and what it takes in a request."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import Literal

from pipelines.tools.base import SERVER_TOOLS

ProviderName = Literal["anthropic", "bedrock", "vertex", "foundry"]

_NEWEST_TOOLS = {name: tool.type for name, tool in SERVER_TOOLS.items()}
# Bedrock and Vertex know these models only with their dates. Later models have none.
_DATES = {"claude-haiku-4-5": "20251001", "claude-sonnet-4-5": "20250929", "claude-opus-4-5": "20251101"}
_PLAIN_NAME = re.compile(r"(claude-[a-z0-9-]+?)(?:-(\d{8}))?")


@dataclass(frozen=True)
class Provider:
    """Anthropic or a cloud, as one of the SDK's clients reaches it."""

    name: ProviderName
    title: str
    client_class: str
    credentials: str  # where they come from, in words that follow "check" or "set"
    price_list: str = "anthropic"  # its id in genai-prices
    package: str = ""  # what its extra installs
    id_format: str = "{name}"
    dated_id_format: str = "{name}-{date}"
    needs_dates: bool = False
    server_tools: Mapping[str, str] = field(default_factory=lambda: _NEWEST_TOOLS)  # the version of each that it has
    caches_automatically: bool = True  # whether it takes `cache_control` at the top of a request
    takes_bytes: bool = True  # False if its client must read the body, to move the model into the address

    def model_id(self, model: str) -> str:
        """The id for one of Anthropic's names. Anything else is taken to be this provider's own id already."""
        plain = _PLAIN_NAME.fullmatch(model)
        if not plain:
            return model
        name, date = plain.groups()
        if self.needs_dates:
            date = date or _DATES.get(name)
        return (self.dated_id_format if date else self.id_format).format(name=name, date=date)

    def missing_package(self) -> str:
        """What to install, in a sentence. It is empty if nothing is missing."""
        try:
            if not self.package or find_spec(self.package):
                return ""
        except ImportError:  # The parent of a dotted name is missing too.
            pass
        return f"{self.title} needs packages that are not installed: install touchline[{self.name}]."


ANTHROPIC = Provider("anthropic", "Anthropic", "AsyncAnthropic", credentials="ANTHROPIC_API_KEY")
BEDROCK = Provider(
    "bedrock",
    "Bedrock",
    "AsyncAnthropicBedrock",
    credentials="AWS_BEARER_TOKEN_BEDROCK, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE",
    price_list="aws",
    package="boto3",
    id_format="global.anthropic.{name}",
    dated_id_format="global.anthropic.{name}-{date}-v1:0",
    needs_dates=True,
    server_tools={},
    caches_automatically=False,
    takes_bytes=False,
)
MANTLE = replace(
    BEDROCK,
    client_class="AsyncAnthropicBedrockMantle",
    id_format="anthropic.{name}",
    dated_id_format="anthropic.{name}",
    takes_bytes=True,
)
VERTEX = Provider(
    "vertex",
    "Vertex",
    "AsyncAnthropicVertex",
    credentials="GOOGLE_APPLICATION_CREDENTIALS and ANTHROPIC_VERTEX_PROJECT_ID",
    price_list="google",
    package="google.auth",
    dated_id_format="{name}@{date}",
    needs_dates=True,
    server_tools={"web_search": "web_search_20250305"},
    caches_automatically=False,
    takes_bytes=False,
)
FOUNDRY = Provider("foundry", "Foundry", "AsyncAnthropicFoundry", credentials="ANTHROPIC_FOUNDRY_API_KEY")

PROVIDERS: dict[str, Provider] = {provider.name: provider for provider in (ANTHROPIC, BEDROCK, VERTEX, FOUNDRY)}
_BY_CLIENT_CLASS = {provider.client_class: provider for provider in (*PROVIDERS.values(), MANTLE)}


def provider_of(client: object) -> Provider:
    """Classes are compared by name, so that nothing is imported. The nearest wins: Foundry's extends Anthropic's."""
    for base in type(client).__mro__:
        if provider := _BY_CLIENT_CLASS.get(base.__name__):
            return provider
    return ANTHROPIC
