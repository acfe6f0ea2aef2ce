import asyncio
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from redis.exceptions import ConnectionError

from bot.cli.usage import usage
from bot.config.schema import Config
from bot.reports.scope import Scope
from bot.sandbox.claude import Reply
from bot.sandbox.workspace import BOB, GENERAL, OPS
from bot.storage import keys
from bot.storage import spend as module
from bot.storage.spend import SpendLedger, read_totals
from pipelines.events import Usage
from tests.support.claude import call, steps
from tests.support.commands import ONE_AGENT, rows
from tests.support.waiting import eventually

CONFIG = f"""{ONE_AGENT}
[limits]
usd_per_day = 5
[channels.C0OPS00001]
usd_per_day = 2
"""


def route(world, replica):
    world.slack.dispatcher.urls[:] = [f"{replica.url}/slack/events"]


async def test_a_pause_holds_writes_on_every_replica_until_resume_runs_each_once(world, operator):
    await world.start(CONFIG, replicas=2)
    await operator("pause")
    threads = []
    for number, replica in enumerate(world.replicas):
        route(world, replica)
        world.claude.when("", steps(call("lookup", query="x"), call("deploy", service=f"s{number}"), "Shipped."))
        threads.append(thread := await world.ask("ship it"))
        await thread.click("Approve")
        await thread.shows("has paused all actions")
    assert (len(world.tools.calls("lookup")), world.tools.calls("deploy")) == (2, [])

    assert (await operator("resume")).stdout.startswith("Resumed")
    for thread in threads:
        await thread.shows("Shipped.")
    assert sorted(arguments["service"] for arguments in world.tools.calls("deploy")) == ["s0", "s1"]
    assert (await operator("resume")).stdout == "Nothing was paused.\n"


async def test_daily_limits_hold_across_replicas(world, operator):
    world.claude.when("", Reply("That cost three dollars.", usage={"input_tokens": 3_000_000}))
    await world.start(CONFIG)

    async def spent(dollars):
        found = rows(await operator("usage", "--by", "channel", "--format", "jsonl"))
        return {row["channel"]: row["usd"] for row in found} == dollars

    await (await world.ask("spend")).shows("three dollars")
    await eventually(lambda: spent({OPS: 3}))
    route(world, await world.add_replica())
    await (await world.ask("more")).shows("This channel's daily limit of $2 is spent")
    await (await world.ask("elsewhere", BOB, GENERAL)).shows("three dollars")
    await eventually(lambda: spent({OPS: 3, GENERAL: 3}))
    await world.server.restart()  # it has then read the totals, where a running one would within a second
    route(world, world.server)
    await (await world.ask("again", BOB, GENERAL)).shows("The daily limit of $5 is spent")
    assert len(world.claude.requests) == 2


async def test_replicas_share_a_day_that_ends_at_local_midnight(database, monkeypatch, capsys):
    class Clock:
        @staticmethod
        def now(zone):
            return datetime.fromisoformat(moment).astimezone(zone)

    monkeypatch.setattr(module, "datetime", Clock)
    config = Config(entry="", timezone="Asia/Tokyo", limits={"usd_per_day": 2})
    one, other = SpendLedger(database, config), SpendLedger(database, config)
    for moment in ("2026-01-31T14:59Z", "2026-01-31T15:00Z", "2026-02-01T15:00Z"):  # noqa: B007
        await other.flush()
        assert other.exhausted("C1") is None
        one.add("C1", "U1", "a|b", Usage(input=10, output=1, cost=2))
        await one.flush()
        await other.flush()
        assert "daily limit of $2" in other.exhausted("C2")

    for by in ("month", "agent"):
        await usage(database, by, "csv", Scope(), ZoneInfo("UTC"))
    assert capsys.readouterr().out.splitlines() == [
        "month,model_calls,input_tokens,output_tokens,usd",
        "2026-01,1,10,1,2.0000",
        "2026-02,2,20,2,4.0000",
        "agent,model_calls,input_tokens,output_tokens,usd",
        "a|b,3,30,3,6.0000",
    ]


async def test_spend_counts_once_after_a_lost_answer_and_a_last_flush_leaves_none_behind(database, monkeypatch):
    ledger, run = SpendLedger(database, Config(entry="")), database.run

    async def lose_the_answer(*command):
        await run(*command)
        raise ConnectionError

    async def cost():
        return sum(total.amount for total in await read_totals(database) if total.measure == "cost")

    ledger.add("C1", "U1", "ops", Usage(cost=1))
    with monkeypatch.context() as patch, pytest.raises(ConnectionError):
        patch.setattr(database, "run", lose_the_answer)
        await ledger.flush()
    ledger.add("C1", "U1", "ops", Usage(cost=2))
    await ledger.flush()
    assert await cost() == 3

    routine = asyncio.create_task(ledger.flush())
    await asyncio.sleep(0)
    ledger.add("C1", "U1", "ops", Usage(cost=4))
    await asyncio.gather(ledger.flush(), routine)
    assert await cost() == 7


async def test_usage_is_cut_to_whole_local_days_and_grouped_by_iso_week(alone, database, tmp_path):
    (tmp_path / "touchline.toml").write_text('askers = ["everyone"]\ntimezone = "Asia/Tokyo"')
    for cost, day in enumerate(["2025-12-28", "2025-12-29", "2026-01-04", "2026-01-05"]):
        await database.call("SADD", keys.USAGE_DAYS, day)
        await database.call("HSET", keys.usage(day), "C1|U1|cost|ops", 2**cost)

    async def weeks(*flags):
        return {row["week"]: row["usd"] for row in rows(await alone("usage", "--by=week", "--format=jsonl", *flags))}

    assert await weeks() == {"2025-W52": 1, "2026-W01": 6, "2026-W02": 8}
    assert await weeks("--since=2025-12-29", "--until=2026-01-05") == {"2026-W01": 6}
    assert await weeks("--since=2026-01-04T14:59Z", "--until=2026-01-04T15:01Z") == {"2026-W01": 4, "2026-W02": 8}
    assert "is not before --until" in (await alone("usage", "--since=1d", "--until=7d", code=2)).stderr

    (tmp_path / "touchline.toml").write_text("askers = [")
    assert len(await weeks()) == 3
