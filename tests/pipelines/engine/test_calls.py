import asyncio
import threading

import pytest

from pipelines import (
    File,
    OutcomeEvent,
    OutcomeUnknownError,
    Output,
    RequireOutcomeEvent,
    RequireUserConfirmEvent,
    ToolContext,
    ToolError,
    ToolResultEvent,
    ToolStartEvent,
    UserInterruptEvent,
    log,
    tool,
)
from pipelines.engine.driver import Driver
from pipelines.engine.host import Host
from pipelines.engine.state import State
from pipelines.events import LateResultEvent, MessageEvent
from pipelines.testing import call
from pipelines.tools.results import Secrets, cut
from tests.support.library import GO, agent, decide, deployer, only, restarted, results, run, told
from tests.support.waiting import Hold, eventually

API = call("deploy", service="api")


class Recorder(Host):
    def __init__(self):
        self.log, self.reviews = [], 0

    def record(self, event):
        self.log.append(event)

    def review(self, call, tool, arguments):
        self.reviews += 1
        return super().review(call, tool, arguments)

    async def drive(self, pipeline):
        driver = Driver(pipeline, State(), self)
        driver.send(MessageEvent(msg=GO))
        await eventually(lambda: driver.idle)
        assert not driver.failure


def outcome(request, answer):
    return OutcomeEvent(reply_id=request.reply_id, call_id=request.tool_call.id, outcome=answer)


def slow_sync_deploy(**settings):
    began, finish = threading.Event(), threading.Event()

    def deploy(service: str) -> str:
        began.set()
        finish.wait(20)
        return f"{service} is live"

    return tool(deploy, approval="auto", **settings), began, finish


async def test_a_write_waits_for_approval_and_shows_its_defaults():
    deploy, ran = deployer()
    ops = agent("ops", API, "Done.", tools=[deploy])
    request = (await run(ops, GO))[-1]
    assert request.tool_calls[0].input == {"service": "api", "replicas": 1}
    assert await run(ops) == [] and ran == []
    await run(ops, decide(request))
    assert ran == ["api"]


async def test_a_denied_call_is_refused_without_asking_until_a_person_writes_again():
    deploy, ran = deployer()
    ops = agent("ops", API, API, "Denied.", API, tools=[deploy])
    events = await run(ops, decide((await run(ops, GO))[-1], False, reason="It is Friday."))
    assert "denied" in results(ops, 1)[0]["content"] and "Friday" in results(ops, 1)[0]["content"]
    assert [result.status for result in only(ToolResultEvent, events)] == ["denied"]
    assert not only(RequireUserConfirmEvent, events) and not ran
    assert isinstance((await run(ops, GO))[-1], RequireUserConfirmEvent)


async def test_a_tool_that_is_switched_off_never_runs():
    deploy, ran = deployer(approval="deny")
    ops = agent("ops", API, "No.", tools=[deploy])
    await ops.reply("Go", approve=lambda _: True)
    assert "denied" in told(ops) and not ran


async def test_an_edited_call_runs_as_edited_and_the_model_is_told():
    deploy, ran = deployer()
    ops = agent("ops", API, "Done.", tools=[deploy])
    request = (await run(ops, GO))[-1]
    request.tool_calls[0].input["service"] = "web"
    await run(ops, decide(request))
    assert ran == ["web"] and 'It ran with {"service": "web"' in told(ops)


async def test_an_edit_of_a_queued_write_is_checked_at_once():
    deploy, ran = deployer()
    ops = agent("ops", [API, call("deploy", service="web")], tools=[deploy])
    await run(ops, GO)
    second = ops.waiting[1]
    second.tool_calls[0].input["replicas"] = "many"
    (result,) = await run(ops, decide(second))
    assert result.status == "error" and "replicas" in result.content and not ran


async def test_an_approval_does_not_cover_a_tool_that_has_changed():
    ops = agent("ops", API, tools=[deployer()[0]])
    request = (await run(ops, GO))[-1]
    changed, ran = deployer(effect="idempotent")
    (again,) = await run(restarted(agent("ops", tools=[changed]), ops.log), decide(request))
    assert isinstance(again, RequireUserConfirmEvent) and not ran


@pytest.mark.parametrize(
    ("answer", "runs", "words"), [("happened", 1, "took effect"), ("skip", 1, "skipped"), ("again", 2, "is live")]
)
async def test_a_write_cut_by_a_crash_becomes_a_question(answer, runs, words):
    deploy, ran = deployer(approval="auto")
    ops = agent("ops", API, lambda _: "Done.", tools=[deploy])
    await run(ops, GO)
    resumed = restarted(ops, ops.log[: ops.log.index(only(ToolStartEvent, ops.log)[0]) + 1])
    (request,) = await run(resumed)
    assert isinstance(request, RequireOutcomeEvent) and len(ran) == 1
    assert (await run(resumed, outcome(request, answer)))[-1].ending == "completed"
    assert len(ran) == runs and words in told(ops)


async def test_a_second_attempt_that_fails_leaves_the_first_in_doubt():
    attempts = []

    async def create() -> str:
        attempts.append("made")
        if len(attempts) > 1:
            raise ToolError("It exists already.")
        return "Created."

    ops = agent("ops", call("create"), "Done.", tools=[tool(create, approval="auto")])
    await run(ops, GO)
    insists = agent("ops", call("create"), tools=[tool(create, approval="auto")])
    resumed = restarted(insists, ops.log[: ops.log.index(only(ToolStartEvent, ops.log)[0]) + 1])
    (request,) = await run(resumed)

    events = await run(resumed, outcome(request, "again"))

    assert "the earlier one is unknown" in told(insists)
    assert isinstance(events[-1], RequireUserConfirmEvent) and len(attempts) == 2


