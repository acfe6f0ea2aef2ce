"""What the sandbox keeps away from, and what it does with someone's config."""

import asyncio
import signal
import sys

import psutil
import pytest

from bot.config.load import parse_config
from bot.sandbox.adapt import adapt_config
from bot.sandbox.claude import Reply
from bot.sandbox.workspace import ALICE, BOB, CAROL, OPS, PEOPLE, Workspace
from tests.sandbox.running import Conversation, Sandbox
from tests.support.claude import RiggedClaude, steps
from tests.support.repositories import Origin, bash, push
from tests.support.waiting import eventually

CONFIG = f"""
askers = ["@engineering"]
[agents.ops]
tools = ["look", "touch", "git.git_create_branch"]
[tools.look]
description = "Look."
command = ["echo", "really looked"]
effect = "read"
[tools.touch]
description = "Make a file."
command = ["touch", "made"]
approval = "prod"
[mcp.git]
command = ["{sys.executable}", "-m", "mcp_server_git"]
tools.git_create_branch.approval = "auto"
[approvals.prod]
approvers = ["S0ELSEWHERE"]
quorum = 2
[triggers.pager]
channel = "#incidents"
bots = ["B0PAGERDUTY"]
match = "^SEV1"
owner = "U0SOMEONE"
"""


@pytest.fixture
async def claude():
    """Stands where the real one would. It calls each tool that it has, and repeats the results."""

    def script(request):
        if request.results:
            return Reply("Results: " + " ".join(request.results))
        arguments = {"git__git_create_branch": {"repo_path": ".", "branch_name": "fix"}}
        return Reply(calls=[(tool, arguments.get(tool, {})) for tool in request.tools])

    claude = RiggedClaude()
    claude.script = script
    await claude.start()
    yield claude
    await claude.close()


