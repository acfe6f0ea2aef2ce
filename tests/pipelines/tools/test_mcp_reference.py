"""The protocol's reference server, over stdio and HTTP."""

import asyncio
import json
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from pipelines.tools import OutcomeUnknownError, ToolContext, mcp
from pipelines.tools.mcp import McpServer
from tests.support.library import GO, agent, run
from tests.support.waiting import eventually

SERVERS = Path(__file__).parents[2] / "mcp_servers"
SCRIPT = SERVERS / "node_modules/@modelcontextprotocol/server-everything/dist/index.js"
NODE = shutil.which("node")

pytestmark = pytest.mark.skipif(
    not (NODE and SCRIPT.exists()), reason="needs Node.js, and `npm install --prefix tests/mcp_servers`"
)


class OverStdio:
    def __init__(self, folder):
        self._pid_file = folder / "pid"
        command = ["sh", "-c", 'echo $$ > pid; exec "$@"', "sh", NODE, str(SCRIPT), "stdio"]
        self.client = McpServer(name="ref", command=command, cwd=folder)

    async def start(self):
        """The client starts it."""

    def kill(self):
        psutil.Process(int(self._pid_file.read_text())).kill()


class OverHttp:
    def __init__(self, port):
        self._port = port
        self.client = McpServer(name="ref", url=f"http://127.0.0.1:{port}/mcp")

    async def start(self):
        command = [NODE, "--require", SERVERS / "loopback.cjs", SCRIPT, "streamableHttp"]
        self._process = psutil.Popen(command, env={"PORT": str(self._port)}, stdout=subprocess.DEVNULL)
        await eventually(lambda: any(socket.status == "LISTEN" for socket in self._process.net_connections()))

    def kill(self):
        self._process.kill()
        self._process.wait()


@pytest.fixture(params=["stdio", "http"])
async def reference(request, tmp_path, unused_tcp_port, monkeypatch):
    monkeypatch.setattr(mcp, "WAIT_SECONDS", 60)  # a busy machine starts Node.js slowly
    server = OverStdio(tmp_path) if request.param == "stdio" else OverHttp(unused_tcp_port)
    await server.start()
    try:
        async with server.client:
            yield server
    finally:
        if request.param == "http":
            server.kill()


class Source:
    """A file that the server's gzip tool fetches, which shows how often that tool has run."""

    def __init__(self):
        self.fetched = []
        self.may_answer = asyncio.Event()

    async def handle(self, request):
        self.fetched.append(request.path)
        await self.may_answer.wait()
        return web.Response(text="content")


@pytest.fixture
async def source():
    source = Source()
    async with RawTestServer(source.handle) as site:
        source.url = str(site.make_url(""))
        yield source
        source.may_answer.set()


async def call(reference, tool_name, **arguments):
    [tool] = reference.client.select(f"ref.{tool_name}").tools()
    return await tool.run(tool.check(arguments), ToolContext("call-1"))


async def test_its_tools_instructions_and_results_reach_the_model(reference):
    server = reference.client
    assert server.left_out == {"ref.simulate-research-query": "it runs only as an MCP task"}
    ops = agent("ops", "Done.", tools=[server.select("ref.*")])
    await run(ops, GO)
    [request] = ops.model.requests
    assert len(request.tools) == len(server.tools()) > 10
    assert '<mcp_server name="ref">\n# Everything Server' in request.system

    weather = await call(reference, "get-structured-content", location="Chicago")
    assert json.loads(weather.text).keys() == {"temperature", "conditions", "humidity"}
    assert "text/plain" in (await call(reference, "get-resource-links", count=2)).text
    assert "This is a base64 blob" in (await call(reference, "get-resource-reference", resourceType="Blob")).text
    [image] = (await call(reference, "get-tiny-image")).files
    assert image.content.startswith(b"\x89PNG")


async def test_a_write_during_which_it_is_killed_is_not_sent_again_and_the_next_call_works(reference, source):
    write = asyncio.create_task(call(reference, "gzip-file-as-resource", data=f"{source.url}/first"))
    await eventually(lambda: source.fetched)
    reference.kill()
    source.may_answer.set()
    await reference.start()
    with pytest.raises(OutcomeUnknownError):
        await write
    await call(reference, "gzip-file-as-resource", data=f"{source.url}/second")
    assert source.fetched == ["/first", "/second"]


@pytest.mark.parametrize("reference", ["http"], indirect=True)
async def test_the_first_writes_after_a_restart_each_run_once(reference, source):
    source.may_answer.set()
    reference.kill()
    await reference.start()
    await asyncio.gather(*(call(reference, "gzip-file-as-resource", data=f"{source.url}/{n}") for n in range(3)))
    assert sorted(source.fetched) == ["/0", "/1", "/2"]
