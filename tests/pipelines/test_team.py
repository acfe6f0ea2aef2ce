import asyncio

import pytest

from pipelines import (
    ExternalExecutionResultEvent,
    ExternalResult,
    Msg,
    ReplyEndEvent,
    ReplyStartEvent,
    RequireUserConfirmEvent,
    TeamMember,
    TeamPipeline,
    Tool,
    ToolResultEvent,
    UserInterruptEvent,
)
from pipelines.models.protocol import ModelError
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
from tests.support.waiting import Hold, eventually

API = call("deploy", service="api")


async def test_the_leader_gets_a_roster_and_only_each_members_final_reply():
    ops, dba = agent("ops", call("lookup", query="pods"), "Ops report", tools=[lookup]), agent("dba", "DBA report")
    lead = agent("lead", [assign("ops", "Check pods"), assign("dba", "Check locks")], "Both fine.")
    events = await run(team(lead, ops, dba), GO)
    (spec,) = lead.model.requests[0].tools
    assert spec["name"] == "TeamAssign" and "- ops: Knows ops.\n- dba: Knows dba." in spec["description"]
    assert [result["content"] for result in results(lead)] == ["Ops report", "DBA report"]
    assert "found pods" not in told(lead) and told(dba) == "Check locks" and not dba.model.requests[0].tools
    assert not only(RequireUserConfirmEvent, events) and events[-1].text == "Both fine."
    assert [e.path for e in only(ReplyStartEvent, events)] == [f"TeamPipeline/{n}" for n in ("lead", "ops", "dba")]


async def test_members_work_at_once_and_results_come_in_call_order():
    slow, fast = agent("slow", after(hold := Hold(), "Slow report")), agent("fast", "Fast report")
    lead = agent("lead", [assign("slow", "Go"), assign("fast", "Go")], "Done.")
    crew = team(lead, slow, fast)
    async for event in crew.reply_stream(GO):
        if isinstance(event, ReplyEndEvent) and event.text == "Fast report":
            hold.release()
    assert [result["content"] for result in results(lead)] == ["Slow report", "Fast report"]


async def test_a_crowd_of_members_all_report():
    members = [agent(f"m{n}", call("lookup", query="x"), f"Report {n}", tools=[lookup]) for n in range(40)]
    lead = agent("lead", [assign(member.name, "Go") for member in members], "Done.")
    assert (await team(lead, *members).reply("Go")).ending == "completed"
    assert [result["content"] for result in results(lead)] == [f"Report {n}" for n in range(40)]


async def test_one_members_assignments_run_in_order_even_across_a_pause_and_share_a_context():
    ops = agent("ops", API, "First done", "Second done", tools=[deployer()[0]])
    lead = agent("lead", [assign("ops", "First task"), assign("ops", "Second task")], "Done.")
    crew = team(lead, ops)
    request = (await run(crew, GO))[-1]
    assert len(ops.model.requests) == len(lead.model.requests) == 1
    await run(restarted(crew), decide(request))
    assert "Second task" not in told(ops, 1) and told(ops).endswith("First done\nSecond task")
    assert [result["content"] for result in results(lead)] == ["First done", "Second done"]


async def test_a_failing_member_or_a_bad_assignment_is_an_error_result_and_the_rest_go_on():
    turn = [assign("ops", "Go"), assign("nobody", "Go"), assign("dba", " "), call("TeamAssign"), assign("dba", "Go")]
    lead = agent("lead", turn, "Partly done.")
    crew = team(lead, agent("ops", ModelError("No credit.", "fatal")), agent("dba", "Fine"))
    assert (await crew.reply("Go")).ending == "completed"
    assert [result.get("is_error", False) for result in results(lead)] == [True, True, True, True, False]
    assert "ops failed: No credit." in told(lead) and "The members are: ops, dba" in told(lead)


async def test_answers_are_routed_by_reply_id():
    deploy, ran = deployer()
    members = [agent(name, call("deploy", service=name), f"{name} done", tools=[deploy]) for name in ("a", "b")]
    lead = agent("lead", [assign("a", "Go"), assign("b", "Go")], "Done.")
    crew = team(lead, *members)
    first, second = only(RequireUserConfirmEvent, await run(crew, GO))
    events = await run(crew, decide(second))
    assert ran == ["b"] and {event.reply_id for event in events} == {second.reply_id}
    assert crew.waiting == [first] and len(lead.model.requests) == 1
    assert (await run(crew, decide(first, False)))[-1].text == "Done." and ran == ["b"]


async def test_an_answer_takes_effect_while_a_sibling_is_still_at_work():
    deploy, ran = deployer()
    slow, ops = agent("slow", after(hold := Hold(), "Slow")), agent("ops", API, "Live", tools=[deploy])
    crew = team(agent("lead", [assign("slow", "Go"), assign("ops", "Go")], "Done."), slow, ops)
    running = asyncio.create_task(run(crew, GO))
    crew.send(decide((await eventually(lambda: crew.waiting))[0]))
    await eventually(lambda: ran)
    hold.release()
    assert (await running)[-1].text == "Done."


