"""A replica is killed, frozen or told to stop."""

import asyncio

from bot.runtime.crashes import SET_ASIDE_AT
from tests.faults.stories import (
    CONFIG,
    DONE,
    approve,
    asks_to_ship,
    at_rest,
    deploys,
    ends_once,
    holder,
    start,
    thread_keys,
)
from tests.support.claude import Held, call, steps
from tests.support.timers import end_leases, shorten
from tests.support.waiting import eventually


async def test_after_a_kill_each_thread_goes_on_from_where_it_was(world):
    await start(world)
    parked, writing = await asks_to_ship(world, "parked"), await asks_to_ship(world, "writing")
    write = world.tools.hold("deploy")
    await approve(writing)
    await write.reached()
    post = world.slack.hold("chat.postMessage", takes_effect=True, when=lambda args: "posting" in str(args))
    posting = await world.ask("ship posting")
    await post.reached()
    read = world.tools.hold("lookup")
    reading = await world.ask("ship reading")
    await read.reached()
    world.claude.when("", reply := Held("Half of this is never seen. " * 9), deploys)
    thinking = await world.ask("thinking")
    await reply.reached()

    await world.add_replica()
    world.server.kill()
    read.release()
    write.release()
    await writing.card("Outcome unknown")
    await writing.click("It happened")
    for thread in (parked, posting, reading):
        await approve(thread)
    for service, thread in {"parked": parked, "writing": writing, "posting": posting, "reading": reading}.items():
        await ends_once(world, thread, service)
    await thinking.shows("Heard thinking.")
    await at_rest(world)
    assert len(thinking.posts) == 1
    looked_up = [each["query"] for each in world.tools.calls("lookup")]
    assert looked_up == ["parked", "writing", "posting", "reading", "reading"]


async def test_a_frozen_replica_that_wakes_adds_only_its_late_result(world):
    await start(world)
    writing = await asks_to_ship(world)
    write = world.tools.hold("deploy")
    await approve(writing)
    await write.reached()
    world.claude.when("", reply := Held(call("lookup", query="stale")), deploys)
    thinking = await world.ask("thinking")
    await reply.reached()

    await world.add_replica()
    world.server.freeze()
    write.release()
    reply.release()
    await writing.card("Outcome unknown")
    await thinking.shows("Heard thinking.")
    with world.redis.client() as client:
        await eventually(lambda: not client.hexists(thread_keys(thinking)["meta"], "owner"), "the thread to park")
        log = client.lrange(thread_keys(thinking)["log"], 0, -1)
        world.server.thaw()
        await writing.shows("Its result arrived after all")
        await ends_once(world, writing)
        await eventually(lambda: world.server.log.count("lease lost") == 2, "the replica to notice")
        assert client.lrange(thread_keys(thinking)["log"], 0, -1) == log
    assert world.tools.calls("lookup") == [{"query": "api"}]
    assert len(thinking.posts) == 1


async def test_a_post_that_lands_after_its_successor_s_is_deleted(world):
    await start(world, replicas=2)
    late = world.slack.hold("chat.postMessage")
    thread = await world.ask("twice")
    await late.reached()
    sender = holder(world, thread)
    sender.freeze()
    kept = await thread.shows("Heard twice.")
    await at_rest(world)
    # It lands, and its sender never hears of that.
    world.workspace.post(thread.channel, thread.ts, {key: value for key, value in kept.items() if key != "ts"})
    sender.thaw()
    await thread.until(lambda: thread.posts == [kept], "the double to be deleted")


async def test_sigterm_hands_each_thread_over_as_soon_as_its_write_has_ended(world):
    await start(world)
    writing = await asks_to_ship(world)
    write = world.tools.hold("deploy")
    await approve(writing)
    await write.reached()
    world.claude.when("", reply := Held("Never finished"), deploys)
    thinking = await world.ask("thinking")
    await reply.reached()

    successor = await world.add_replica()
    world.server.terminate()
    await reply.hung_up()
    await thinking.shows("Heard thinking.")
    assert await world.server.get("/readyz") == (503, "draining")
    assert holder(world, writing) is world.server
    write.release()
    await world.claude.hears("deploy succeeded")
    _, metrics = await successor.get("/metrics")
    assert "\ntouchline_takeovers_total 0.0" in metrics  # A lease that had lapsed would count as a takeover.
    await ends_once(world, writing)
    assert "Outcome unknown" not in writing.text
    assert await world.server.exited() == 0


async def test_a_write_that_outlasts_the_grace_period_becomes_a_question(world):
    shorten(world, WRITE_GRACE=0.5)
    await start(world)
    thread = await asks_to_ship(world)
    write = world.tools.hold("deploy")
    await approve(thread)
    await write.reached()
    await world.add_replica()
    world.server.terminate()
    assert await world.server.exited() == 0
    await thread.card("Outcome unknown")
    assert len(world.tools.calls("deploy")) == 1
    write.release()
    await thread.click("Run again")
    await thread.shows(DONE)
    assert len(world.tools.calls("deploy")) == 2


async def test_a_thread_that_kills_the_process_is_set_aside_and_harms_no_other(world):
    world.write(
        "poison.py",
        """
        import asyncio, os

        async def explode() -> str:
            "Ends the process."
            await asyncio.sleep(0.3)
            os._exit(9)
        """,
    )
    config = CONFIG.replace('"deploy"]', '"deploy", "explode"]')
    await start(world, config + 'tools.explode = { python = "poison:explode", effect = "read" }')
    world.claude.script = lambda request: steps(call("explode")) if "explode" in request.text else deploys
    slow = world.tools.hold("lookup")
    slow.wait = lambda: asyncio.sleep(3)  # so it is under way whenever the other thread strikes
    innocent = await world.ask("ship api")
    await world.tools.called("lookup")
    guilty = await world.ask("explode")

    async def supervise():
        if not world.server.is_alive:
            world.server.kill()
            end_leases(world, world.server)
            world.server.spawn()
        return "set this thread aside" in guilty.text

    await eventually(supervise, lambda: f"the thread to be set aside:\n{world.server.log}", timeout=120)
    world.slack.dispatcher.urls[:] = [f"{world.server.url}/slack/events"]
    await approve(innocent)
    await ends_once(world, innocent)
    await guilty.ask("explode again")
    await world.private().shows("set aside")
    assert len(guilty.posts) == 1


async def test_a_reply_that_always_crashes_its_worker_is_not_paid_for_without_end(world):
    world.write(
        "bug.py",
        """
        from bot.runtime.host import ThreadHost
        from probes import lookup

        ThreadHost.review = None  # stands for any fault of the program that a reply sets off
        """,
    )
    await start(world, CONFIG.replace("probes:lookup", "bug:lookup"))
    thread = await world.ask("ship api")
    await thread.shows("set this thread aside", timeout=60)
    assert len(world.claude.requests) == SET_ASIDE_AT
    await (await world.ask("others")).shows("Heard others.")


async def test_a_thread_is_taken_over_even_if_redis_has_lost_the_watchdog_s_next_turn(world):
    await start(world)
    thread = await asks_to_ship(world)
    write = world.tools.hold("deploy")
    await approve(thread)
    await write.reached()
    await world.add_replica()
    with world.redis.client() as client:
        client.execute_command("ACL", "SETUSER", "default", "-xadd")  # so that Docket can start no task
    world.server.kill()
    end_leases(world, world.server)

    await thread.card("Outcome unknown")
