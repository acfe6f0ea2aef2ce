"""`HTTPS_PROXY` and `NO_PROXY`, with a proxy on loopback that leads only to the Slack stand-in."""

import asyncio
import re
from contextlib import suppress

import pytest

from bot.slack.proxy import proxy_for
from tests.support.claude import call, steps
from tests.support.teams import TEAM


class Proxy:
    """Passes every connection on to one port, and keeps what the client sent."""

    def __init__(self, port):
        self._port = port
        self.sent = bytearray()

    async def serve(self, reader, writer):
        onward_reader, onward_writer = await asyncio.open_connection("127.0.0.1", self._port)
        await asyncio.gather(relay(reader, onward_writer, self.sent), relay(onward_reader, writer, bytearray()))


async def relay(reader, writer, copy):
    with suppress(OSError):
        while chunk := await reader.read(65536):
            copy += chunk
            writer.write(re.sub(rb"\A(GET|POST) \w+://[^/]+", rb"\1 ", chunk))  # a proxy takes off the host
    writer.close()


@pytest.mark.parametrize("is_exempt", [False, True])
async def test_calls_sockets_and_files_all_take_the_same_way(world, is_exempt):
    proxy = Proxy(world.slack.port)
    world.claude.when("You lead.", steps(call("send_file", filename="out.txt", content="sent"), "Here it is."))
    async with await asyncio.start_server(proxy.serve, "127.0.0.1") as server:
        env = {"HTTPS_PROXY": f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"}
        await world.start(TEAM, socket_mode=True, env=env | {"NO_PROXY": "127.0.0.1" if is_exempt else "example.com"})
        thread = await world.ask("Read this.", attach={"in.txt": b"the shared words"})
        await thread.shows("Here it is.")
        world.server.kill()

    assert "the shared words" in world.claude.requests[0].text
    assert "out.txt" in thread.text
    paths = [b"/api/", b"/socket/", b"/files/", b"/upload/"]
    assert [path for path in paths if path in proxy.sent] == ([] if is_exempt else paths)


@pytest.mark.parametrize(
    ("no_proxy", "is_direct"),
    [("", False), ("slack.com", True), ("a.org, .slack.com", True), ("*", True), ("lack.com", False)],
)
def test_no_proxy_covers_a_domain_and_its_hosts(monkeypatch, no_proxy, is_direct):
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.example:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    monkeypatch.delenv("no_proxy", raising=False)
    assert proxy_for("https://files.slack.com/a") == (None if is_direct else "http://proxy.example:3128")