async def test_requests_and_their_answers_cross_any_depth():
    deploy, ran = deployer()
    top = deep(agent("ops", API, call("page"), "Live", tools=[deploy, Tool(name="page")]))
    *events, request = await run(top, GO)
    paths = {start.reply_id: start.path for start in only(ReplyStartEvent, events)}
    assert paths[request.reply_id] == "top/company/checked/crew/ops"
    request = (await run(top, decide(request)))[-1]
    paged = ExternalResult(call_id=request.tool_calls[0].id, content="Paged")
    end = (await run(top, ExternalExecutionResultEvent(reply_id=request.reply_id, execution_results=[paged])))[-1]
    assert (end.text, end.ending, ran) == ("All done.", "passed", ["api"])


async def test_an_interrupt_ends_everyone_parked_or_running_and_the_conversation_goes_on():
    thinking, writing = Hold(), Hold()
    members = [
        agent("parked", API, "Back", tools=[deployer()[0]]),
        agent("thinker", after(thinking, "Never"), "Back"),
        agent("writer", API, "Back", tools=[deployer(writing, approval="auto")[0]]),
    ]
    everyone = [assign(member.name, "Go") for member in members]
    lead = agent("lead", [*everyone, assign("parked", "Queued")], everyone, "All back.")
    crew = team(lead, *members, reset_members=False)
    running = asyncio.create_task(run(crew, GO))
    await asyncio.gather(thinking.reached(), writing.reached())
    crew.send(UserInterruptEvent())
    events = await running
    await asyncio.gather(thinking.hung_up(), writing.hung_up())
    assert [end.ending for end in only(ReplyEndEvent, events)] == ["interrupted"] * 4 and not crew.waiting
    assert [result.status for result in only(ToolResultEvent, events)] == ["interrupted", "unknown", "interrupted"]
    assert (await crew.reply("Are you there?")).text == "All back."
    assert ["interrupted" in result["content"] for result in results(lead, 1)] == [True] * 4
    assert all("was stopped" in told(member) for member in members)


async def test_an_interrupt_reaches_any_depth():
    deploy, ran = deployer()
    top = deep(agent("ops", API, tools=[deploy]))
    await run(top, GO)
    assert [end.ending for end in only(ReplyEndEvent, await run(top, UserInterruptEvent()))] == ["interrupted"] * 5
    assert (await top.reply("Hello?")).ending == "passed" and not ran


@pytest.mark.parametrize(("options", "remembers"), [({}, False), ({"reset_members": False}, True)])
async def test_members_and_all_beneath_them_forget_when_the_leaders_reply_ends(options, remembers):
    ops = agent("ops", "OLD report", "New report")
    foreman = agent("foreman", assign("ops", "Go"), "OLD summary", assign("ops", "Go"), "New summary")
    lead = agent("lead", assign("crew", "Go"), "OLD answer", assign("crew", "Go"), "New answer")
    company = team(lead, team(foreman, ops, name="crew", reset_members=False), **options)
    await company.reply("One")
    await restarted(company).reply("Two")
    assert ["OLD" in told(each) for each in (lead, foreman, ops)] == [True, remembers, remembers]


async def test_one_agent_serves_in_two_places_with_a_context_for_each():
    ops = agent("ops", lambda _: "Report")
    crews = [team(agent("foreman", assign("ops", f"Task {name}"), "Done"), ops, name=name) for name in ("a", "b")]
    await team(agent("lead", assign("a", "Go"), assign("b", "Go"), "Done."), *crews).reply("Go")
    assert [told(ops, turn) for turn in (0, 1)] == ["Task a", "Task b"] and ops.log == []


async def test_a_message_during_a_run_reaches_the_outermost_leader_and_its_validator_once():
    ops = agent("ops", after(hold := Hold(), "Live"))
    top = deep(ops)
    running = asyncio.create_task(run(top, GO))
    await hold.reached()
    top.send(Msg(name="bob", content="Use eu-west"))
    hold.release()
    assert len([start for start in only(ReplyStartEvent, await running) if start.role == "entry"]) == 1
    checked = top.worker.members["checked"]
    agents = top.worker.leader, top.validator, checked.worker.leader, checked.validator, ops
    assert [told(each).count("Use eu-west") for each in agents] == [1, 1, 0, 0, 0]


async def test_a_member_that_was_removed_while_parked_fails_and_its_call_never_runs():
    deploy, ran = deployer()
    lead = agent("lead", assign("ops", "Go"), "Ops has left.")
    crew = team(lead, agent("ops", API, tools=[deploy]))
    request = (await run(crew, GO))[-1]
    events = await run(restarted(team(lead, agent("dba")), crew.log), decide(request))
    assert events[-1].ending == "completed" and "taken out" in told(lead) and not ran


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda: team(agent("a"), agent("b"), agent("b")), "named 'b'"),
        (lambda: team(agent("a"), agent("a")), "named 'a'"),
        (lambda: team(agent("a")), "at least one member"),
        (lambda: team(team(agent("a"), agent("b")), agent("c")), "must be an Agent"),
        (lambda: TeamPipeline(agent("a"), [agent("b")]), "as TeamMember"),
        (lambda: TeamPipeline(agent("a"), [TeamMember("b")]), "as TeamMember"),
        (lambda: TeamPipeline(agent("a"), "b"), "as TeamMember"),
    ],
)
def test_a_mistake_in_building_is_named(make, why):
    with pytest.raises((TypeError, ValueError), match=why):
        make()
