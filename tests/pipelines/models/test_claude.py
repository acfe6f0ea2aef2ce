"""Claude's ways of failing, over HTTP. The stand-in refuses any request that breaks the API's rules."""

import asyncio

import pytest
from aiohttp import ClientSession, test_utils, web

from bot.sandbox.claude import Reply
from pipelines import Agent, Claude, Goalkeeper, Msg, UserInterruptEvent
from pipelines import events as e
from pipelines.engine import history, retries, step
from pipelines.models import claude
from pipelines.tools import SERVER_TOOLS
from tests.support.claude import Cut, Held, HttpError, assign, call, steps
from tests.support.claude_api import Api, Doctored
from tests.support.library import GO, PASS, decide, deployer, lookup, only, restarted, run, team

API = call("deploy", service="api")
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "v2"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
PAUSED = Reply(blocks=[SEARCH], stop_reason="pause_turn")
TOO_LONG = HttpError(400, "prompt is too long: 1000001 tokens > 1000000 maximum")


@pytest.fixture
async def api(monkeypatch):
    server = Api()
    await server.start()
    monkeypatch.setattr(retries.Retries, "seconds_to_wait", lambda _, error: server.waits.append(error.wait) or 0)
    for name, value in server.environment().items():
        monkeypatch.setenv(name, value)
    yield server
    await server.close()
    assert server.violations == []


def searcher(*tools):
    return Agent("ops", "You search.", [SERVER_TOOLS["web_search"], *tools])


def thinking(request):
    return [block for message in request.messages for block in message["content"] if block["type"] == "thinking"]


async def test_text_streams_and_thinking_goes_back_untouched(api):
    answer = "漢字と🙂 " * 20
    api.when("", Reply(calls=[("lookup", {"query": "v2 " * 30})], thinking="Let me look. " * 9), answer, "More.")
    ops = Agent("ops", tools=[lookup])
    seen = await run(ops, GO)
    deltas = [event.delta for event in only(e.TextDeltaEvent, seen)]
    assert len(deltas) > 1 and "".join(deltas) == seen[-1].text == answer
    await restarted(ops).reply("And?")
    assert [block["thinking"] for block in thinking(api.requests[-1])] == ["Let me look. " * 9, ""]
    assert "system" not in api.requests[0].body


async def test_a_stream_may_be_split_anywhere_and_hold_pings(api):
    def in_bytes(stream):
        delta = 'data: {"type":"content_block_delta","index":1,"delta":{"type":"text_delta","text":"漢"}}\r\n\r\n'
        return [*stream[:-3], {"type": "ping"}, *(bytes([byte]) for byte in delta.encode()), *stream[-3:]]

    api.when("", Doctored(Reply("Kanji: "), in_bytes))
    assert (await Agent("ops").reply("Go")).text == "Kanji: 漢"


async def test_caching_is_on_and_its_markers_never_pile_up(api):
    api.when("", steps(*[call("lookup", query="x")] * 5, "Done."))
    await Agent("ops", "You look.", [lookup], Claude(effort="high")).reply("Go")
    body = api.requests[-1].body
    marked = [n for n, message in enumerate(body["messages"]) if "cache_control" in message["content"][-1]]
    assert body["cache_control"] == body["system"][0]["cache_control"] == {"type": "ephemeral"}
    assert marked == [len(api.requests[-2].messages) - 1] and body["output_config"] == {"effort": "high"}


@pytest.mark.parametrize("model", [Claude(), Claude("our-own", price=(2, 10))])
async def test_the_cost_counts_cached_tokens_and_discarded_replies(api, model):
    usage = {"input_tokens": 1000, "cache_creation_input_tokens": 2000, "output_tokens": 100}
    cached = usage | {"cache_creation_input_tokens": None}
    api.when("", Reply("Too l", stop_reason="max_tokens", usage=usage), Reply("Done.", usage=cached))
    assert (await Agent("ops", model=model).reply("Go")).cost == pytest.approx(0.008 + 0.003)


