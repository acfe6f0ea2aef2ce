import json
import shutil
import subprocess
import sys

import pytest
from aiohttp import web

from bot.sandbox.claude import Reply
from bot.web.local import LocalServer
from tests.support.claude import call, steps

SECRET = "s3cret-7f1c9a2e4b"


@pytest.fixture
async def billing():
    """An API that carelessly repeats its caller's credentials."""

    async def refund(request):
        server.seen.append((request.raw_path, request.headers["Authorization"], await request.json()))
        return web.Response(status=403, text=f"Not allowed for {request.headers['Authorization']}")

    server = LocalServer()
    server.seen = []
    server.app.router.add_post("/orders/{order}/refunds", refund)
    await server.start()
    yield server
    await server.close()


@pytest.mark.skipif(not shutil.which("git"), reason="needs git: `apt install git` or `brew install git`")
@pytest.mark.no_fork  # A fork has already loaded what the server must import on demand.
async def test_commands_http_calls_and_mcp_tools_come_from_the_config_and_leak_no_secret(world, billing):
    repo = str(world.folder / "repo")
    subprocess.run(["git", "init", "-q", repo], check=True)
    world.write("repo/new.txt", f"token = {SECRET}")
    script = "import os, sys; print(sys.argv[1], os.environ['TOKEN'], 'SLACK_BOT_TOKEN' in os.environ)"
    config = f"""
        entry = "ops"
        askers = ["everyone"]
        agents.ops = {{ instructions = "You operate.", tools = ["echo", "refund", "git.*", "dead.*"] }}

        [tools.echo]
        description = "Repeats."
        command = {json.dumps([sys.executable, "-c", script, "{text}"])}
        env.TOKEN = "${{TOKEN}}"
        effect = "read"

        [tools.refund]
        description = "Refunds."
        http.method = "POST"
        http.url = "{billing.url}/orders/{{order}}/refunds"
        http.headers.Authorization = "Bearer ${{TOKEN}}"
        args.cents.type = "integer"
        rules = [{{ when.cents.maximum = 100, approval = "auto" }}]

        [mcp.git]
        command = {json.dumps([sys.executable, "-m", "mcp_server_git", "--repository", repo])}
        trust_annotations = true
        tools.git_reset.approval = "deny"

        [mcp.dead]
        command = {json.dumps([sys.executable, "-c", "pass"])}
    """
    first = [("echo", {"text": "$(id); `id`"}), ("refund", {"order": "o 1", "cents": 5})]
    first += [("git__git_reset", {"repo_path": repo}), ("git__git_add", {"repo_path": repo, "files": ["new.txt"]})]
    diff = call("git__git_diff_staged", repo_path=repo)
    world.claude.when("", steps(Reply(calls=first), diff, lambda request: f"{request.text}\nThat is all."))
    await world.start(config, env={"TOKEN": SECRET})
    thread = await world.ask("go")
    await thread.click("Approve", on="git.git_add")
    await thread.shows("That is all.")

    told = world.claude.requests[-1].text
    for text in (
        "$(id); `id` ",
        " False",
        "Not allowed for Bearer ",
        "forbids this call to git.git_reset",
        "+token = ",
    ):
        assert text in told
    assert billing.seen == [("/orders/o%201/refunds", f"Bearer {SECRET}", {"cents": 5})]
    assert thread.text.count("asks to run") == 1

    stored = b"".join(path.read_bytes() for path in world.redis.folder.rglob("*.aof")).decode(errors="replace")
    assert "Not allowed for Bearer " in stored
    sent = [request.body for request in world.claude.requests], world.slack.calls, await world.server.get("/metrics")
    for place in (stored, str(sent), world.server.log):
        assert SECRET not in place
    assert "$(id)" not in world.server.log


async def test_a_write_that_times_out_runs_again_only_when_a_person_says_so(world):
    world.claude.when("", steps(call("deploy", service="api"), lambda request: request.last))
    slow = world.tools.hold("deploy")
    await world.start("""
        entry = "ops"
        askers = ["everyone"]
        agents.ops = { instructions = "You operate.", tools = ["deploy"] }
        tools.deploy = { python = "probes:deploy", approval = "auto", timeout = "2s" }
    """)
    thread = await world.ask("ship")
    card = await thread.card("timed out", "Run again")
    assert len(world.tools.started) == 1
    slow.release()
    await card.click("Run again")
    await thread.shows("deploy succeeded")
    assert len(world.tools.started) == 2
