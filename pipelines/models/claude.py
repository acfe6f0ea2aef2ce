"""Claude, through the anthropic SDK.

The SDK signs and sends each request, but the stream is read here as raw lines. The SDK's typed events cost several
times the CPU, and the SDK does not notice when a stream is cut short.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from pydantic_core import from_json, to_json

from pipelines.log import MAX_FILE_BYTES
from pipelines.models.errors import http_error, stream_error
from pipelines.models.prices import Price, priced
from pipelines.models.protocol import ModelError, Request, Response
from pipelines.tools.base import File, Json

if TYPE_CHECKING:
    import anthropic

DEFAULT_MODEL = "claude-sonnet-5-6"
IDLE_SECONDS = 120  # Claude pings a live stream far more often than this.
DEADLINE_SECONDS = 3600  # Pings alone must not keep a reply open for ever.
_BYTES_PER_TOKEN = 4
_CACHED = {"cache_control": {"type": "ephemeral"}}
# For each event loop: its client, and the generator that will close the client.
_clients: WeakKeyDictionary[object, tuple["anthropic.AsyncAnthropic", object]] = WeakKeyDictionary()


def connect(api_key: str | None = None, base_url: str | None = None) -> "anthropic.AsyncAnthropic":
    """A client that never retries, because agents have their own rules for that."""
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
    """A Claude model. Without a `client`, it uses one that is shared and takes its key from the environment."""

    model: str = DEFAULT_MODEL
    effort: str | None = None
    price: Price | None = None
    client: "anthropic.AsyncAnthropic | None" = None

    async def respond(self, request: Request, on_text: Callable[[str], None]) -> Response:
        client = self.client or await _shared_client()
        reader = _StreamReader(on_text)
        try:
            return await self._send(client, request, reader)
        except asyncio.CancelledError:
            # Until its stream begins, Claude has not said how large the request is.
            usage = reader.usage_so_far() or {"input_tokens": _estimated_tokens(request)}
            request.on_abandon(priced(self.model, usage, self.price))
            raise

    async def _send(self, client: "anthropic.AsyncAnthropic", request: Request, reader: "_StreamReader") -> Response:
        import anthropic
        import httpx2

        try:
            body = self._body(request)
            response = await client.post("/v1/messages", content=body, cast_to=httpx2.Response, stream=True)
            try:
                async with asyncio.timeout(DEADLINE_SECONDS):
                    async for chunk in response.aiter_bytes():
                        reader.feed(chunk)
            finally:
                await response.aclose()
        except anthropic.APIStatusError as error:
            raise http_error(error.status_code, error.response.headers, error.body) from error
        except anthropic.APIConnectionError as error:
            if not reader.usage:
                raise ModelError("Claude cannot be reached.", "unreachable", wait=0.5) from error
        except (httpx2.HTTPError, TimeoutError, ValueError, LookupError):
            pass  # This is reported below, like any other stream that did not finish.
        usage = priced(self.model, reader.usage_so_far(), self.price)
        if not reader.finished:
            failure = reader.error or ModelError("Claude's reply was cut off.", "passing", wait=0.5)
            failure.usage = usage
            raise failure
        files = await _download_files(client, reader.content)
        return Response(reader.content, reader.stop_reason, usage, files, reader.detail, reader.container)

    def _body(self, request: Request) -> bytes:
        messages = list(request.messages)
        if len(messages) > 2 and messages[-3]["role"] == "user":
            # The previous request ended at this message. The automatic cache marker looks back only 20 blocks to find
            # it, and one round of a large team adds more than that.
            messages[-3] = _with_cache_marker(messages[-3])
        body: Json = {"model": self.model, "max_tokens": request.max_tokens, "stream": True, **_CACHED}
        if request.system.strip():
            body["system"] = [{"type": "text", "text": request.system, **_CACHED}]
        if request.tools:
            body["tools"] = request.tools
        has_server_tools = any("input_schema" not in tool for tool in request.tools)
        if request.container and has_server_tools:
            body["container"] = request.container
        if self.effort:
            body["output_config"] = {"effort": self.effort}
        return to_json(body | {"messages": messages})


class _StreamReader:
    """A reply, put together from its stream."""

    def __init__(self, on_text: Callable[[str], None]) -> None:
        self.content: list[Json] = []
        self.usage: Json = {}
        self.stop_reason = ""
        self.detail = ""
        self.container = ""
        self.error: ModelError | None = None
        self.finished = False
        self._on_text = on_text
        self._buffer = bytearray()  # the start of a line whose end has not arrived
        self._pieces: dict[str, list[str]] = {}  # the text of the open block, by field
        self._closed_characters = 0
        self._has_invalid_tool_input = False

    def usage_so_far(self) -> Json:
        """Claude counts its output only at the end, so that of an unfinished reply is estimated from its length."""
        if self.stop_reason or not self.usage:
            return self.usage
        open_characters = sum(len(piece) for pieces in self._pieces.values() for piece in pieces)
        estimated = (self._closed_characters + open_characters) // _BYTES_PER_TOKEN
        reported = self.usage.get("output_tokens") or 0
        return self.usage | {"output_tokens": reported + estimated}

    def feed(self, chunk: bytes) -> None:
        self._buffer += chunk
        if b"\n" not in chunk:  # A fetched document is one line of many megabytes, which must not be scanned again.
            return
        *lines, self._buffer = self._buffer.split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                self._on_event(from_json(line.removeprefix(b"data:"), cache_strings="keys"))

    def _on_event(self, event: Json) -> None:
        match event["type"]:
            case "content_block_delta":
                self._add_delta(event["delta"])
            case "content_block_start":
                self.content.append(event["content_block"])
            case "content_block_stop":
                self._close_block(self.content[-1])
            case "message_start":
                self.usage = event["message"]["usage"]
                self._note_container(event["message"])
            case "message_delta":
                self.stop_reason = event["delta"].get("stop_reason") or ""
                self._note_container(event["delta"])
                stop_details = event["delta"].get("stop_details") or {}
                self.detail = stop_details.get("explanation") or ""
                self.usage |= {key: value for key, value in event.get("usage", {}).items() if value is not None}
            case "message_stop":
                has_unusable_call = self._has_invalid_tool_input and self.stop_reason == "tool_use"
                self.finished = not self.error and not has_unusable_call
            case "error":
                self.error = stream_error(event)

    def _note_container(self, message: Json) -> None:
        self.container = (message.get("container") or {}).get("id") or self.container

    def _add_delta(self, delta: Json) -> None:
        if delta["type"] == "text_delta":
            self._on_text(delta["text"])
        if delta["type"] == "citations_delta":
            block = self.content[-1]
            earlier = block.get("citations") or []
            block["citations"] = [*earlier, delta["citation"]]
            return
        for key, piece in delta.items():
            if key != "type" and isinstance(piece, str):
                self._pieces.setdefault(key, []).append(piece)

    def _close_block(self, block: Json) -> None:
        for key, pieces in self._pieces.items():
            whole = "".join(pieces)
            self._closed_characters += len(whole)
            if key != "partial_json":
                block[key] = (block.get(key) or "") + whole
            elif whole:
                try:
                    block["input"] = from_json(whole, allow_inf_nan=False)
                except ValueError:  # The stop reason, which comes later, shows whether Claude ran out of tokens.
                    self._has_invalid_tool_input = True
        self._pieces = {}


def _with_cache_marker(message: Json) -> Json:
    *earlier, last = message["content"]
    return message | {"content": [*earlier, last | _CACHED]}


def _estimated_tokens(request: Request) -> int:
    """Images and PDFs are left out, because their bytes say little about their tokens."""
    blocks = [block for message in request.messages for block in message["content"] if "source" not in block]
    return len(to_json([request.system, request.tools, blocks])) // _BYTES_PER_TOKEN


def _created_file_ids(content: list[Json]) -> Iterator[str]:
    """The files that Claude's code execution tool made in this reply."""
    for block in content:
        if not block["type"].endswith("code_execution_tool_result"):
            continue
        result = block.get("content")
        outputs = result.get("content") if isinstance(result, dict) else None
        if isinstance(outputs, list):
            yield from (output["file_id"] for output in outputs if "file_id" in output)


