"""The server, through Slack."""

import asyncio
import sys
import time
from statistics import median, quantiles

from bot.sandbox.claude import Reply
from bot.sandbox.workspace import ALERT_BOT, ALERTS, ALICE, BOB, OPS, TEAM
from bot.storage import database, keys
from bot.storage.catalog import Catalog
from bot.storage.records import OpenCard
from bot.thread.inputs import ThreadId
from tests.bench.rig import CONFIG, PROSE, scenario, since
from tests.support.claude import Held, assign, call, steps
from tests.support.waiting import eventually

MCP_SERVER = """
import sys
from mcp.server import MCPServer

server = MCPServer("many")
for number in range(int(sys.argv[1])):
    def look(query: str, limit: int = 10) -> str:
        return query
    server.tool(name=f"look_{number}", description="Look something up in one of many places.")(look)
server.run()
"""


async def _runs(rig, at_once, socket_mode):
    rig.script(pace=0.004)
    await rig.start(socket_mode=socket_mode)
    await rig.run(0)
    rig.times.clear()
    cpu, each = rig.cpu(), max(4, 40 // at_once)

    async def person(number):
        await asyncio.sleep(number * 0.03)
        for turn in range(each):
            await rig.run(1 + number * each + turn)

    await asyncio.gather(*map(person, range(at_once)))
    return {
        "mention to model call, ms p50": median(rig.waits("asked", "model")),
        "mention to model call, ms p95": quantiles(rig.waits("asked", "model"), n=20)[-1],
        "click to tool start, ms p50": median(rig.waits("clicked", "tool")),
        "CPU per run, ms": (rig.cpu() - cpu) / (each * at_once),
        "memory, MB": rig.memory(),
    }


@scenario(2, "runs at once")
async def http(rig, size):
    return await _runs(rig, size, socket_mode=False)


@scenario(2, "runs at once")
async def socket_mode(rig, size):
    return await _runs(rig, size, socket_mode=True)


@scenario(3, "members")
async def team(rig, size):
    names = [f"member{number}" for number in range(size)]
    members = "".join(f'[agents.{name}]\ninstructions = "You help."\ntools = ["lookup"]\n' for name in names)
    await rig.start(CONFIG.replace('["scout", "ops"]', str(names)) + members)
    world = rig.world
    world.claude.when("You lead.", steps(assign(**dict.fromkeys(names, "Look.")), "end-job1"))
    world.claude.when("You help.", steps(call("lookup", query="x"), PROSE))
    cpu, began = rig.cpu(), time.time()
    await world.ask("Go.")
    await rig.posted("end-job1")
    figures = {"ask to answer, ms": since(began), "CPU, ms": rig.cpu() - cpu}

    held = Held(PROSE)
    world.claude.when("You help.", held)
    thread = await world.ask("Go.")
    await held.reached(size)
    began = time.time()
    await thread.react("x")
    while len(world.claude.hang_ups) < size:
        await asyncio.sleep(0)
    return figures | {"reaction to the last hang-up, ms": since(began)}


@scenario(50, "runs in a thread")
async def long_thread(rig, size):
    rig.script(approval=False)
    await rig.start()
    thread, cpu = None, 0
    for number in range(size):
        cpu = rig.cpu() if number == size - 20 else cpu
        thread = await rig.run(number, thread, approval=False)
        rig.world.claude.requests.clear()
    figures = {"CPU per run, last 20, ms": (rig.cpu() - cpu) / 20, "memory, MB": rig.memory()}
    figures["mention to model call, last 20, ms"] = median(rig.waits("asked", "model")[-20:])
    rig.world.server.terminate()
    await rig.world.server.exited()
    await rig.world.server.start()
    await rig.run(size, thread, approval=False)
    return figures | {"the same after a restart, ms": rig.waits("asked", "model")[-1]}


@scenario(100, "kB")
async def long_answer(rig, size):
    await rig.start()
    section = f"## Findings\n\n{PROSE * 8}\n\n```\n" + "a line of a log\n" * 25 + "```\n\n"
    rig.world.claude.when("You lead.", section * (size * 1000 // len(section)) + "end-job1")
    cpu, began = rig.cpu(), time.time()
    await rig.world.ask("Go.")
    await rig.posted("end-job1")
    return {"ask to last part, ms": since(began), "CPU, ms": rig.cpu() - cpu, "memory, MB": rig.memory()}


@scenario(100, "earlier messages")
async def context(rig, size):
    rig.script(approval=False)
    await rig.start()
    world = rig.world
    world.slack.dispatcher.skip = lambda event: "job" not in event.get("text", "")
    thread = await world.say(PROSE)
    for _ in range(size):
        world.slack.people.say(BOB, OPS, PROSE, thread_ts=thread.ts)
    await asyncio.sleep(0.2)
    await rig.run(1, thread, approval=False)
    return {"mention to model call, ms": rig.waits("asked", "model")[0]}


@scenario(2, "MB")
async def shared_file(rig, size):
    rig.script(approval=False)
    await rig.start()
    log = PROSE.encode() * (size * 1_000_000 // len(PROSE))
    rig.times["job1"]["asked"] = time.time()
    await rig.world.ask("job1", attach={"app.log": log})
    await rig.posted("end-job1")
    return {"mention to model call, ms": rig.waits("asked", "model")[0], "memory, MB": rig.memory()}


@scenario(20, "tools")
async def mcp(rig, size):
    rig.world.write("many.py", MCP_SERVER)
    server = f'[mcp.many]\ncommand = ["{sys.executable}", "many.py", "{size}"]\ntools."*".effect = "read"\n'
    began = time.time()
    await rig.start(CONFIG.replace('tools = ["lookup"]', 'tools = ["many.*"]') + server)
    ready = since(began)
    rig.script(approval=False)
    rig.world.claude.when("You scout.", steps(call("many__look_7", query="x"), PROSE))
    cpu = rig.cpu()
    for number in range(20):
        await rig.run(number, approval=False)
    return {"start to ready, ms": ready, "CPU per run, ms": (rig.cpu() - cpu) / 20, "memory, MB": rig.memory()}


@scenario(20, "alerts")
async def storm(rig, size):
    await rig.start(f'{CONFIG}[triggers.t]\nchannel = "{ALERTS}"\nbots = ["{ALERT_BOT}"]\nowner = "{BOB}"\n')
    world = rig.world
    world.claude.when("You lead.", assign(ops="Roll back."))
    world.claude.when("You deploy.", Reply(calls=[("deploy", {"service": "card-job1"})]))
    cpu, began = rig.cpu(), time.time()
    for number in range(size):
        world.slack.people.alert(ALERTS, f"[FIRING] disk {number} is full")
    card = asyncio.create_task(rig.posted("card-job1"))
    card.add_done_callback(lambda _: rig.times["job1"].update(card=since(began)))
    await world.slack.dispatcher.tried()
    acknowledged = since(began)
    await card
    await eventually(lambda: f"{size - 1} more alerts" in world.channel(ALERTS).text, "the count")
    return {
        "first alert to card, ms": rig.times["job1"]["card"],
        "all acknowledged, ms": acknowledged,
        "CPU, ms": rig.cpu() - cpu,
    }


@scenario(1_000, "open cards")
async def app_home(rig, size):
    await rig.start()
    world = rig.world
    card = OpenCard(title="*ops* asks to run `deploy`", ts="2.0", approvers=[ALICE], excluded=[], expires=2e9)
    async with database.connect(world.redis.url) as redis:
        for number in range(size):
            await Catalog(redis).record(ThreadId(TEAM, OPS, f"{number}.0"), [card])
        await redis.call("DEL", keys.WATCHED)  # these threads have no logs to watch
    waits = []
    for _ in range(5):
        began = time.time()
        world.workspace.homes.clear()
        opening = asyncio.create_task(world.open_home())
        while not world.workspace.homes:
            await asyncio.sleep(0.0005)
        waits.append(since(began))
        await opening
    return {"opened to published, ms": median(waits), "memory, MB": rig.memory()}
