"""The inbox, the fenced log and the lease, on a real Redis."""

import pytest

from bot.storage.catalog import Catalog, Finding
from bot.storage.journal import Journal, LeaseLostError
from bot.storage.keys import ThreadKeys
from bot.storage.threads import ThreadStore, entry_id
from bot.thread.events import NoticeAdded
from bot.thread.inputs import Message, ThreadId

THREAD = ThreadId("T1", "C1", "1.000001")
KEYS = ThreadKeys.of(THREAD)


@pytest.fixture
def store(database):
    return ThreadStore(database)


async def receive(store, worker, id=None):
    entry = Message(id=id, ts="1.000001") if id else None
    return await store.receive(THREAD, entry, candidate=worker, ours="nobody", max_inputs=2)


async def hold(store, worker, id=None):
    claim = await receive(store, worker, id)
    assert claim.holder == worker
    return Journal(store, THREAD, claim, on_inbox=lambda entries: None)


async def say(journal, text, leaving="stay"):
    journal.append(NoticeAdded(text=text))
    await journal.flush(leaving)


async def said(store):
    return [event.text for event in await store.events(THREAD)]


async def test_an_input_is_stored_once_and_only_while_there_is_room(store, database):
    claims = [await receive(store, f"w{n}", id) for n, id in enumerate("aabca")]
    assert [claim.status for claim in claims] == ["stored", "stored", "stored", "full", "stored"]
    assert {claim.holder for claim in claims} == {"w0"}
    assert [entry_id(entry) for entry in await database.call("LRANGE", KEYS.inbox, 0, -1)] == ["a", "b"]


async def test_a_lapsed_lease_is_good_until_someone_takes_over(store, database):
    first = await hold(store, "first", "a")
    await database.call("HSET", KEYS.meta, "until", 0)
    await say(first, "late")
    await database.call("HSET", KEYS.meta, "until", 0)
    await say(await hold(store, "second"), "successor")
    with pytest.raises(LeaseLostError):
        await say(first, "too late")
    assert await said(store) == ["late", "successor"]


async def test_an_update_whose_answer_was_lost_is_applied_once(store, database, monkeypatch):
    journal, update = await hold(store, "worker", "a"), store.update
    await receive(store, "other", "b")

    async def lose_the_answer(*arguments, **options):
        monkeypatch.undo()
        await update(*arguments, **options)
        raise ConnectionResetError

    monkeypatch.setattr(store, "update", lose_the_answer)
    journal.consume("a")
    await say(journal, "once")
    assert await said(store) == ["once"]
    assert [entry_id(entry) for entry in await database.call("LRANGE", KEYS.inbox, 0, -1)] == ["b"]


async def test_a_worker_whose_last_update_a_failover_lost_writes_no_more(store, database):
    journal = await hold(store, "worker", "a")
    await say(journal, "kept")
    await say(journal, "lost")
    await database.call("RPOP", KEYS.log)
    with pytest.raises(LeaseLostError):
        await say(journal, "built on what was lost")
    assert await said(store) == ["kept"]


async def test_a_worker_lets_go_only_of_an_empty_inbox_and_only_then_can_it_be_forgotten(store, database):
    journal = await hold(store, "worker", "a")
    await say(journal, "hello", "park")
    assert not journal.left_by
    assert not await store.forget(THREAD)
    journal.consume("a")
    await journal.flush("park")
    assert journal.left_by == "park"
    assert await store.forget(THREAD)
    assert not await database.call("EXISTS", *KEYS)


async def test_an_input_that_comes_while_the_watchdog_looks_keeps_the_thread_watched(database):
    catalog = Catalog(database)
    await catalog.watch(THREAD, after=-2)
    [(thread, score)] = await catalog.due(10)
    await catalog.watch(THREAD, after=-1)
    await catalog.record_findings([Finding(thread, score, "parked")])
    [(thread, score)] = await catalog.due(10)
    await catalog.record_findings([Finding(thread, score, "parked")])
    assert await catalog.due(10) == []
