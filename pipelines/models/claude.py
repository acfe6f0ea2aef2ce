"""Claude, through the anthropic SDK.

The SDK signs and sends each request, and the stream is read here as raw lines: its typed events cost several times
the CPU, and it takes a stream that was cut for a whole one.
"""

import asyncio
import re
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from pydantic_core import from_json, to_json

from pipelines.log import MAX_FILE_BYTES
from pipelines.models.prices import Price, priced
from pipelines.models.protocol import ModelError, Request, Response
from pipelines.tools.base import File, Json

if TYPE_CHECKING:
    import anthropic

DEFAULT_MODEL = "claude-sonnet-5-6"
IDLE_SECONDS = 120  # a live stream is pinged far more often
DEADLINE_SECONDS = 3600  # pings alone must not keep a reply open for ever
_BYTES_PER_TOKEN = 4
_CACHED = {"cache_control": {"type": "ephemeral"}}
_TOO_LONG = re.compile(
    r"too long|too large|too many (images|pages)|maximum of \d+ (images|PDF)|process (image|PDF)", re.I
)
_clients: WeakKeyDictionary[object, tuple["anthropic.AsyncAnthropic", object]] = WeakKeyDictionary()


def connect(api_key: str | None = None, base_url: str | None = None) -> "anthropic.AsyncAnthropic":
    """A client that never retries: agents do, in one place."""
    import anthropic

    return anthropic.AsyncAnthropic(
        api_key=api_key,
        base_url=base_url,
        max_retries=0,
        timeout=anthropic.Timeout(IDLE_SECONDS, connect=10),
        http_client=anthropic.DefaultAioHttpClient(),
    )


@dataclass
class Claude:
    model: str = DEFAULT_MODEL
    effort: str | None = None
    price: Price | None = None
    client: "anthropic.AsyncAnthropic | None" = None

    async def respond(self, request: Request, on_text: Callable[[str], None]) -> Response:
        client = self.client or await _shared_client()
        reading = _Reading(on_text)
        try:
            return await self._send(client, request, reading)
        except asyncio.CancelledError:
            # Until its stream begins, Claude has not said how large the request is.
            usage = reading.usage_so_far() or {"input_tokens": _estimated_tokens(request)}
            request.on_abandon(priced(self.model, usage, self.price))
            raise

    async def _send(self, client: "anthropic.AsyncAnthropic", request: Request, reading: "_Reading") -> Response:
        import anthropic
        import httpx2

        try:
            body = self._body(request)
            response = await client.post("/v1/messages", content=body, cast_to=httpx2.Response, stream=True)
            try:
                async with asyncio.timeout(DEADLINE_SECONDS):
                    async for chunk in response.aiter_bytes():
                        reading.feed(chunk)
            finally:
                await response.aclose()
        except anthropic.APIStatusError as error:
            raise _refused(error) from error
        except anthropic.APIConnectionError as error:
            if not reading.usage:
                raise ModelError("Claude cannot be reached.", "unreachable", wait=0.5) from error
        except (httpx2.HTTPError, TimeoutError, ValueError, LookupError):
            pass  # reported below, like any other stream that did not finish
        usage = priced(self.model, reading.usage_so_far(), self.price)
        if not reading.finished:
            raise ModelError(reading.error or "Claude's reply was cut off.", "passing", wait=0.5, usage=usage)
        files: list[File] = []
        for file_id in _made_files(reading.content):
            room = MAX_FILE_BYTES - sum(len(file.content) for file in files)
            files.append(await _download(client, file_id, room))
        return Response(reading.content, reading.stop_reason, usage, files, reading.detail)

    def _body(self, request: Request) -> bytes:
        messages = list(request.messages)
        if len(messages) > 2 and (last := messages[-3])["role"] == "user":
            # The automatic marker looks back only 20 blocks, and one round of a large team adds more.
            messages[-3] = last | {"content": [*last["content"][:-1], last["content"][-1] | _CACHED]}
        body: Json = {"model": self.model, "max_tokens": request.max_tokens, "stream": True, **_CACHED}
        if request.system.strip():
            body["system"] = [{"type": "text", "text": request.system, **_CACHED}]
        if request.tools:
            body["tools"] = request.tools
        if self.effort:
            body["output_config"] = {"effort": self.effort}
        return to_json(body | {"messages": messages})


