"""The search over stored threads, and its index."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bot.reports import search
from bot.reports.words import words_of
from bot.sandbox.workspace import ALICE, GENERAL, OPS, TEAM
from bot.storage import keys
from bot.storage.catalog import Catalog
from bot.storage.search_index import SearchIndex
from bot.storage.threads import ThreadStore
from bot.thread import events as t
from bot.thread.inputs import ThreadId
from bot.thread.policy.common import as_request
from bot.thread.state import ThreadState
from tests.bench.history import Story


def story_of(request, number=0):
    story = Story(began=1_700_000_000 + number)
    story.finish(story.ask(ALICE, request, path="lead"), "Done.")
    return story


async def store(database, story, channel=OPS):
    """Store the thread as parked, in place of what was stored of it."""
    thread = ThreadId(TEAM, channel, story.events[0].msg.ts)
    log = keys.ThreadKeys.of(thread).log
    await database.call("DEL", log)
    await database.call("RPUSH", log, *story.records())
    await database.call("ZADD", keys.PARKED, story.now, str(thread))
    return thread


async def find(database, query, channel=OPS):
    return await search.Search(database, words_of(query), channel, for_outsiders=False).run(limit=8)


async def threads_for(database, query, channel=OPS):
    return [history.thread for history in (await find(database, query, channel)).histories]


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("Zoë's REFUNDS failed", "zoe refund failing"),
        ("pool_size=20 on ledger-db", "ledger db pool size"),
        ("数据库连接池耗尽", "连接池"),
        ("भुगतान विफल", "भुगतान"),
    ],
)
def test_a_text_has_the_words_of_a_query_that_people_would_expect_to_find_it(text, query):
    assert set(words_of(text)) >= set(words_of(query)) != set()


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.text(), st.text())
def test_words_hold_no_separator_of_the_index_and_do_not_depend_on_their_neighbours(one, other):
    words = words_of(f"{one} {other}")
    assert all(word.split() == [word] for word in words)
    assert set(words) == {*words_of(one), *words_of(other)}


async def test_rare_words_count_most_and_then_the_newest_thread_is_first(database):
    requests = ["checkout is slow", "v41 is out", "checkout is down", "checkout v41", "lunch"]
    slow, rare, down, both, _ = [await store(database, story_of(text, at)) for at, text in enumerate(requests)]
    elsewhere = await store(database, story_of("v41", 9), GENERAL)
    for _ in ("from the logs", "from the index"):
        assert await threads_for(database, "checkout v41") == [both, rare, down, slow]
    assert await threads_for(database, "v41", GENERAL) == [elsewhere]


async def test_a_log_is_read_again_only_if_its_thread_has_been_at_work(database):
    story = story_of("aardvark")
    thread = await store(database, story)
    assert await threads_for(database, "aardvark") == [thread]

    story.add(t.MessageHeard(msg=t.SlackMsg(name="bot", content="badger", ts="1700000500.000000")), after=0)
    await store(database, story)
    assert await threads_for(database, "badger") == []
    await Catalog(database).watch(thread)
    assert await threads_for(database, "badger") == [thread]

    await database.call("DEL", keys.WATCHED)
    story.add(t.MessageDeleted(ts=thread.ts), after=60)
    await store(database, story)
    assert (await threads_for(database, "badger"), await threads_for(database, "aardvark")) == ([thread], [])


async def test_a_message_that_becomes_a_request_keeps_its_words(database):
    story = story_of("hello")
    msg = t.SlackMsg(name=f"Alice ({ALICE})", user=ALICE, content="aardvark", ts="1700000500.000000", time="noon")
    story.add(t.MessageHeard(msg=msg.model_copy(update={"role": "context"})))
    story.add(t.MessageHeard(msg=as_request(story.state, msg)))
    await store(database, story)
    [history] = (await find(database, "aardvark")).histories
    assert (history.moments[-1].kind, history.moments[-1].text) == ("request", "aardvark")


async def test_a_forgotten_thread_leaves_no_words_even_if_a_search_was_reading_it(database):
    thread = await store(database, story_of("aardvark"))
    await find(database, "aardvark")
    index = SearchIndex(database, OPS)
    [entry] = [entry async for entry in index.entries()]

    assert await Catalog(database).forget(ThreadStore(database), thread, ThreadState())
    await index.put([entry])

    assert not await database.call("EXISTS", keys.SEARCH_INDEX)
    assert await threads_for(database, "aardvark") == []


async def test_a_search_that_runs_out_of_time_has_the_newest_and_the_next_goes_on(database, monkeypatch):
    monkeypatch.setattr(search, "INDEXING_SECONDS", 0)
    threads = [await store(database, story_of("aardvark", number)) for number in range(11)]
    first, second = await find(database, "aardvark"), await find(database, "aardvark")
    assert [history.thread for history in first.histories] == threads[:2:-1]
    assert [(found.matching, found.unindexed) for found in (first, second)] == [(8, 3), (11, 0)]


async def test_a_damaged_log_is_counted_and_the_others_are_searched(database):
    good, damaged = [await store(database, story_of("aardvark", number)) for number in range(2)]
    await database.call("RPUSH", keys.ThreadKeys.of(damaged).log, "{")
    found = await find(database, "aardvark")
    assert ([history.thread for history in found.histories], found.unreadable) == ([good], 1)
