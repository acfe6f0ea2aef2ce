"""The config and the steps that most fault tests share."""

import re
from contextlib import suppress

import redis

from bot.sandbox.workspace import TEAM, Refusal
from bot.storage.cache import fold_log
from bot.storage.catalog import Catalog
from bot.storage.database import connect
from bot.storage.keys import WATCHED, ThreadKeys
from bot.storage.threads import ThreadStore
from bot.thread.inputs import ThreadId
from tests.support.claude import call, steps
from tests.support.waiting import eventually

CONFIG = """
entry = "ops"
askers = ["everyone"]
agents.ops = { instructions = "You deploy.", tools = ["lookup", "deploy"] }
tools.lookup = { python = "probes:lookup", effect = "read" }
tools.deploy = { python = "probes:deploy" }
"""
DONE = "It is live."


def deploys(request):
    """`ship NAME` looks the service up and deploys it. Anything else is echoed."""
    if "ship " not in request.text:
        return f"Heard {re.sub('<.*?>', '', request.last).split()[-1]}."
    service = request.text.partition("ship ")[2].split()[0]
    return steps(call("lookup", query=service), call("deploy", service=service), DONE)(request)


async def start(world, config=CONFIG, **options):
    world.claude.script = deploys
    await world.start(config, **options)


async def asks_to_ship(world, service="api"):
    thread = await world.ask(f"ship {service}")
    await thread.card(service, "Approve")
    return thread


async def approve(thread):
    """Click as a person would: again, if Slack shows an error."""
    card = await thread.card(label="Approve")

    async def acknowledged():
        with suppress(Refusal):
            await card.click("Approve")
            return True

    await eventually(acknowledged, "a click to be acknowledged", timeout=40)


async def ends_once(world, thread, service="api"):
    await thread.shows(DONE, timeout=40)
    await thread.settled()
    assert [each["service"] for each in world.tools.calls("deploy")].count(service) == 1
    assert (thread.text.count("asks to run"), thread.text.count(DONE)) == (1, 1)


def thread_id(thread):
    return ThreadId(TEAM, thread.channel, thread.ts)


def thread_keys(thread):
    return ThreadKeys.of(thread_id(thread))._asdict()


async def forget(world, thread):
    async with connect(world.redis.url) as database:
        store, name = ThreadStore(database), thread_id(thread)
        return await Catalog(database).forget(store, name, (await fold_log(store, name)).state)


def holder(world, thread):
    with world.redis.client() as client:
        owner = client.hget(thread_keys(thread)["meta"], "owner")
    return next(replica for replica in world.replicas if f'"replica": "{owner.partition(".")[0]}"' in replica.log)


async def at_rest(world):
    """Wait until no thread has a worker or an input to handle."""

    def is_parked(name):
        meta, inbox, _, _ = ThreadKeys.of(ThreadId.parse(name))
        transaction = client.pipeline().hexists(meta, "owner").exists(inbox)
        return not any(transaction.execute())

    with world.redis.client() as client:
        await eventually(lambda: all(map(is_parked, client.zrange(WATCHED, 0, -1))), "every thread to be parked")


async def unwatched(world):
    """Wait until the watchdog has seen every thread parked, which takes as long as a lease."""
    with world.redis.client() as client:
        await eventually(lambda: not client.exists(WATCHED), "the watchdog to let every thread go")


async def answers(replica, path, status):
    async def check():
        return (await replica.get(path))[0] == status

    await eventually(check, f"{path} to answer {status}", timeout=40)


def dump(world):
    """Every key's type and content, but for Docket's streams."""
    client = redis.Redis.from_url(world.redis.url, decode_responses=True, encoding_errors="replace")
    read = {
        "string": client.get,
        "hash": client.hgetall,
        "list": lambda key: client.lrange(key, 0, -1),
        "set": lambda key: sorted(client.smembers(key)),
        "zset": lambda key: dict(client.zrange(key, 0, -1, withscores=True)),
    }
    with client:
        kinds = {key: client.type(key) for key in sorted(client.keys())}
        return {key: {"type": kind, "value": read[kind](key)} for key, kind in kinds.items() if kind in read}
