"""A write that does not succeed ends in one of three ways, and a thread's calls are bounded."""

import asyncio

import pytest

from pipelines import File, Output, RequireUserConfirmEvent, ToolError, ToolResultEvent, tool
from pipelines.engine import history
from pipelines.engine.driver import MAX_TOOL_CALLS
from pipelines.log import MAX_FILE_BYTES
from pipelines.testing import call
from tests.support.library import GO, agent, only, results, run
from tests.support.waiting import Hold


def failing(error):
    attempts = []

    async def charge(cents: int) -> str:
        attempts.append(cents)
        raise error

    return tool(charge, approval="auto"), attempts


async def test_a_write_that_certainly_failed_may_be_tried_again_unasked():
    charge, attempts = failing(ToolError("The card was declined."))
    ops = agent("ops", call("charge", cents=5), call("charge", cents=5), "It failed.", tools=[charge])

    await run(ops, GO)

    assert attempts == [5, 5]
    assert history.CERTAINLY_FAILED in results(ops)[0]["content"]


@pytest.mark.parametrize(("again", "asked"), [(5, 1), (6, 0)])
async def test_repeating_a_write_that_may_have_had_an_effect_needs_approval_even_under_auto(again, asked):
    charge, attempts = failing(KeyError("receipt"))
    ops = agent("ops", call("charge", cents=5), call("charge", cents=again), "It failed.", tools=[charge])

    events = await run(ops, GO)

    assert len(only(RequireUserConfirmEvent, events)) == asked
    assert len(attempts) == 2 - asked
    assert history.UNCERTAINLY_FAILED in results(ops, 1)[0]["content"]


async def test_files_past_the_limit_for_one_call_are_named_and_left_out():
    async def export() -> Output:
        sizes = {"a.bin": MAX_FILE_BYTES - 10, "b.bin": 11, "c.bin": 10}
        return Output("Exported.", [File(name=name, content=bytes(size)) for name, size in sizes.items()])

    events = await run(agent("ops", call("export"), "Done.", tools=[tool(export, effect="read")]), GO)

    [result] = only(ToolResultEvent, events)
    assert [file.name for file in result.files] == ["a.bin", "c.bin"]
    assert result.status == "ok"
    assert result.content.endswith("25 MB: b.bin")


async def test_calls_past_the_limit_wait_their_turn():
    hold, running, peak = Hold(), set(), []

    async def probe(number: int) -> str:
        running.add(number)
        peak.append(len(running))
        await hold.wait()
        running.remove(number)
        return "up"

    calls = [call("probe", number=number) for number in range(100)]
    ops = agent("ops", calls, "All up.", tools=[tool(probe, effect="read")])
    replying = asyncio.create_task(ops.reply("Check them"))
    await hold.reached(MAX_TOOL_CALLS)
    hold.release()
    await replying

    assert (len(peak), max(peak)) == (100, MAX_TOOL_CALLS)