class _Reading:
    """A reply, put together from its stream."""

    def __init__(self, on_text: Callable[[str], None]) -> None:
        self.content: list[Json] = []
        self.usage: Json = {}
        self.stop_reason = self.detail = self.error = ""
        self.finished = self._broken = False
        self._on_text, self._rest = on_text, bytearray()
        self._pieces: dict[str, list[str]] = {}  # of the open block, by field
        self._characters = 0  # in the blocks that are closed

    def usage_so_far(self) -> Json:
        """Claude counts its output only at the end, so that of an unfinished reply is estimated from its length."""
        if self.stop_reason or not self.usage:
            return self.usage
        characters = self._characters + sum(len(piece) for pieces in self._pieces.values() for piece in pieces)
        return self.usage | {"output_tokens": (self.usage.get("output_tokens") or 0) + characters // _BYTES_PER_TOKEN}

    def feed(self, chunk: bytes) -> None:
        self._rest += chunk
        if b"\n" not in chunk:  # a fetched document is one line of many megabytes
            return
        *lines, self._rest = self._rest.split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                self._take(from_json(line[5:], cache_strings="keys"))

    def _take(self, event: Json) -> None:
        match event["type"]:
            case "content_block_delta":
                self._add(event["delta"])
            case "content_block_start":
                self.content.append(event["content_block"])
            case "content_block_stop":
                self._close(self.content[-1])
            case "message_start":
                self.usage = event["message"]["usage"]
            case "message_delta":
                self.stop_reason = event["delta"].get("stop_reason") or ""
                self.detail = (event["delta"].get("stop_details") or {}).get("explanation") or ""
                self.usage |= {key: value for key, value in event.get("usage", {}).items() if value is not None}
            case "message_stop":
                self.finished = not self.error and not (self._broken and self.stop_reason == "tool_use")
            case "error":
                self.error = f"Claude failed while it replied: {event['error'].get('message')}."

    def _add(self, delta: Json) -> None:
        if delta["type"] == "text_delta":
            self._on_text(delta["text"])
        if delta["type"] == "citations_delta":
            self.content[-1]["citations"] = [*(self.content[-1].get("citations") or []), delta["citation"]]
            return
        for key, piece in delta.items():
            if key != "type" and isinstance(piece, str):
                self._pieces.setdefault(key, []).append(piece)

    def _close(self, block: Json) -> None:
        for key, pieces in self._pieces.items():
            whole = "".join(pieces)
            self._characters += len(whole)
            if key != "partial_json":
                block[key] = (block.get(key) or "") + whole
            elif whole:
                try:
                    block["input"] = from_json(whole, allow_inf_nan=False)
                except ValueError:  # reading on shows whether it ran out of tokens
                    self._broken = True
        self._pieces = {}


def _estimated_tokens(request: Request) -> int:
    """Images and PDFs are left out, because their bytes say little about their tokens."""
    blocks = [block for message in request.messages for block in message["content"] if "source" not in block]
    return len(to_json([request.system, request.tools, blocks])) // _BYTES_PER_TOKEN


def _refused(error: "anthropic.APIStatusError") -> ModelError:
    status, body = error.status_code, error.body
    fields = body.get("error") if isinstance(body, dict) else None
    said = str(fields.get("message", "")) if isinstance(fields, dict) else ""
    asked = error.response.headers.get("retry-after", "")
    wait = min(float(asked), 60) if asked.isdecimal() else 0
    if status == 529:
        return ModelError("Claude is overloaded.", "passing", wait=wait or 1)
    if "enforced_spend_limit_reached" in str(body):
        return ModelError(f"The Anthropic account has reached its spend limit. {said}", "fatal")
    if status in (408, 409, 429) or status >= 500:
        return ModelError(f"Claude is not taking requests (HTTP {status}).", "unreachable", wait=wait or 0.5)
    if status == 413 or _TOO_LONG.search(said):
        return ModelError(f"The conversation is more than the model can read: {said}", "too_long")
    if "bound to a different conversation" in said:
        return ModelError("Claude refused its own earlier thinking.", "stale_thinking")
    if status == 401:
        return ModelError("Anthropic refused the API key. Check ANTHROPIC_API_KEY.", "fatal")
    about_content = status == 400 and said.startswith("messages.")
    return ModelError(f"Claude refused the request (HTTP {status}): {said}", "declined" if about_content else "fatal")


def _made_files(content: list[Json]) -> list[str]:
    results = [block.get("content") for block in content if block["type"].endswith("code_execution_tool_result")]
    outputs = [result.get("content") for result in results if isinstance(result, dict)]
    return [item["file_id"] for items in outputs if isinstance(items, list) for item in items if "file_id" in item]


async def _download(client: "anthropic.AsyncAnthropic", file_id: str, room: int) -> File:
    import anthropic

    try:
        about = await client.files.retrieve_metadata(file_id)
        if (about.size_bytes or 0) > room:
            note = f"The file {about.filename} was made, but one reply's files may total {MAX_FILE_BYTES:,} bytes."
            return File(name=f"{file_id}-missing.txt", content=note.encode())
        return File(name=about.filename, content=await (await client.files.download(file_id)).read())
    except anthropic.APIError as error:
        note = f"The file {file_id} was made, but could not be fetched from Anthropic: {error.message}"
        return File(name=f"{file_id}-missing.txt", content=note.encode())


async def _shared_client() -> "anthropic.AsyncAnthropic":
    """One client for each event loop, held by a generator because the loop closes those when it ends."""

    async def hold() -> AsyncGenerator["anthropic.AsyncAnthropic", None]:
        try:
            async with connect() as client:
                yield client
        finally:
            del _clients[loop]

    if (loop := asyncio.get_running_loop()) not in _clients:
        holder = hold()
        _clients[loop] = await anext(holder), holder
    client = _clients[loop][0]
    if not (client.api_key or client.auth_token or client.credentials):
        raise ModelError("There is no API key. Set ANTHROPIC_API_KEY.", "fatal")
    return client
