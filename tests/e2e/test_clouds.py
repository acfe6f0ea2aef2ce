"""Whole servers and commands, with Claude on each cloud and no ANTHROPIC_API_KEY."""

import os
from unittest.mock import patch

import pytest

from bot.config.clouds import cloud_secrets, require_cloud
from bot.config.load import load_config, parse_config
from bot.config.settings import read_env_file
from bot.errors import SetupError
from tests.sandbox.running import Sandbox
from tests.support.claude import call, steps
from tests.support.clouds import CLOUDS, SECRET, Cloud, private_key
from tests.support.commands import touchline

CONFIG = """
askers = ["everyone"]
[claude]
provider = "{}"
[agents.ops]
tools = ["lookup"]
[tools.lookup]
python = "probes:lookup"
effect = "read"
"""


def on(*names):
    return pytest.mark.parametrize("cloud", names, indirect=True)


@pytest.fixture
async def cloud(request, world):
    cloud = Cloud(request.param)
    await cloud.start()
    world.env |= {"ANTHROPIC_API_KEY": None, "ANTHROPIC_BASE_URL": None} | cloud.variables(world.folder)
    world.write("touchline.toml", CONFIG.format(cloud.provider))
    yield cloud
    await cloud.close()
    assert cloud.violations == []


async def command(world, *arguments, code=0):
    result = await touchline(world.folder, *arguments, env=world.environment(), code=code)
    return result.stdout + result.stderr


@on(*CLOUDS)
async def test_a_thread_is_answered_and_the_clouds_secret_is_masked(world, cloud):
    secret = private_key().splitlines()[3] if cloud.name == "vertex" else SECRET
    world.tools.returns("lookup", f"The key is {secret} today")
    cloud.when("", steps(call("lookup", query="key"), "Found it."))
    await world.start()
    await (await world.ask("look")).shows("Found it.")
    [result] = cloud.requests[-1].results
    assert "The key is" in result and secret not in result

    cloud.refuses_credentials = True
    await (await world.ask("again")).shows("refused the credentials")


@on("bedrock")
async def test_bedrock_takes_a_bearer_token_and_an_empty_variable_is_unset(world, cloud):
    await world.start(env={"AWS_BEARER_TOKEN_BEDROCK": SECRET, "AWS_ACCESS_KEY_ID": "", "AWS_PROFILE": ""})
    await (await world.ask("hello")).shows("Done.")
    assert len(cloud.requests) == 1


@pytest.mark.parametrize(
    ("cloud", "unset", "advice"),
    [
        ("bedrock", ["AWS_REGION"], "AWS_REGION is not set"),
        ("bedrock", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "set AWS_BEARER_TOKEN_BEDROCK"),
        ("vertex", ["ANTHROPIC_VERTEX_PROJECT_ID"], "ANTHROPIC_VERTEX_PROJECT_ID is not set"),
        ("vertex", ["GOOGLE_APPLICATION_CREDENTIALS", "PATH"], "set GOOGLE_APPLICATION_CREDENTIALS"),
        ("foundry", ["ANTHROPIC_FOUNDRY_API_KEY"], "ANTHROPIC_FOUNDRY_API_KEY is not set"),
    ],
    indirect=["cloud"],
)
async def test_what_is_missing_stops_the_start(world, cloud, unset, advice):
    """The stand-in's variables switch off the search for credentials at a metadata service."""
    world.env |= dict.fromkeys(unset)
    assert advice in await command(world, "serve", code=2)


@on("bedrock", "vertex", "foundry")
async def test_doctor_tries_the_model(world, cloud):
    report = await command(world, "doctor")
    assert f"answers on {cloud.provider.title()}" in report and "ANTHROPIC_API_KEY" not in report
    cloud.refuses_credentials = True
    assert "refused the credentials" in await command(world, "doctor", code=1)


@on("bedrock", "vertex", "foundry")
async def test_init_saves_all_that_serve_needs(world, cloud):
    (world.folder / "touchline.toml").unlink()
    await command(world, "init", "--provider", cloud.provider, "--askers", "everyone", "--no-open")
    assert load_config(world.folder / "touchline.toml")[0].claude.provider == cloud.provider
    saved = read_env_file(world.folder / ".env")
    expected = cloud.variables(world.folder).keys() - {"HOME", "NO_GCE_CHECK", "AWS_EC2_METADATA_DISABLED"}
    assert {name for name in saved if not name.startswith("SLACK_")} == expected


@on("foundry")
async def test_init_writes_nothing_if_the_cloud_refuses(world, cloud):
    cloud.refuses_credentials = True
    assert "ANTHROPIC_FOUNDRY_API_KEY" in await command(world, "init", "--no-open", code=2)
    assert not (world.folder / ".env").exists()


@on("bedrock")
async def test_the_sandbox_uses_the_configs_cloud(world, cloud):
    cloud.when("", "Hello from the cloud.")
    with patch.dict(os.environ, clear=True):
        sandbox = Sandbox(world.folder, "--config", "touchline.toml", **cloud.variables(world.folder))
    async with sandbox:
        await (await sandbox.ask("hello")).shows("Hello from the cloud.")
    assert len(cloud.requests) == 1


@pytest.mark.parametrize(
    ("provider", "agent", "fault"),
    [
        ("bedrock", 'tools = ["web_search"]', "which Bedrock does not offer"),
        ("vertex", 'tools = ["web_search", "code_execution"]', '"code_execution", which Vertex does not offer'),
        ("foundry", 'model = "our-deployment"', "price is not known"),
        ("azure", "", "claude.provider is not valid"),
    ],
)
def test_what_a_cloud_cannot_do_is_a_config_error(tmp_path, provider, agent, fault):
    with pytest.raises(SetupError, match=fault):
        parse_config(f'[claude]\nprovider = "{provider}"\n[agents.ops]\n{agent}', tmp_path)


def test_a_clouds_own_id_needs_no_price(tmp_path):
    text = '[claude]\nprovider = "bedrock"\n[agents.ops]\nmodel = "us.anthropic.claude-opus-5-6"'
    assert parse_config(text, tmp_path).agents["ops"].price is None


@pytest.mark.parametrize("provider", ["bedrock", "vertex"])
def test_a_missing_extra_is_named(monkeypatch, provider):
    monkeypatch.setattr("pipelines.models.providers.find_spec", lambda name: None)
    with pytest.raises(SetupError, match=rf"install touchline\[{provider}\]"):
        require_cloud(provider)


def test_the_secrets_of_aws_profiles_are_masked(tmp_path):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/credentials").write_text(f"[work]\nregion = us-east-1\naws_secret_access_key = {SECRET}\n")
    with patch.dict(os.environ, {"HOME": str(tmp_path)}, clear=True):
        assert [secret for secret in cloud_secrets("bedrock") if secret] == [SECRET]
