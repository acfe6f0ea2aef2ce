"""Nothing ends in silence: what goes wrong on the way to Slack or Redis is retried or reported."""

import math
import signal

from bot.sandbox.workspace import ALICE, BOB, OPS
from tests.faults.stories import CONFIG, DONE, answers, approve, asks_to_ship, ends_once, start
from tests.support.claude import Held, call, steps
from tests.support.waiting import eventually

EXPORTER = """
    from pipelines import File, Output
    from probes import report

    async def deploy(service: str, size: int = 10) -> Output:
        "Deploys, and returns a file."
        await report("deploy", service=service)
        return Output("Deployed.", [File(name="log.txt", content=b"x" * size)])
"""
EXPORTING = CONFIG.replace("probes:deploy", "exporter:deploy")


async def test_an_open_card_that_is_deleted_is_posted_again(world):
    await start(world)
    thread = await asks_to_ship(world)

    await thread.delete((await thread.card()).source)

    await approve(thread)
    await ends_once(world, thread)


async def test_a_file_is_retried_for_as_long_as_slack_fails_and_holds_nothing_up(world):
    world.write("exporter.py", EXPORTER)
    await start(world, EXPORTING)
    outage = world.slack.fail("files.*", 500, times=math.inf)
    thread = await asks_to_ship(world)
    await approve(thread)
    await thread.shows(DONE)

    outage.clear()

    await thread.shows("log.txt")
    assert thread.text.count("log.txt") == 1


async def test_a_late_result_keeps_its_file(world):
    world.write("exporter.py", EXPORTER)
    await start(world, EXPORTING)
    thread = await asks_to_ship(world)
    write = world.tools.hold("deploy")
    await approve(thread)
    await write.reached()
    await world.add_replica()
    world.server.freeze()
    write.release()
    await thread.card("Outcome unknown")

    world.server.thaw()

    await thread.shows("log.txt")


async def test_a_step_that_redis_refuses_ends_the_run_with_a_message(world):
    with world.redis.client() as client:
        client.config_set("proto-max-bulk-len", "1mb")
    await start(world)
    world.claude.when("", steps(call("deploy", service="api"), call("deploy", service="x" * 1_100_000), DONE))
    thread = await world.ask("ship api")
    await approve(thread)

    await thread.shows("Redis refused to store")
    await thread.shows("Stopped")
    await eventually(lambda: "Finished" in thread.text or "has finished" in thread.text, lambda: thread.text)
    assert '"level": "error"' in world.server.log
    assert len(world.tools.calls("deploy")) == 1


async def test_sighup_drains(world):
    await start(world)
    thread = await asks_to_ship(world)
    write = world.tools.hold("deploy")
    await approve(thread)
    await write.reached()

    world.server.process.send_signal(signal.SIGHUP)
    await answers(world.server, "/readyz", 503)
    write.release()

    assert await world.server.exited() == 0
    await world.add_replica()
    await ends_once(world, thread)
    assert "Outcome unknown" not in thread.text


async def test_a_run_whose_card_cannot_be_posted_lets_its_write_finish_and_reports_privately(world):
    await start(world, CONFIG.replace('"probes:lookup", effect = "read"', '"probes:lookup", approval = "auto"'))
    reply = Held(call("deploy", service="api"))
    world.claude.when("", steps(call("lookup", query="api"), reply, DONE))
    await world.ask("ship api")
    await reply.reached()

    world.remove_bot(OPS)
    reply.release()

    await world.channel(ALICE).shows("Stopped")
    assert "*Finished:* `lookup" in world.channel(ALICE).text
    assert not world.tools.calls("deploy")


async def test_requests_past_the_limit_of_live_runs_are_told_so_and_start_in_turn(world):
    await start(world, CONFIG + "limits.live_runs = 1")
    parked = await asks_to_ship(world, "parked")
    read = world.tools.hold("lookup")
    await world.ask("ship first")
    await read.reached(1)
    threads = {}
    for name in ("second", "stopped", "third"):
        threads[name] = await world.ask(name, user=BOB)
        await world.private(BOB).shows("queued", times=len(threads))

    await threads["stopped"].react("x")
    await threads["stopped"].shows("before anything began")
    await approve(parked)  # only what would start a run has to queue
    await ends_once(world, parked, "parked")
    assert not threads["second"].posts

    read.release()
    await threads["third"].shows("Heard third.")
    await threads["second"].shows("Heard second.")
    asked = [request.last for request in world.claude.requests]
    assert [name for text in asked for name in threads if name in text] == ["second", "third"]


async def test_a_queued_request_outlives_its_replica(world):
    await start(world, CONFIG + "limits.live_runs = 1")
    read = world.tools.hold("lookup")
    await world.ask("ship first")
    await read.reached()
    queued = await world.ask("second")
    await world.private().shows("queued")

    world.server.kill()
    read.release()
    await world.server.start()

    await queued.shows("Heard second.")


async def test_a_stopped_model_call_counts_toward_the_daily_limit(world):
    config = CONFIG.replace('instructions = "You deploy."', 'instructions = "You deploy.", price = [100000, 100000]')
    await start(world, config + "limits.usd_per_day = 0.05")
    world.claude.when("", reply := Held("A long reply that nobody waits for. " * 9))
    thread = await world.ask("go")
    await reply.reached()
    await thread.react("x")
    await thread.shows("Stopped")

    await (await world.ask("again")).shows("daily limit")
    assert len(world.claude.requests) == 1
