"""An MCP tool's result as text for the model and files for people."""

import base64
import json
import mimetypes
import re
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

from mcp import types
from pydantic import TypeAdapter, ValidationError

from pipelines.tools.base import File, Json, Output

_BLOCK: TypeAdapter[types.ContentBlock] = TypeAdapter(types.ContentBlock)
_RESULT_KEYS = {"content", "structuredContent", "toolResult", "isError"}  # `toolResult` is from the first protocol
_TEXT_TYPE = re.compile(r"text/|[^;]*[/+](json|xml|yaml)\b")


async def shield_result(message: Any, call_next: Any) -> Json:
    """Middleware for `mcp.Client`. The call has run, so no part of its result may make the SDK refuse the rest."""
    result: Json = await call_next(message)
    if message.method != "tools/call" or not result.keys() & _RESULT_KEYS:
        return result
    content = result.get("content") or []
    blocks = [_readable(block) for block in (content if isinstance(content, list) else [content])]
    result = result | {"content": blocks, "isError": result.get("isError") or False}
    if not isinstance(result.get("_meta"), dict):
        result.pop("_meta", None)
    # It becomes text here, because the SDK takes only an object from a server of an older protocol.
    structured = result.pop("structuredContent", result.get("toolResult"))
    if structured is not None and not _is_repeated(structured, blocks):
        blocks.append(_as_text(structured))
    return result


def output_of(result: types.CallToolResult) -> Output:
    """The result must have passed through `shield_result`."""
    lines = []
    files = []
    for number, block in enumerate(result.content, 1):
        for part in _parts(block, number):
            if isinstance(part, str):
                lines.append(part)
            elif result.is_error:
                lines.append(f"{part.name} was not shared, because the call failed.")
            else:
                files.append(part)
                lines.append(f"Made {part.name}")
    text = "\n".join(lines)
    if not text.strip():
        text = "The tool failed and gave no reason." if result.is_error else "Done."
    return Output(text, tuple(files))


def _readable(block: Any) -> Any:
    """A block of a kind that the SDK does not know is passed on as JSON."""
    try:
        _BLOCK.validate_python(block, by_name=False)
    except ValidationError:
        return _as_text(block)
    return block if "type" in block else _as_text(block)


def _as_text(value: object) -> Json:
    return {"type": "text", "text": json.dumps(value, ensure_ascii=False, separators=(",", ":"))}


def _is_repeated(structured: object, blocks: list[Json]) -> bool:
    """Whether the text says all that the structured content does. It should, but it may be only "Found 2"."""
    texts = [block["text"] for block in blocks if block["type"] == "text"]
    values = [_parsed(text) for text in texts]
    if structured in values:
        return True
    # Servers wrap a value that is no object under one of these keys.
    readings = [*texts, *values, texts, values]
    return any(structured == {key: reading} for key in ("result", "content") for reading in readings)


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _parts(block: types.ContentBlock, number: int) -> list[str | File]:
    if isinstance(block, types.TextContent):
        return [block.text]
    if isinstance(block, types.ResourceLink):
        size = None if block.size is None else f"{block.size} bytes"
        details = "; ".join(filter(None, (block.title, block.description, block.mime_type, size)))
        return [f"{block.name}: {block.uri} ({details})" if details else f"{block.name}: {block.uri}"]
    if not isinstance(block, types.EmbeddedResource):  # an image or a sound
        return [_decode(f"{block.type}-{number}{_extension(block.mime_type)}", block.data)]

    resource = block.resource
    heading = f"Resource {resource.uri}:"
    if isinstance(resource, types.TextResourceContents):
        return [heading, resource.text]
    name = PurePosixPath(unquote(re.split("[?#]", resource.uri)[0])).name or f"file-{number}"
    if "." not in name:
        name += _extension(resource.mime_type or "")
    file = _decode(name, resource.blob)
    if isinstance(file, File) and _TEXT_TYPE.match(resource.mime_type or ""):
        return [heading, file.content.decode(errors="replace"), file]
    return [heading, file]


def _extension(mime_type: str) -> str:
    """Python's table lacks common types such as audio/wav, whose own name then serves."""
    mime_type = mime_type.partition(";")[0].strip()
    subtype = mime_type.partition("/")[2]
    return mimetypes.guess_extension(mime_type) or (f".{subtype}" if subtype.isalnum() else "")


def _decode(name: str, data: str) -> str | File:
    """Servers also send a data URL, the alphabet for URLs, or no padding."""
    digits = "".join(data.rpartition(";base64,")[2].split()).rstrip("=")
    padding = "=" * (-len(digits) % 4)
    try:
        return File(name=name, content=base64.b64decode(digits.replace("-", "+").replace("_", "/") + padding))
    except ValueError:  # the call has run, so it must not look as if it had failed
        return f"{name} could not be read: it is not base64."
