"""Stored conversations: a write runs at most once, whichever process dies and however many open the conversation."""

import asyncio
import subprocess
import sys
import threading
from contextlib import aclosing, nullcontext
from pathlib import Path

import pytest

from pipelines import (
    InputError,
    Msg,
    OutcomeEvent,
    RequireOutcomeEvent,
    RequireUserConfirmEvent,
    ToolContext,
    ToolResultEvent,
    ToolStartEvent,
    UserInterruptEvent,
    log,
    tool,
)
from pipelines.store import ConflictError, SqliteStore
from pipelines.testing import call
from tests.pipelines import refunding
from tests.support.library import GO, agent, decide, deep, deployer, only, run, told
from tests.support.waiting import Hold


@pytest.fixture
def store(tmp_path):
    return SqliteStore(tmp_path / "app.db")


@pytest.fixture
async def start_process(tmp_path, store):
    """Parks a refund on its approval, and gives a way to start a process that has opened the conversation."""
    chat = await refunding.billing(tmp_path).opened(store, "A7")
    await run(chat, Msg(name="Alice", content="Refund A7", user="u-17"))
    processes = []

    def start():
        # It is imported under the same name as here, because an approval covers the module of its tool.
        command = [sys.executable, "-c", f"import {refunding.__name__} as app; app.main()", tmp_path]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        processes.append(subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes))
        assert processes[-1].stdout.readline() == "opened\n"
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


async def stored_events(store, conversation="chat"):
    return [event for record in await store.load(conversation) for event in log.decode(record)]


async def parked(store, hold=None):
    """An agent whose stored conversation waits for an approval, the answer that gives it, and the writes that began."""
    deploy, ran = deployer(hold)
    ops = agent("ops", call("deploy", service="api"), lambda _: "Live.", tools=[deploy])
    [request] = only(RequireUserConfirmEvent, await run(await ops.opened(store, "chat"), GO))
    return ops, decide(request), ran


async def test_a_write_that_a_kill_cuts_short_is_asked_about_and_not_repeated(tmp_path, start_process):
    process = start_process()
    process.stdin.write("\n")
    assert process.stdout.readline() == "inside\n"
    chat = await refunding.billing(tmp_path).opened(SqliteStore(tmp_path / "app.db", wait=0), "A7")
    with pytest.raises(ConflictError, match="'A7' is in use"):  # nobody is asked while it may still be running
        await run(chat)

    process.kill()
    process.wait()

    [unknown] = await run(chat)
    assert isinstance(unknown, RequireOutcomeEvent) and chat.waiting == [unknown]
    events = await run(chat, OutcomeEvent(reply_id=unknown.reply_id, call_id=unknown.tool_call.id, outcome="happened"))
    assert events[-1].text == "Done."
    assert (tmp_path / "ledger").read_text() == "A7 u-17\n"


async def test_of_two_processes_that_approve_one_call_only_one_runs_it(tmp_path, start_process):
    processes = [start_process(), start_process()]
    for process in processes:
        process.stdin.write("\n\n")

    assert sorted(process.stdout.read() for process in processes) == ["inside\n", "too late\n"]
    assert (tmp_path / "ledger").read_text() == "A7 u-17\n"
    assert list((tmp_path / "app.db-locks").iterdir()) == []


@pytest.mark.parametrize("has_lock", [True, False])
async def test_of_many_requests_that_approve_one_call_only_one_runs_it(store, has_lock):
    ops, yes, ran = await parked(store)
    if not has_lock:
        store.lock = lambda conversation: nullcontext()
    chats = [await ops.opened(store, "chat") for _ in range(5)]

    outcomes = await asyncio.gather(*(run(chat, yes) for chat in chats), return_exceptions=True)

    assert ran == ["api"] and len(only(ToolStartEvent, await stored_events(store))) == 1
    assert len(only(InputError if has_lock else ConflictError | InputError, outcomes)) >= 4


async def test_a_write_does_not_begin_if_its_start_cannot_be_stored(store):
    ops, yes, ran = await parked(store)
    append = store.append

    async def refuse_starts(conversation, position, record):
        if only(ToolStartEvent, log.decode(record)):
            raise OSError("The disk is full.")
        await append(conversation, position, record)

    store.append = refuse_starts
    chat = await ops.opened(store, "chat")
    with pytest.raises(OSError, match="disk is full"):
        await run(chat, yes)
    assert ran == []

    store.append = append
    chat = await ops.opened(store, "chat")
    events = await run(chat, yes if chat.waiting else None)
    assert (ran, events[-1].text) == (["api"], "Live.")


