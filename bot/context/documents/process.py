"""Runs `child.py` on one file, and turns the way it ended into a document or a reason."""

import asyncio
import json
import os
import signal
import sys

import anyio

from bot.context.documents.document import Document
from bot.context.errors import UnreadableError
from pipelines.tools.process import Child

MAX_SECONDS = 60
MAX_MEMORY_BYTES = 600_000_000
MAX_CHILDREN = 2

_children = anyio.Semaphore(MAX_CHILDREN)  # Unlike asyncio's, it is not tied to the first event loop that uses it.
# The child needs these to find Python's packages. It gets no other variable, because those hold the server's secrets.
_VARIABLES = ("HOME", "LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH", "PYTHONUSERBASE")


async def read(name: str, content: bytes) -> Document:
    async with _children:
        try:
            exit_code, output = await _run_child(name, content)
        except TimeoutError:
            raise UnreadableError(f"it is too slow to read, at over {MAX_SECONDS} s; share a part of it") from None
        except OSError as error:
            raise UnreadableError(f"the server could not start a process to read it ({error.strerror})") from error
    if exit_code in (-signal.SIGABRT, -signal.SIGKILL):  # Rust aborts when it is refused memory, and Linux kills.
        megabytes = MAX_MEMORY_BYTES // 1_000_000
        raise UnreadableError(f"it is too large to read in {megabytes} MB of memory; share a part of it")
    if exit_code != 0:
        raise UnreadableError(f"the process that read it failed, with exit code {exit_code}")
    first_line, _, text = output.partition(b"\n")
    answer = json.loads(first_line)
    if "error" in answer:
        raise UnreadableError(answer["error"])
    return Document(text.decode(), answer["model_note"], answer["thread_note"])


async def _run_child(name: str, content: bytes) -> tuple[int, bytearray]:
    output = bytearray()
    child = Child(on_output=output.extend)
    words = [sys.executable, "-P", "-m", "bot.context.documents.child", str(MAX_MEMORY_BYTES)]
    environment = {variable: os.environ[variable] for variable in _VARIABLES if variable in os.environ}
    child.start(words, environment, cwd=None, interactive=True)
    try:
        child.input.write(json.dumps(name).encode() + b"\n")
        child.input.write(content)
        child.input.close()
        async with asyncio.timeout(MAX_SECONDS):
            exit_code = await child.wait()
    except BaseException:
        await child.end()
        raise
    child.release()
    return exit_code, output
