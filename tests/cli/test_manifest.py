import json
import re
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

from bot.cli.manifest import EVENTS, SCOPES, create_app_link, manifest
from bot.config.load import parse_config
from bot.errors import SetupError

ROOT = Path(__file__).parents[2]
BUILT_IN = parse_config("", ROOT)


def test_the_deployed_manifest_is_the_printed_one():
    assert json.loads((ROOT / "deploy/slack-manifest.json").read_text()) == manifest(BUILT_IN)


def test_the_manual_explains_every_scope_and_event():
    assert {*SCOPES, *EVENTS} <= set(re.findall(r"`([\w:.]+)`", (ROOT / "docs/slack.md").read_text()))


@pytest.mark.parametrize("path", ["", "/", "/slack/events"])
def test_a_url_switches_to_http(path):
    settings = manifest(BUILT_IN, f"https://bot.example.com{path}")["settings"]
    assert not settings["socket_mode_enabled"]
    for part in ("event_subscriptions", "interactivity"):
        assert settings[part]["request_url"] == "https://bot.example.com/slack/events"


def test_a_manifest_for_guests_has_nothing_of_the_agent_view():
    app = manifest(BUILT_IN, agent_view=False)
    assert "agent_view" not in app["features"]
    assert set(SCOPES) - set(app["oauth_config"]["scopes"]["bot"]) == {"assistant:write"}
    assert set(EVENTS) - set(app["settings"]["event_subscriptions"]["bot_events"]) == {"agent_session_stopped"}


def test_a_url_that_slack_would_refuse_is_refused():
    with pytest.raises(SetupError, match="such as https://"):
        manifest(BUILT_IN, "bot.example.com")


def test_the_link_carries_the_manifest_with_the_entrys_description():
    app = manifest(parse_config('agents.a.description = "Q&A #1, 100% café"', ROOT))
    assert app["display_information"]["description"] == "Q&A #1, 100% café"
    assert json.loads(parse_qs(urlsplit(create_app_link(app)).query)["manifest_json"][0]) == app
