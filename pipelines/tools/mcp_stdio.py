"""The connection to an MCP server that runs as our child, with one JSON message on each line.

The SDK has such a transport, but its child would outlive a killed server and would inherit more of our environment.
"""

import asyncio
import json
import shutil
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import types
from mcp.shared.exceptions import ConnectionClosedError
from mcp.shared.message import SessionMessage

from pipelines.tools.base import Capture
from pipelines.tools.pipes import InputPipe
from pipelines.tools.process import Child


@asynccontextmanager
async def connect(
    words: Sequence[str], env: Mapping[str, str], cwd: Path | None, stderr: Capture, on_lost: Callable[[], None]
) -> AsyncIterator[Any]:
    """A transport for `mcp.Client`. If the child closes its pipes, it calls `on_lost` and raises."""
    _require_program(words[0], env, cwd)
    output = asyncio.StreamReader(limit=sys.maxsize)
    child = Child(on_output=output.feed_data, on_output_end=output.feed_eof, on_stderr=stderr.add)
    to_client, incoming = anyio.create_memory_object_stream[SessionMessage]()
    outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()
    with to_client, incoming, outgoing, from_client:
        child.start(words, env, cwd, interactive=True)
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_receive, output, to_client, on_lost)
                tasks.start_soon(_send, from_client, child.input, on_lost)
                yield incoming, outgoing
                tasks.cancel_scope.cancel()
        finally:
            with anyio.CancelScope(shield=True):
                await _shut_down(child)


def _require_program(name: str, env: Mapping[str, str], cwd: Path | None) -> None:
    program = Path(cwd or "", name).absolute() if "/" in name else name
    if not shutil.which(program, path=env.get("PATH")):
        raise FileNotFoundError(f"the program {name} was not found")


async def _receive(
    output: asyncio.StreamReader, to_client: MemoryObjectSendStream[SessionMessage], on_lost: Callable[[], None]
) -> None:
    with to_client, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):  # the client has closed
        while line := await output.readline():
            if message := _parse(line):
                await to_client.send(SessionMessage(message))
        on_lost()
        raise ConnectionClosedError(types.CONNECTION_CLOSED, "Connection closed")


async def _send(
    from_client: MemoryObjectReceiveStream[SessionMessage], pipe: InputPipe, on_lost: Callable[[], None]
) -> None:
    async for item in from_client:
        if pipe.is_closing():
            on_lost()
            raise ConnectionClosedError(types.CONNECTION_CLOSED, "Connection closed")
        line = item.message.model_dump_json(by_alias=True, exclude_unset=True) + "\n"
        pipe.write(line.encode())


def _parse(line: bytes) -> types.JSONRPCMessage | None:
    """The message on a line. Other lines are passed over, since many servers also print banners and logs."""
    try:
        parsed = json.loads(line.decode(errors="replace"))
        # JavaScript servers can send half of a surrogate pair, which pydantic would refuse.
        valid_text = json.dumps(parsed, ensure_ascii=False).encode(errors="replace")
        return types.jsonrpc_message_adapter.validate_json(valid_text, by_name=False)
    except (ValueError, RecursionError):
        return None


async def _shut_down(child: Child) -> None:
    """Close the child's input, wait for it to exit, and only then send signals, as the MCP specification asks."""
    try:
        child.input.close()
        await child.wait_briefly()
    finally:
        if child.exit_code == 0:
            child.release()
        else:
            await child.end()