@pytest.mark.parametrize(
    "bad",
    [
        *(Cut(API, how) for how in ("close", "abort")),
        *(
            Reply(calls=API.calls, stop_reason=reason)
            for reason in ("max_tokens", "schema_enforcement_failed", "end_turn", "pause_turn", "server_timeout")
        ),
        Doctored(API, lambda stream: stream[:-1]),
        Doctored(API, lambda stream: [*stream[:-2], stream[-1]]),
        Doctored(API, lambda stream: [*stream[:-3], stream[-4], *stream[-3:]]),
        Doctored(API, lambda stream: [*stream[:-1], b"data: {oops\n\n", stream[-1]]),
        Doctored(API, lambda stream: [stream[0], stream[-3]]),
        Doctored(API, lambda _: []),
        Doctored(API, lambda stream: [*stream[:-2], {"type": "error", "error": {"type": "api_error"}}]),
    ],
)
async def test_a_broken_reply_runs_no_tool_is_tried_five_times_and_wedges_nothing(api, bad):
    deploy, ran = deployer(approval="auto")
    api.when("", *[bad] * 9, "Back.")
    ops = Agent("ops", tools=[deploy])
    failed = await ops.reply("Go")
    assert failed.ending == "error" and failed.reason and len(api.requests) == 5
    assert (await ops.reply("hello?")).text == "Back." and len(api.requests) == 10
    assert len(api.requests[-1].messages) == 1 and not ran


async def test_text_that_was_cut_is_taken_back(api):
    api.when("", Cut("A first try that never gets to its end. " * 3), "Whole.")
    seen = await run(Agent("ops"), GO)
    assert [type(event) for event in seen[-4:-2]] == [e.RetryEvent, e.TextDeltaEvent] and seen[-1].text == "Whole."


@pytest.mark.parametrize("limit", ["IDLE_SECONDS", "DEADLINE_SECONDS"])
async def test_a_stream_that_stalls_is_given_up(api, monkeypatch, limit):
    monkeypatch.setattr(claude, limit, 0.2)
    monkeypatch.setattr(retries, "MAX_ATTEMPTS", 1000)  # a busy machine may trip the limit too
    api.when("", Held("Never ends " * 9), "Done.")
    assert (await Agent("ops").reply("Go")).text == "Done."


async def test_running_out_of_tokens_is_tried_again_with_more(api):
    api.when("", Reply("Too l", stop_reason="max_tokens"), Reply("Done.", stop_reason="stop_sequence"))
    assert (await Agent("ops").reply("Go")).text == "Done."
    assert [request.body["max_tokens"] for request in api.requests] == [32_000, 64_000]


@pytest.mark.parametrize("status", [408, 409, 429, 500, 503])
async def test_an_outage_is_announced_once_and_waited_out(api, status):
    api.when("", *[HttpError(status)] * 8, "Back.")
    seen = await run(Agent("ops"), GO)
    assert [retry.down for retry in only(e.RetryEvent, seen)] == [True] and seen[-1].text == "Back."


@pytest.mark.parametrize("overload", [HttpError(529), Cut(Reply("Half a reply"), "error")])
async def test_a_long_overload_is_waited_out_and_only_then_announced(api, overload):
    api.when("", *[overload] * 9, "Back.")
    seen = await run(Agent("ops"), GO)
    assert [retry.down for retry in only(e.RetryEvent, seen)].index(True) == 2 and seen[-1].text == "Back."
    assert sum(retry.down for retry in only(e.RetryEvent, seen)) == 1


@pytest.mark.parametrize(("status", "should_retry", "ending"), [(503, "false", "error"), (403, "true", "completed")])
async def test_x_should_retry_overrides_the_status(api, status, should_retry, ending):
    api.failures = [web.Response(status=status, headers={"x-should-retry": should_retry})]
    assert (await Agent("ops").reply("Go")).ending == ending


async def test_an_outage_that_outlasts_the_timeout_is_an_error(api, monkeypatch):
    monkeypatch.setattr(retries, "OUTAGE_TIMEOUT", 0)
    await api.close()
    result = await Agent("ops").reply("Go")
    assert (result.ending, result.reason) == ("error", "Claude cannot be reached.")


