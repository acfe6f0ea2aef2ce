"""Measures one replica under many parked threads, then under more and more live runs.

    python -m tests.faults.scale --parked 10000 --live 500 1000 2000 4000

Each live run streams a reply for `--seconds`, at ten events a second. The stand-ins share the machine.
"""

import argparse
import asyncio
import gc
import re
import resource
import statistics
import tempfile
import time
from pathlib import Path

import psutil

from bot.sandbox.claude import Reply
from bot.sandbox.workspace import ALICE
from tests.faults.stories import CONFIG, DONE, approve, start
from tests.support.screen import MENTION
from tests.support.waiting import eventually
from tests.support.world import World

UNLIMITED = "limits = { usd_per_day = 1000000, asks_per_minute = 1000000 }"
BATCH = 100
PACE = 0.1
MB = 2**20


class Scale:
    def __init__(self, world):
        self.world, self.server = world, psutil.Process(world.server.process.pid)
        self.channels = [world.workspace.add_channel(f"team-{number}") for number in range(200)]

    def ask(self, number, text):
        channel = self.channels[number % len(self.channels)]
        return self.world.thread(self.world.slack.people.say(ALICE, channel, f"{MENTION} {text}"))

    def cpu(self):
        return sum(self.server.cpu_times()[:2])

    async def metric(self, name):
        found = re.search(rf"^touchline_{name} (\S+)", (await self.world.server.get("/metrics"))[1], re.MULTILINE)
        return float(found[1]) if found else float("nan")

    async def park(self, count):
        print("parked  replica MB  Redis MB  workers  idle CPU %")
        threads = []
        for mark in sorted({0, count // 10, count // 2, count}):
            while len(threads) < mark:
                batch = [self.ask(n, f"ship s{n}") for n in range(len(threads), min(len(threads) + BATCH, mark))]
                for thread in batch:
                    await thread.until(lambda: thread.posts, timeout=120)  # noqa: B023
                threads += batch
            with self.world.redis.client() as client:
                await eventually(lambda: not client.exists("{touchline}:watched"), timeout=120)
                stored = client.info()["used_memory"] / MB
            before = self.cpu()
            await asyncio.sleep(5)
            idle, workers = 100 * (self.cpu() - before) / 5, await self.metric("workers")
            print(f"{mark:6}  {self.server.memory_info().rss / MB:10.0f}  {stored:8.0f}  {workers:7.0f}  {idle:10.1f}")
        if threads:
            began = time.monotonic()
            await approve(threads[0])
            await threads[0].shows(DONE)
            print(f"The oldest went from a click to its answer in {time.monotonic() - began:.2f} s.\n")

    async def live(self, count, seconds):
        """They arrive over half of a reply's time, so all are live together for the other half."""
        world, filler = self.world, "All is well, and so on. " * round(seconds / PACE)
        world.claude.script = lambda request: Reply(filler, pace=PACE)
        world.slack.dispatcher.deliveries.clear()
        takeovers, began, samples = await self.metric("takeovers_total"), time.time(), []
        threads, took, peak, memory, slowest = {}, [], 0, 0, 0
        while len(took) < count and time.time() - began < 10 * seconds:
            wanted = min(count, round(count * (time.time() - began) / (seconds / 2)))
            threads |= {number: self.ask(number, "talk") for number in range(len(took) + len(threads), wanted)}
            for number in [n for n, thread in threads.items() if thread.posts and not thread.is_streaming]:
                took.append(time.time() - float(threads.pop(number).ts))
            asked = time.monotonic()
            peak = max(peak, await self.metric("workers"))
            slowest, memory = max(slowest, time.monotonic() - asked), max(memory, self.server.memory_info().rss)
            samples.append((time.time(), self.cpu(), time.process_time()))
            await asyncio.sleep(0.25)
        spans = list(zip(samples, samples[12:], strict=False))  # of three seconds or more
        spans = spans or [(samples[0], samples[-1])]
        cpu = [max(100 * (end[at] - first[at]) / (end[0] - first[0]) for first, end in spans) for at in (1, 2)]
        figures = (
            *(count, peak, len(took), statistics.median(took or [0]), max(took, default=0), memory / MB),
            *(*cpu, 1000 * slowest),
            sum(not delivery.acknowledged for delivery in world.slack.dispatcher.deliveries),
            await self.metric("takeovers_total") - takeovers,
        )
        print("  ".join(f"{figure:{len(title)}.0f}" for figure, title in zip(figures, COLUMNS, strict=True)))


COLUMNS = (
    *("asked", "at once", "answered", "median s", "slowest s", "replica MB"),
    *("peak CPU %", "stand-ins' CPU %", "slowest /metrics ms", "late acks", "takeovers"),
)


async def main(options):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
    with tempfile.TemporaryDirectory() as folder:
        async with World(Path(folder)) as world:
            await start(world, CONFIG + UNLIMITED)
            scale = Scale(world)
            await scale.park(options.parked)
            print(*COLUMNS, sep="  ")
            for count in options.live:
                await scale.live(count, options.seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--parked", type=int, default=10_000)
    parser.add_argument("--live", type=int, nargs="*", default=[500, 1000, 2000, 4000])
    parser.add_argument("--seconds", type=float, default=20)
    gc.disable()  # the stand-ins keep every request, and scanning those would stall them
    asyncio.run(main(parser.parse_args()))
