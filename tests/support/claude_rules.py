"""The rules for which the Messages API answers 400."""

import base64
import hashlib
import io
import json
import re
from functools import cache
from itertools import groupby

from jsonschema import Draft202012Validator, SchemaError
from PIL import Image
from referencing.jsonschema import DRAFT202012

from bot.sandbox.claude import as_blocks
from bot.sandbox.limits import objects


class Chain:
    """What a thinking block's signature binds it to: the system text, the tools and every earlier block."""

    def __init__(self, request):
        self._hash = hashlib.sha256()
        self.add("system", as_blocks(request.body.get("system", [])))
        self.add("tools", request.body.get("tools", []))

    def add(self, role, blocks):
        for block in blocks:
            self._hash.update(json.dumps([role, _unmarked(block)], sort_keys=True).encode())

    def sign(self, thinking):
        return hashlib.sha256(self._hash.digest() + thinking.encode()).hexdigest()


def signature(request, thinking):
    chain = Chain(request)
    for message in request.messages:
        chain.add(message["role"], message["content"])
    return chain.sign(thinking)


def broken_rules(request):
    yield from _parameters(request.body)
    yield from _turns(request)
    yield from _signatures(request)
    yield from _images(request)
    yield from _callers(request)


def _parameters(body):
    if not body.get("stream"):
        yield "the stand-in only streams"
    if "max_tokens" not in body:
        yield "max_tokens: field required"
    for name in body.keys() & {"temperature", "top_p", "top_k"}:
        yield f"{name} is not supported"
    if body.get("tool_choice", {}).get("type") in ("any", "tool"):
        yield "tool_choice cannot force a tool"
    if sum("cache_control" in part for part in objects(body)) > 4:
        yield "at most 4 blocks may have cache_control"
    tools = body.get("tools", [])
    if len({tool["name"] for tool in tools}) < len(tools):
        yield "tool names must be unique"
    for tool in tools:
        if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", tool["name"]):
            yield f"tool name {tool['name']!r} does not match the pattern"
        schema = tool.get("input_schema", {"type": "object"})
        if schema.get("type") != "object" or schema.keys() & {"oneOf", "anyOf", "allOf"}:
            yield f"input_schema of {tool['name']} must be a plain object"
        for problem in _schema_problems(json.dumps(schema)):
            yield f"input_schema of {tool['name']} {problem}"


@cache
def _schema_problems(text):
    schema = json.loads(text)
    try:
        json.dumps(schema, allow_nan=False)
        Draft202012Validator.check_schema(schema)
    except (SchemaError, ValueError) as error:
        return [f"must match JSON Schema draft 2020-12: {error}"]
    names = [name for name in _property_names(schema) if not re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name)]
    return [f"has the property key {name!r}, which does not match the pattern" for name in names]


def _property_names(schema):
    if isinstance(schema, dict):
        yield from schema.get("properties", ())
        for part in DRAFT202012.subresources_of(schema):
            yield from _property_names(part)


def _turns(request):
    if not all(message["content"] for message in request.messages):
        yield "messages must have non-empty content"
    turns = [
        (role, [block for message in same for block in message["content"]])
        for role, same in groupby(request.messages, lambda message: message["role"])
    ]
    if not turns or turns[0][0] != "user":
        yield "the first message must be the user's"
        return
    blocks = [*as_blocks(request.body.get("system", [])), *(block for _, content in turns for block in content)]
    blocks += [inner for block in blocks if isinstance(block.get("content"), list) for inner in block["content"]]
    if any(block["type"] == "text" and not block["text"].strip() for block in blocks):
        yield "text content blocks must contain non-whitespace text"
    calls, unresolved = [], set()
    for role, content in turns:
        results = [block["tool_use_id"] for block in content if block["type"] == "tool_result"]
        if sorted(results) != sorted(calls):
            yield f"each tool_use needs one tool_result in the next message: called {calls}, answered {results}"
        if any(block["type"] != "tool_result" for block in content[: len(results)]):
            yield "tool_result blocks must come before any other content"
        if role == "user" and unresolved and len(content) > len(results):
            yield "only tool results may follow an unresolved server tool"
        if role == "user" and any(block["type"] == "text" and block.get("citations") for block in content):
            yield "user turns cannot hold citations"
        if role == "assistant" and any(block["type"] == "document" for block in content):
            yield "assistant turns cannot hold documents"
        calls = [block["id"] for block in content if block["type"] == "tool_use"]
        unresolved |= {block["id"] for block in content if block["type"] == "server_tool_use"}
        unresolved -= {block.get("tool_use_id") for block in content}
    role, content = turns[-1]
    is_paused = any(block["type"] == "server_tool_use" for block in content)
    if role == "assistant" and (calls or not is_paused):
        yield "the conversation must end with a user message"


def _signatures(request):
    chain = Chain(request)
    for number, message in enumerate(request.messages):
        for block in message["content"]:
            if block["type"] == "thinking" and block.get("signature") != chain.sign(block["thinking"]):
                yield f"messages.{number}: the thinking block is bound to a different conversation"
            chain.add(message["role"], [block])


def _callers(request):
    blocks = [block for message in request.messages for block in message["content"]]
    calls = {block["id"] for block in blocks if block["type"] == "server_tool_use"}
    results = {block.get("tool_use_id") for block in blocks}
    for block in blocks:
        caller = block.get("caller", {}).get("tool_id")
        if caller and caller not in calls:
            yield f"caller.tool_id {caller} names no server_tool_use"
        elif caller and caller not in results and "container" not in request.body:
            yield "container_id is required when there are pending tool uses generated by code execution"
        if block["type"].endswith("_tool_result") and block["tool_use_id"] not in calls:
            yield f"{block['type']} has no server_tool_use"


def _images(request):
    images = [part["source"] for part in objects(request.messages) if part.get("type") == "image" and "source" in part]
    for source in images:
        try:
            image = Image.open(io.BytesIO(base64.b64decode(source["data"])))
        except (OSError, ValueError):
            yield "Could not process image"
            continue
        if len(source["data"]) > 5 * 2**20:  # the lowest limit of any cloud
            yield "an image exceeds 5 MB"
        if max(image.size) > (2000 if len(images) > 20 else 8000):
            yield "an image's dimensions exceed the limit"
        if image.format not in ("JPEG", "PNG", "GIF", "WEBP") or Image.MIME[image.format] != source["media_type"]:
            yield "an image does not match its media type"


def _unmarked(value):
    """Cache markers may move freely."""
    if isinstance(value, dict):
        return {key: _unmarked(item) for key, item in value.items() if key != "cache_control"}
    return [_unmarked(item) for item in value] if isinstance(value, list) else value
