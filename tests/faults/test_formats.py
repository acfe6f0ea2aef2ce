"""Threads stored by other releases."""

import json
from pathlib import Path

import pytest

from bot.thread.state import ThreadState
from pipelines.log import FORMAT, decode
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


def test_a_card_that_format_1_settled_is_not_drawn_again_when_its_call_ends():
    stored = json.loads((STORED / "format-1.json").read_text())
    [records] = [kept["value"] for key, kept in stored["keys"].items() if key.endswith(":log")]
    state = ThreadState()
    for record in records:
        for event in decode(record.encode()):
            state.apply(event)
    [card], [sent] = state.cards.open.values(), state.outbox.sent.values()
    assert not sent.is_stale

    call = {"id": card.call.id, "name": "deploy", "input": card.arguments}
    events = [
        ["Voted", {"card": card.key, "user": "U1"}],
        ["Settled", {"card": card.key, "decision": "approved", "by": ["U1"]}],
        ["UserConfirmResultEvent", {"reply_id": "r1", "confirm_results": [{"confirmed": True, "tool_call": call}]}],
        ["ToolStartEvent", {"reply_id": "r1", "tool_call": call}],
        ["Redrawn", {"ts": sent.ts, "looks": ["approved"]}],
        ["ToolResultEvent", {"reply_id": "r1", "call_id": card.call.id, "content": "Deployed."}],
    ]
    for event in decode(json.dumps({"id": "old.1", "format": 1, "events": events}, separators=(",", ":")).encode()):
        state.apply(event)
    assert (card.call.status, sent.is_stale, state.outbox.sent) == ("ok", False, {})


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
