"""Waiting for something to become true, without guessing how long it takes."""

import asyncio
import inspect
import time

PATIENCE = 20  # generous, because only a failing test waits this long


async def eventually(check, what="the condition", timeout=PATIENCE):
    """The first truthy result of `check`, which may be async. `what` is text, or a function called on failure."""
    deadline = time.monotonic() + timeout
    while True:
        result = check()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {timeout} s for {what() if callable(what) else what}")
        await asyncio.sleep(0.01)


class Hold:
    """A point at which something waits until the test lets it go."""

    def __init__(self):
        self._arrivals = 0
        self._departures = 0
        self._open = asyncio.Event()

    async def wait(self):
        self._arrivals += 1
        try:
            await self._open.wait()
        except asyncio.CancelledError:
            self._departures += 1
            raise

    def release(self):
        self._open.set()

    async def reached(self, times=1):
        await eventually(lambda: self._arrivals >= times, "a call to reach the hold")

    async def hung_up(self, times=1):
        await eventually(lambda: self._departures >= times, "the caller to hang up")
