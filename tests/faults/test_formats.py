"""Threads stored by other releases."""

import json
from pathlib import Path

import pytest

from pipelines.log import FORMAT
from tests.faults.stories import approve, asks_to_ship, at_rest, ends_once, start, thread_keys
from tests.support.waiting import eventually

STORED = Path(__file__).parents[1] / "fixtures" / "threads"


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
async def test_a_stored_thread_of_each_format_resumes(world, version):
    stored = json.loads((STORED / f"format-{version}.json").read_text())
    with world.redis.client() as client:
        for key, kept in stored["keys"].items():
            if kept["type"] == "hash":
                client.hset(key, mapping=kept["value"])
            else:
                {"list": client.rpush, "set": client.sadd}[kept["type"]](key, *kept["value"])
    root, *replies = stored["slack"]
    world.workspace.messages[root["channel"]] |= {message["ts"]: message for message in stored["slack"]}
    world.workspace.replies[root["channel"], root["ts"]] = replies

    await start(world, stored["config"])
    thread = world.thread(root)
    await approve(thread)
    await ends_once(world, thread)
    assert not world.tools.calls("lookup")


async def test_a_thread_in_an_unknown_format_is_left_untouched_for_another_replica(world):
    await start(world)
    thread = await asks_to_ship(world)
    await at_rest(world)
    keys = thread_keys(thread)
    with world.redis.client() as client:
        client.rpush(keys["log"], json.dumps({"id": "newer.1", "format": FORMAT + 1}, separators=(",", ":")))
        log = client.lrange(keys["log"], 0, -1)
        await approve(thread)
        await eventually(lambda: "left to a newer release" in world.server.log, "the replica to give way")
        await (await world.ask("others")).shows("Heard others.")
        assert (client.lrange(keys["log"], 0, -1), client.llen(keys["inbox"])) == (log, 1)
        assert not world.tools.calls("deploy")
        client.rpop(keys["log"])  # so that the next replica is one that can read it
    await world.add_replica()
    await ends_once(world, thread)