async def test_retry_after_is_obeyed_up_to_a_minute(api):
    api.failures = [web.Response(status=429, text="<html>", headers={"retry-after": s}) for s in ("7", "86400", "soon")]
    assert (await Agent("ops").reply("Go")).ending == "completed" and api.waits == [7, 60, 0.5]


@pytest.mark.parametrize(
    ("error", "why"),
    [
        (HttpError(401), "Check ANTHROPIC_API_KEY"),
        (HttpError(404, "model: claude-nope"), "claude-nope"),
        (HttpError(400, "This model needs data retention"), "data retention"),
        (HttpError(429, code="enforced_spend_limit_reached"), "spend limit"),
        (HttpError(429, code="contract_spend_limit_reached"), "spend limit"),
        (HttpError(400, code="linked_organization_spend_limit_reached"), "spend limit"),
    ],
)
async def test_what_retrying_cannot_mend_ends_at_once_in_plain_words(api, error, why):
    api.when("", error)
    result = await Agent("ops").reply("Go")
    assert result.ending == "error" and why in result.reason and len(api.requests) == 1


async def test_a_missing_key_is_named(api, monkeypatch, tmp_path):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.delenv("ANTHROPIC_AUTH_TOKEN", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert "Set ANTHROPIC_API_KEY" in (await Agent("ops").reply("Go")).reason


@pytest.mark.parametrize(
    "empty",
    [
        Reply(),
        Reply(" \n"),
        Reply(blocks=[{"type": "text", "text": ""}]),
        Reply(stop_reason="tool_use"),
        Reply(stop_reason="pause_turn"),
        Doctored(Reply(), lambda stream: [stream[0], *stream[-2:]]),
    ],
)
async def test_an_empty_reply_is_nudged_never_sent_back_and_never_ends_in_silence(api, empty):
    api.when("", *[empty] * 4, "Here.")
    ops = Agent("ops")
    assert (await ops.reply("Go")).reason == "Claude's replies were empty."
    assert (await ops.reply("hello?")).text == "Here." and "Your reply was empty" in api.requests[-1].last


async def test_a_refusal_is_an_error_that_says_why_and_runs_nothing(api):
    def explain(stream):
        stream[-2]["delta"]["stop_details"] = {"type": "refusal", "explanation": "It looks like malware."}
        return stream

    deploy, ran = deployer(approval="auto")
    api.when("", Doctored(Reply("Sure", API.calls, stop_reason="refusal"), explain))
    result = await Agent("ops", tools=[deploy]).reply("Go")
    assert (result.text, result.ending, ran, len(api.requests)) == ("", "error", [], 1)
    assert result.reason == "Claude declined to do this. It looks like malware."


@pytest.mark.parametrize("refusal", [Reply(stop_reason="refusal"), HttpError(400, "messages.2.content.1: bad block")])
@pytest.mark.parametrize("poison", ["POISON", "Look it up"])
async def test_what_was_refused_is_not_sent_again_by_anyone(api, refusal, poison):
    def picky(request):
        if "POISON" in request.text:
            return refusal
        return call("lookup", query="POISON") if request.tools and "Look it up" in request.last else PASS

    api.when("", picky)
    keeper = Goalkeeper(Agent("ops", "You work.", [lookup]), Agent("judge"))
    assert (await keeper.reply("Remember me")).ending == "passed"
    assert (await keeper.reply(poison)).ending == "error"
    assert (await restarted(keeper).reply("Something else")).ending == "passed"
    assert all(words in api.asked("You work")[-1].text for words in ("Remember me", "left out"))


async def test_a_validator_whose_requests_are_refused_ends_the_run_without_another_round(api):
    api.when("You judge", HttpError(400, "Not allowed"))
    result = await Goalkeeper(Agent("ops", "You work."), Agent("judge")).reply("Go")
    assert result.ending == "error" and "Not allowed" in result.reason and len(api.asked("You work")) == 1


async def test_a_paused_turn_is_sent_back_unchanged_and_a_message_waits_for_its_end(api):
    ops = searcher()

    def pause(_):
        ops.send(Msg(name="bob", content="And v3"))
        return Reply("Searching.", blocks=[SEARCH], stop_reason="pause_turn")

    api.when("", pause, Reply("Found it.", blocks=[FOUND]), "Now v3.")
    seen = await run(ops, GO)
    assert [end.text for end in only(e.ReplyEndEvent, seen)] == ["Searching.\n\nFound it.", "Now v3."]
    assert api.requests[1].messages[-1]["content"][1] == SEARCH and "And v3" not in api.requests[1].text
    assert api.requests[0].body["tools"] == [{"type": "web_search_20260318", "name": "web_search"}]


async def test_pauses_are_capped_and_the_open_searches_are_dropped(api):
    api.when("", *[Reply(blocks=[SEARCH | {"id": f"s{n}"}], stop_reason="pause_turn") for n in range(10)], "Back.")
    ops = searcher()
    assert (await ops.reply("Go")).reason == "Claude's own tools never finished."
    assert (await ops.reply("hello?")).text == "Back."


async def test_a_search_that_ends_without_words_is_kept_and_nudged(api):
    api.when("", PAUSED, Reply(blocks=[FOUND]), "Found it.")
    assert (await searcher().reply("Go")).text == "Found it."


@pytest.mark.parametrize("stop", [False, True])
async def test_an_open_search_beside_a_parked_call_survives_a_message_or_a_stop(api, stop):
    api.when("", Reply(blocks=[SEARCH], calls=API.calls), Reply("Done.", blocks=[] if stop else [FOUND]), "Done.")
    ops = searcher(deployer()[0])
    request = (await run(ops, GO))[-1]
    seen = await run(ops, [UserInterruptEvent() if stop else decide(request), Msg(name="bob", content="And v3")])
    assert seen[-1].text == "Done." and "And v3" in api.requests[-1].last


async def test_cited_text_is_one_answer_and_goes_back_with_its_citations(api):
    citation = {"type": "web_search_result_location", "url": "https://example.com", "cited_text": "v2 is out"}

    def cite(stream):
        delta = {"type": "content_block_delta", "delta": {"type": "citations_delta", "citation": citation}}
        return [*stream[:-3], delta, *stream[-3:]]

    words = [{"type": "text", "text": text} for text in ("They say", " ")]
    api.when("", Doctored(Reply("v2 is out.", blocks=[SEARCH, FOUND, *words]), cite), "More.")
    ops = searcher()
    assert (await ops.reply("Go")).text == "They say v2 is out."
    await ops.reply("And?")
    assert api.requests[-1].messages[1]["content"][-1]["citations"] == [citation]


async def test_a_verdict_is_read_from_the_words_after_the_last_search(api):
    api.when("You judge", Reply(PASS, blocks=[{"type": "text", "text": "Let me check."}, SEARCH, FOUND]))
    assert (await Goalkeeper(Agent("worker"), searcher(), 1).reply("Go")).ending == "passed"


async def test_files_from_code_execution_are_fetched_and_a_missing_one_is_named(api):
    made = [{"type": "bash_code_execution_output", "file_id": name} for name in ("file_1", "file_2")]
    result = FOUND | {"type": "bash_code_execution_tool_result", "content": {"stdout": "", "content": made}}
    api.when("", Reply("Drawn.", blocks=[SEARCH | {"name": "bash_code_execution"}, result]))
    (reply,) = only(e.ModelReplyEvent, await run(Agent("ops", tools=[SERVER_TOOLS["code_execution"]]), GO))
    assert [file.name for file in reply.files] == ["chart.png", "file_2-missing.txt"]
    assert reply.files[0].content == b"\x89PNG"


@pytest.mark.parametrize("change", [{"instructions": "Be brief."}, {"tools": [deployer()[0], lookup]}])
async def test_changed_instructions_or_tools_drop_earlier_thinking_for_good(api, change):
    api.when("", API, "Done.")
    before = {"name": "ops", "instructions": "You deploy.", "tools": [deployer()[0]]}
    ops = Agent(**before)
    request = (await run(ops, GO))[-1]
    changed = restarted(Agent(**before | change), ops.log)
    await run(changed, decide(request))
    await changed.reply("And?")
    await restarted(ops, changed.log).reply("And back?")
    assert [len(thinking(request)) for request in api.requests] == [0, 0, 1, 0]


async def test_thinking_that_claude_no_longer_accepts_is_dropped_for_good(api):
    api.when("", "One.", HttpError(400, "messages.1: the block is bound to a different conversation"), "More.")
    ops = Agent("ops")
    assert [(await ops.reply("Go")).ending for _ in range(3)] == ["completed"] * 3
    assert [len(thinking(request)) for request in api.requests] == [0, 1, 0, 1]


async def test_an_edited_call_keeps_the_thinking_before_it_valid(api):
    api.when("", API, "Done.")
    ops = Agent("ops", tools=[deployer()[0]])
    await ops.reply("Go", approve=lambda asked: not asked.input.update(service="web"))
    assert "web is live" in api.requests[-1].last and thinking(api.requests[-1])


@pytest.mark.parametrize(
    "overflow",
    [
        [Reply("Old answer", usage={"input_tokens": 500_000})],
        ["Old answer", TOO_LONG],
        ["Old answer", HttpError(413)],
        ["Old answer", Reply("Cut", stop_reason="model_context_window_exceeded")],
    ],
)
async def test_a_history_that_outgrows_the_window_is_summarised_and_goes_on(api, overflow):
    api.when("", *overflow, "New answer")
    api.when("Summarise", Reply(), "THE GIST")
    ops = Agent("ops")
    await ops.reply("Old question")
    assert (await ops.reply("New question")).text == "New answer"
    await restarted(ops).reply("Last question")
    last, (_, summarised) = api.requests[-1], api.asked("Summarise")
    assert "Old question" in summarised.text and "Old answer" in summarised.text
    assert "THE GIST" in last.text and last.text.count("New question") == 1 and "Old" not in last.text


async def test_a_member_that_overflows_mid_task_keeps_its_task_and_repeats_no_write(api):
    deploy, ran = deployer(approval="auto")
    api.when("You lead", assign(ops="THE TASK"), "Done.")
    api.when("You deploy", API, TOO_LONG, "Live.")
    api.when("Summarise", TOO_LONG, "THE GIST")
    assert (await team(Agent("lead", "You lead."), Agent("ops", "You deploy.", [deploy])).reply("Go")).text == "Done."
    assert "api is live" in api.asked("Summarise")[-1].text and ran == ["api"]
    assert api.asked("You deploy")[-1].text == "<summary>\nTHE GIST\n</summary>\nTHE TASK"


async def test_a_document_that_claude_cannot_read_fails_one_run_only(api):
    document = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "QkFE"}}
    api.when("", lambda request: HttpError(400, "Could not process PDF") if "QkFE" in str(request.body) else "Done.")
    ops = Agent("ops")
    assert (await run(ops, Msg(name="alice", content=[document])))[-1].ending == "error"
    assert (await ops.reply("Never mind")).text == "Done."


