"""The Claude stand-in: the Messages API over HTTP, with replies from a script."""

import asyncio
import json
import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from aiohttp import web

from bot.sandbox.local import Json, open_stream, send_event
from bot.web.local import LocalServer

_DELTA_LENGTH = 24  # characters


@dataclass
class Reply:
    """What a script has Claude say and do in one turn."""

    text: str = ""
    calls: Sequence[tuple[str, Json]] = ()  # each a tool's name and its input
    thinking: str = ""  # the models always think, and by default show none of it
    stop_reason: str | None = None  # by default "tool_use" or "end_turn"
    pace: float = 0  # seconds between events
    blocks: Sequence[Json] = ()  # sent whole, before the text: a server tool's use and result, say
    usage: Json = field(default_factory=dict)  # replaces the estimated token counts


class Request:
    """What a script wants to know about a call."""

    def __init__(self, body: Json) -> None:
        self.body = body
        self.system = _text(body.get("system", []))
        self.tools: list[str] = [tool["name"] for tool in body.get("tools", [])]
        self.messages: list[Json] = [each | {"content": as_blocks(each["content"])} for each in body["messages"]]

    @property
    def text(self) -> str:
        """All that was said, with the results of tools."""
        return "\n".join(_text(message["content"]) for message in self.messages)

    @property
    def own_words(self) -> str:
        return "\n".join(_text(message["content"]) for message in self.messages if message["role"] == "assistant")

    @property
    def last(self) -> str:
        return _text(self.messages[-1]["content"])

    @property
    def results(self) -> list[str]:
        """What each tool call so far gave."""
        blocks = (block for message in self.messages for block in message["content"])
        return [_text([block]) for block in blocks if block["type"] == "tool_result"]

    @property
    def step(self) -> int:
        """How many rounds of tool calls the reply in progress has made."""
        rounds = 0
        for message in reversed(self.messages):
            if message["role"] == "assistant":
                if not any(block["type"] == "tool_use" for block in message["content"]):
                    break
                rounds += 1
        return rounds


Script = Callable[[Request], Reply]


class Claude(LocalServer):
    """Serves the Messages API, and answers each request with what `script` returns."""

    def __init__(self, script: Script) -> None:
        super().__init__()
        self.script = script
        self.app.router.add_post("/v1/messages", self._messages)

    async def answer(self, http: web.Request, request: Request) -> web.StreamResponse:
        """Tests override this to watch calls and make them fail."""
        reply = self.script(request)
        response = await open_stream(http)
        for event in events(request, reply, signature="scripted"):
            await send_event(response, event)
            await asyncio.sleep(reply.pace)
        return response

    async def _messages(self, http: web.Request) -> web.StreamResponse:
        return await self.answer(http, Request(await http.json()))


def events(request: Request, reply: Reply, signature: str) -> Iterator[Json]:
    """A reply as the Messages API streams it."""
    content = _blocks_with_deltas(reply, signature)
    characters_written = sum(len(deltas) for _, deltas in content) * _DELTA_LENGTH
    usage = {"input_tokens": len(json.dumps(request.body)) // 4, "output_tokens": characters_written // 4}
    usage |= reply.usage
    message = {
        "id": f"msg_{secrets.token_hex(12)}",
        "type": "message",
        "role": "assistant",
        "content": [],
        "model": request.body["model"],
        "stop_reason": None,
        "usage": usage | {"output_tokens": 1},
    }
    yield {"type": "message_start", "message": message}
    for index, (block, deltas) in enumerate(content):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop_reason = reply.stop_reason or ("tool_use" if reply.calls else "end_turn")
    yield {"type": "message_delta", "delta": {"stop_reason": stop_reason, "stop_sequence": None}, "usage": usage}
    yield {"type": "message_stop"}


def _blocks_with_deltas(reply: Reply, signature: str) -> list[tuple[Json, list[Json]]]:
    """Each block as it starts, with the deltas that fill it."""
    thinking = _deltas("thinking_delta", "thinking", reply.thinking)
    thinking.append({"type": "signature_delta", "signature": signature})
    content: list[tuple[Json, list[Json]]] = [({"type": "thinking", "thinking": "", "signature": ""}, thinking)]
    content += [(block, []) for block in reply.blocks]
    if reply.text:
        content.append(({"type": "text", "text": ""}, _deltas("text_delta", "text", reply.text)))
    for name, arguments in reply.calls:
        call = {"type": "tool_use", "id": f"toolu_{secrets.token_hex(12)}", "name": name, "input": {}}
        content.append((call, _deltas("input_json_delta", "partial_json", json.dumps(arguments))))
    return content


def as_blocks(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _text(content: str | list[Json]) -> str:
    blocks = [block for block in as_blocks(content) if block["type"] in ("text", "tool_result")]
    return "\n".join(block["text"] if "text" in block else _text(block.get("content", [])) for block in blocks)


def _deltas(kind: str, key: str, text: str) -> list[Json]:
    return [{"type": kind, key: text[start : start + _DELTA_LENGTH]} for start in range(0, len(text), _DELTA_LENGTH)]