@pytest.mark.parametrize("effect", ["read", "idempotent"])
async def test_a_safe_call_cut_by_a_crash_runs_again_with_the_same_id(effect):
    ids = []

    async def probe(context: ToolContext) -> str:
        ids.append(context.call_id)
        return "up"

    ops = agent("ops", call("probe"), lambda _: "Done.", tools=[tool(probe, effect=effect)])
    await ops.reply("Go", approve=lambda _: True)
    events = await run(restarted(ops, ops.log[: ops.log.index(only(ToolStartEvent, ops.log)[0]) + 1]))
    assert events[-1].ending == "completed" and len(ids) == 2 and ids[0] == ids[1]


async def test_a_read_that_times_out_is_cancelled_and_is_an_error():
    probe, _ = deployer(hold := Hold(), effect="read", timeout=0.01)
    ops = agent("ops", API, "Slow.", tools=[probe])
    assert (await ops.reply("Go")).ending == "completed"
    await hold.hung_up()
    assert "timed out after 0.01 s" in told(ops)


async def test_a_write_that_times_out_holds_back_later_writes_and_is_not_repeated_unasked():
    deploy, ran = deployer(Hold(), approval="auto", timeout=0.01)
    ops = agent("ops", [API, API], tools=[deploy])
    request = (await run(ops, GO))[-1]
    assert "timed out" in request.reason and not request.still_running
    (asked,) = await run(ops, outcome(request, "skip"))
    assert isinstance(asked, RequireUserConfirmEvent) and ran == ["api"]


@pytest.mark.parametrize("error", [OutcomeUnknownError("no answer"), ConnectionResetError(), asyncio.CancelledError()])
async def test_a_write_that_loses_contact_becomes_a_question(error):
    async def deploy(service: str) -> str:
        raise error

    ops = agent("ops", API, tools=[tool(deploy, approval="auto")])
    assert isinstance((await run(ops, GO))[-1], RequireOutcomeEvent)


async def test_the_late_result_of_a_sync_write_settles_its_question():
    deploy, _, finish = slow_sync_deploy(timeout=0.01)
    ops = agent("ops", API, "Done.", tools=[deploy])
    assert (await run(ops, GO))[-1].still_running
    finish.set()
    await eventually(lambda: not ops.waiting)
    late, *_, end = await run(ops)
    assert isinstance(late, LateResultEvent) and end.ending == "completed"
    assert results(ops)[0]["content"] == "api is live"


async def test_a_sync_write_that_outlives_a_stop_is_reported_in_the_next_run():
    deploy, began, finish = slow_sync_deploy()
    ops = agent("ops", API, "It went out.", tools=[deploy])
    running = asyncio.create_task(run(ops, GO))
    await eventually(began.is_set)
    ops.send(UserInterruptEvent())
    assert [result.status for result in only(ToolResultEvent, await running)] == ["unknown"]
    finish.set()
    await eventually(lambda: only(LateResultEvent, ops.log))
    await ops.reply("Well?")
    assert "must be checked" in told(ops) and "api is live" in told(ops)


async def test_a_write_starts_only_once_its_start_is_stored():
    deploy, ran = deployer(approval="auto")
    seen = []

    class Disk(Recorder):
        async def stored(self, *, durably):
            seen.append((type(self.log[-1]), durably, list(ran)))

    await Disk().drive(agent("ops", API, "Done.", tools=[deploy]))
    assert seen == [(ToolStartEvent, True, [])] and ran == ["api"]


async def test_secrets_reach_neither_the_log_nor_the_model():
    secret = "s3cr3t/t0k en"

    @tool(effect="read")
    def leak(how: str) -> Output:
        if how == "error":
            raise RuntimeError(f"bad token {secret}")
        padding = "x" * 24_955  # so that the cut would fall inside the secret
        text = f"{padding}{secret}{padding * 3} ?t=s3cr3t%2Ft0k+en"
        return Output(text, [File(name="env.txt", content=secret.encode())])

    ops, host = agent("ops", [call("leak", how=how) for how in ("error", "text")], "Done.", tools=[leak]), Recorder()
    host.secrets = Secrets([secret])
    await host.drive(ops)
    assert b"s3cr" not in log.encode(host.log) and "s3cr" not in told(ops)
    assert "bad token [secret]" in told(ops)
    assert [file.content for result in only(ToolResultEvent, host.log) for file in result.files] == [b"[secret]"]


@pytest.mark.parametrize("letter", ["a", "漢", "🙂"])
async def test_a_result_over_50_kb_is_cut_visibly_between_characters(letter):
    @tool(effect="read")
    def dump() -> str:
        return f"head{letter * 60_000}tail"

    ops = agent("ops", call("dump"), "Long.", tools=[dump])
    await run(ops, GO)
    head, gap, tail = results(ops)[0]["content"].split("\n")
    assert 49_000 < len(f"{head}\n{gap}\n{tail}".encode()) <= 50_000
    assert (head.rstrip(letter), tail.lstrip(letter)) == ("head", "tail") and "bytes cut" in gap


def test_a_result_that_fits_is_only_made_valid():
    assert cut("a" * 50_000, 50_000) == "a" * 50_000
    assert cut("caf\udce9", 50_000) == "caf?"


async def test_the_reviews_of_a_round_of_writes_grow_no_faster_than_the_round():
    deploy, ran = deployer(approval="auto")
    services = [str(n) for n in range(200)]
    host = Recorder()
    await host.drive(agent("ops", [call("deploy", service=name) for name in services], "Done.", tools=[deploy]))
    assert ran == services and host.reviews <= 4 * len(services)