async def test_an_interrupt_hangs_up_on_claude(api):
    api.when("", held := Held("A long answer " * 9), "Back.")
    ops = Agent("ops")
    running = asyncio.create_task(ops.reply("Go"))
    await held.reached()
    ops.send(UserInterruptEvent())
    await held.hung_up()
    assert (await running).ending == "interrupted" and (await ops.reply("hello?")).text == "Back."


async def test_one_agent_reaches_claude_from_one_event_loop_after_another(api):
    ops = Agent("ops")
    for _ in range(2):
        assert (await asyncio.to_thread(asyncio.run, ops.reply("Go"))).text == "Done."
    assert len(api.requests[-1].messages) == 3


@pytest.mark.parametrize(
    "wording",
    [
        "messages.1.content.0: Invalid `signature` in `thinking` block",
        "messages.1.content.2: `thinking` or `redacted_thinking` blocks in the latest message cannot be modified.",
    ],
)
async def test_each_wording_for_stale_thinking_drops_it_and_keeps_the_message(api, wording):
    api.when("", "One.", HttpError(400, wording), "Two.")
    ops = Agent("ops")
    await ops.reply("Go")
    assert (await ops.reply("And then?")).text == "Two."
    assert not thinking(api.requests[-1]) and "And then?" in api.requests[-1].text


