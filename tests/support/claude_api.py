"""The Claude stand-in with doctored streams, whole HTTP answers and one file to download."""

from dataclasses import dataclass

from aiohttp import web

from bot.sandbox.claude import Reply, events
from bot.sandbox.local import send_event
from tests.support.claude import RiggedClaude
from tests.support.claude_rules import signature


@dataclass
class Doctored:
    """A reply whose events pass through `edit`."""

    reply: Reply
    edit: object


class Api(RiggedClaude):
    def __init__(self):
        super().__init__()
        self.failures = []  # whole HTTP answers, given first
        self.waits = []  # for a test to note the backoffs that it skipped
        self.app.router.add_get("/v1/files/file_1", self._about)
        self.app.router.add_get("/v1/files/file_1/content", self._content)

    async def _about(self, _):
        return web.json_response({"id": "file_1", "type": "file", "filename": "chart.png"})

    async def _content(self, _):
        return web.Response(body=b"\x89PNG")

    async def answer(self, http, request):
        return self.failures.pop(0) if self.failures else await super().answer(http, request)

    async def _stream(self, http, response, request, answer):
        if not isinstance(answer, Doctored):
            return await super()._stream(http, response, request, answer)
        for event in answer.edit(list(events(request, answer.reply, signature(request, "")))):
            await (response.write(event) if isinstance(event, bytes) else send_event(response, event))
        return None
