import asyncio

import anthropic
import pytest

from bot.sandbox.claude import Claude, Reply
from tests.support.claude import Cut, Held, HttpError, RiggedClaude, call, steps

ASK = {"role": "user", "content": "ship it"}


@pytest.fixture
async def claude(request):
    claude = getattr(request, "param", RiggedClaude)()
    await claude.start()
    yield claude
    await claude.close()


@pytest.fixture
async def sdk(claude):
    transport = anthropic.DefaultAioHttpClient()
    async with anthropic.AsyncAnthropic(api_key="k", base_url=claude.url, max_retries=0, http_client=transport) as sdk:
        yield sdk


async def ask(sdk, *messages, system="You deploy."):
    async with sdk.messages.stream(model="m", max_tokens=99, system=system, messages=messages or [ASK]) as stream:
        return await stream.get_final_message()


def round_of(reply):
    result = {"type": "tool_result", "tool_use_id": reply.content[-1].id, "content": "deployed"}
    said = [block.model_dump(exclude_none=True) for block in reply.content]
    return {"role": "assistant", "content": said}, {"role": "user", "content": [result]}


def echo():
    return Claude(lambda request: Reply(request.last * 9, [("deploy", {"service": "ápi" * 20})], thinking="Hm"))


@pytest.mark.parametrize("claude", [echo], indirect=True)
async def test_the_sdk_reads_a_scripted_reply(sdk):
    reply = await ask(sdk)
    thinking, text, use = reply.content
    assert (thinking.thinking, text.text, use.input) == ("Hm", "ship it" * 9, {"service": "ápi" * 20})
    assert reply.stop_reason == "tool_use"
    assert reply.usage.input_tokens > 0 < reply.usage.output_tokens


async def test_the_sdk_reads_a_model(sdk):
    assert (await sdk.models.retrieve("claude-sonnet-5-6")).id == "claude-sonnet-5-6"


async def test_thinking_is_bound_to_what_came_before_it(claude, sdk):
    claude.when("You deploy", steps(call("deploy"), "Live."))
    said, results = round_of(await ask(sdk))
    marked = {"role": "user", "content": [{"type": "text", "text": "ship it", "cache_control": {"type": "ephemeral"}}]}
    assert (await ask(sdk, marked, said, results)).content[-1].text == "Live."
    with pytest.raises(anthropic.BadRequestError, match="bound to a different conversation"):
        await ask(sdk, ASK, said, results, system="You deploy. Today is Monday.")
    await ask(sdk, ASK, said | {"content": said["content"][1:]}, results, system="You deploy. Today is Monday.")
    assert len(claude.violations) == 1


async def test_a_broken_history_is_refused(claude, sdk):
    claude.when("", call("deploy"))
    said, results = round_of(await ask(sdk))
    for messages, rule in [
        ([ASK, said, ASK], "needs one tool_result"),
        ([ASK, said, ASK, results], "must come before"),
        ([ASK, {"role": "assistant", "content": "Sure,"}], "must end with a user message"),
        ([{"role": "user", "content": " "}], "non-whitespace"),
    ]:
        with pytest.raises(anthropic.BadRequestError, match=rule):
            await ask(sdk, *messages)


async def test_faults_come_in_turn(claude, sdk):
    claude.when("", HttpError(529), Cut("Hello", "error"), Cut("Hello", "abort"), Cut(call("deploy", a="b" * 99)), "Hi")
    for error in anthropic.OverloadedError, anthropic.APIStatusError, anthropic.APIConnectionError:
        with pytest.raises(error):
            await ask(sdk)
    assert (await ask(sdk)).stop_reason is None
    assert (await ask(sdk)).content[-1].text == "Hi"


async def test_a_held_reply_goes_on_or_notices_a_hang_up(claude, sdk):
    claude.when("", held := Held("A long answer. " * 9))
    kept, dropped = asyncio.create_task(ask(sdk)), asyncio.create_task(ask(sdk))
    await held.reached(2)
    dropped.cancel()
    await held.hung_up()
    held.release()
    assert (await kept).content[-1].text == held.reply
    assert len(claude.hang_ups) == 1
