"""Caps and asides, through crashes and the removal of threads."""

import json

import pytest

from bot.storage import keys
from tests.faults.stories import at_rest, dump
from tests.support.claude import Held, call
from tests.support.shop import (
    ASIDE,
    AUTO,
    DONE,
    SHOP,
    ask_refunds,
    open_shop,
    operator,
    refunded,
    reserved_but_not_started,
    runs_unasked,
)
from tests.support.timers import restart_without_waiting
from tests.support.waiting import eventually

CAP = 'caps = [{ sum = "cents", max = 500, per = "24h" }]\n'


async def left_of_cap(world):
    card = await (await ask_refunds(world, probe=0)).card()
    return card.text.partition("Cap per 24h: ")[2].split()[0]


async def test_a_call_that_is_killed_between_reserving_and_starting_runs_once_and_counts_once(world):
    thread = await reserved_but_not_started(world, CAP, cents=300)
    await restart_without_waiting(world)
    assert await left_of_cap(world) == "2.00"
    await operator(world, "resume")
    await thread.shows(DONE)
    assert refunded(world) == ["o1"]
    assert await left_of_cap(world) == "2.00"


async def test_a_stop_gives_back_a_share_that_a_dead_replica_reserved(world):
    thread = await reserved_but_not_started(world, CAP, cents=300)
    await restart_without_waiting(world)
    await thread.ask("stop")
    await eventually(lambda: keys.CAP_TOTALS not in dump(world), "the share to be given back")
    assert await left_of_cap(world) == "5.00"
    assert refunded(world) == []


@pytest.mark.parametrize("decision", ["Skip", "Stop run"])
async def test_a_write_whose_outcome_is_unknown_keeps_its_share(world, decision):
    await open_shop(world, AUTO + CAP)
    write = world.tools.hold("refund")
    thread = await ask_refunds(world, o1=300)
    await write.reached()
    await restart_without_waiting(world)
    write.release()
    await thread.click(decision)
    await thread.settled()
    await at_rest(world)
    assert await runs_unasked(world, o2=201, o3=200) == ["o3"]


async def test_totals_outlast_a_kill_of_everything_and_forget(world):
    await open_shop(world, AUTO + CAP)
    thread = await ask_refunds(world, o1=300)
    await thread.shows(DONE)
    await at_rest(world)
    world.server.kill()
    world.redis.restart()
    await operator(world, "runs", "forget", f"{thread.channel}:{thread.ts}")
    await world.server.start()
    assert await runs_unasked(world, o2=201, o3=200) == ["o3"]


async def test_totals_outlast_retention(world):
    await open_shop(world, AUTO + CAP, config=f'retention = "1s"\n{SHOP}')
    thread = await ask_refunds(world, o1=300)
    await thread.shows(DONE)
    await eventually(lambda: thread.ts not in json.dumps(dump(world)), "the thread to be removed", timeout=40)
    assert await runs_unasked(world, o2=201, o3=200) == ["o3"]


async def test_an_aside_starts_again_after_a_crash_and_still_holds_the_write(world):
    await open_shop(world)
    world.claude.when(ASIDE, first := Held("This is lost."), second := Held(call("tell_team", withdraw=True)))
    thread = await ask_refunds(world, o1=1)
    card = await thread.card()
    await thread.ask("wait, wrong order")
    await first.reached()
    await card.click("Approve")
    await thread.shows("Approved by")
    await restart_without_waiting(world)
    await second.reached()
    second.release()
    await thread.shows("Actions: 1 did not run")
    assert "wait, wrong order" in world.claude.asked(ASIDE)[1].last
    assert refunded(world) == []
