import os

import pytest
import redis

from bot.cli.runs import find
from bot.errors import SetupError
from bot.storage.catalog import Catalog
from bot.storage.database import connect
from bot.storage.embedded import embedded_redis
from bot.storage.threads import ThreadStore
from bot.thread import events as t
from bot.thread.inputs import Message, ThreadId
from pipelines import events as e
from pipelines.engine.removal import DELETED
from tests.bench.history import DAY, Story
from tests.support.claude import Held, call, steps
from tests.support.commands import one_call, rows, store_logs, touchline
from tests.support.teams import CHECKED_TEAM, TEAM, usual_run
from tests.support.waiting import eventually

FIRST, SECOND = ThreadId("T1", "C1", "1700000000.000100"), ThreadId("T1", "C2", "1700000000.000100")


def traces(world, text):
    """The keys whose name or content holds `text`."""
    read = {"hash": ["HGETALL"], "set": ["SMEMBERS"], "string": ["GET"], "stream": ["XRANGE", "-", "+"]}
    read |= {"list": ["LRANGE", 0, -1], "zset": ["ZRANGE", 0, -1], "none": ["EXISTS"]}
    with redis.Redis.from_url(world.redis.url, decode_responses=True, encoding_errors="replace") as client:
        commands = {key: read[client.type(key)] for key in client.scan_iter()}
        return [
            key for key, (verb, *rest) in commands.items() if text in f"{key}{client.execute_command(verb, key, *rest)}"
        ]


async def test_a_thread_is_listed_read_and_forgotten_while_its_usage_stays(world, operator):
    usual_run(world.claude, answer="All is \x1b[2J[bold]well[/bold].")
    world.claude.when("You review.", "verdict: pass")
    await world.start(CHECKED_TEAM)
    thread = await world.ask("ship the api")
    card = await thread.card("deploy")

    _, listed = (await operator("runs", "list")).stdout.splitlines()
    name = listed.split()[0]
    assert listed.split()[2:4] == ["waiting", "U0ALICE001"]
    assert listed.endswith("ship the api")
    assert (
        f"stop it first, with `touchline runs stop {name}`" in (await operator("runs", "forget", name, code=2)).stderr
    )

    await card.click("Approve")
    await thread.shows("Verified")
    shown = (await operator("runs", "show", thread.ts)).stdout
    story = ["asks\n    | ship the api", "lead assigns ops", "ops needs approval for deploy", "approved by U0ALICE001"]
    story += ['ops starts deploy\n    | {"service": "api", "version": "latest"}', "deploy ends: ok"]
    story += ["| All is \\u001b[2J[bold]well[/bold].", "round 1: pass", "run r1 ends: passed", f"{name}: passed"]
    places = [shown.index(step) for step in story]
    assert places == sorted(places)

    await operator("runs", "forget", f"{thread.channel}:{thread.ts}")
    assert traces(world, thread.ts) == []
    assert "No stored thread matches" in (await operator("runs", "show", name, code=2)).stderr

    async def counted():
        usage = rows(await operator("usage", "--by", "agent", "--format", "jsonl"))
        return {row["agent"]: row["model_calls"] for row in usage} == {"lead": 2, "scout": 2, "ops": 2, "judge": 1}

    await eventually(counted)


async def test_stop_ends_a_run_that_is_thinking_writing_or_parked_and_waits_for_a_server(world, operator):
    await world.start(TEAM.replace('entry = "crew"', 'entry = "ops"'))
    world.claude.when("", thinking := Held("Let me think about that for a while."))
    thread = await world.ask("think")
    await thinking.reached()
    assert (await operator("runs", "stop", thread.ts)).stdout.startswith("Stopped ")
    await thinking.hung_up()
    await thread.shows("by an operator")
    assert "Nothing is running" in (await operator("runs", "stop", thread.ts)).stdout

    world.claude.when("", call("deploy", service="api"))
    deploying = world.tools.hold("deploy")
    await thread.ask("ship the api")
    await thread.click("Approve")
    await deploying.reached()
    assert "deploy was cut short" in (await operator("runs", "stop", thread.ts)).stdout

    world.claude.when("", steps(call("deploy", service="web"), "Shipped."))
    parked, unattended = await world.ask("ship the web"), await world.ask("ship the web too")
    await parked.card("deploy")
    await unattended.card("deploy")
    assert (await operator("runs", "stop", parked.ts)).stdout.startswith("Stopped ")
    await parked.settled()

    world.server.terminate()
    await world.server.exited()
    assert "has not stopped yet" in (await operator("runs", "stop", unattended.ts, code=1)).stderr
    unheard = await world.say("ship it all")
    async with connect(world.redis.url) as database:  # as a server leaves it that dies right after acknowledging
        name = ThreadId("T0SANDBOX1", unheard.channel, unheard.ts)
        message = Message(id="m", ts=unheard.ts, user="U0ALICE001", text="ship it all", direct=True)
        await Catalog(database).watch(name)
        await ThreadStore(database).receive(name, message, candidate="", ours="nobody", max_inputs=1)
    assert "has not stopped yet" in (await operator("runs", "stop", name, code=1)).stderr
    await world.server.start()
    await unattended.shows("by an operator")
    await unheard.shows("by an operator")
    assert len(world.tools.calls("deploy")) == 1


