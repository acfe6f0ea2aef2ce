import os
from unittest.mock import patch

import pytest

from bot.config.settings import Settings, load_environment, load_settings
from bot.errors import SetupError

READY = {"slack_bot_token": "xoxb-1", "slack_app_token": "xapp-1", "anthropic_api_key": "sk-1"}


@pytest.fixture(autouse=True)
def clean_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with patch.dict(os.environ, clear=True):
        yield


def test_settings_made_by_hand_ignore_the_environment():
    os.environ["REDIS_URL"] = "redis://production"
    assert Settings().redis_url == ""


def test_secrets_stay_out_of_repr():
    assert "-1" not in repr(Settings(**READY, slack_signing_secret="s-1", redis_url="redis://:p-1@host"))


def test_variables_are_read_and_empty_ones_are_unset(tmp_path):
    os.environ.update(TOUCHLINE_PORT="8080", TOUCHLINE_HOST="", TOUCHLINE_ALLOW_VOLATILE_REDIS="1")
    os.environ.update(SLACK_API_URL="https://slack-gov.com/api", SLACK_BOT_TOKEN="xoxb-1\n")
    settings = load_settings(tmp_path / "config")
    assert (settings.host, settings.port, settings.allow_volatile_redis) == ("127.0.0.1", 8080, True)
    assert (settings.slack_api_url, settings.slack_bot_token) == ("https://slack-gov.com/api/", "xoxb-1")
    assert settings.data_dir == tmp_path / "config" / ".touchline"


def test_env_files_are_read_as_people_save_them(tmp_path):
    text = "\ufeffexport A=\"café au lait\"\r\n# note\r\n\r\nB = 'p#q'  # why\r\nC=${A}$A\r\nD=\r\n"
    (tmp_path / ".env").write_bytes(text.encode())
    load_environment(tmp_path)
    assert [os.environ.get(name) for name in "ABCD"] == ["café au lait", "p#q", "${A}$A", None]


def test_the_environment_wins_and_then_the_configs_folder(tmp_path):
    (tmp_path / "config").mkdir()
    (tmp_path / "config" / ".env").write_text("A=config\nB=config\n")
    (tmp_path / ".env").write_text("A=current\nB=current\nC=current\n")
    os.environ["A"] = "set"
    load_environment(tmp_path / "config")
    assert [os.environ[name] for name in "ABC"] == ["set", "config", "current"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'A=1\n\nB="secret\n', "Line 3 of"),
        (b"SLACK_BOT_TOKEN: secret\n", "Line 1 of"),
        ("A=secret".encode("utf-16"), "save it again as UTF-8"),
        ("A=secret".encode("utf-16-le"), "save it again as UTF-8"),
        ("SLACK_BOT_TOKEN=“secret”".encode(), "SLACK_BOT_TOKEN is not valid: it holds"),
        (b"TOUCHLINE_PORT=secret", "TOUCHLINE_PORT is not valid: it should be a valid integer"),
        (b"REDIS_URL=secret:6379", "REDIS_URL is not valid: start it with redis://"),
        (b"ANTHROPIC_BASE_URL=secret.example.com", "ANTHROPIC_BASE_URL is not valid"),
    ],
)
def test_a_bad_value_is_named_and_never_shown(tmp_path, content, message):
    (tmp_path / ".env").write_bytes(content)
    with pytest.raises(SetupError, match=message) as raised:
        load_settings(tmp_path)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"slack_bot_token": ""}, "SLACK_BOT_TOKEN is not set"),
        ({"slack_bot_token": "xoxp-1"}, "not a bot token"),
        ({"slack_bot_token": "xapp-1", "slack_app_token": "xoxb-1"}, "swapped"),
        ({"slack_app_token": ""}, "SLACK_APP_TOKEN .* or SLACK_SIGNING_SECRET"),
        ({"slack_app_token": "abc"}, "not an app-level token"),
        ({"anthropic_api_key": ""}, "ANTHROPIC_API_KEY is not set"),
    ],
)
def test_serving_names_what_is_missing(change, message):
    with pytest.raises(SetupError, match=message):
        Settings(**READY | change).require_serving()


def test_either_transport_is_enough_to_serve():
    Settings(**READY).require_serving()
    Settings(**READY | {"slack_app_token": "", "slack_signing_secret": "s"}).require_serving()
