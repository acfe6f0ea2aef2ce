"""Runs under random kills, freezes and Redis restarts, judged only by what Slack and the tools saw.

    python -m tests.faults.chaos --runs 1000 --faults 100 --seed 1

The seed fixes what people decide and which faults strike when. The scheduler decides the rest.
"""

import argparse
import asyncio
import logging
import random
import re
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import uvloop

from bot.sandbox.claude import Reply
from bot.sandbox.workspace import ALICE, BOB, Refusal
from tests.support.claude import assign, call
from tests.support.screen import MENTION, Thread
from tests.support.world import World

CONFIG = """
entry = "checked"
askers = ["everyone"]
limits = { usd_per_day = 100000 }
goalkeepers.checked = { worker = "crew", validator = "reviewer" }
teams.crew = { leader = "lead", members = ["ops"] }
agents.lead = { instructions = "You lead." }
agents.reviewer = { instructions = "You review." }
agents.ops = { description = "Deploys.", instructions = "You deploy.", tools = ["lookup", "deploy"] }
tools.lookup = { python = "probes:lookup", effect = "read" }
tools.deploy = { python = "probes:deploy" }
"""
BETWEEN_FAULTS = 3  # seconds
PATIENCE = 120  # for what is unfinished after the last fault
VIOLATIONS = ("repeated writes", "unapproved writes", "lost messages", "doubled posts", "unfinished runs")


@dataclass
class Job:
    """One thread, and all that its person did in it."""

    name: str
    dice: random.Random
    thread: Thread
    allowed: int = 0  # one write for an approval, and one for each `Run again`
    writes: int = 0
    unapproved: int = 0
    repeated: int = 0
    finished: bool = False
    asked: dict = field(default_factory=dict)  # by a message's ts, the words that answer it
    decided: dict = field(default_factory=dict)  # by card
    acknowledged: set = field(default_factory=set)


