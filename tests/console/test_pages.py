import json
import re
from zoneinfo import ZoneInfo

import pytest

from bot.sandbox.workspace import ALICE, BOB
from bot.storage import keys
from bot.storage.catalog import Catalog
from bot.storage.threads import ThreadStore
from bot.thread import events as t
from bot.thread.inputs import ThreadId
from bot.thread.policy import settle
from bot.thread.state import ThreadState
from pipelines import events as e
from pipelines import log
from pipelines.engine.removal import DELETED
from tests.bench.history import DAY, Story, store_history
from tests.console.serving import serving
from tests.faults.test_formats import STORED
from tests.support.commands import store_logs, touchline

NEW_YEAR = 1_767_225_600  # 2026-01-01 in UTC
ONE, TWO, THREE = (ThreadId("T1", f"C{n}", f"{NEW_YEAR}.00000{n}") for n in (1, 2, 3))


@pytest.fixture
async def console(redis_url, tmp_path):
    async with serving(redis_url, tmp_path) as console:
        yield console


def refund(user=ALICE, text="Refund the doubled charges", began=NEW_YEAR, *, wait=90, is_approved=True):
    story = Story(began)
    lead = story.ask(user, text)
    call = story.think(lead, name="refund", input={"order": "A77"}, tokens=50_000)
    card = story.open_card(lead, call)
    if is_approved:
        story.add(*settle.approve(card, [BOB]), after=wait)
        story.use(lead, call, "Refunded.", effect="write")
    else:
        story.add(*settle.refuse(card, "denied", [BOB], ""), after=wait)
    story.finish(lead, "The money is back.")
    return story


async def append(database, thread, *events):
    await Catalog(database).watch(thread)
    await database.call("RPUSH", keys.ThreadKeys.of(thread).log, log.encode(events, "later.1"))


async def test_runs_and_calls_are_filtered_searched_and_ordered(console, redis_url):
    stopped = Story(NEW_YEAR + 2 * DAY)
    stopped.add(e.ReplyEndEvent(reply_id=stopped.ask(BOB, "決済が遅い, CAFÉ"), ending="interrupted"))
    denied = refund(BOB, "Pay it back", NEW_YEAR + DAY, wait=9000, is_approved=False)
    await store_logs(redis_url, {ONE: refund().events, TWO: denied.events, THREE: stopped.events})
    first, second, third = "Refund the doubled charges", "Pay it back", "決済が遅い, CAFÉ"

    expected = {
        "": [third, second, first],
        "?order=time": [second, first, third],
        "?ending=interrupted": [third],
        f"?user={BOB}&until=2026-01-03": [second],
        "?channel=C1&since=2026-01-01": [first],
        "?q=charge+double": [first],
        "?q=a77+money": [second, first],
        "?q=決済+café": [third],
        f"?q=https://acme.slack.com/archives/C2/p{TWO.ts.replace('.', '')}": [second],
        '?q="*)+OR+(': [],
        "?q=!": [],
        "?page=2": [],
        f"audit?user={BOB}&cards=only": ["refund", "refund"],
        "audit?status=denied&tool=refund&channel=C2": ["refund"],
        "audit?tool=ref*": ["refund", "refund"],
        "audit?status=denied&channel=C1": [],
    }
    assert {query: await console.titles(query) for query in expected} == expected
    assert "Denied by Bob" in await console.get("/audit")


async def test_a_bad_address_is_explained_and_another_site_may_only_link_to_a_page(console):
    assert "write 2026-01-31" in await console.get("/charts?since=yesterday", 400)
    assert "give an id" in await console.get("/audit?user=alice", 400)
    assert "choose one of" in await console.get("/?order=id;", 400)
    assert "give a number" in await console.get("/?page=0", 400)
    assert "No such run" in await console.get(f"/runs/{ONE}/r1", 404)
    for period in ("since=0001-01-01", "until=9999-12-31", "until=0001-01-01", "since=9999-01-01", "since=99999w"):
        assert "Nothing in this period" in await console.get(f"/charts?{period}")

    other_site = {"Sec-Fetch-Site": "cross-site"}
    await console.get("/audit", 200, **other_site, **{"Sec-Fetch-Dest": "document"})
    await console.get("/audit", 403, **other_site, **{"Sec-Fetch-Dest": "iframe"})
    await console.get("/audit", 403, Host="example.test")


