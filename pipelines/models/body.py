"""The body of a request to the Messages API, as a provider takes it.

At most three of the four cache markers are used: after the system text, where the previous request ended, and at the
end of this one.
"""

from pipelines.models.protocol import ModelError, Request
from pipelines.models.providers import Provider
from pipelines.tools.base import SERVER_TOOLS, Json

_CACHED = {"cache_control": {"type": "ephemeral"}}
_NEWEST_VERSIONS = {tool.type for tool in SERVER_TOOLS.values()}


def request_body(request: Request, provider: Provider, model: str, effort: str | None) -> Json:
    body: Json = {"model": provider.model_id(model), "max_tokens": request.max_tokens, "stream": True}
    messages = list(request.messages)
    if len(messages) > 2 and messages[-3]["role"] == "user":
        # The previous request ended at this message. The last marker looks back only 20 blocks to find it, and one
        # round of a large team adds more than that.
        messages[-3] = _with_cache_marker(messages[-3])
    if provider.caches_automatically:
        body |= _CACHED
    elif messages:
        messages[-1] = _with_cache_marker(messages[-1])

    if request.system.strip():
        body["system"] = [{"type": "text", "text": request.system, **_CACHED}]
    if request.tools:
        body["tools"] = [tool if "input_schema" in tool else _server_tool(tool, provider) for tool in request.tools]
    has_server_tools = any("input_schema" not in tool for tool in request.tools)
    if request.container and has_server_tools and "code_execution" in provider.server_tools:
        body["container"] = request.container
    if effort:
        body["output_config"] = {"effort": effort}
    return body | {"messages": messages}


def _server_tool(tool: Json, provider: Provider) -> Json:
    """The provider's version of one of `SERVER_TOOLS`. Any other is the caller's own choice, and is sent as it is."""
    if tool.get("type") not in _NEWEST_VERSIONS:
        return tool
    version = provider.server_tools.get(tool["name"])
    if not version:
        raise ModelError(f"{provider.title} does not offer {tool['name']}. Remove it from the agent's tools.", "fatal")
    return tool | {"type": version}


def _with_cache_marker(message: Json) -> Json:
    """The marker goes on the last block that is not thinking, which cannot take one."""
    content = message["content"]
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else list(content)
    for index in reversed(range(len(blocks))):
        if blocks[index]["type"] not in ("thinking", "redacted_thinking"):
            blocks[index] = blocks[index] | _CACHED
            break
    return message | {"content": blocks}
