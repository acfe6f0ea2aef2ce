import asyncio
import json
import os
import re
import sys
from functools import partial
from pathlib import Path

import pytest
from aiohttp import web

from bot.cli.credentials import check_model
from bot.cli.doctor import _losses
from bot.cli.findings import attempt
from bot.config.settings import Settings
from bot.sandbox.workspace import ALICE
from bot.web.local import LocalServer
from tests.support.commands import touchline

SERVER = json.dumps([sys.executable, str(Path(__file__).parents[1] / "pipelines/tools/mcp_server.py")])
SOUND = f"""
askers = ["@oncall"]
[channels."#ops"]
[approvals.prod]
approvers = ["@oncall", "@carol"]
quorum = 2
allow_requester = false
[agents.ops]
tools = ["deploy", "say", "demo.ech*", "schedule"]
[tools.deploy]
python = "probes:deploy"
approval = "prod"
[tools.say]
command = ["touch", "ran"]
[mcp.demo]
command = {SERVER}
"""
BROKEN = f"""
askers = ["@nobody", "@empty", "S0MISSING1", "U0TOUCHLIN"]
[channels."#nowhere"]
[channels."#lonely"]
[channels.C0MISSING1]
[approvals.prod]
approvers = ["@oncall", "U0ALICE001"]
quorum = 3
[agents.ops]
tools = ["demo.ecko"]
[tools.absent]
python = "no_such_module:f"
[tools.kube]
command = ["no-such-program"]
env = {{ A = "${{FIRST}}", B = "${{SECOND}}" }}
[mcp.demo]
command = {SERVER}
tools.echo.rules = [{{ when = {{ txet = {{ const = "x" }} }}, approval = "deny" }}]
tools.gone.approval = "deny"
[mcp.dead]
command = ["false"]
"""


def faults(result):
    return [re.sub(" +", " ", line)[6:] for line in result.stdout.splitlines() if line.startswith("FAULT")]


async def test_a_sound_set_up_has_no_faults_and_nothing_is_run_posted_or_created(world):
    world.write("touchline.toml", SOUND)
    world.env["REDIS_URL"], world.socket_mode = None, True
    result = await touchline(world.folder, "doctor", env=world.environment())
    for found in ("claude-sonnet-5-6 +is available", "quorum of 2 can be met", "connects, with 8 tools", "No faults"):
        assert re.search(found, result.stdout)
    assert not {".touchline", "ran"} & {path.name for path in world.folder.iterdir()}
    assert (world.tools.started, world.claude.requests, world.slack.called("chat.*")) == ([], [], [])


async def test_one_run_names_every_fault_and_its_cure(world):
    world.write("touchline.toml", BROKEN)
    world.workspace.add_group("empty", [])
    world.workspace.add_channel("lonely", [ALICE])
    world.slack.scopes.remove("files:read")
    with world.redis.client() as client:
        client.config_set("maxmemory-policy", "allkeys-lru")
    world.env |= {"SLACK_APP_TOKEN": "xapp-wrong", "ANTHROPIC_API_KEY": None}
    result = await touchline(world.folder, "doctor", env=world.environment(), code=1)
    expected = [
        "SLACK_BOT_TOKEN .*lacks files:read.*reinstall",
        "SLACK_APP_TOKEN .*invalid_auth.*copy it again",
        "#lonely .*not in #lonely.*/invite",
        "#nowhere .*no such channel",
        "C0MISSING1 .*no such channel",
        "@empty .*is empty",
        "@nobody .*no user group or username",
        "S0MISSING1 .*no such user group",
        "U0TOUCHLIN .*no active person",
        "approvals.prod .*needs 3.* 2 may approve",
        "ANTHROPIC_API_KEY .*not set",
        "Redis .*evicts keys.*noeviction",
        "tools.absent .*no_such_module",
        "tools.kube .*FIRST",
        "tools.kube .*SECOND",
        "tools.kube .*no-such-program.*install it",
        'agents.ops.tools .*did you mean "demo.echo"',
        "mcp.demo.tools .*demo.gone",
        'mcp.demo.tools.echo .*txet.*did you mean "text"',
        "mcp.dead .*does not connect",
        'approvals.prod .*No tool uses it.*approval = "prod"',
    ]
    for pattern, fault in zip(expected, faults(result), strict=True):
        assert re.match(pattern, fault)
    assert world.slack.bot_token not in result.stdout


async def test_offline_needs_no_credentials_and_reaches_nothing_but_still_checks_definitions(world):
    config = f"""
        askers = ["@anyone"]
        [tools.refund]
        http = {{ method = "POST", url = "${{BILLING}}/refunds", headers = {{ Key = "${{TOKEN}}" }} }}
        [mcp.local]
        command = ["touch", "ran"]
        [mcp.remote]
        url = "{world.tools.url}/mcp"
    """
    world.write("touchline.toml", config)
    result = await touchline(world.folder, "doctor", "--offline", env={"PATH": os.environ["PATH"]})
    assert re.search(r"note +tools.refund +It uses \$\{TOKEN\}", result.stdout)
    world.write("touchline.toml", config.replace("POST", "SEND"))
    (fault,) = faults(await touchline(world.folder, "doctor", "--offline", env=world.environment(), code=1))
    assert fault.startswith("tools.refund method must be")
    assert (world.slack.calls, world.tools.started, (world.folder / "ran").exists()) == ([], [], False)


async def test_a_broken_config_hides_no_fault_of_the_environment(world):
    world.write("touchline.toml", "asker = []")
    world.env |= {"TOUCHLINE_PORT": "http", "REDIS_URL": "localhost"}
    result = await touchline(world.folder, "doctor", env=world.environment(), code=1)
    assert [fault.split()[0] for fault in faults(result)] == ["config", "REDIS_URL", "TOUCHLINE_PORT"]


@pytest.mark.parametrize(
    ("info", "settings", "expected"),
    [
        ({"redis_version": "7.0.15"}, {}, [("note", "about the last second")]),
        ({"redis_version": "7.0.15"}, {"redis_url": ""}, []),
        ({"redis_version": "7.0.15", "connected_slaves": 1}, {}, []),
        ({}, {}, []),
        ({"aof_enabled": 0}, {}, [("FAULT", "appendonly yes")]),
        ({"aof_enabled": 0}, {"allow_volatile_redis": True}, [("note", "appendonly yes")]),
        ({"role": "slave"}, {}, [("FAULT", "at the primary")]),
    ],
)
def test_what_redis_could_lose_is_stated(info, settings, expected):
    server = {"redis_version": "7.2.4", "aof_enabled": 1} | info
    found = _losses([server], Settings(**{"redis_url": "unix:///theirs"} | settings))
    for finding, (level, words) in zip(found, expected, strict=True):
        assert (finding.level, words in finding.text) == (level, True)


async def test_a_model_that_is_unknown_or_retired_is_a_fault_but_a_silent_gateway_is_not():
    async def model(request):
        if (name := request.match_info["name"]) == "unknown":
            return web.json_response({"type": "error", "error": {"type": "not_found_error"}}, status=404)
        return web.Response(status=404) if name == "gateway" else web.json_response({"lifecycle": name})

    server = LocalServer()
    server.app.router.add_get("/v1/models/{name}", model)
    await server.start()
    settings = Settings(anthropic_api_key="key", anthropic_base_url=server.url)
    levels = {"active": "ok", "gateway": "note", "unknown": "FAULT", "retired": "FAULT"}
    found = {name: await asyncio.to_thread(attempt, name, partial(check_model, settings, name)) for name in levels}
    await server.close()
    assert {name: finding.level for name, finding in found.items()} == levels
