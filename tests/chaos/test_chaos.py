from tests.chaos.run import run_chaos


async def test_a_short_chaos_run_keeps_the_promise(world):
    counts = await run_chaos(world, runs=40, faults=3, seed=1, only=["kill", "freeze", "redis-restart"])
    assert counts.violations == {}, "\n".join(counts.evidence)
    assert counts.figures["writes"] > 20
    assert counts.figures["batches: Choose"] > 0
    assert counts.figures["calls refused by a cap"] > 0
