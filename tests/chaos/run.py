"""One chaos run, from starting the replicas to the counts."""

import asyncio
import random
import shutil
import time
from contextlib import suppress
from pathlib import Path

from tests.chaos.agents import CONFIG, Agents
from tests.chaos.counts import Counts
from tests.chaos.faults import BETWEEN_FAULTS, Faults
from tests.chaos.history import History
from tests.chaos.people import Acknowledgements, Person
from tests.chaos.tools import recording_writes

REPLICAS = 3
CHANNELS = 40  # Slack allows one post a second in each
THREADS_PER_ACCOUNT = 20  # they start one after another, so that they race for the account's caps
TIME_TO_FINISH = 180  # seconds, after the last fault


async def run_chaos(world, runs, faults, seed, socket_mode=False, only=None):
    """Serve `runs` threads while `faults` faults strike, and return the `Counts`."""
    history = History()
    world.claude.script = Agents(history, random.Random(seed)).reply
    world.slack.dispatcher.retry_delays = (0, 1, 5, *[15] * 20)  # Slack also tries for five minutes, but less often
    _slow_down(world.slack, history, random.Random(seed))
    channels = [world.workspace.add_channel(f"team-{number}") for number in range(CHANNELS)]
    acknowledgements = Acknowledgements(world.slack.dispatcher.deliveries)
    shutil.copy(Path(__file__).with_name("write.py"), world.folder)

    async def start_thread(number):
        await asyncio.sleep(max(faults, 1) * BETWEEN_FAULTS * number / runs)
        dice = random.Random(f"{seed}:{number}")
        account = f"account-{number // THREADS_PER_ACCOUNT}"
        await Person(world, history, acknowledgements, f"job-{number}", dice.choice(channels), account, dice).work()

    async with recording_writes(world, history) as port:
        await world.start(CONFIG, REPLICAS, socket_mode, env={"CHAOS_PORT": str(port)})
        began = time.monotonic()
        people = [asyncio.create_task(start_thread(number)) for number in range(runs)]
        try:
            await Faults(world, history, seed).strike(faults, only)
            finished, _ = await asyncio.wait(people, timeout=TIME_TO_FINISH)
        finally:
            for person in people:
                person.cancel()
        for person in finished:
            person.result()
        await _wait_until_idle(world.redis)
    acknowledgements.update()
    history.figures["seconds"] = round(time.monotonic() - began)
    history.figures["messages deleted"] = len(history.deleted_posts)
    return Counts(history)


def _slow_down(slack, history, dice):
    """Make each call take time before and after its effect, so that faults fall on both sides of it."""
    answer = slack.answer

    async def answer_slowly(request, method, args):
        await asyncio.sleep(dice.uniform(0, 0.05))
        if method == "chat.delete" and (post := slack.workspace.messages[args["channel"]].get(args["ts"])):
            history.deleted_posts.append(post)
        response = await answer(request, method, args)
        if method == "chat.stopStream":
            history.streams_ended.setdefault(args["ts"], time.time())
        await asyncio.sleep(dice.uniform(0, 0.1))
        return response

    slack.answer = answer_slowly


async def _wait_until_idle(redis):
    """A doubled post or a repeated write could still be on its way."""
    with redis.client() as client, suppress(TimeoutError):
        async with asyncio.timeout(30):
            while client.exists("{touchline}:watched"):
                await asyncio.sleep(0.25)
