"""A world with a stopwatch. Its waits are woken by the calls themselves, so they add no polling delay."""

import asyncio
import json
import re
import time
from collections import defaultdict

import psutil

from bot.sandbox.claude import Reply
from bot.sandbox.workspace import OPS
from tests.support.claude import assign, call
from tests.support.teams import TEAM

SCENARIOS = {}
PROSE = "Latency fell back to normal once the pool had been drained and refilled. "
TOOLS = '''
import time

async def deploy(service: str) -> str:
    """Deploy a service."""
    return f"began at {time.time()}"

async def lookup(query: str) -> str:
    """Look something up."""
    return "A line of a log, much like any other line of a log. " * 40
'''
CONFIG = TEAM.replace("probes:", "timed:") + "\n[limits]\nasks_per_minute = 100000\nusd_per_day = 100000\n"


def scenario(size, unit):
    def add(function):
        SCENARIOS[function.__name__] = function, size, unit
        return function

    return add


def since(began):
    return (time.time() - began) * 1000


class Rig:
    def __init__(self, world):
        self.world = world
        self.times = defaultdict(dict)  # by tag
        self._seen = defaultdict(asyncio.Event)
        world.slack.fail("chat.*", "never", times=1, when=self._note_post)

    async def start(self, config=CONFIG, **options):
        self.world.write("timed.py", TOOLS)
        await self.world.start(config, **options)

    def _note_post(self, arguments):
        for marker in re.findall(
            r"(?:card|end)-job\d+", json.dumps([arguments.get("blocks"), arguments.get("chunks")])
        ):
            self._seen[marker].set()
        return False

    async def posted(self, marker):
        await asyncio.wait_for(self._seen[marker].wait(), 300)

    def script(self, *, approval=True, pace=0.0):
        """The usual run: two members with a call each, and an answer of 2,000 characters."""

        def tag(request):
            return next(found[-1] for m in reversed(request.messages) if (found := re.findall(r"job\d+", str(m))))

        def lead(request):
            job = tag(request)
            self.times[job].setdefault("model", request.received_at)
            if request.step:
                return Reply(f"{PROSE * 27}\n\nend-{job} ", pace=pace)
            return assign(scout=f"Look at {job}.", **({"ops": f"Ship {job}."} if approval else {}))

        def ops(request):
            if request.step:
                self.times[tag(request)]["tool"] = float(request.last.removeprefix("began at "))
            return Reply(PROSE * 5, pace=pace) if request.step else call("deploy", service=f"card-{tag(request)}")

        claude = self.world.claude
        claude.when("You lead.", lead)
        claude.when("You deploy.", ops)
        claude.when("You scout.", lambda r: Reply(PROSE * 5, pace=pace) if r.step else call("lookup", query="x"))

    async def run(self, number, thread=None, *, approval=True, channel=OPS):
        job = f"job{number}"
        times = self.times[job]
        times["asked"] = time.time()
        if thread:
            await thread.ask(job)
        thread = thread or await self.world.ask(job, channel=channel)
        if approval:
            await self.posted(f"card-{job}")
            card = await thread.card(label="Approve")
            await asyncio.sleep(0.05)  # as a person would: by now the thread has parked
            times["clicked"] = time.time()
            await card.click("Approve")
        await self.posted(f"end-{job}")
        return thread

    def waits(self, start, end):
        return [(times[end] - times[start]) * 1000 for times in self.times.values() if start in times and end in times]

    def cpu(self):
        """Milliseconds so far, of the server and Redis."""
        processes = (psutil.Process(each.process.pid) for each in (self.world.server, self.world.redis))
        return sum(sum(process.cpu_times()[:2]) for process in processes) * 1000

    def memory(self):
        return psutil.Process(self.world.server.process.pid).memory_info().rss / 1e6
