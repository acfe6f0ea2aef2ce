"""Runs under random faults, judged only by what Slack and the tools saw.

    python -m tests.chaos --runs 1000 --faults 100 --seed 1

`people` ask, approve and stop, while `faults` strike three replicas, Redis and the sockets. `agents` scripts Claude,
and `tools` watches each write from its start to its end. All of them add to one `history`, which `counts` judges.

The seed fixes what people want and which faults strike when. The scheduler decides the rest.
"""

import argparse
import asyncio
import logging
import shutil
import sys
import tempfile
from pathlib import Path

import uvloop

from tests.chaos.faults import KINDS
from tests.chaos.run import run_chaos
from tests.support.world import World


async def main(options):
    logging.getLogger("aiohttp.server").disabled = True  # the stand-ins' callers are killed all the time
    folder = Path(tempfile.mkdtemp(prefix="chaos-"))
    async with World(folder) as world:
        if options.python:
            world.python = options.python.absolute()
            world.env["PYTHONDONTWRITEBYTECODE"] = "1"
        counts = await run_chaos(world, options.runs, options.faults, options.seed, options.socket_mode, options.only)
        problems = world.problems()
        print(*counts.evidence, counts.table(), *problems, sep="\n")
        failed = bool(counts.violations or problems)
        if failed:
            shutil.copytree(world.redis.data_folder, folder / world.redis.data_folder.name)
    if failed:
        print(f"The replicas' logs and Redis's files are in {folder}")
    else:
        await asyncio.to_thread(shutil.rmtree, folder)
    return failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=1000, help="how many threads people start")
    parser.add_argument("--faults", type=int, default=100, help="one strikes about every three seconds")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--socket-mode", action="store_true", help="use Socket Mode, and break its sockets too")
    parser.add_argument("--only", nargs="+", choices=sorted(set(KINDS)), help="strike with these faults alone")
    parser.add_argument("--python", type=Path, help="the Python that runs the server, to try another release")
    sys.exit(uvloop.run(main(parser.parse_args())))
