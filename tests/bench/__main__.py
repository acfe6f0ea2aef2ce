"""Time every feature at a usual size and at ten times it: `uv run python -m tests.bench [SCENARIO ...]`."""

import asyncio
import sys
import tempfile
from pathlib import Path

# Importing these adds their scenarios.
from tests.bench import batches, cases, commands, console, data, documents, library, memory, server, workspaces  # noqa: F401
from tests.bench.rig import SCENARIOS, Rig
from tests.support.world import World


async def measure(scenario, size):
    with tempfile.TemporaryDirectory() as folder:
        async with World(Path(folder)) as world:
            return await scenario(Rig(world), size)


async def main(names):
    if unknown := set(names) - set(SCENARIOS):
        sys.exit(f"No scenario is named {min(unknown)}. They are: {', '.join(SCENARIOS)}.")
    print("| Scenario | Sizes | Measure | Usual | Ten times |\n|---|---|---|---|---|")
    for name in names or SCENARIOS:
        scenario, size, unit = SCENARIOS[name]
        usual, large = await measure(scenario, size), await measure(scenario, 10 * size)
        for at, what in enumerate(usual):
            head = f"{name} | {size:,} and {10 * size:,} {unit}" if at == 0 else " | "
            print(f"| {head} | {what} | {usual[what]:,.1f} | {large[what]:,.1f} |", flush=True)


asyncio.run(main(sys.argv[1:]))