@pytest.mark.parametrize(
    "wording",
    [
        "messages.1.content.0: Invalid `data` in `redacted_thinking` block",
        "messages.1.content.2: Invalid `encrypted_content` in `search_result` block",
    ],
)
async def test_a_refused_block_of_the_history_is_summarised_away(api, wording):
    api.when("", "One.", HttpError(400, wording), "They said go.", "Two.")
    ops = Agent("ops")
    await ops.reply("Go")
    assert (await ops.reply("And then?")).text == "Two."
    last = api.requests[-1].text
    assert "They said go." in last and "And then?" in last and "One." not in last


def test_a_blank_between_two_thinking_blocks_stays_as_a_placeholder_that_nobody_reads():
    thought = {"type": "thinking", "thinking": "", "signature": "s"}
    words = {"type": "text", "text": "Hello."}
    content = step._without_blank_text([thought, {"type": "text", "text": " "}, thought, words])
    assert [block["type"] for block in content] == ["thinking", "text", "thinking", "text"]
    assert content[1]["text"].strip() and history.visible(content) == [words]


CODE = {"type": "server_tool_use", "id": "srvtoolu_0", "name": "code_execution", "input": {}}
BY_CODE = {"caller": {"type": "code_execution_20260120", "tool_id": "srvtoolu_0"}}
CODE_RESULT = {"type": "code_execution_tool_result", "tool_use_id": "srvtoolu_0", "content": {}}


