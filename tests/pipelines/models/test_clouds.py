"""`Claude` with each cloud's client, against a stand-in for that cloud."""

import asyncio
import os
import subprocess
import sys
from contextlib import AsyncExitStack
from unittest.mock import patch

import pytest
from aiohttp import web
from google.auth.exceptions import RefreshError

from bot.sandbox.claude import Reply
from bot.sandbox.limits import objects
from pipelines import Agent, Claude
from pipelines.models import providers
from pipelines.models.prices import known_price
from pipelines.models.protocol import ModelError, Request
from pipelines.tools import SERVER_TOOLS
from tests.support.claude import Cut, Held, HttpError, call, steps
from tests.support.claude_api import Doctored
from tests.support.clouds import CLOUDS, NO_METADATA, Cloud, exception_frame
from tests.support.library import lookup

HELLO = {"role": "user", "content": [{"type": "text", "text": "Hello"}]}
MILLION_IN = Reply("Hi.", usage={"input_tokens": 1_000_000, "output_tokens": 0})
every_cloud = pytest.mark.parametrize("name", CLOUDS)


@pytest.fixture
async def connect(tmp_path):
    """Gives a cloud's stand-in, and a model that talks to it."""
    clouds = []

    async def connect(name, model="claude-sonnet-5-6", **options):
        cloud = Cloud(name)
        await cloud.start()
        clouds.append(cloud)
        stack.push_async_callback(cloud.close)
        return cloud, Claude(model, client=await stack.enter_async_context(cloud.client(**options)))

    with patch.dict(os.environ, NO_METADATA | {"HOME": str(tmp_path)}, clear=True):
        async with AsyncExitStack() as stack:
            yield connect
    assert [rule for cloud in clouds for rule in cloud.violations] == []


async def ask(model, tools=(), **fields):
    return await model.respond(Request("", tools, [HELLO], **fields), lambda _: None)


async def failure(model, tools=()):
    with pytest.raises(ModelError) as raised:
        await ask(model, tools)
    return raised.value


def server_tool(name):
    return {"type": SERVER_TOOLS[name].type, "name": name}


@every_cloud
async def test_an_agent_uses_tools_and_every_request_is_cached(connect, name):
    cloud, model = await connect(name)
    cloud.when("", steps(*[call("lookup", query="v2")] * 3, "漢字 " * 20))
    answer = await Agent("ops", "You look.", [lookup], model=model).reply("Go")
    assert answer.text.strip() == ("漢字 " * 20).strip()
    body = cloud.requests[-1].body
    assert sum("cache_control" in part for part in objects(body)) == 3
    assert "cache_control" in (body if name == "foundry" else body["messages"][-1]["content"][-1])


async def test_the_marker_is_never_put_on_thinking(connect):
    cloud, model = await connect("vertex")
    cloud.when("", Reply(blocks=[{"type": "text", "text": "So."}, {"type": "redacted_thinking", "data": "x"}]))
    paused = {"role": "assistant", "content": (await ask(model)).content}
    with patch("tests.support.claude.broken_rules", lambda request: iter(())):  # No search is pending in this turn.
        await model.respond(Request("", [], [HELLO, paused]), lambda _: None)
    assert [block["type"] for block in cloud.requests[-1].messages[-1]["content"] if "cache_control" in block] == [
        "text"
    ]


@every_cloud
async def test_a_client_with_its_default_retries_sends_the_same_request_again(connect, name):
    cloud, model = await connect(name)
    cloud.when("", HttpError(529), "Hi.")
    assert (await ask(model)).content[-1]["text"] == "Hi."
    first, second = cloud.requests
    assert first.body == second.body


async def test_a_bedrock_client_may_have_middleware(connect):
    async def pass_on(request, call_next):
        return await call_next(request)

    _, model = await connect("bedrock", middleware=[pass_on])
    assert (await ask(model)).content[-1]["text"] == "Done."


@pytest.mark.parametrize(
    ("name", "model", "sent", "dollars"),
    [
        ("bedrock", "claude-sonnet-5-6", "global.anthropic.claude-sonnet-5-6", 2),
        ("bedrock", "claude-haiku-4-5", "global.anthropic.claude-haiku-4-5-20251001-v1:0", 1),
        ("bedrock", "eu.anthropic.claude-opus-5-6", None, 4.4),
        ("bedrock", "arn:aws:bedrock:us-east-1:1:inference-profile/global.anthropic.claude-opus-5-6", None, 4),
        ("mantle", "claude-sonnet-5-6", "anthropic.claude-sonnet-5-6", 2.2),
        ("mantle", "anthropic.claude-opus-5-6", None, 4.4),
        ("vertex", "claude-sonnet-5-6", None, 2),
        ("vertex", "claude-haiku-4-5", "claude-haiku-4-5@20251001", 1),
        ("vertex", "claude-haiku-4-5@20251001", None, 1),
        ("foundry", "claude-opus-5-6", None, 4),
    ],
)
async def test_a_model_is_named_and_priced_as_its_cloud_does_it(connect, name, model, sent, dollars):
    cloud, claude = await connect(name, model)
    cloud.when("", MILLION_IN)
    assert (await ask(claude)).usage.cost == pytest.approx(dollars)
    assert cloud.requests[0].body["model"] == (sent or model)


async def test_a_region_of_vertex_costs_more(connect):
    cloud, model = await connect("vertex", region="europe-west1")
    cloud.when("", MILLION_IN)
    assert (await ask(model)).usage.cost == pytest.approx(2.2)


