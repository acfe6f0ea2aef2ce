"""The real `CapLedger` on a real Redis, for tests that count turns of the event loop."""

import asyncio
from contextlib import contextmanager

from redis.exceptions import NoScriptError

from bot.storage.caps import CapLedger
from tests.support.processes import RedisServer


class BlockingDatabase:
    """Each script takes exactly two turns of the loop, however long Redis takes, so that a seed repeats its history."""

    def __init__(self, client):
        self.client = client

    async def run(self, script, *, durably=False):
        await asyncio.sleep(0)
        keys = script.key_values()
        arguments = len(keys), *keys, *script.argument_values()
        try:
            answer = self.client.evalsha(script.sha, *arguments)
        except NoScriptError:
            answer = self.client.eval(script.source, *arguments)
        await asyncio.sleep(0)
        return answer


@contextmanager
def blocking_ledger():
    """A ledger, and a client for its Redis."""
    server = RedisServer("--appendonly", "no")
    server.start()
    try:
        with server.client() as client:
            yield CapLedger(BlockingDatabase(client)), client
    finally:
        server.close()
