import asyncio
import os
import sys
from collections import defaultdict
from unittest.mock import Mock

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from bot import observe
from bot.config.settings import parse_settings
from bot.traces import start_exporter
from bot.web.local import LocalServer
from tests.faults.stories import approve, asks_to_ship, at_rest, ends_once, start, thread_keys
from tests.support.teams import TEAM, usual_run
from tests.support.timers import end_leases
from tests.support.waiting import eventually


class Collector(LocalServer):
    def __init__(self):
        super().__init__()
        self.app.router.add_post("/v1/traces", self._receive)
        self.bodies = []
        self.traces = defaultdict(list)
        self.is_hung = False

    @property
    def environment(self):
        return {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url, "OTEL_BSP_SCHEDULE_DELAY": "20"}

    async def _receive(self, request):
        self.bodies.append(await request.read())
        if self.is_hung:
            await asyncio.Event().wait()
        for resource in ExportTraceServiceRequest.FromString(self.bodies[-1]).resource_spans:
            for span in (span for scope in resource.scope_spans for span in scope.spans):
                self.traces[span.trace_id].append(span)
        return web.Response()


@pytest.fixture
async def collector():
    collector = Collector()
    await collector.start()
    yield collector
    await collector.close()


async def test_a_run_that_was_parked_and_moved_is_one_trace_with_no_content(world, collector):
    usual_run(world.claude)
    await world.start(TEAM, env=collector.environment)
    thread = await world.ask("ship the api")
    await thread.shows("The api looks calm.")
    await thread.card("deploy")
    await at_rest(world)
    await world.server.restart()
    await thread.click("Approve")
    await thread.shows("All is well.")
    await at_rest(world)
    world.server.terminate()
    assert await world.server.exited() == 0

    [spans] = collector.traces.values()
    names = {span.span_id: span.name.partition(" claude")[0] for span in spans}
    assert sorted((names.get(span.parent_span_id, ""), names[span.span_id]) for span in spans) == [
        ("", "invoke_agent lead"),
        *[("invoke_agent lead", name) for name in ("chat", "chat", "invoke_agent ops", "invoke_agent scout")],
        *[("invoke_agent ops", name) for name in ("chat", "chat", "execute_tool deploy", "wait_for_approval deploy")],
        *[("invoke_agent scout", name) for name in ("chat", "chat", "execute_tool lookup")],
    ]
    by_name = {names[span.span_id]: span for span in spans}
    root, wait, write = (
        by_name[each] for each in ("invoke_agent lead", "wait_for_approval deploy", "execute_tool deploy")
    )
    assert root.start_time_unix_nano < wait.start_time_unix_nano < wait.end_time_unix_nano <= write.start_time_unix_nano
    chat = {each.key: each.value for each in by_name["chat"].attributes}
    assert chat["gen_ai.usage.input_tokens"].int_value > 0
    assert chat["gen_ai.conversation.id"].string_value.endswith(thread.ts)
    assert [word for word in (b"api", b"calm", b"All is well", b"Alice") if word in b"".join(collector.bodies)] == []


async def test_a_collector_that_never_answers_holds_up_neither_runs_nor_the_shutdown(world, collector):
    collector.is_hung = True
    await start(world, env=collector.environment | {"OTEL_EXPORTER_OTLP_TIMEOUT": "600"})
    await (await world.ask("hello")).shows("Heard hello.")
    await eventually(lambda: collector.bodies, "the first trace to be sent")
    thread = await asks_to_ship(world)
    await approve(thread)
    await ends_once(world, thread)
    world.server.terminate()
    assert await world.server.exited() == 0


async def test_a_run_whose_worker_dies_between_its_end_and_the_parking_still_gets_one_trace(world, collector):
    await start(world, env=collector.environment)
    last_post = world.slack.hold("chat.postMessage")
    thread = await world.ask("hello")
    await last_post.reached()
    with world.redis.client() as client:
        log = thread_keys(thread)["log"]
        await eventually(lambda: "ReplyEndEvent" in str(client.lrange(log, 0, -1)), "the run's end to be stored")
    world.server.kill()
    assert not collector.traces
    last_post.release()
    end_leases(world, world.server)
    world.server.spawn()

    await eventually(lambda: collector.traces, "the next worker's trace", timeout=40)
    await at_rest(world)
    world.server.terminate()
    assert await world.server.exited() == 0
    [spans] = collector.traces.values()
    assert sorted(span.name.split()[0] for span in spans) == ["chat", "invoke_agent"]


@pytest.mark.parametrize(
    ("variables", "reason"),
    [
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "127.0.0.1:4317"}, "is not a URL"),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "only as http/protobuf"),
        ({"OTEL_BSP_MAX_QUEUE_SIZE": "-1"}, "max_queue_size"),
        ({}, "`otel` extra is missing"),
    ],
)
async def test_traces_that_cannot_be_sent_are_only_a_warning(collector, monkeypatch, tmp_path, variables, reason):
    for name, value in (collector.environment | variables).items():
        monkeypatch.setenv(name, value)
    if not variables:
        monkeypatch.setitem(sys.modules, "bot.traces.exporter", None)
    logger = Mock()
    monkeypatch.setattr(observe, "logger", logger)
    assert start_exporter(parse_settings(os.environ, tmp_path), None, "anthropic") is None
    assert reason in logger.warning.call_args.kwargs["reason"]


@pytest.mark.parametrize(("disabled", "exports"), [("TRUE", False), ("false", True), ("perhaps", True)])
def test_only_true_disables_the_sdk(tmp_path, disabled, exports):
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4318", "OTEL_SDK_DISABLED": disabled}
    assert parse_settings(variables, tmp_path).exports_traces == exports