@pytest.mark.no_fork  # A library could read the proxy variables as it is imported.
async def test_production_and_proxies_hear_nothing_and_nothing_is_left_behind(tmp_path):
    callers = []
    async with await asyncio.start_server(lambda _, writer: callers.append(writer.close()), "127.0.0.1") as decoy:
        address = f"127.0.0.1:{decoy.sockets[0].getsockname()[1]}"
        (tmp_path / ".env").write_text(f"REDIS_URL=redis://{address}\nSLACK_BOT_TOKEN=xoxb-real\nTOUCHLINE_PORT=x\n")
        urls = ("SLACK_API_URL", "ANTHROPIC_BASE_URL", "HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "ALL_PROXY")
        variables = dict.fromkeys(urls, f"http://{address}") | {"TOUCHLINE_DATA_DIR": str(tmp_path / "data")}
        async with Sandbox(tmp_path, SLACK_CLIENT_ID="1", SLACK_CLIENT_SECRET="2", **variables) as sandbox:
            await (await sandbox.ask("hello")).shows("asks to run")
            [redis] = psutil.Process(sandbox.process.pid).children()
            assert list(sandbox.temporary.iterdir())
            sandbox.process.send_signal(signal.SIGINT)
            assert await sandbox.exited() == 0
            assert not redis.is_running()
    assert callers == []
    assert sorted(path.name for path in tmp_path.iterdir()) == [".env", "sandbox.log"]
    assert len(sandbox.log.splitlines()) == 2


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
async def test_a_signal_during_start_up_leaves_nothing_behind(tmp_path, number):
    sandbox = Sandbox(tmp_path)
    sandbox.spawn()
    try:
        await eventually(lambda: list(sandbox.temporary.glob("*/redis/log")), "Redis to be started")
        children = psutil.Process(sandbox.process.pid).children()
        sandbox.process.send_signal(number)
        assert await sandbox.exited() == 0
        assert not any(child.is_running() for child in children)
    finally:
        sandbox.close()
    sandbox.temporary.rmdir()


async def approved_results(thread):
    await thread.click("Approve", BOB)
    await thread.click("Approve", CAROL)
    await thread.shows("Results:")
    return thread.text


async def test_a_configs_reads_run_and_its_writes_are_pretended(tmp_path, claude):
    (tmp_path / "team.toml").write_text(CONFIG)
    (tmp_path / ".env").write_text("".join(f"{name}={value}\n" for name, value in claude.environment().items()))
    async with Sandbox(tmp_path, "--config", "team.toml") as sandbox:
        alert = await sandbox.act("suggest", label="Fire an alert for pager")
        text = await approved_results(Conversation(sandbox, alert))
        notes = " ".join((await sandbox.view())["notes"])
    assert "really looked" in text
    for tool in ("touch", "git.git_create_branch"):
        assert f"only pretended to run {tool}" in text
        assert f"Pretended: `{tool}` did not run" in text
    assert not (tmp_path / "made").exists()
    assert "writes are only pretended" in notes
    assert "Alice plays U0SOMEONE" in notes


async def test_a_workspace_is_real_and_its_push_is_pretended(tmp_path, claude):
    origin = Origin(tmp_path)
    team = 'askers = ["everyone"]\nagents.coder = { workspace = "shop", tools = ["push_changes"] }\n'
    (tmp_path / "team.toml").write_text(team + 'workspaces.shop = { repo = "shop.git", check = ["sh", "check.sh"] }')
    claude.script = lambda request: steps(bash("echo 10 > price.txt"), push(), Reply(request.last))(request)
    async with Sandbox(tmp_path, "--config", "team.toml", **claude.environment()) as sandbox:
        thread = await sandbox.ask("mend it")
        await thread.shows("-9\n+10")
        await thread.click("Approve", ALICE)
        await thread.shows("only pretended to run push_changes")
    assert not origin.branches


async def test_real_writes_run_when_asked_for(tmp_path, claude):
    config = CONFIG.replace(', "git.git_create_branch"', "")
    (tmp_path / "team.toml").write_text(config[: config.index("[mcp")] + config[config.index("[approvals") :])
    async with Sandbox(tmp_path, "--config", "team.toml", "--real-writes", **claude.environment()) as sandbox:
        assert "retended" not in await approved_results(await sandbox.ask("go"))
    assert (tmp_path / "made").exists()
    assert "writes are REAL" in sandbox.log


async def test_with_a_key_and_no_config_claude_leads_the_incident_team(tmp_path, claude):
    claude.script = lambda request: Reply(f"verdict: pass\nMy tools: {request.tools}")
    (tmp_path / "touchline.toml").write_text("not read")
    async with Sandbox(tmp_path, **claude.environment()) as sandbox:
        await (await sandbox.ask("hello")).shows("TeamAssign")
        assert "Scripted" not in str((await sandbox.view())["notes"])


@pytest.mark.parametrize(
    ("variable", "cause"),
    [
        ("NEVER_SET", "${NEVER_SET}, which is not set"),
        ("REDIS_URL", "${REDIS_URL}, which the sandbox never reads"),
    ],
)
async def test_a_config_that_cannot_run_gets_one_sentence(tmp_path, claude, variable, cause):
    (tmp_path / "team.toml").write_text(CONFIG.replace('effect = "read"', f'env = {{ A = "${{{variable}}}" }}'))
    async with Sandbox(tmp_path, "--config", "team.toml", **claude.environment()) as sandbox:
        assert await sandbox.exited() == 2
    [sentence] = sandbox.log.splitlines()
    assert cause in sentence


async def test_a_port_in_use_gets_one_sentence(tmp_path, claude):
    async with Sandbox(tmp_path, "--port", str(claude.port)) as sandbox:
        assert await sandbox.exited() == 2
    [sentence] = sandbox.log.splitlines()
    assert "choose another --port" in sentence


async def test_the_help_says_that_the_stories_are_the_default(tmp_path):
    async with Sandbox(tmp_path, "--help") as sandbox:
        assert await sandbox.exited() == 0
    assert "By default, two built-in stories" in " ".join(sandbox.log.split())
    assert "touchline.toml" not in sandbox.log


def test_three_people_can_reach_every_quorum_of_a_larger_company(tmp_path):
    text = """
    askers = ["@bob"]
    [approvals.board]
    approvers = ["U01", "U02", "U03", "U04", "@oncall"]
    quorum = 4
    allow_requester = false
    notify = ["#ops", "C0AUDIT"]
    """
    workspace = Workspace(lambda event: None)
    config, notes = adapt_config(parse_config(text, tmp_path), workspace)
    policy = config.approvals["board"]
    assert config.askers == [BOB]
    assert policy.approvers[:2] == [ALICE, CAROL]
    assert [workspace.groups[id]["users"] for id in policy.approvers[2:]] == [list(PEOPLE)] * 3
    assert policy.quorum == 2
    assert "The policy board needs 2 approvals here, not 4." in notes
    assert policy.notify[0] == OPS
    assert workspace.channels[policy.notify[1]]["name"] == "c0audit"
