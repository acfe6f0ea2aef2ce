import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from pipelines.tools import mcp
from pipelines.tools.base import File, OutcomeUnknownError, Output, ToolContext, ToolError, UncertainFailureError
from pipelines.tools.mcp import McpServer

SERVER = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]


async def call(server, name, **arguments):
    [tool] = server.select(f"{server.name}.{name}").tools()
    return await tool.run(tool.check(arguments), ToolContext("call-1"))


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    monkeypatch.setattr(mcp, "WAIT_SECONDS", 60)  # a busy machine starts Python slowly


class Remote:
    """An HTTP server that can be stopped and started on one port."""

    def __init__(self, port):
        self.port, self.process = port, None

    async def start(self, **env):
        self.process = subprocess.Popen([*SERVER, str(self.port)], env=os.environ | env)
        await until(lambda: any(c.status == "LISTEN" for c in psutil.Process(self.process.pid).net_connections()))

    def stop(self):
        self.process.kill()
        self.process.wait()

    def client(self, token="sesame"):
        url = f"http://127.0.0.1:{self.port}/mcp"
        return McpServer(name="s", url=url, headers={"Authorization": "Bearer ${TOKEN}"}, secrets={"TOKEN": token})


@pytest.fixture
def remote(unused_tcp_port):
    remote = Remote(unused_tcp_port)
    yield remote
    remote.stop()


@pytest.mark.skipif(not shutil.which("git"), reason="needs git: `apt install git` or `brew install git`")
async def test_the_git_server_works_and_its_annotations_count_only_when_trusted(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / "new.txt").touch()
    command = [sys.executable, "-m", "mcp_server_git", "--repository", str(tmp_path)]
    overrides = {"git.git_log": {"effect": "read", "timeout": 5}}
    async with (
        McpServer(name="git", command=command, trust_annotations=True) as trusted,
        McpServer(name="git", command=command, settings=lambda name: overrides.get(name, {})) as plain,
    ):
        effects = {tool.name: tool.effect for tool in trusted.tools()}
        assert (effects["git.git_status"], effects["git.git_commit"]) == ("read", "write")
        assert [(tool.name, tool.timeout) for tool in plain.tools() if tool.effect != "write"] == [("git.git_log", 5)]
        await call(plain, "git_add", repo_path=str(tmp_path), files=["new.txt"])
        assert "new file:   new.txt" in (await call(trusted, "git_status", repo_path=str(tmp_path))).text
        with pytest.raises(ToolError, match="repo_path"):
            await call(plain, "git_status")