def paused_in_container():
    def with_container(stream):
        stream[-2]["delta"]["container"] = {"id": "container_1"}
        return stream

    return Doctored(Reply(blocks=[CODE, SEARCH | BY_CODE, FOUND | BY_CODE], stop_reason="pause_turn"), with_container)


async def test_a_turn_that_pauses_in_a_container_goes_on_in_it_even_after_a_restart(api):
    api.when("", paused_in_container(), Reply("Found.", blocks=[CODE_RESULT]), "More.")
    ops = searcher()
    assert (await ops.reply("Go")).text == "Found."
    await restarted(ops).reply("And?")
    assert [request.body.get("container") for request in api.requests] == [None, "container_1", "container_1"]


async def test_an_expired_container_is_dropped_with_all_the_work_that_was_pending_in_it(api):
    api.when("", paused_in_container(), HttpError(400, "The container has expired"), "Found anew.")
    assert (await searcher().reply("Go")).text == "Found anew."
    assert "container" not in api.requests[-1].body and "srvtoolu" not in str(api.requests[-1].messages)


async def test_a_reply_that_a_gateway_has_compressed_is_read(api, monkeypatch):
    upstream = api.environment()["ANTHROPIC_BASE_URL"]

    async def compress(request):
        headers = {name: value for name, value in request.headers.items() if name.lower() != "host"}
        async with ClientSession(upstream) as session:
            reply = await session.post(request.path, data=await request.read(), headers=headers)
            response = web.Response(body=await reply.read(), content_type="text/event-stream")
        response.enable_compression(web.ContentCoding.gzip)
        return response

    app = web.Application()
    app.router.add_post("/v1/messages", compress)
    api.when("", "All is well.")
    async with test_utils.TestServer(app) as gateway:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", str(gateway.make_url("")))
        seen = await run(Agent("ops"), GO)
    assert "".join(event.delta for event in only(e.TextDeltaEvent, seen)) == "All is well."