async def test_a_deleted_message_is_neither_shown_nor_found_and_the_index_holds_no_words(
    console, database, redis_url, tmp_path
):
    story = Story(NEW_YEAR)
    lead = story.ask(ALICE, "My password is swordfish")
    question = story.think(lead, name="ask_user", input={"question": "Which?"})
    story.add(e.RequireExternalExecutionEvent(reply_id=lead, tool_calls=[question]))
    [card] = story.state.cards.open.values()
    story.add(t.MessageUsed(ts="2.0", user=ALICE, call_ids=[question.id]), *settle.answer(card, ALICE, "marlin"))
    story.add(t.AsideAsked(msg=t.SlackMsg(name="Bob", content="halibut", ts="3.0", user=BOB)))
    story.add(t.AsideEnded(ts="3.0", ending="answered", answer="Yes."))
    story.add(t.DataKept(id="data_1", name="a.txt", size=4, digest="", is_text=True, ts="3.0"))
    story.use(lead, story.think(lead, name="read_data", input={"id": "data_1"}), "1: tuna")
    story.finish(lead, "Noted.")
    await store_logs(redis_url, {ONE: story.events})

    async def fish():
        pages = [await console.get(path) for path in ("/", "/audit", f"/runs/{ONE}")]
        return set(re.findall("swordfish|marlin|halibut|tuna", "".join(pages)))

    assert (len(await fish()), len(await console.titles("?q=swordfish"))) == (4, 1)
    assert not any(b"swordfish" in file.read_bytes() for file in (tmp_path / "console").iterdir())
    await append(database, ONE, *(t.MessageDeleted(ts=ts) for ts in (story.events[0].msg.ts, "2.0", "3.0")))
    assert (await fish(), await console.titles("?q=swordfish"), await console.titles()) == (set(), [], [DELETED])


async def test_the_index_reads_only_what_changed_and_drops_what_was_forgotten(database, redis_url, tmp_path):
    threads = await store_history(database, 60)
    async with serving(redis_url, tmp_path) as console:
        assert "60 runs" in await console.get("/")
        assert len(await console.titles("?page=2")) == 10

    await Catalog(database).forget(ThreadStore(database), threads[0], ThreadState())
    await store_logs(redis_url, {ONE: refund().events[:5]})
    async with serving(redis_url, tmp_path) as console:
        await console.indexer.catch_up()
        assert console.indexer.total == 1
        assert await console.titles(f"?q={threads[0]}") == []
        assert len(await console.titles("?ending=waiting")) == 1

        await append(database, ONE, *refund().events[5:])
        await database.call("ZREM", keys.WATCHED, str(ONE))  # as the watchdog does, once it finds a thread parked
        await database.call("ZADD", keys.PARKED, 4e9, str(ONE))
        await Catalog(database).forget(ThreadStore(database), threads[1], ThreadState())
        assert await console.titles("?ending=waiting") == await console.titles(f"?q={threads[1]}") == []


async def test_threads_of_the_released_format_are_shown_beside_those_that_cannot_be_read(console, redis_url, database):
    stored = json.loads((STORED / "format-1.json").read_text())
    [(key, records)] = [(key, kept["value"]) for key, kept in stored["keys"].items() if key.endswith(":log")]
    old = re.search("{(.*)}", key)[1]
    await database.call("RPUSH", key, *records)
    await database.call("ZADD", keys.PARKED, 1, old)
    await store_logs(redis_url, {ONE: b'{"id":"a","format":99,"events":[]}'})
    await store_logs(redis_url, {TWO: refund().events[:3]}, "set_aside")

    assert await console.titles("?ending=waiting") == ["ship api"]
    assert "Approval of deploy" in await console.get(f"/runs/{old}")
    assert await console.titles("?ending=unreadable") == [str(ONE)]
    assert "use a newer release" in await console.get(f"/runs/{ONE}", 422)
    assert len(await console.titles("?ending=set+aside")) == 1


async def test_the_charts_count_by_local_day_and_agree_with_the_ledger(database, redis_url, tmp_path):
    late = NEW_YEAR + 16 * 3600  # the next day in Tokyo
    logs = {ONE: refund(wait=5), TWO: refund(began=late, wait=205), THREE: refund(began=late, is_approved=False)}
    await store_logs(redis_url, {thread: story.events for thread, story in logs.items()})
    await database.call("SADD", keys.USAGE_DAYS, "2026-01-02")
    await database.call("HSET", keys.usage("2026-01-02"), "C1|U1|cost|lead", 1.5, "C2|U1|cost|<b>", 2)

    async with serving(redis_url, tmp_path, ZoneInfo("Asia/Tokyo")) as console:
        page = await console.get("/charts?since=2026-01-01&until=2026-01-08")
        early = await console.get("/charts?since=2026-01-01&until=2026-01-02T00:30")
        assert "2 Jan, lead: $1.50" in early and "2 Jan, completed or passed: 2" in early
        assert "$1.50</dd>" in await console.get("/charts?since=2026-01-01&channel=C1")
    bars = [
        bar for bar in re.findall(r'<title class="label">(.*?)</title>', page) if not re.search(r"\b0$|0\.00$", bar)
    ]
    assert bars == [
        "2 Jan, &lt;b&gt;: $2.00",
        "2 Jan, lead: $1.50",
        "1 Jan, completed or passed: 1",
        "2 Jan, completed or passed: 2",
        "&lt;10s, approvals: 1",
        "1–5m, approvals: 1",
        "refund, approved: 2",
        "refund, denied: 1",
    ]
    assert "1 min 45 s" in page


async def test_the_command_names_a_port_or_a_folder_that_it_cannot_use(console, redis_url, tmp_path):
    env = {"REDIS_URL": redis_url}
    taken = await touchline(tmp_path, "console", "--no-open", "--port", console.port, env=env, code=2)
    assert "choose another --port" in taken.stderr
    [index] = (tmp_path / ".touchline/console").glob("*.sqlite")
    index.write_text("This is no database, whatever its name says.")
    assert "delete that folder" in (await touchline(tmp_path, "console", "--no-open", env=env, code=2)).stderr