@pytest.mark.skipif(not shutil.which("git"), reason="needs git: `apt install git` or `brew install git`")
async def test_the_git_server_killed_during_a_commit_comes_back_and_has_committed_once(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    hook = tmp_path / ".git/hooks/post-commit"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text("#!/bin/sh\nkill -9 $PPID\n")  # its parent is the server
    hook.chmod(0o755)
    (tmp_path / "new.txt").touch()
    command = [sys.executable, "-m", "mcp_server_git", "--repository", str(tmp_path)]
    async with McpServer(name="git", command=command) as server:
        assert server.left_out == {}
        await call(server, "git_add", repo_path=str(tmp_path), files=["new.txt"])
        with pytest.raises(OutcomeUnknownError):
            await call(server, "git_commit", repo_path=str(tmp_path), message="Only once")
        assert (await call(server, "git_log", repo_path=str(tmp_path))).text.count("Only once") == 1


async def test_a_child_is_paged_isolated_and_ended(monkeypatch, capfd, caplog):
    monkeypatch.setenv("USER", "someone")
    monkeypatch.setenv("SLACK_BOT_TOKEN", "xoxb")
    server = McpServer(name="s", command=SERVER, env={"TOOLS": "${N}"}, secrets={"N": "200"})
    selection = server.select("s.extra_1?", "s.typo")
    async with server:
        assert server.error is None and len(server.tools()) == 208
        assert len(selection.tools()) == 10 and selection.tools() is selection.tools()
        assert caplog.messages == ["No MCP tool matches s.typo"]
        child = json.loads((await call(server, "environment")).text)
        assert not {"USER", "SLACK_BOT_TOKEN"} & set(child["env"])
        files = (File(name="image-2.png", content=b"bytes"), File(name="report.pdf", content=b"bytes"))
        text = "hi\nMade image-2.png\nResource file:///a/report.pdf:\nMade report.pdf\nResource file:///a/notes:\nnotes"
        assert await call(server, "media") == Output(text, files)
        with pytest.raises(UncertainFailureError, match="no luck"):
            await call(server, "fail", text="no luck")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(call(server, "hang"), 0.05)
        assert await call(server, "echo") == Output("hi")
    assert not psutil.pid_exists(child["pid"]) and "PRIVATE" not in capfd.readouterr().err
    with pytest.raises(ToolError, match="closed"):
        await call(server, "echo")


async def test_a_child_that_dies_comes_back():
    async with McpServer(name="s", command=SERVER) as server:
        tools = server.tools()
        outcomes = await asyncio.gather(call(server, "hang"), call(server, "die"), return_exceptions=True)
        assert [type(outcome) for outcome in outcomes] == [OutcomeUnknownError] * 2
        os.kill(json.loads((await call(server, "environment")).text)["pid"], signal.SIGKILL)
        await until(lambda: server.error)
        await until(lambda: not server.error)
        assert await call(server, "echo") == Output("hi") and server.tools() is tools


@pytest.mark.parametrize(
    ("command", "cause"), [(["no-such-server"], "no-such-server was not found"), (["false"], "ended")]
)
async def test_a_server_that_cannot_start_says_why(command, cause):
    async with McpServer(name="s", command=command) as server:
        assert cause in server.error and server.tools() == ()


async def test_a_server_that_never_answers_does_not_hold_up_the_start(monkeypatch):
    monkeypatch.setattr(mcp, "WAIT_SECONDS", 0.05)
    async with McpServer(name="s", command=["sh", "-c", "cat > /dev/null"]) as server:
        assert "not connected" in server.error


@pytest.mark.parametrize("legacy", ["", "yes"])
async def test_an_outage_gives_a_readable_error_and_the_next_call_reconnects(remote, monkeypatch, legacy):
    monkeypatch.setattr(mcp, "FIRST_RETRY_SECONDS", 600)
    await remote.start(LEGACY=legacy)
    async with remote.client() as server:
        tools = server.tools()
        remote.stop()
        await asyncio.sleep(0)  # the loop sees that the idle connection has closed
        for _ in range(2):
            with pytest.raises(ToolError, match="s is unavailable, so nothing ran"):
                await call(server, "echo")
            await until(lambda: server.error)
        assert server.tools() is tools
        await remote.start(LEGACY=legacy)
        assert await call(server, "echo") == Output("hi") and server.error is None
        with pytest.raises(OutcomeUnknownError):
            await call(server, "die")


async def test_a_session_lost_in_a_restart_is_renewed(remote):
    await remote.start(LEGACY="yes")
    async with remote.client() as server:
        remote.stop()
        await remote.start(LEGACY="yes")
        assert await call(server, "echo") == Output("hi")


async def test_changes_are_noticed_and_a_call_made_before_one_does_not_run(remote, monkeypatch):
    monkeypatch.setattr(mcp, "REFRESH_SECONDS", 0.05)
    await remote.start()
    async with remote.client() as server:
        [echo] = server.select("s.echo").tools()
        remote.stop()
        await remote.start(DEFAULT="changed")
        await until(lambda: echo not in server.tools())
        with pytest.raises(ToolError, match="changed or removed"):
            await echo.run({"text": "hi"}, ToolContext("call-1"))


async def test_a_bad_token_and_a_gateway_timeout_are_told_apart(remote):
    await remote.start(TOOLS="1")
    async with remote.client("wrong") as refused, remote.client() as server:
        assert refused.error == "HTTP 401 Unauthorized"
        with pytest.raises(OutcomeUnknownError, match="504"):
            await call(server, "extra_0")


@pytest.mark.parametrize("legacy", ["", "yes"])
async def test_an_error_from_the_tool_itself_may_follow_an_effect(remote, legacy):
    await remote.start(LEGACY=legacy)
    async with remote.client() as server:
        for name in ("fail", "reject"):
            with pytest.raises(UncertainFailureError, match="no luck"):
                await call(server, name, text="no luck")


@pytest.mark.parametrize("options", [{}, {"command": ["a"], "url": "http://a"}, {"url": "a"}, {"url": "${UNSET}"}])
def test_a_wrong_definition_is_refused(options):
    with pytest.raises(ValueError, match=r"url|UNSET"):
        McpServer(name="s", **options)
