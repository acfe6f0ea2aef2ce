"""Keeping and reading a large log."""

import json
import random
import time
from pathlib import Path

from tests.bench.rig import scenario, since
from tests.support.claude import call, steps

READS = {
    "search for one line": {"id": "data_1", "pattern": "(?i)pool.*exhausted"},
    "search that every line matches": {"id": "data_1", "pattern": "served"},
    "200 lines from the middle": {"id": "data_1", "start": 20_000},
    "search in one line of JSON": {"id": "data_2", "pattern": '"state": "failed"'},
}


def _files(size):
    choose = random.Random(1)
    ids = [f"{choose.getrandbits(48):012x}" for _ in range(size // 55)]
    lines = [f"2027-01-03T12:00:00 GET /{id} served in {choose.randrange(10, 99)} ms\n" for id in ids]
    orders = [{"id": id, "cents": choose.randrange(10**4), "state": "paid"} for id in ids]
    lines[len(lines) // 2] = "2027-01-03T12:07:00 pool EXHAUSTED\n"
    orders[len(orders) // 2]["state"] = "failed"
    return {"app.log": "".join(lines).encode()[:size], "orders.json": json.dumps(orders).encode()[:size]}


def _peak_memory(rig):
    status = Path(f"/proc/{rig.world.server.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1e3


@scenario(2_500, "kB")
async def read_data(rig, size):
    world = rig.world
    asked_at = []

    def timed(request):
        asked_at.append(time.time())
        return steps(*(call("read_data", **arguments) for arguments in READS.values()), "end-job1")(request)

    await rig.start()
    world.claude.when("", "end-job0")
    files = _files(size * 1000)
    idle = rig.memory()
    began = time.time()
    thread = await world.ask("Keep these.", attach=files)
    await rig.posted("end-job0")
    figures = {"two files shared to answer, ms": since(began)}
    world.claude.when("", timed)
    await thread.ask("Read them.")
    await rig.posted("end-job1")
    figures |= {f"{name}, ms": (asked_at[at + 1] - asked_at[at]) * 1e3 for at, name in enumerate(READS)}
    with world.redis.client() as client:
        stored = client.info("memory")["used_memory"] / 1e6
    return figures | {"peak memory above idle, MB": _peak_memory(rig) - idle, "Redis, MB": stored}
