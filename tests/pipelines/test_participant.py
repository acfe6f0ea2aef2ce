import asyncio
from contextlib import aclosing

import pytest

from pipelines import (
    ExternalExecutionResultEvent,
    ExternalResult,
    InputError,
    ModelReplyEvent,
    Msg,
    OutcomeEvent,
    ReplyEndEvent,
    RequireOutcomeEvent,
    Tool,
    ToolStartEvent,
    UserInterruptEvent,
    log,
)
from pipelines.events import Usage
from pipelines.models.protocol import Response
from pipelines.testing import assign, call
from tests.support.library import GO, after, agent, decide, deployer, lookup, only, restarted, run, team, told
from tests.support.waiting import Hold, eventually

API = call("deploy", service="api")


async def yes(_):
    return True


@pytest.mark.parametrize(("approve", "runs"), [(None, 0), (lambda _: False, 0), (lambda _: True, 1), (yes, 1)])
async def test_reply_asks_its_callback_and_denies_without_one(approve, runs):
    deploy, ran = deployer()
    result = await agent("ops", API, "Done.", tools=[deploy]).reply("Go", approve=approve)
    assert (result.text, result.ending, len(ran)) == ("Done.", "completed", runs)


async def test_a_callback_that_says_no_in_words_approves_nothing():
    deploy, ran = deployer()
    ops = agent("ops", API, tools=[deploy])
    with pytest.raises(TypeError, match="True or False, not 'no'"):
        await ops.reply("Go", approve=lambda _: "no")
    assert len(ops.waiting) == 1 and not ran


async def test_the_cost_is_that_of_one_run_at_every_depth():
    paid = Response([{"type": "text", "text": "Done."}], "end_turn", Usage(cost=0.25))
    crew = team(agent("lead", assign("ops", "Go"), paid, paid), agent("ops", paid))
    assert [(await crew.reply("Go")).cost for _ in range(2)] == [0.5, 0.25]


async def test_reply_says_what_a_parked_run_waits_for_and_will_not_talk_past_it():
    ops = agent("ops", call("page"), "Hello.", tools=[Tool(name="page")])
    result = await ops.reply("Go")
    assert (result.ending, result.reason) == (None, "The run is parked on RequireExternalExecutionEvent for page.")
    before = list(ops.log)
    with pytest.raises(InputError, match="parked on"):
        await ops.reply("Hello?")
    assert ops.log == before and restarted(ops).waiting == ops.waiting == before[-1:]
    ops.send(UserInterruptEvent())
    assert (await ops.reply("Hello?")).text == "Hello."


async def test_a_wrong_answer_is_a_clear_error_and_changes_nothing():
    deploy, ran = deployer()
    ops = agent("ops", API, "Done.", tools=[deploy])
    request = (await run(ops, GO))[-1]
    good, call_id, before = decide(request), request.tool_calls[0].id, list(ops.log)
    other_tool = good.model_copy(deep=True)
    other_tool.confirm_results[0].tool_call.name = "rollback"
    forged = [ExternalResult(call_id=call_id, content="done")]
    for inputs, why in [
        (good.model_copy(update={"reply_id": "r9"}), "No open reply has reply_id 'r9'. The open ones are: r1"),
        (good.model_copy(update={"reply_id": ""}), "No open reply"),
        (UserInterruptEvent(reply_id="r9"), "No open reply"),
        ([GO, good, good], "has no call"),
        ([UserInterruptEvent(), good], "No open reply"),
        (other_tool, "is to deploy, not rollback"),
        (OutcomeEvent(reply_id="r1", call_id=call_id, outcome="again"), "waiting for OutcomeEvent"),
        (ExternalExecutionResultEvent(reply_id="r1", execution_results=forged), "has no call"),
        (request, "is not an input"),
        ("yes", "For text, pass Msg"),
        ([good, "yes"], "For text, pass Msg"),
        (Msg(name="bob", content=[{"text": "Hi"}]), "needs a type"),
        (Msg(name="bob", content="caf\udce9"), "cannot be stored"),
    ]:
        with pytest.raises(InputError, match=why):
            await run(ops, inputs)
        assert ops.log == before
    await run(ops, good)
    with pytest.raises(InputError):
        await run(ops, good)
    assert ran == ["api"]


