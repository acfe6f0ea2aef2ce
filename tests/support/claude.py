"""The Claude stand-in with what only tests need: a record of requests, the API's rules, holds and faults."""

import asyncio
import time
from dataclasses import dataclass

from aiohttp import web

from bot.sandbox.claude import Claude, Reply, events
from bot.sandbox.local import open_stream, send_event
from tests.support.claude_rules import broken_rules, signature
from tests.support.waiting import Hold, eventually

RECEIVED_AT = web.RequestKey("received_at", float)
ERRORS = {400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error", 529: "overloaded_error"}


def call(tool, /, **arguments):
    return Reply(calls=[(tool, arguments)])


def assign(**prompts):
    """A leader's round of assignments, by member."""
    return Reply(calls=[("TeamAssign", {"member": member, "prompt": prompt}) for member, prompt in prompts.items()])


def steps(*answers):
    """Answer by how many rounds of tools the agent has had. It keeps no count, so it suits retries and threads."""
    return lambda request: answers[min(request.step, len(answers) - 1)]


@dataclass
class HttpError:
    status: int
    message: str = "Something went wrong"
    code: str = ""

    def body(self):
        error = {"type": ERRORS.get(self.status, "api_error"), "message": self.message}
        return {"type": "error", "error": error | ({"details": {"error_code": self.code}} if self.code else {})}


@dataclass
class Cut:
    """A reply that ends half way through its last block: `how` is "close" (cleanly), "abort" or "error" (an event)."""

    reply: Reply | str
    how: str = "close"


class Held(Hold):
    """A reply that waits half way through its last block."""

    def __init__(self, reply):
        super().__init__()
        self.reply = reply


class RiggedClaude(Claude):
    """An answer is text, a `Reply`, `HttpError`, `Cut` or `Held`, or a function from the request to any of these."""

    def __init__(self):
        super().__init__(lambda request: "Done.")
        self.requests = []
        self.hang_ups = []  # requests whose caller left before the end
        self.violations = []  # why requests were refused
        self._rules = []
        self.app.router.add_get("/v1/models/{id}", self._model)

    def environment(self):
        """The variables that point a server here."""
        return {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": "scripted"}

    def when(self, instructions, *answers):
        """Give these answers in turn, the last for good, to agents whose system text holds `instructions`.

        The latest rule that matches wins, "" matches every agent, and `script` answers when none does.
        """
        self._rules.insert(0, (instructions, list(answers)))

    def asked(self, instructions=""):
        return [request for request in self.requests if instructions in request.system]

    async def hears(self, text, instructions=""):
        """Wait for a request that holds `text`, and return it."""
        return await eventually(
            lambda: next((request for request in self.asked(instructions) if text in request.text), None),
            lambda: f"a request with {text!r}; the last ones ended {[request.last for request in self.requests[-3:]]}",
        )

    async def _messages(self, http):
        await http.read()
        http[RECEIVED_AT] = time.time()  # Parsing and checking a long history take longer than sending it.
        return await super()._messages(http)

    async def answer(self, http, request):
        request.received_at = http.get(RECEIVED_AT)
        self.requests.append(request)
        if rule := next(broken_rules(request), None):
            self.violations.append(rule)
        answer = HttpError(400, rule) if rule else self._choose(request)
        if isinstance(answer, HttpError):
            return web.json_response(answer.body(), status=answer.status, headers={"retry-after-ms": "1"})
        response = await open_stream(http)
        try:
            await self._stream(http, response, request, answer)
        except (asyncio.CancelledError, ConnectionError):
            self.hang_ups.append(request)
            raise
        return response

    async def _model(self, http):
        names = {"type": "model", "id": http.match_info["id"], "display_name": "Scripted model", "lifecycle": "active"}
        sizes = {"max_input_tokens": 1_000_000, "max_tokens": 128_000}
        return web.json_response(names | sizes | {"created_at": "1970-01-01T00:00:00Z"})

    def _choose(self, request):
        answers = next((answers for marker, answers in self._rules if marker in request.system), [self.script])
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        while callable(answer):
            answer = answer(request)
        return answer

    async def _stream(self, http, response, request, answer):
        reply = answer.reply if isinstance(answer, Cut | Held) else answer
        reply = Reply(reply) if isinstance(reply, str) else reply
        stream = list(events(request, reply, signature(request, reply.thinking)))
        last_block = [n for n, event in enumerate(stream) if event.get("index") == stream[-3]["index"]]
        half_way = last_block[(len(last_block) + 1) // 2]
        for number, event in enumerate(stream):
            if number == half_way and isinstance(answer, Held):
                await answer.wait()
            if number == half_way and isinstance(answer, Cut):
                if answer.how == "error":
                    await send_event(response, HttpError(529, "Overloaded").body())
                if answer.how == "abort":
                    http.transport.abort()
                return
            await send_event(response, event)
            if reply.pace and event["type"] != "message_stop":
                await asyncio.sleep(reply.pace)
