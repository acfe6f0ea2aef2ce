import io
import json
import os
import runpy
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest.mock import patch
from urllib.parse import parse_qs

import pytest
import structlog

from bot.cases.schema import load_cases
from bot.cli import init
from bot.cli.credentials import slack_client
from bot.cli.manifest import SCOPES
from bot.config.load import load_config
from bot.config.names import channels_named, people_named
from bot.config.settings import parse_settings, read_env_file
from bot.errors import SetupError
from bot.slack.tokens import check_tokens
from pipelines.tools import OutcomeUnknownError, ToolContext, ToolError

CREDENTIALS = {"SLACK_BOT_TOKEN": "xoxb-good", "SLACK_APP_TOKEN": "xapp-good", "ANTHROPIC_API_KEY": "sk-good"}
ENV = Path(".env")
BOT = {"user": "touchline", "team": "Acme", "user_id": "U1", "team_id": "T1", "bot_id": "B1", "url": "https://x.test"}


class Services(BaseHTTPRequestHandler):
    """Slack, Anthropic and Stripe, as far as checking a credential and making a refund go."""

    def do_POST(self):
        token = self.headers["Authorization"]
        form = parse_qs(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
        status, body = 200, {"ok": "good" in token, "error": "invalid_auth", **BOT}
        if self.command == "GET" and self.path.startswith("/v1/refunds"):
            body = {"data": []}
        elif token.endswith("down"):
            status, body = 503, {"ok": False, "error": "service_unavailable"}
        elif self.path.startswith("/v1/"):
            status, body = 200 if "good" in token else 401, form | {"key": self.headers["Idempotency-Key"]}
        self.send_response(status)
        self.send_header("x-oauth-scopes", ",".join(SCOPES[1:] if token.endswith("old") else SCOPES))
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def services(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.stdin", io.StringIO())
    with HTTPServer(("127.0.0.1", 0), Services) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}"
        with patch.dict(os.environ, CREDENTIALS | {"SLACK_API_URL": url, "ANTHROPIC_BASE_URL": url}, clear=True):
            yield url
        server.shutdown()


@pytest.fixture(autouse=True)
def restore_logging():
    before = structlog.get_config()
    yield
    structlog.configure(**before)


def run(template=None, url=None, **answers):
    init.main(template, answers, url, open_browser=False)


def test_flags_and_the_environment_are_enough(capsys):
    run(askers="@eng, U0ALICE")
    config, folder = load_config(None)
    assert config.askers == ["@eng", "U0ALICE"]
    parse_settings(read_env_file(ENV), folder).require_serving()
    assert ENV.stat().st_mode & 0o777 == 0o600
    assert Path(".gitignore").read_text() == ".env\n"
    assert "good" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("template", "answers", "variable"),
    [
        ("incident", {"owner": "@sre", "channel": "#pages", "alert-bot": "B0PAGER"}, "KUBECONFIG"),
        ("support", {"owner": "@sre"}, "STRIPE_API_KEY"),
        ("code", {}, "GITHUB_TOKEN"),
    ],
)
def test_a_template_is_filled_in_and_loads(template, answers, variable):
    os.environ[variable] = awkward = "/my files/zoé's \\ #1 $HOME"
    run(template, askers="everyone", **answers)
    config, _ = load_config(None)
    assert people_named(config) | channels_named(config) | {"B0PAGER"} == {*answers.values(), "B0PAGER"}
    assert all(trigger.bots == ["B0PAGER"] for trigger in config.triggers.values())
    assert all(agent.instructions for agent in config.agents.values())
    assert read_env_file(ENV)[variable] == awkward
    assert load_cases(Path("touchline.test.toml")).calls and load_cases(Path("team.test.toml")).runs


def test_the_code_template_takes_a_repository_by_its_name_or_its_link():
    os.environ["GITHUB_TOKEN"] = "token"
    with pytest.raises(SetupError, match="write it as owner/name"):
        run("code", askers="everyone", repo='acme"/shop')
    run("code", askers="everyone", repo="https://github.com/acme/shop.git")
    assert load_config(None)[0].workspaces["project"].repo.endswith("@github.com/acme/shop.git")


