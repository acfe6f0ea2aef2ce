import json
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from pipelines.tools import OutcomeUnknownError, ToolContext, ToolError, UncertainFailureError
from pipelines.tools.http import HttpTool


@pytest.fixture
async def api():
    """Two origins that record requests, and answer with the status, redirect or fault that the query asks for."""
    seen, tools = [], []

    async def handle(request):
        seen.append(SimpleNamespace(target=request.raw_path, headers=request.headers, body=await request.text()))
        query = request.query
        if "cut" in query:
            response = web.StreamResponse(headers={"Content-Length": "99"})
            await response.prepare(request)
            await response.write(b"begun")
        if query.get("drop") or "cut" in query:
            request.transport.close()
        headers = {"Set-Cookie": "a=b"} | ({"Location": query["to"]} if "to" in query else {})
        return web.Response(status=int(query.get("status", 200)), text="é" * int(query.get("size", 1)), headers=headers)

    def make(path, **options):
        secrets = {"BASE": f"http://localhost:{home.port}", "KEY": "k+{a}&"}
        tools.append(HttpTool(name="t", url="${BASE}" + path, secrets=secrets, **options))
        return tools[-1]

    async with RawTestServer(handle) as home, RawTestServer(handle) as other:
        yield SimpleNamespace(make=make, seen=seen, home=home, other=other)
        for tool in tools:
            await tool.close()


async def call(tool, **arguments):
    return (await tool.run(tool.check(arguments), ToolContext("call-1"))).text


async def test_arguments_go_to_the_url_the_headers_and_the_body(api):
    headers = {"Authorization": "Bearer ${KEY}", "Idempotency-Key": "{call.id}", "X-Why": "{why}"}
    tool = api.make(
        "/é/{a}/refunds?key=${KEY}&q={a}", method="post", headers=headers, args={"cents": {"type": "integer"}}
    )
    assert await call(tool, a="x/y?z=1&#%2e", why="${KEY}", cents=5) == "é"
    [request], encoded = api.seen, "x%2Fy%3Fz%3D1%26%23%252e"
    assert request.target == f"/%C3%A9/{encoded}/refunds?key=k%2B%7Ba%7D%26&q={encoded}"
    assert [request.headers[name] for name in headers] == ["Bearer k+{a}&", "call-1", "${KEY}"]
    assert json.loads(request.body) == {"cents": 5}


async def test_without_a_body_the_rest_is_the_query_and_no_cookie_is_kept(api):
    tool = api.make("/?v=1", args={"tag": {"type": "array"}, "all": {"type": "boolean", "default": True}})
    for _ in range(2):
        await call(tool, tag=["a b", "c&d"])
    assert api.seen[1].target == "/?v=1&tag=a%20b&tag=c%26d&all=true"
    assert "Cookie" not in api.seen[1].headers


@pytest.mark.parametrize(
    "wrong", [{"a": ""}, {"a": "."}, {"a": ".."}, {"a": "../admin"}, {"b": "x\r\nHost: y"}, {"c": "1"}]
)
async def test_an_argument_cannot_leave_its_place(api, wrong):
    with pytest.raises(ToolError, match="Invalid arguments"):
        api.make("/orders/{a}", headers={"X": "{b}"}).check({"a": "1", "b": "1"} | wrong)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"url": "{a}"}, "host"),
        ({"url": "{a}://example.com/"}, "host"),
        ({"url": "https://{a}.example.com/"}, "host"),
        ({"url": "${BASE}{a}"}, "host"),
        ({"url": "${BASE}/?{a}=1"}, "query key"),
        ({"url": "example.com/x"}, "http://"),
        ({"url": "${UNSET}/x"}, "UNSET"),
        ({"url": "${BASE}", "headers": {"host": "{a}"}}, "host"),
        ({"url": "${BASE}", "headers": {"X": "a\n"}}, "line break"),
        ({"url": "${BASE}", "method": "FETCH"}, "method"),
    ],
)
def test_an_unsafe_or_wrong_definition_is_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        HttpTool(name="t", secrets={"BASE": "https://example.com"}, **options)


def test_rotating_a_secret_keeps_the_definition():
    old, new = (HttpTool(name="t", url="https://example.com/?k=${KEY}", secrets={"KEY": key}) for key in "12")
    assert old.definition == new.definition != HttpTool(name="t", url="https://example.com/").definition


@pytest.mark.parametrize(
    ("status", "effect", "error"),
    [
        (404, "write", ToolError),
        (429, "write", ToolError),
        (501, "write", ToolError),
        (503, "write", ToolError),
        (301, "write", UncertainFailureError),
        (500, "write", OutcomeUnknownError),
        (524, "write", OutcomeUnknownError),
        (500, "read", ToolError),
        (502, "read", ToolError),
        (502, "write", OutcomeUnknownError),
        (504, "idempotent", OutcomeUnknownError),
    ],
)
async def test_a_failure_gives_its_status_and_body(api, status, effect, error):
    with pytest.raises(error, match=f"HTTP {status}.*\né"):
        await call(api.make(f"/?status={status}", method="POST", effect=effect))


@pytest.mark.parametrize(("method", "effect"), [("PUT", "write"), ("DELETE", "write"), ("GET", "read")])
async def test_a_lost_connection_is_never_retried(api, method, effect):
    tool = api.make("/?drop={drop}", method=method, effect=effect)
    await call(tool, drop="")
    with pytest.raises(OutcomeUnknownError):
        await call(tool, drop="yes")
    assert len(api.seen) == 2


async def test_a_refused_connection_is_a_certain_failure(api):
    tool = api.make("/", method="POST")
    await api.home.close()
    with pytest.raises(ToolError, match="not sent"):
        await call(tool)


async def test_a_success_whose_body_is_cut_is_still_a_success(api):
    assert "rest of the response was lost" in await call(api.make("/?cut=1", method="POST"))


async def test_a_get_follows_redirects_only_within_its_origin(api):
    tool = api.make("/?status=302&to={to}", headers={"X-Key": "${KEY}"}, effect="read")
    assert await call(tool, to="/moved") == "é"
    assert api.seen[1].target == "/moved" and "X-Key" in api.seen[1].headers
    with pytest.raises(ToolError, match="/away was not followed"):
        await call(tool, to=f"http://localhost:{api.other.port}/away?signature=1")
    assert len(api.seen) == 3
    with pytest.raises(ToolError, match="more than 5"):
        await call(tool, to="#again")


@pytest.mark.parametrize(
    ("status", "error"), [(302, UncertainFailureError), (303, UncertainFailureError), (307, ToolError)]
)
async def test_a_refusal_after_a_redirect_does_not_prove_that_a_write_failed(api, status, error):
    with pytest.raises(error, match="HTTP 404"):
        await call(api.make(f"/?status={status}&to={{to}}"), to="/receipt?status=404")


async def test_a_write_that_is_redirected_to_itself_is_not_sent_again(api):
    with pytest.raises(OutcomeUnknownError, match="not followed"):
        await call(api.make("/?status=302&to={to}"), to="#again")
    assert len(api.seen) == 1


async def test_a_post_is_never_redirected(api):
    tool = api.make("/?status={status}&to=/moved", method="POST")
    assert "/moved was not followed" in await call(tool, status="303")
    for status, error in [("307", ToolError), ("302", OutcomeUnknownError)]:
        with pytest.raises(error, match="not followed"):
            await call(tool, status=status)
    assert len(api.seen) == 3


async def test_a_huge_body_keeps_its_ends(api):
    assert "1,000,000 bytes left out" in await call(api.make("/?size=13000000"))