async def _download_files(client: "anthropic.AsyncAnthropic", content: list[Json]) -> list[File]:
    files = []
    bytes_left = MAX_FILE_BYTES
    for file_id in _created_file_ids(content):
        file = await _download(client, file_id, bytes_left)
        files.append(file)
        bytes_left -= len(file.content)
    return files


async def _download(client: "anthropic.AsyncAnthropic", file_id: str, max_bytes: int) -> File:
    """The file, or else a text file that says why it is missing."""
    import anthropic

    try:
        metadata = await client.files.retrieve_metadata(file_id)
        if (metadata.size_bytes or 0) <= max_bytes:
            response = await client.files.download(file_id)
            return File(name=metadata.filename, content=await response.read())
        note = f"The file {metadata.filename} was made, but one reply's files may total {MAX_FILE_BYTES:,} bytes."
    except anthropic.APIError as error:
        note = f"The file {file_id} was made, but could not be fetched from Anthropic: {error.message}"
    return File(name=f"{file_id}-missing.txt", content=note.encode())


async def _shared_client() -> "anthropic.AsyncAnthropic":
    """One client for each event loop. A generator holds it, because a loop closes its generators when it ends."""
    loop = asyncio.get_running_loop()

    async def hold() -> AsyncGenerator["anthropic.AsyncAnthropic", None]:
        try:
            async with connect() as client:
                yield client
        finally:
            del _clients[loop]

    if loop not in _clients:
        holder = hold()
        _clients[loop] = await anext(holder), holder
    client = _clients[loop][0]
    if not (client.api_key or client.auth_token or client.credentials):
        raise ModelError("There is no API key. Set ANTHROPIC_API_KEY.", "fatal")
    return client
