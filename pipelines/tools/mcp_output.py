"""An MCP tool's result as text for the model and files for people."""

import base64
import mimetypes
from pathlib import PurePosixPath

from mcp import types
from pydantic_core import to_json

from pipelines.tools.base import File, Output


def output_of(result: types.CallToolResult) -> Output:
    lines = []
    files = []
    for number, block in enumerate(result.content, 1):
        part = _text_or_file(block, number)
        if isinstance(part, File):
            files.append(part)
            lines.append(f"Made {part.name}")
        else:
            lines.append(part)
    text = "\n".join(lines)
    if not text and result.structured_content is not None:
        text = to_json(result.structured_content).decode()
    if not text:
        text = "The tool failed and gave no reason." if result.is_error else "Done."
    return Output(text, tuple(files))


def _text_or_file(block: types.ContentBlock, number: int) -> str | File:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"{block.name}: {block.uri}"
    if not isinstance(block, types.EmbeddedResource):  # an image or a sound
        extension = mimetypes.guess_extension(block.mime_type) or ""
        return _decode(f"{block.type}-{number}{extension}", block.data)
    if isinstance(block.resource, types.TextResourceContents):
        return block.resource.text
    name = PurePosixPath(block.resource.uri).name or f"file-{number}"
    return _decode(name, block.resource.blob)


def _decode(name: str, data: str) -> str | File:
    try:
        return File(name=name, content=base64.b64decode(data))
    except ValueError:  # the call has run, so it must not look as if it had failed
        return f"{name} could not be read: it is not base64."
