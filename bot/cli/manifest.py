"""`touchline manifest`: the settings of the Slack app, in the form that Slack creates an app from."""

import json
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

from bot.config.load import load_config
from bot.config.schema import Config
from bot.errors import SetupError

# The scopes never depend on the config, so that editing it needs no reinstall.
SCOPES = (
    "app_mentions:read",
    "assistant:write",
    "channels:history",
    "channels:read",
    "chat:write",
    "files:read",
    "files:write",
    "groups:history",
    "groups:read",
    "im:history",
    "im:read",
    "im:write",
    "mpim:history",
    "mpim:read",
    "reactions:read",
    "reactions:write",
    "usergroups:read",
    "users:read",
)
EVENTS = (
    "agent_session_stopped",
    "app_home_opened",
    "app_mention",
    "app_uninstalled",
    "member_joined_channel",
    "message.channels",
    "message.groups",
    "message.im",
    "message.mpim",
    "reaction_added",
    "tokens_revoked",
)
# Slack bars guests from an app that has the agent view, which these belong to.
AGENT_SCOPE = "assistant:write"
_AGENT_EVENT = "agent_session_stopped"
_DEFAULT_DESCRIPTION = "A team of Claude agents. Ask in a thread, approve with a button, cancel with a reaction."
_MAX_DESCRIPTION_LENGTH = 140
_PUBLIC_URL = re.compile(r"https://[^\s/?#]+[^\s?#]*")  # a host and perhaps a path, but no query or fragment


def manifest(config: Config, url: str | None = None, *, agent_view: bool = True) -> dict[str, Any]:
    """The manifest for Socket Mode, or for HTTP if the bot has a public `url`."""
    entry = config.goalkeepers.get(config.entry) or config.teams.get(config.entry) or config.agents[config.entry]
    description = (entry.description or _DEFAULT_DESCRIPTION)[:_MAX_DESCRIPTION_LENGTH]
    http_settings = {"request_url": _request_url(url)} if url else {}
    agent_features = {"agent_view": {"agent_description": description}} if agent_view else {}
    scopes = [scope for scope in SCOPES if agent_view or scope != AGENT_SCOPE]
    events = [event for event in EVENTS if agent_view or event != _AGENT_EVENT]
    return {
        "display_information": {"name": "Touchline", "description": description},
        "features": {
            "bot_user": {"display_name": "touchline"},
            **agent_features,
            "app_home": {
                "home_tab_enabled": True,
                "messages_tab_enabled": True,
                "messages_tab_read_only_enabled": False,
            },
        },
        "oauth_config": {"scopes": {"bot": scopes}},
        "settings": {
            "event_subscriptions": {**http_settings, "bot_events": events},
            "interactivity": {"is_enabled": True, **http_settings},
            "socket_mode_enabled": not url,
            "token_rotation_enabled": False,
        },
    }


def _request_url(url: str) -> str:
    if not _PUBLIC_URL.fullmatch(url):
        raise SetupError(f'--url is "{url}": give the public address of the bot, such as https://bot.example.com.')
    return url.rstrip("/").removesuffix("/slack/events") + "/slack/events"


def create_app_link(app: dict[str, Any]) -> str:
    """Slack's page for a new app, with this manifest filled in."""
    compact = json.dumps(app, separators=(",", ":"))
    return f"https://api.slack.com/apps?new_app=1&manifest_json={quote(compact, safe='')}"


def main(config_path: Path | None, url: str | None, *, agent_view: bool) -> None:
    config, _ = load_config(config_path)
    print(json.dumps(manifest(config, url, agent_view=agent_view), indent=2))
