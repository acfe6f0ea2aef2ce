"""The far end of the tools in `write`: it records each write's start and end."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress

import psutil

from tests.chaos.history import Write


@asynccontextmanager
async def recording_writes(world, history):
    """Listen for the tools' reports, and yield the port."""

    async def record(reader, writer):
        try:
            if line := await reader.readline():
                await _record_write(json.loads(line), reader, world, history)
        finally:
            writer.close()

    server = await asyncio.start_server(record, "127.0.0.1", 0, backlog=1024)
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()


async def _record_write(report, reader, world, history):
    if report["service"] not in history.calls:
        history.stray_writes.append(report["service"])
        return
    write = Write(began=report["began"], pid=_replica_of(report["pid"], world), version=report["version"])
    history.calls[report["service"]].writes.append(write)
    with suppress(ConnectionError):
        write.completed = bool(await reader.readline())
    write.end()


def _replica_of(pid, world):
    """The pid of the replica that is this process or started it. It is None if that replica has died since."""
    replicas = {replica.process.pid for replica in world.replicas}
    with suppress(psutil.NoSuchProcess):
        while pid and pid not in replicas:
            pid = psutil.Process(pid).ppid()
    return pid if pid in replicas else None
