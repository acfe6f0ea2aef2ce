"""Claude, through the anthropic SDK.

The SDK signs and sends each request, but the stream is read here as raw lines. The SDK's typed events cost several
times the CPU, and the SDK does not notice when a stream is cut short. Only for Bedrock and Vertex, whose
clients refuse bytes, does the SDK decode the stream, into plain dicts.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, cast
from weakref import WeakKeyDictionary

from pydantic_core import from_json, to_json

from pipelines.events import Usage
from pipelines.log import MAX_FILE_BYTES
from pipelines.models.body import request_body
from pipelines.models.errors import credentials_error, http_error, stream_error
from pipelines.models.pacing import Pacer
from pipelines.models.prices import Price, priced
from pipelines.models.protocol import ModelError, Request, Response
from pipelines.models.providers import ANTHROPIC, BEDROCK, VERTEX, Provider, provider_of
from pipelines.tools.base import File, Json

if TYPE_CHECKING:
    import anthropic

    Client: TypeAlias = (
        anthropic.AsyncAnthropic
        | anthropic.AsyncAnthropicBedrock
        | anthropic.AsyncAnthropicBedrockMantle
        | anthropic.AsyncAnthropicVertex
    )

DEFAULT_MODEL = "claude-sonnet-5-6"
IDLE_SECONDS = 120  # Claude pings a live stream far more often than this.
DEADLINE_SECONDS = 3600  # Pings alone must not keep a reply open for ever.
_BYTES_PER_TOKEN = 4
# For each event loop: its client, and the generator that will close the client.
_clients: WeakKeyDictionary[object, tuple["anthropic.AsyncAnthropic", object]] = WeakKeyDictionary()


def connect(api_key: str | None = None, base_url: str | None = None) -> "anthropic.AsyncAnthropic":
    """A client that never retries, because agents have their own rules for that."""
    import anthropic

    return anthropic.AsyncAnthropic(api_key=api_key, base_url=base_url, **_client_options())


def connect_cloud(provider: Provider) -> "Client":
    """The same for a cloud. Its client takes the credentials and the address from the environment."""
    import anthropic

    client: Client = getattr(anthropic, provider.client_class)(**_client_options())
    return client


def _client_options() -> dict[str, Any]:
    import anthropic

    timeout = anthropic.Timeout(IDLE_SECONDS, connect=10)
    return {"max_retries": 0, "timeout": timeout, "http_client": anthropic.DefaultAioHttpClient()}


@dataclass
class Claude:
    """A Claude model. Without a `client`, it uses one that is shared and takes its key from the environment.

    The client may be a cloud's. `model` is then either Anthropic's name for the model or that cloud's id.
    """

    model: str = DEFAULT_MODEL
    effort: str | None = None
    price: Price | None = None
    client: "Client | None" = None

    async def respond(self, request: Request, on_text: Callable[[str], None]) -> Response:
        client = self.client or await _shared_client()
        reader = _StreamReader(on_text)
        try:
            return await self._send(client, request, reader)
        except asyncio.CancelledError:
            # Until its stream begins, Claude has not said how large the request is.
            usage = reader.usage_so_far() or {"input_tokens": _estimated_tokens(request)}
            request.on_abandon(self._priced(client, usage))
            raise

    async def _send(self, client: "Client", request: Request, reader: "_StreamReader") -> Response:
        import anthropic
        import httpx2

        provider = provider_of(client)
        body = request_body(request, provider, self.model, self.effort)
        read = _read_lines if provider.takes_bytes else _read_events
        try:
            await read(client, body, reader)
        except anthropic.APIStatusError as error:
            raise http_error(error.status_code, error.response.headers, error.body, provider) from error
        except anthropic.APIConnectionError as error:
            if not reader.usage:
                raise ModelError("Claude cannot be reached.", "unreachable", wait=0.5) from error
        except (httpx2.HTTPError, TimeoutError, ValueError, LookupError):
            pass  # This is reported below, like any other stream that did not finish.
        usage = self._priced(client, reader.usage_so_far())
        if not reader.finished:
            failure = reader.error or ModelError("Claude's reply was cut off.", "passing", wait=0.5)
            failure.usage = usage
            raise failure
        files = await _download_files(client, reader.content) if isinstance(client, anthropic.AsyncAnthropic) else []
        return Response(reader.content, reader.stop_reason, usage, files, reader.detail, reader.container)

    def _priced(self, client: "Client", usage: Json) -> Usage:
        provider = provider_of(client)
        is_regional = provider is VERTEX and getattr(client, "region", "global") != "global"
        return priced(self.model, usage, self.price, provider, is_regional)


async def _read_lines(client: "Client", body: Json, reader: "_StreamReader") -> None:
    """The fast way: bytes in, and raw lines out."""
    import httpx2

    content = to_json(body)
    with _signing(client):
        response = await client.post("/v1/messages", content=content, cast_to=httpx2.Response, stream=True)
    # Each token passes through this loop, so httpx's decoders are left out unless there is something to decode.
    is_compressed = "content-encoding" in response.headers
    chunks = response.aiter_bytes() if is_compressed else cast(httpx2.AsyncByteStream, response.stream)
    try:
        async with asyncio.timeout(DEADLINE_SECONDS):
            with Pacer(response) as pacer:
                async for chunk in chunks:
                    reader.feed(chunk)
                    pacer.hold_back()
    finally:
        await response.aclose()


async def _read_events(client: "Client", body: Json, reader: "_StreamReader") -> None:
    """The SDK rewrites the request and decodes the stream, which on Bedrock is made of AWS's binary frames."""
    import anthropic

    # With a bearer token the SDK needs botocore only for the frames, and so only after the reply has been paid for.
    if provider_of(client) is BEDROCK and (advice := BEDROCK.missing_package()):
        raise ModelError(advice, "fatal")
    with _signing(client):
        stream = await client.post(
            "/v1/messages", body=body, cast_to=object, stream=True, stream_cls=anthropic.AsyncStream[Any]
        )
    async with stream, asyncio.timeout(DEADLINE_SECONDS):
        while event := await _next_event(stream):
            reader.on_event(event)


async def _next_event(stream: AsyncIterator[Json]) -> Json | None:
    """Returns None once the stream has ended, whole or not."""
    import anthropic

    try:
        return await anext(stream, None)
    except anthropic.APIStatusError as error:  # This is how the SDK passes an `error` event on.
        return {"type": "error", "error": error.body.get("error") if isinstance(error.body, dict) else {}}
    except anthropic.APIConnectionError:
        raise
    except Exception:  # botocore has errors of its own for a damaged frame.
        return None


@contextmanager
def _signing(client: "Client") -> Iterator[None]:
    """A cloud's client looks for its credentials as it sends, and lets the errors of their many sources through."""
    import anthropic
    import httpx2

    try:
        yield
    except (anthropic.APIError, httpx2.HTTPError):
        raise
    except Exception as error:
        provider = provider_of(client)
        if provider is ANTHROPIC:
            raise
        raise credentials_error(error, provider) from error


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
                self.on_event(from_json(line.removeprefix(b"data:"), cache_strings="keys"))

    def on_event(self, event: Json) -> None:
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


def _estimated_tokens(request: Request) -> int:
    """Images and PDFs are left out, because their bytes say little about their tokens."""
    return len(to_json([request.system, request.tools, _without_sources(request.messages)])) // _BYTES_PER_TOKEN


def _without_sources(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_sources(item) for key, item in value.items() if key != "source"}
    return list(map(_without_sources, value)) if isinstance(value, list) else value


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
