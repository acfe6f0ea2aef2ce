"""Running `touchline` as an operator does, and logs for it to read."""

import asyncio
import json
import subprocess
import sys
from tempfile import TemporaryFile

from bot.storage.catalog import Catalog
from bot.storage.database import connect
from bot.storage.threads import ThreadStore, Update
from bot.thread import events as t
from pipelines import events as e
from pipelines import log
from tests.support import forking

ONE_AGENT = """
askers = ["everyone"]
[agents.ops]
price = [1, 0]
tools = ["deploy", "lookup"]
[tools.lookup]
python = "probes:lookup"
effect = "read"
[tools.deploy]
python = "probes:deploy"
"""


async def touchline(folder, *arguments, env=None, python=(), code=0):
    """The environment holds only `env`. It runs in a thread, so that the stand-ins can answer it."""
    command = [sys.executable, *python, "-m", "bot", *map(str, arguments)]
    result = await asyncio.to_thread(_run, command, folder, env or {})
    assert result.returncode == code, result.stdout + result.stderr
    assert "Traceback" not in result.stderr
    return result


def _run(command, folder, env):
    with TemporaryFile("w+") as stdout, TemporaryFile("w+") as stderr:
        process = forking.start(command, stdout=stdout, stderr=stderr, cwd=folder, env=env)
        try:
            process.wait(timeout=120)
        finally:
            process.kill()
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(command, process.returncode, stdout.read(), stderr.read())


def rows(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def one_call(at, arguments, user="U0ALICE001", tool="deploy"):
    """The events of a run up to the start of its only call."""
    call = e.ToolCall(id="c1", name=tool, input=arguments)
    return [
        t.MessageHeard(msg=t.SlackMsg(name="Alice", content="go", ts=f"{at:.6f}", user=user), at=at),
        e.ReplyStartEvent(reply_id="r1", path="ops", role="entry", at=at),
        e.ModelReplyEvent(reply_id="r1", content=[{"type": "tool_use", **call.model_dump()}], heard=1, at=at),
        e.ToolStartEvent(reply_id="r1", tool_call=call, at=at),
    ]


async def store_logs(url, logs, leaving="park"):
    """Store each thread's events, or a record's raw bytes, as a worker would."""
    async with connect(url) as database:
        store = ThreadStore(database)
        for thread, events in logs.items():
            await Catalog(database).watch(thread)
            await database.call("HSET", f"touchline:{{{thread}}}:meta", "owner", "test")
            record = events if isinstance(events, bytes) else log.encode(events, "test.1")
            await store.update(thread, "test", Update("test.1", record, 0, [], 0, leaving), durably=False)