def test_a_person_is_asked_again_until_each_answer_holds(monkeypatch, capsys):
    for name in CREDENTIALS:
        del os.environ[name]
    terminal = io.StringIO('\neng"]\n@eng\nxapp-good\nxoxb-bad\n xoxb-good \nxapp-good\nsk-bad\nsk-good\n')
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stdin", terminal)
    monkeypatch.setattr(init, "getpass", input)
    run()
    assert read_env_file(ENV).items() >= CREDENTIALS.items()
    shown = capsys.readouterr().out
    for expected in ("not a user or group", "manifest_json=", "not a bot token", "invalid_auth", "Anthropic refused"):
        assert expected in shown
    assert "error=" not in shown  # The Slack client's log line would repeat the refusal.


@pytest.mark.parametrize(
    ("variables", "answers", "message"),
    [
        ({}, {}, "--askers is missing"),
        ({}, {"askers": ","}, "Nobody would be able to ask"),
        ({}, {"askers": "@a", "owner": "@b"}, "no use for --owner"),
        ({"SLACK_BOT_TOKEN": "xoxb-bad"}, {"askers": "@a"}, r"Slack refused SLACK_BOT_TOKEN \(invalid_auth\)"),
        ({"SLACK_BOT_TOKEN": "xoxb-good-old"}, {"askers": "@a"}, f"lacks {SCOPES[0]}"),
        ({"SLACK_APP_TOKEN": "xapp-bad"}, {"askers": "@a"}, r"APP_TOKEN \(invalid_auth\).*connections:write"),
        ({"SLACK_APP_TOKEN": "xapp-down"}, {"askers": "@a"}, "no answer about SLACK_APP_TOKEN"),
        ({"ANTHROPIC_API_KEY": ""}, {"askers": "@a"}, "ANTHROPIC_API_KEY is not set"),
    ],
)
def test_a_failure_writes_nothing(variables, answers, message):
    os.environ.update(variables)
    with pytest.raises(SetupError, match=message):
        run(**answers)
    assert not list(Path().iterdir())


async def test_serving_is_stopped_by_a_refused_app_token_but_not_by_an_outage():
    async with slack_client(parse_settings(os.environ, Path())) as slack:
        await check_tokens(slack, "xapp-down")
        assert slack.me.user == "U1"
        with pytest.raises(SetupError, match="Slack refused SLACK_APP_TOKEN"):
            await check_tokens(slack, "xapp-bad")


def test_a_url_takes_the_signing_secret_in_place_of_an_app_token():
    os.environ["SLACK_SIGNING_SECRET"] = "abc123"
    run(askers="everyone", url="https://bot.example.com")
    assert read_env_file(ENV).keys() & {"SLACK_SIGNING_SECRET", "SLACK_APP_TOKEN"} == {"SLACK_SIGNING_SECRET"}


def test_an_existing_file_is_never_replaced():
    Path("lead.md").write_text("mine")
    with pytest.raises(SetupError, match=r"lead\.md exists"):
        run("code", askers="everyone")
    assert Path("lead.md").read_text() == "mine"


def test_running_again_keeps_the_config_and_adds_only_missing_variables():
    Path("touchline.toml").write_text('askers = ["@mine"]')
    ENV.write_text("ANTHROPIC_API_KEY=sk-good-mine")
    run()
    assert Path("touchline.toml").read_text() == 'askers = ["@mine"]'
    assert read_env_file(ENV).items() >= (CREDENTIALS | {"ANTHROPIC_API_KEY": "sk-good-mine"}).items()
    before = ENV.read_bytes()
    run()
    assert ENV.read_bytes() == before


async def test_the_support_templates_refund_tells_a_refusal_from_an_unknown_outcome(services):
    refund = runpy.run_path(str(init.TEMPLATES / "support/stripe_tools.py"))["refund"]
    refund.__globals__["REFUNDS"] = f"{services}/v1/refunds"
    os.environ["STRIPE_API_KEY"] = "good"
    sent = json.loads(await refund("ch_1&amount=9", 250, ToolContext("call-1")))
    assert sent == {
        "charge": ["ch_1&amount=9"],
        "amount": ["250"],
        "metadata[touchline_call]": ["call-1"],
        "key": "call-1",
    }
    for key, error in (("bad", ToolError), ("down", OutcomeUnknownError)):
        os.environ["STRIPE_API_KEY"] = key
        with pytest.raises(error):
            await refund("ch_1", 250, ToolContext("call-2"))
