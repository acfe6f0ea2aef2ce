"""A message that is meant for every agent of the live run."""

import asyncio

from pipelines import Msg, RequireUserConfirmEvent, ToolResultEvent
from pipelines.testing import assign, call
from tests.support.library import (
    GO,
    after,
    agent,
    decide,
    deep,
    deployer,
    lookup,
    only,
    restarted,
    results,
    run,
    team,
    told,
)
from tests.support.waiting import Hold

CORRECTION = Msg(name="bob", content="Use eu-west", for_everyone=True)


async def corrected_at(hold, pipeline, message=CORRECTION):
    """The events of a run that is sent the message while it waits at `hold`."""
    running = asyncio.create_task(run(pipeline, GO))
    await hold.reached()
    pipeline.send(message)
    hold.release()
    return await running


def crew_of(ops):
    return team(agent("lead", assign("ops", "Deploy"), lambda _: "Done."), ops)


async def test_it_reaches_every_agent_once_however_deep():
    ops = agent(
        "ops", after(hold := Hold(), call("lookup", query="x")), call("lookup", query="y"), "Live", tools=[lookup]
    )
    top = deep(ops)
    await corrected_at(hold, top)
    checked = top.worker.members["checked"]
    agents = top.worker.leader, top.validator, checked.worker.leader, ops
    assert [told(each).count("Use eu-west") for each in agents] == [1, 1, 1, 1]
    assert "Use eu-west" in told(checked.validator)
    assert "Ship v2" not in told(ops)


async def test_it_reaches_a_member_that_starts_later_but_not_the_next_run():
    first, second = agent("first", after(hold := Hold(), "One"), "One"), agent("second", "Two")
    third = agent("third", "Three")
    lead = agent("lead", assign("first", "A"), assign("second", "B"), "Done.", assign("third", "C"), "Done again.")
    crew = team(lead, first, second, third)
    await corrected_at(hold, crew)
    await crew.reply("More")
    assert "Use eu-west" in told(second, 0)
    assert told(third) == "C"


async def test_a_write_that_was_proposed_without_it_does_not_run_but_a_read_does():
    deploy, ran = deployer(approval="auto")
    unaware = [call("deploy", service="us"), call("lookup", query="x")]
    ops = agent("ops", after(hold := Hold(), unaware), call("deploy", service="eu"), "Live", tools=[deploy, lookup])
    await corrected_at(hold, crew_of(ops))
    refused, found = results(ops, 1)
    assert "Read their message, and call again if it still applies" in refused["content"]
    assert (found["content"], ran) == ("found x", ["eu"])
    assert "Use eu-west" in told(ops, 1)


async def test_the_same_write_runs_if_it_is_made_again_after_reading():
    deploy, ran = deployer(approval="auto")
    turn = call("deploy", service="us")
    await corrected_at(hold := Hold(), agent("ops", after(hold, turn), turn, "Live", tools=[deploy]))
    assert ran == ["us"]


async def test_writes_that_wait_their_turn_do_not_run_and_the_one_that_began_does():
    deploy, ran = deployer(hold := Hold(), approval="auto")
    ops = agent("ops", [call("deploy", service=name) for name in "abc"], "Stopped short.", tools=[deploy])
    events = await corrected_at(hold, ops)
    assert ran == ["a"]
    assert [result.status for result in only(ToolResultEvent, events)] == ["ok", "withdrawn", "withdrawn"]


async def test_a_write_that_needs_approval_is_not_even_asked_about():
    deploy, ran = deployer()
    ops = agent("ops", after(hold := Hold(), call("deploy", service="us")), "Understood.", tools=[deploy])
    events = await corrected_at(hold, crew_of(ops))
    assert (only(RequireUserConfirmEvent, events), ran) == ([], [])


async def test_a_write_that_was_asked_about_already_still_runs_and_a_restart_keeps_the_message():
    deploy, ran = deployer()
    ops = agent("ops", call("deploy", service="us"), "Live", tools=[deploy])
    crew = crew_of(ops)
    [request] = only(RequireUserConfirmEvent, await run(crew, GO))
    await run(crew, CORRECTION)
    await run(restarted(crew), decide(request))
    assert ran == ["us"]
    assert told(ops).count("Use eu-west") == 1


async def test_an_ordinary_message_holds_up_no_members_write():
    deploy, ran = deployer(approval="auto")
    ops = agent("ops", after(hold := Hold(), call("deploy", service="us")), "Live", tools=[deploy])
    await corrected_at(hold, crew_of(ops), Msg(name="bob", content="Use eu-west"))
    assert ran == ["us"]
    assert "Use eu-west" not in told(ops)