async def test_editing_what_was_yielded_or_sent_changes_nothing():
    deploy, ran = deployer()
    ops, message = agent("ops", API, "Done.", tools=[deploy]), GO.model_copy()
    async for event in ops.reply_stream(message):
        message.content = "TAMPERED"
        if isinstance(event, ModelReplyEvent):
            event.content[0]["input"]["service"] = "TAMPERED"
    event.tool_calls[0].input["service"] = ops.waiting[0].tool_calls[0].input["service"] = "TAMPERED"
    ops.send(answer := decide(ops.waiting[0]))
    answer.confirm_results[0].tool_call.input["service"] = "TAMPERED"
    await run(ops)
    assert ran == ["api"] and b"TAMPERED" not in log.encode(ops.log) and "TAMPERED" not in str(ops.model.requests)


async def test_an_abandoned_stream_lets_its_write_finish_and_starts_nothing_more():
    deploy, ran = deployer(hold := Hold(), approval="auto")
    ops = agent("ops", [API, call("deploy", service="web")], "Done.", tools=[deploy])
    async with aclosing(ops.reply_stream(GO)) as events:
        async for event in events:
            if isinstance(event, ToolStartEvent):
                break
    hold.release()
    await eventually(lambda: b"api is live" in log.encode(ops.log))
    assert ran == ["api"]
    assert (await run(ops))[-1].text == "Done." and ran == ["api", "web"]


async def test_cancelling_the_consumer_drops_the_model_call_and_the_run_can_go_on():
    ops = agent("ops", after(hold := Hold(), "Never."), "Done.")
    running = asyncio.create_task(ops.reply("Go"))
    await hold.reached()
    running.cancel()
    await hold.hung_up()
    assert running.cancelled() and (await run(ops))[-1].text == "Done."


async def test_a_second_reader_is_refused_while_the_first_waits():
    ops = agent("ops", after(hold := Hold(), "One."), "Elsewhere.")
    running = asyncio.create_task(ops.reply("First"))
    await hold.reached()
    with pytest.raises(InputError, match="is replying"):
        await ops.reply("Second")
    assert (await ops.restored().reply("Second")).text == "Elsewhere." and "First" not in told(ops)
    hold.release()
    assert (await running).text == "One."


def test_one_conversation_spans_event_loops():
    deploy, ran = deployer()
    ops = agent("ops", API, "Done.", "Again.", tools=[deploy])
    request = asyncio.run(run(ops, GO))[-1]
    ops.send(decide(request))
    assert asyncio.run(run(ops))[-1].text == "Done." and ran == ["api"]
    assert asyncio.run(ops.reply("More")).text == "Again."


def test_a_write_cut_by_the_end_of_its_loop_becomes_a_question():
    deploy, ran = deployer(hold := Hold(), approval="auto")
    ops = agent("ops", API, tools=[deploy])

    async def leave():
        running = asyncio.create_task(run(ops, GO))
        await hold.reached()
        running.cancel()

    asyncio.run(leave())
    events = asyncio.run(asyncio.wait_for(run(ops), 20))
    assert isinstance(events[-1], RequireOutcomeEvent) and ran == ["api"]


@pytest.mark.parametrize(("fault", "raised"), [(KeyError(), KeyError), (asyncio.CancelledError(), RuntimeError)])
async def test_a_fault_in_a_model_is_raised_to_the_reader_and_the_run_can_go_on(fault, raised):
    def broken(_):
        raise fault

    ops = agent("ops", broken, "Done.")
    with pytest.raises(raised):
        await asyncio.wait_for(ops.reply("Go"), 20)
    assert (await run(ops))[-1].text == "Done."


async def test_a_script_that_runs_out_says_so():
    with pytest.raises(AssertionError, match="no turn left for request 2"):
        await agent("ops", call("lookup", query="x"), tools=[lookup]).reply("Go")


async def test_a_stop_ends_what_was_asked_before_it_and_nothing_after():
    ops = agent("ops", "Done.")
    events = await run(ops, [UserInterruptEvent(), GO, UserInterruptEvent(), GO])
    assert [end.ending for end in only(ReplyEndEvent, events)] == ["interrupted", "completed"]


async def test_a_message_after_a_stop_that_a_crash_cut_short_starts_a_run():
    ops = agent("ops", API, "Hello.", tools=[deployer()[0]])
    await run(ops, GO)
    assert (await run(restarted(ops, [*ops.log, UserInterruptEvent()]), GO))[-1].text == "Hello."


def test_records_must_be_decoded_before_they_are_restored():
    with pytest.raises(TypeError, match=r"log\.decode"):
        agent("ops").restored([log.encode([])])