async def test_a_thread_is_found_by_any_of_its_names(redis_url):
    only = ThreadId("T1", "C1", "1700000099.000200")
    await store_logs(redis_url, {thread: one_call(1, {}) for thread in (FIRST, SECOND, only)})
    link = "https://acme.slack.com/archives/C1/p"
    async with connect(redis_url) as database:
        for name in (str(only), "C1:1700000099.000200", " 1700000099.000200", f"{link}1700000099000200"):
            assert await find(database, name) == only
        assert await find(database, f"{link}1700000555000001?thread_ts={FIRST.ts}&cid=C1") == FIRST
        with pytest.raises(SetupError, match=f"could be {FIRST} or {SECOND}"):
            await find(database, FIRST.ts)
        for name in ("", "*", "1700000099", "C2:1700000099.000200", f"x:{only}", link):
            with pytest.raises(SetupError, match="No stored thread matches"):
                await find(database, name)


async def test_the_list_is_bounded_and_names_threads_that_cannot_go_on(alone, redis_url):
    old, aside, newer, damaged = (ThreadId("T1", "C1", f"170000000{n}.000000") for n in range(4))
    await store_logs(redis_url, {old: one_call(float(old.ts), {})})
    await store_logs(redis_url, {aside: one_call(float(aside.ts), {})}, "set_aside")
    await store_logs(redis_url, {newer: b'{"id":"a","format":99,"events":[]}', damaged: b"{"})

    listed = await alone("runs", "list", "--limit", 3)
    lines = listed.stdout.splitlines()[1:]
    assert [line.split()[0] for line in lines] == [str(damaged), str(newer), str(aside)]
    assert ["unreadable" in lines[0], "unreadable" in lines[1], "set aside" in lines[2]] == [True] * 3
    assert "1 more" in listed.stderr

    assert "use a newer release" in (await alone("runs", "forget", newer, code=2)).stderr
    await alone("runs", "forget", aside)
    await alone("runs", "forget", damaged)
    assert [line.split()[0] for line in (await alone("runs", "list")).stdout.splitlines()[1:]] == [str(newer), str(old)]


async def test_commands_use_the_embedded_data_without_serve_and_never_create_it(tmp_path):
    home = tmp_path / "bot-home"
    home.mkdir()
    (config := home / "team.toml").write_text(
        'askers = ["everyone"]\ntimezone = "Asia/Tokyo"\n[tools.x]\npython = "missing:x"\n'
        '[tools.y]\ncommand = ["true"]\nenv = { KEY = "${UNSET}" }\n'
    )
    assert str(home / ".touchline") in (await touchline(tmp_path, "audit", "--config", config, code=2)).stderr
    assert list(home.iterdir()) == [config]

    async with embedded_redis(home / ".touchline") as url:
        await store_logs(url, {FIRST: one_call(float(FIRST.ts), {})})
    path = {"PATH": os.environ["PATH"]}
    result = await touchline(tmp_path, "runs", "list", "--config", config, env=path, python=["-X", "importtime"])
    assert "2023-11-15T07:13:20+09:00  running" in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert not imported & {"anthropic", "slack_bolt", "slack_sdk", "aiohttp", "mcp"}

    config.write_text("not [ toml")
    assert "Paused" in (await touchline(tmp_path, "pause", "--config", config, env=path)).stdout


async def test_the_list_is_filtered_and_each_step_has_its_share_of_the_whole_cost(alone, redis_url):
    two_runs, failed = Story(began=1_700_000_000), Story(began=1_700_000_500)
    two_runs.finish(two_runs.ask("U0ALICE001", "first words"), "One.", tokens=1000)
    lead = two_runs.ask("U0BOB00001", "later words", after=DAY)
    two_runs.use(lead, two_runs.think(lead, name="logs", input={"n": 1}, tokens=2000), "Nothing.")
    two_runs.finish(lead, "Two.", tokens=3000)
    failed.add(e.ReplyEndEvent(reply_id=failed.ask("U0ALICE001", "regretted"), ending="error"))
    failed.add(t.MessageDeleted(ts=failed.events[0].msg.ts))
    await store_logs(redis_url, {FIRST: two_runs.events, SECOND: failed.events})

    async def listed(*flags):
        return [row["request"] for row in rows(await alone("runs", "list", "--format=jsonl", *flags))]

    assert await listed("--user=U0BOB00001", "--limit=1") == await listed("--since=2023-11-15") == ["first words"]
    assert await listed("--ending=error") == await listed("--channel=C2") == [DELETED]
    assert await listed("--channel=C2", "--ending=completed") == []

    [row] = rows(await alone("runs", "list", "--format=jsonl", "--channel=C1"))
    [shown] = rows(await alone("runs", "show", FIRST, "--format=json"))
    assert (row["runs"], row["usd"], shown["usd"]) == (2, 0.0138, 0.0138)
    costs = [(step["step"], step["usd"]) for step in shown["steps"] if step["model"]]
    assert costs == [("lead says", 0.0026), ("lead calls logs", 0.0046), ("lead says", 0.0066)]
    assert "lead calls logs  ($0.0046, 2,000 tokens in, 60 out)" in (await alone("runs", "show", FIRST)).stdout
