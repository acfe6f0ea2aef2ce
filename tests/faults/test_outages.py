"""Redis, Slack or Claude fails. The process stays up, and work goes on afterwards."""

import pytest

from bot.errors import SetupError
from bot.sandbox.workspace import ALICE, OPS
from bot.storage.database import connect
from tests.faults.stories import (
    DONE,
    answers,
    approve,
    asks_to_ship,
    at_rest,
    deploys,
    ends_once,
    forget,
    start,
    thread_keys,
)
from tests.support.claude import HttpError, RiggedClaude
from tests.support.screen import MENTION
from tests.support.waiting import eventually


async def test_a_result_outlives_a_redis_outage(world):
    await start(world)
    thread = await asks_to_ship(world)
    write = world.tools.hold("deploy")
    await approve(thread)
    await write.reached()
    world.redis.kill()
    write.release()
    await answers(world.server, "/readyz", 503)
    await answers(world.server, "/healthz", 200)
    world.slack.dispatcher.retry_delays = (1,) * 30
    meanwhile = await world.ask("meanwhile")
    assert not any(each.acknowledged for each in world.slack.dispatcher.deliveries if "meanwhile" in str(each.payload))

    world.redis.start()
    await answers(world.server, "/readyz", 200)
    await ends_once(world, thread)
    await meanwhile.shows("Heard meanwhile.")
    await at_rest(world)
    assert "Outcome unknown" not in thread.text


async def test_a_full_redis_starts_no_write_and_can_still_forget(world):
    await start(world)
    old, thread = await world.ask("old"), await asks_to_ship(world)
    await old.shows("Heard old.")
    await at_rest(world)
    with world.redis.client() as client:
        client.set("{touchline}:paused", 1)  # holds the approved call just before its start is stored
        await approve(thread)
        await thread.shows("paused")
        client.config_set("maxmemory", 1)
        client.delete("{touchline}:paused")
        await answers(world.server, "/readyz", 503)
        refusals = client.info("errorstats")["errorstat_OOM"]["count"]
        await eventually(lambda: client.info("errorstats")["errorstat_OOM"]["count"] > refusals + 10, "more attempts")
        assert not world.tools.calls("deploy")
        assert await forget(world, old)
        assert not client.exists(*thread_keys(old).values())
        client.config_set("maxmemory", 0)
    await answers(world.server, "/readyz", 200)
    await ends_once(world, thread)
    await at_rest(world)


async def test_each_post_lands_once_however_slack_fails(world):
    await start(world)
    faults = [(500, False), (429, False), ("drop", True), (500, True), ("internal_error", True)]
    world.slack.fail("users.info", 500, times=2)
    world.slack.fail("conversations.replies", 500)
    world.slack.fail("conversations.replies", 429)
    world.slack.fail("chat.update", 500, times=2)
    threads = {}
    for number, (how, takes_effect) in enumerate(faults):
        service = f"service{number}"
        root = world.slack.people.say(ALICE, OPS, f"{MENTION} ship {service}")
        threads[service] = world.thread(root)
        for words in ("asks to run", DONE):
            world.slack.fail("chat.postMessage", how, takes_effect=takes_effect, when=_holds(root["ts"], words))
    for thread in threads.values():
        await approve(thread)
    for service, thread in threads.items():
        await ends_once(world, thread, service)
    assert sum(call.injected for call in world.slack.called("chat.postMessage")) == 2 * len(faults)


def _holds(*parts):
    return lambda args: all(part in str(args) for part in parts)


async def test_a_run_waits_for_claude_and_says_so_once(world):
    await start(world)
    port = world.claude.port
    await world.claude.close()
    thread = await world.ask("patience")
    await thread.shows("I will keep trying")
    await answers(world.server, "/readyz", 200)

    world.claude = RiggedClaude()
    world.claude.when("", HttpError(529), HttpError(500), deploys)
    await world.claude.start(port)
    await thread.shows("Heard patience.", timeout=40)
    assert thread.text.count("I will keep trying") == 1


@pytest.mark.parametrize(
    ("setting", "advice"),
    [(("appendonly", "no"), "appendonly yes"), (("maxmemory-policy", "allkeys-lru"), "maxmemory-policy noeviction")],
)
async def test_a_volatile_redis_is_refused_unless_the_loss_is_accepted(redis_url, setting, advice):
    async with connect(redis_url) as database:
        await database.call("CONFIG", "SET", *setting)
        await database.call("ACL", "SETUSER", "default", "-config")  # as on a managed server
        with pytest.raises(SetupError, match=f"{advice}.*TOUCHLINE_ALLOW_VOLATILE_REDIS=1"):
            await database.require_durability(allow_volatile=False)
        await database.require_durability(allow_volatile=True)


async def test_serve_exits_on_a_volatile_redis_with_one_sentence(world):
    with world.redis.client() as client:
        client.config_set("appendonly", "no")
    with pytest.raises(AssertionError, match="exited"):
        await start(world)
    assert "appendonly yes" in world.server.log
    assert "Traceback" not in world.server.log
