"""Floods are refused politely, and what is kept or reported holds no more than it should."""

import json

from bot.runtime.pool import MAX_BEFORE_MESSAGE
from bot.sandbox.workspace import ALICE, BOB, OPS
from bot.thread.inputs import MAX_MESSAGE
from tests.faults.stories import CONFIG, approve, asks_to_ship, dump, ends_once, start, thread_keys, unwatched
from tests.support.claude import HttpError, call, steps
from tests.support.screen import MENTION
from tests.support.waiting import eventually


async def test_slack_s_retries_during_an_outage_do_not_use_up_a_person_s_limit(world):
    await start(world, CONFIG + "limits.asks_per_minute = 1")
    world.slack.dispatcher.retry_delays = (0, *[0.2] * 100)
    world.redis.kill()
    thread = world.thread(world.slack.people.say(ALICE, OPS, f"{MENTION} ship the api"))
    await eventually(lambda: len(world.slack.dispatcher.deliveries) >= 6, "some retries")

    world.redis.start()

    await thread.card()
    assert "slow down" not in world.private().text


async def test_one_person_s_flood_is_refused_politely_and_starves_nobody(world):
    await start(world, CONFIG + f"limits.asks_per_minute = {MAX_BEFORE_MESSAGE + 10}")
    await world.ask("x" * (MAX_MESSAGE + 1), BOB)
    await world.private(BOB).shows(f"over {MAX_MESSAGE:,} characters")
    assert not world.claude.requests

    stuck = world.slack.hold("users.info", when=lambda args: args["user"] == ALICE)
    flooded = await world.ask("first")
    for number in range(MAX_BEFORE_MESSAGE + 1):
        await flooded.ask(f"more{number}")
    await world.private().shows("Too much is waiting")
    with world.redis.client() as client:
        assert client.llen(thread_keys(flooded)["inbox"]) == MAX_BEFORE_MESSAGE

    for _ in range(2 * (MAX_BEFORE_MESSAGE + 10) + 1):  # enough even if a new minute begins meanwhile
        world.slack.people.say(ALICE, OPS, f"{MENTION} flood", flooded.ts)
    await world.private().shows("Please slow down")
    other = await world.ask("unharmed", BOB)
    await other.shows("Heard unharmed.")
    stuck.release()
    await world.claude.hears(f"more{MAX_BEFORE_MESSAGE - 2}")


async def test_retention_removes_every_trace_of_an_idle_thread_but_its_usage(world):
    await start(world, 'retention = "2s"\n' + CONFIG)
    waiting, done = await asks_to_ship(world, "waiting"), await asks_to_ship(world)
    await approve(done)
    await ends_once(world, done)
    await eventually(lambda: done.ts not in json.dumps(dump(world)), lambda: dump(world), timeout=40)
    assert any(key.startswith("{touchline}:usage:2") for key in dump(world))
    await approve(waiting)
    await ends_once(world, waiting, "waiting")


async def test_a_parked_thread_holds_no_lease_no_watch_and_no_worker(world):
    await start(world)
    parked, ended = await asks_to_ship(world), await world.ask("hello")
    await ended.shows("Heard hello.")
    await unwatched(world)
    with world.redis.client() as client:
        for thread in (parked, ended):
            assert sorted(client.hkeys(thread_keys(thread)["meta"])) == ["last", "server"]
            assert not client.exists(thread_keys(thread)["inbox"])
    assert "\ntouchline_workers 0.0" in (await world.server.get("/metrics"))[1]


async def test_logs_and_metrics_hold_ids_and_no_content(world):
    await start(world)
    world.tools.fail("lookup", "canary in an error")
    world.tools.returns("deploy", "canary in a result")
    world.slack.fail("chat.postMessage", 429)
    thread = await asks_to_ship(world, "canary")
    await approve(thread)
    await ends_once(world, thread, "canary")
    world.claude.when("", steps(call("canary", canary="canary"), HttpError(400, "canary in a refusal")))
    await (await world.ask("canary")).shows("I could not finish")
    world.redis.kill()
    await world.ask("canary in an event that fails")

    metrics = (await world.server.get("/metrics"))[1]
    assert "canary" not in metrics + world.server.log
    for sample in (
        'touchline_runs_total{ending="completed"} 1',
        'touchline_runs_total{ending="error"} 1',
        'touchline_cards_total{decision="approved"} 1',
        'touchline_wait_seconds_count{wait="card"} 1',
        'touchline_throttled_total{method="chat.postMessage"} 1',
        "touchline_queue_age_seconds_count 2",
        "touchline_spend_usd_total{",
    ):
        assert sample in metrics
    ended = next(line for line in map(json.loads, world.server.log.splitlines()) if line["event"] == "run ended")
    assert ended["thread"].endswith(thread.ts)
    assert ended["run"]
