"""The figures in docs/on-call.md. The suite leaves this out: `uv run pytest -s tests/oncall/timings.py`."""

import time

from bot.sandbox.workspace import ALERTS, ALICE, OPS, TEAM
from bot.threads.catalog import Catalog, Waiting
from bot.threads.inputs import ThreadId
from tests.oncall.test_alerts import config
from tests.support.claude import call, steps
from tests.support.waiting import eventually


async def test_a_storm_of_200_alerts(world):
    world.claude.when("", steps(call("deploy", service="api"), "Rolled back."))
    await world.start(config())
    channel, deliveries = world.channel(ALERTS), world.slack.courier.deliveries
    began, times = time.monotonic(), {}
    alerts = {world.slack.people.alert(ALERTS, f"[FIRING] db-{number}")["ts"] for number in range(200)}
    marks = {
        "card": lambda: channel.cards,
        "all acknowledged": lambda: alerts <= {each.payload["event"]["ts"] for each in deliveries if each.acknowledged},
        "all counted": lambda: "199 more alerts" in channel.text,
    }

    def all_reached():
        times.update({name: time.monotonic() - began for name in marks if name not in times and marks[name]()})
        return len(times) == len(marks)

    await eventually(all_reached)
    print({name: f"{seconds:.2f} s" for name, seconds in times.items()})
    assert (len(channel.cards), len(world.claude.requests)) == (1, 1)


async def test_app_home_with_10_000_waiting_threads(world, store):
    await world.start(config())
    card = Waiting(title="*ops* asks to run `deploy`", ts="2.0", approvers=[ALICE], excluded=[], expires=2e9)
    for number in range(10_000):
        await Catalog(store).note(ThreadId(TEAM, OPS, f"{number}.0"), [card], "", [], [])
    await store.call("DEL", "{touchline}:watched")
    for _ in range(3):
        began = time.monotonic()
        assert "9,975 more" in (await world.open_home()).text
        print(f"published in {time.monotonic() - began:.2f} s")
