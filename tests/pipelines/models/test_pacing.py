"""Many streams at once are read in turns, and each still gives its whole reply."""

import asyncio
import socket
import sys

import pytest

from bot.sandbox.claude import Reply
from pipelines.models import claude, pacing
from pipelines.models.protocol import Request
from tests.support.claude import RiggedClaude
from tests.support.waiting import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="streams are paced only on Linux")
ANSWER = "A few words. " * 40


def is_let_go(connection):
    return connection.getsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT) == 1


@pytest.mark.parametrize(("streams", "is_paced"), [(1, False), (3 * pacing.MANY_STREAMS, True)])
async def test_streams_are_held_back_only_when_there_are_many_and_are_let_go(monkeypatch, streams, is_paced):
    """This also shows that the SDK still keeps its socket where `pacing` looks for it."""
    held = []
    wake_at = pacing._wake_at
    monkeypatch.setattr(pacing, "_wake_at", lambda *arguments: (held.append(arguments[0]), wake_at(*arguments)))
    server = RiggedClaude()
    server.when("", Reply(ANSWER, pace=0.005))
    await server.start()
    request = Request("", [], [{"role": "user", "content": [{"type": "text", "text": "Go."}]}])

    async with claude.connect("key", server.url) as client:
        model = claude.Claude(client=client)
        replies = await asyncio.gather(*(model.respond(request, lambda _: None) for _ in range(streams)))

        assert [reply.content[-1]["text"] for reply in replies] == [ANSWER] * streams
        assert bool(held) == is_paced
        await eventually(lambda: all(map(is_let_go, held)), "every connection to be let go")
    await server.close()
    assert pacing.Pacer.open_streams == 0