async def test_a_reader_is_given_only_events_that_are_stored(store):
    deploy, ran = deployer()
    top = deep(agent("ops", call("deploy", service="api"), "Live.", tools=[deploy]))
    async for event in (await top.opened(store, "chat")).reply_stream(GO):
        if isinstance(event, RequireUserConfirmEvent):
            assert only(RequireUserConfirmEvent, await stored_events(store)) == [event]
            break

    chat = await top.opened(store, "chat")
    events = await run(chat, decide(*chat.waiting))
    assert (ran, events[-1].ending) == (["api"], "passed")
    assert log.encode(await stored_events(store)) == log.encode(chat.log)


async def test_a_write_whose_reader_has_gone_keeps_the_lock_and_stores_its_result(store, tmp_path):
    hold = Hold()
    ops, yes, ran = await parked(store, hold)
    request = asyncio.create_task(run(await ops.opened(store, "chat"), yes))
    await hold.reached()
    request.cancel()
    await asyncio.wait([request])
    with pytest.raises(ConflictError):
        await run(await ops.opened(SqliteStore(tmp_path / "app.db", wait=0), "chat"))

    hold.release()

    events = await run(await ops.opened(store, "chat"))
    assert (ran, events[-1].text, only(RequireOutcomeEvent, events)) == (["api"], "Live.", [])
    assert [result.content for result in only(ToolResultEvent, await stored_events(store))] == ["api is live"]


async def test_the_result_of_a_write_that_outlasts_its_timeout_is_stored(store):
    may_return = threading.Event()

    def migrate() -> str:
        may_return.wait()
        return "Migrated."

    ops = agent("ops", call("migrate"), "Done.", tools=[tool(migrate, timeout=0.01, approval="auto")])
    assert (await (await ops.opened(store, "chat")).reply("Migrate")).ending is None

    may_return.set()

    assert (await run(await ops.opened(store, "chat")))[-1].text == "Done."
    assert "Migrated." in told(ops)


async def test_a_stream_first_reads_what_others_have_stored(store):
    ops = agent("ops", "One.", "Two.", "Three.")
    first, second, other = [await ops.opened(store, name) for name in ("chat", "chat", "other")]
    await first.reply("Remember the walrus")
    await second.reply("What was it?")
    assert "walrus" in told(ops)
    await other.reply("Hello")
    assert "walrus" not in told(ops)


async def test_a_stream_can_take_over_from_one_that_was_left_open(store):
    deploy, ran = deployer()
    chat = await agent("ops", call("deploy", service="api"), "Live.", tools=[deploy]).opened(store, "chat")
    async with aclosing(chat.reply_stream(GO)) as events:
        async for event in events:
            if isinstance(event, RequireUserConfirmEvent):
                await run(chat, decide(event))
    assert ran == ["api"]
    async with store.lock("chat"):
        assert (await stored_events(store))[-1].ending == "completed"


async def test_an_input_outside_a_stream_is_refused(store):
    ops, _, _ = await parked(store)
    chat = await ops.opened(store, "chat")
    with pytest.raises(InputError, match="reply_stream"):
        chat.send(UserInterruptEvent())
    with pytest.raises(InputError, match="parked"):
        await chat.reply("Hello?")
    assert (await run(chat, UserInterruptEvent()))[-1].ending == "interrupted"


@pytest.mark.parametrize("path", [":memory:", "missing/app.db", "notes.txt"])
def test_a_path_that_cannot_be_a_store_is_refused(tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("These are not a database. " * 20)
    with pytest.raises(ValueError, match="store"):
        SqliteStore(path)


async def test_tools_are_given_the_user_who_began_each_run():
    users = []

    @tool(effect="read")
    async def orders(context: ToolContext) -> str:
        users.append(context.user)
        return "None."

    shop = agent("shop", *[call("orders"), "You have none."] * 3, tools=[orders])
    for user in ("u-17", "u-18", ""):
        await shop.reply("What have I ordered?", user=user)
    assert users == ["u-17", "u-18", ""]
    assert "u-17" not in told(shop)