class Chaos:
    def __init__(self, world, seed):
        self.world, self.seed = world, seed
        self.jobs, self.figures = {}, Counter()
        self._lag = random.Random(seed)
        world.claude.script = self._reply
        world.slack.courier.retry_delays = (0, 1, 5, *[15] * 20)  # Slack also tries for five minutes, but less often
        self._slack_answers, world.slack.answer = world.slack.answer, self._slow_slack
        world.tools.hold("deploy").wait = self._write
        self._channels = [world.workspace.add_channel(f"team-{number}") for number in range(40)]

    async def run(self, runs, faults, socket_mode):
        await self.world.start(CONFIG, replicas=3, socket_mode=socket_mode)
        began, span = time.monotonic(), max(faults, 1) * BETWEEN_FAULTS
        people = [asyncio.create_task(self._person(number, span * number / runs)) for number in range(runs)]
        await self._strike(faults)
        done, unfinished = await asyncio.wait(people, timeout=PATIENCE)
        for task in unfinished:
            task.cancel()
        for task in done:
            task.result()
        await self._quiet()
        self.figures["seconds"] = round(time.monotonic() - began)
        return self._count()

    # The outside world

    def _reply(self, request):
        name = re.search(r"job-\d+", request.text)[0]
        pace = self._lag.choice([0, 0.01, 0.1])  # the slowest is streamed to Slack
        if "You review." in request.system:
            return Reply("verdict: pass", pace=pace)
        if "You deploy." in request.system:
            return [call("lookup", query=name), call("deploy", service=name), Reply(f"Report {name}.")][request.step]
        if "And then?" in request.text:
            return Reply(f"Sequel {name}.", pace=pace)
        return Reply(f"Answer {name}. " + "All is well. " * 10, pace=pace) if request.step else assign(ops=name)

    async def _slow_slack(self, *call):
        """A call takes time before and after its effect, so that faults fall on both sides of it."""
        await asyncio.sleep(self._lag.uniform(0, 0.05))
        response = await self._slack_answers(*call)
        await asyncio.sleep(self._lag.uniform(0, 0.1))
        return response

    async def _write(self):
        arguments = self.world.tools.started[-1][1]
        job = self.jobs[arguments["service"]]
        job.writes += 1
        job.unapproved += not job.allowed or arguments["version"] != "latest"
        job.repeated += job.writes > max(job.allowed, 1)
        await asyncio.sleep(self._lag.uniform(0, 2))

    # People

    async def _person(self, number, delay):
        await asyncio.sleep(delay)
        name, dice = f"job-{number}", random.Random(f"{self.seed}:{number}")
        root = self.world.slack.people.say(ALICE, dice.choice(self._channels), f"{MENTION} Ship {name}")
        job = self.jobs[name] = Job(name, dice, Thread(self.world.slack, root))
        has_more = dice.random() < 0.25
        await self._see_through(job, root, f"Answer {name}.")
        if has_more:
            more = self.world.slack.people.say(ALICE, root["channel"], f"{MENTION} And then?", root["ts"])
            await self._see_through(job, more, f"Sequel {name}.")
        job.finished = True

    async def _see_through(self, job, message, answer):
        job.asked[message["ts"]] = answer
        while job.thread.text.count("Verified") < len(job.asked) or job.thread.cards or job.thread.is_streaming:
            await asyncio.sleep(job.dice.uniform(0.2, 0.8))
            for card in job.thread.cards:
                await self._decide(job, card)

    async def _decide(self, job, card):
        """Click until Slack shows no error. A click that was acknowledged is not made again."""
        key = card.controls["Stop run"][1]["value"]
        if key not in job.decided:
            if "Approve" in card.controls:
                job.decided[key] = "Approve" if job.dice.random() < 0.85 else "Deny"
            else:
                self.figures["outcome cards"] += 1
                job.decided[key] = job.dice.choice([label for label in card.controls if label != "Stop run"])
            job.allowed += job.decided[key] in ("Approve", "Run again")
        if key in job.acknowledged:
            return
        try:
            if job.decided[key] == "Deny":
                await card.click("Approve", BOB)  # who may not
            await asyncio.gather(*(card.click(job.decided[key]) for _ in range(job.dice.choice([1, 1, 3]))))
            job.acknowledged.add(key)
        except Refusal:
            self.figures["clicks made again"] += 1

    # Faults

    async def _strike(self, faults):
        dice, struck = random.Random(self.seed), {}
        for _ in range(faults):
            await asyncio.sleep(dice.uniform(0.5, 1.5) * BETWEEN_FAULTS)
            kind = dice.choice(["kills", "kills", "freezes", "freezes", "Redis restarts"])
            process = self.world.redis if kind == "Redis restarts" else dice.choice(self.world.replicas)
            struck[process] = asyncio.create_task(self._fault(kind, process, dice.random(), struck.get(process)))
        await asyncio.gather(*struck.values())

    async def _fault(self, kind, process, severity, earlier):
        if earlier:
            await earlier
        self.figures[kind] += 1
        if kind == "freezes":
            process.freeze()
            await asyncio.sleep(2 + 10 * severity)  # on either side of the lease
            process.thaw()
            return
        process.kill()
        await asyncio.sleep(3 * severity)
        if kind == "Redis restarts":
            await asyncio.to_thread(process.start)
            return
        while not await _starts(process):
            self.figures["starts refused while Redis was down"] += 1

    # The count

    async def _quiet(self):
        """A double could still be on its way."""
        with self.world.redis.client() as client, suppress(TimeoutError):
            async with asyncio.timeout(30):
                while client.exists("{touchline}:watched"):
                    await asyncio.sleep(0.25)

    def _count(self):
        deliveries, figures = self.world.slack.courier.deliveries, self.figures
        acknowledged = {each.payload.get("event", {}).get("ts") for each in deliveries if each.acknowledged}
        for job in self.jobs.values():
            text, posts = job.thread.text, job.thread.posts
            once = ("asks to run", f"Report {job.name}.", "tasks ended", *job.asked.values())
            labels = Counter(label for post in posts for label in _labels(post))
            open_cards = {card.controls["Stop run"][1]["value"] for card in job.thread.cards}
            found = (
                job.repeated,
                job.unapproved,
                sum(ts in acknowledged and answer not in text for ts, answer in job.asked.items())
                + len(job.acknowledged & open_cards),
                max(sum(max(text.count(words) - 1, 0) for words in once), labels.total() - len(labels)),
                int(not job.finished),
            )
            figures.update(dict(zip(VIOLATIONS, found, strict=True)))
            figures.update(threads=1, runs=len(job.asked), writes=job.writes, posts=len(posts))
            if any(found):
                print(f"--- {job.name} {job.thread.channel}:{job.thread.ts} {found}", *job.thread.texts, sep="\n> ")
        figures["messages deleted"] = len(self.world.slack.called("chat.delete"))
        return figures


def _labels(post):
    labels = post.get("metadata", {}).get("event_payload", {}).get("labels", "")
    return [label.rpartition("/")[0] for label in labels.split()]


async def _starts(replica):
    """`serve` exits if Redis is away, and a supervisor would start it again."""
    try:
        await replica.start()
    except AssertionError:
        if replica.is_alive:
            raise
    return replica.is_alive


async def main(options):
    logging.getLogger("aiohttp.server").disabled = True  # the stand-ins' callers are killed all the time
    folder = Path(tempfile.mkdtemp(prefix="chaos-"))
    async with World(folder) as world:
        figures = await Chaos(world, options.seed).run(options.runs, options.faults, options.socket_mode)
        failed = any(figures[name] for name in VIOLATIONS) or bool(world.problems())
        if failed:
            shutil.copytree(world.redis.folder / "appendonlydir", folder / "appendonlydir")
    for name in (*sorted(figures.keys() - VIOLATIONS), *VIOLATIONS):
        print(f"{figures[name]:>6} {name}")
    if failed:
        print(*world.problems(), f"The replicas' logs and Redis's files are in {folder}", sep="\n")
    else:
        shutil.rmtree(folder)
    return failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--socket-mode", action="store_true")
    sys.exit(uvloop.run(main(parser.parse_args())))
