"""How an MCP call ends when HTTP fails it. The server here is written by hand, since the SDK's would not misbehave."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from pipelines.tools import OutcomeUnknownError, ToolContext, ToolError, UncertainFailureError
from pipelines.tools.mcp import McpServer

RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "bank", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "pay", "inputSchema": {"type": "object"}}]},
}


def rpc_error(request_id, status=200, code=-32603, message="trouble"):
    body = {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}}
    return web.json_response(body, status=status)


@asynccontextmanager
async def bank(on_call, get_status=405, effect="write"):
    """Gives a function that calls `pay`, which `on_call` answers."""

    async def handle(request):
        if request.method != "POST":
            return web.Response(status=get_status)
        sent = await request.json()
        if "id" not in sent:
            return web.Response(status=202)
        if sent["method"] == "tools/call":
            return await on_call(request, sent["id"], site)
        if sent["method"] not in RESULTS:
            return rpc_error(sent["id"], code=-32601)
        answer = {"jsonrpc": "2.0", "id": sent["id"], "result": RESULTS[sent["method"]]}
        return web.json_response(answer, headers={"Mcp-Session-Id": "one"})

    async with RawTestServer(handle) as site:
        url = str(site.make_url("/mcp"))
        async with McpServer(name="bank", url=url, settings=lambda name: {"effect": effect}) as server:
            yield lambda: server.tools()[0].run({}, ToolContext("call-1"))


def answering(status, body):
    async def on_call(request, request_id, site):
        if body == "text":
            return web.Response(status=status, text="trouble")
        return rpc_error(request_id if body == "mcp" else None, status)

    return on_call


@pytest.mark.parametrize(
    ("status", "body", "error"),
    [
        (400, "text", ToolError),
        (400, "mcp without id", ToolError),
        (401, "text", ToolError),
        (429, "mcp", ToolError),
        (501, "text", ToolError),
        (503, "mcp", ToolError),
        (200, "mcp", UncertainFailureError),
        (400, "mcp", UncertainFailureError),
        (302, "text", OutcomeUnknownError),
        (500, "text", OutcomeUnknownError),
        (500, "mcp", OutcomeUnknownError),
        (524, "text", OutcomeUnknownError),
    ],
)
async def test_the_status_of_the_call_decides_its_ending(status, body, error):
    async with bank(answering(status, body)) as pay:
        with pytest.raises(error, match="trouble"):
            await pay()


@pytest.mark.parametrize("status", [200, 202])
async def test_a_success_without_an_answer_is_unknown(status):
    async with bank(answering(status, "text")) as pay:
        with pytest.raises(OutcomeUnknownError):
            await pay()


async def test_a_proxys_timeout_is_unknown():
    async def on_call(request, request_id, site):
        return rpc_error(request_id, code=-32001, message="Request timed out")

    async with bank(on_call) as pay:
        with pytest.raises(OutcomeUnknownError, match="timed out"):
            await pay()


async def test_a_failed_read_gives_the_status_and_the_body():
    async with bank(answering(500, "text"), effect="read") as pay:
        with pytest.raises(ToolError, match="HTTP 500 Internal Server Error\ntrouble"):
            await pay()


async def test_calls_at_the_same_time_each_get_their_own_ending():
    statuses = [503, 500]
    both_arrived = asyncio.Barrier(2)

    async def on_call(request, request_id, site):
        await both_arrived.wait()
        return web.Response(status=statuses.pop())

    async with bank(on_call) as pay:
        errors = await asyncio.gather(pay(), pay(), return_exceptions=True)
    endings = {type(error): str(error) for error in errors}
    assert "503" in endings[ToolError] and "500" in endings[OutcomeUnknownError]


@pytest.mark.parametrize("resume", ["no connection", 401, 404, 503])
async def test_a_failure_to_resume_is_not_taken_for_an_unsent_call(resume):
    async def on_call(request, request_id, site):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b"id: 1\nretry: 10\ndata:\n\n")
        if resume == "no connection":
            await next(iter(site.runner.sites)).stop()
            for connection in site.runner.server.connections:
                connection.force_close()
        else:
            request.transport.close()
        return response

    async with bank(on_call, get_status=405 if resume == "no connection" else resume) as pay:
        with pytest.raises(OutcomeUnknownError):
            await pay()


async def test_a_short_variable_does_not_garble_the_reason_why_a_server_is_down():
    async def refuse(request):
        return web.Response(status=401)

    async with RawTestServer(refuse) as site:
        url = str(site.make_url("/v")) + "${VERSION}"
        async with McpServer(name="bank", url=url, secrets={"VERSION": "1"}) as server:
            assert server.error == "HTTP 401 Unauthorized"