def test_an_id_that_hides_its_model_has_no_price():
    assert not known_price("arn:aws:bedrock:us-east-1:1:application-inference-profile/a1b2", providers.BEDROCK)
    assert not known_price("our-deployment", providers.FOUNDRY)


@pytest.mark.parametrize(("name", "version"), [("vertex", "web_search_20250305"), ("foundry", "web_search_20260318")])
async def test_search_is_sent_in_the_version_that_the_cloud_has(connect, name, version):
    cloud, model = await connect(name)
    await ask(model, [server_tool("web_search")], container="container_1")
    assert cloud.requests[0].body["tools"] == [{"type": version, "name": "web_search"}]


@pytest.mark.parametrize(
    ("name", "tool"), [("bedrock", "web_search"), ("mantle", "web_fetch"), ("vertex", "web_fetch")]
)
async def test_a_tool_that_the_cloud_lacks_is_never_sent(connect, name, tool):
    cloud, model = await connect(name)
    error = await failure(model, [server_tool(tool)])
    assert error.fault == "fatal" and f"does not offer {tool}" in str(error)
    assert cloud.requests == []


@every_cloud
@pytest.mark.parametrize(("how", "fault"), [("close", "passing"), ("abort", "passing"), ("error", "overloaded")])
async def test_a_reply_that_breaks_off_is_billed_and_may_be_retried(connect, name, how, fault):
    cloud, model = await connect(name)
    began = asyncio.Event()
    held = Held("A long answer. " * 9)
    cloud.when("", held if how == "abort" else Cut(held.reply, how))
    reply = asyncio.create_task(model.respond(Request("", [], [HELLO]), lambda _: began.set()))
    await began.wait()
    if how == "abort":  # An abort may lose what is still unread, so it waits for the first text.
        await cloud.close()
    with pytest.raises(ModelError) as raised:
        await reply
    assert raised.value.fault == fault and raised.value.usage.cost > 0


@pytest.mark.parametrize(
    ("ending", "fault"),
    [
        (exception_frame("throttlingException", "Too many tokens"), "unreachable"),
        (exception_frame("modelStreamErrorException", "It broke"), "passing"),
        (exception_frame("validationException", "Input is too long for requested model."), "too_long"),
        (exception_frame("throttlingException", "damaged")[:-1] + b"?", "passing"),
    ],
    ids=["throttled", "broken", "too long", "damaged"],
)
async def test_bedrocks_own_frames_end_a_reply(connect, ending, fault):
    cloud, model = await connect("bedrock")
    cloud.when("", Doctored(Reply("Half"), lambda events: [*events[:-3], ending]))
    error = await failure(model)
    assert error.fault == fault and error.usage.input > 0


@pytest.mark.parametrize(
    ("status", "message", "fault"),
    [(424, "The model failed", "passing"), (400, "Request payload size exceeds the limit", "too_long")],
)
async def test_a_clouds_own_refusals_are_sorted(connect, status, message, fault):
    cloud, model = await connect("bedrock")
    cloud.failures.append(web.json_response({"message": message}, status=status))
    assert (await failure(model)).fault == fault


@every_cloud
async def test_a_cancelled_reply_is_billed(connect, name):
    cloud, model = await connect(name)
    cloud.when("", Held("A long answer. " * 9))
    began = asyncio.Event()
    spent = []
    reply = asyncio.create_task(model.respond(Request("", [], [HELLO], on_abandon=spent.append), lambda _: began.set()))
    await began.wait()
    reply.cancel()
    await asyncio.wait([reply])
    assert reply.cancelled() and spent[0].cost > 0


@pytest.mark.parametrize(
    ("name", "variable"),
    [
        ("bedrock", "AWS_SECRET_ACCESS_KEY"),
        ("mantle", "AWS_BEARER_TOKEN_BEDROCK"),
        ("vertex", "GOOGLE_APPLICATION_CREDENTIALS"),
        ("foundry", "ANTHROPIC_FOUNDRY_API_KEY"),
    ],
)
async def test_refused_credentials_name_the_clouds_variables(connect, name, variable):
    cloud, model = await connect(name)
    cloud.refuses_credentials = True
    error = await failure(model)
    assert error.fault == "fatal" and variable in str(error) and "(Not valid)" in str(error)
    assert "ANTHROPIC_API_KEY" not in str(error) and "quoted" not in str(error)


@pytest.mark.parametrize(("retryable", "fault"), [(False, "fatal"), (True, "unreachable")])
async def test_credentials_that_cannot_be_refreshed_give_a_model_error(connect, retryable, fault):
    class Expired:
        expired = True

        def refresh(self, request):
            raise RefreshError("invalid_grant", retryable=retryable)

    _, model = await connect("vertex", access_token=None, credentials=Expired())
    assert (await failure(model)).fault == fault


async def test_a_missing_extra_is_named_before_anything_is_sent(connect, monkeypatch):
    cloud, model = await connect("bedrock")
    monkeypatch.setattr(providers, "find_spec", lambda name: None)
    assert "install touchline[bedrock]" in str(await failure(model))
    assert cloud.requests == []


def test_the_default_provider_imports_no_clouds_packages():
    script = """
import asyncio, sys
import bot.app
from bot.config.settings import Settings

async def main():
    settings = Settings(anthropic_api_key="dummy", anthropic_base_url="http://127.0.0.1:1")
    await (await bot.app.connect_claude("anthropic", settings)).close()

asyncio.run(main())
print([name for name in ("boto3", "botocore", "google.auth") if name in sys.modules])
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env={}).stdout == "[]\n"
