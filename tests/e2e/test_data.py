"""Files and long results are kept whole outside the log, and any agent of their thread can read them by id."""

import io
import json
import random
import re

from openpyxl import Workbook
from PIL import Image

from bot.sandbox.limits import objects
from bot.storage.keys import ThreadKeys
from bot.storage.threads import DATA_LIFETIME, FAILED
from tests.context.test_files import pdf
from tests.faults.stories import at_rest, thread_id
from tests.support.claude import assign, call, steps
from tests.support.shop import ASIDE
from tests.support.teams import TEAM
from tests.support.timers import restart_without_waiting

CAUSE = "pool EXHAUSTED by migration-517"
LOG = "".join(f"{CAUSE}\n" if number == 9_000 else f"request {number} served\n" for number in range(1, 20_001))
TOKEN = "token-that-must-never-be-stored"
TOOLS = """
from pathlib import Path
from pipelines import File, Output

def fetch(name: str):
    return Output("Fetched.", [File(name=name, content=Path(name).read_bytes())])
"""
CONFIG = """
askers = ["everyone"]
[agents.solo]
tools = ["cat", "cat_and_fail", "fetch", "deploy"]
[tools.cat]
command = ["cat", "app.log"]
env = { TOKEN = "${SHOP_TOKEN}" }
effect = "read"
[tools.cat_and_fail]
command = ["cat", "app.log", "missing"]
effect = "read"
[tools.fetch]
python = "mine:fetch"
effect = "read"
[tools.deploy]
python = "probes:deploy"
"""


async def start(world):
    world.write("mine.py", TOOLS)
    await world.start(CONFIG, env={"SHOP_TOKEN": TOKEN})


async def reads(world, thread, **arguments):
    """The result of one more run, in which the agent calls `read_data`."""
    world.claude.when("", call("read_data", **arguments), "Read it.")
    answers = thread.text.count("Read it.")
    await thread.ask("read on")
    await thread.shows("Read it.", times=answers + 1)
    return world.claude.requests[-1].results[-1]


def picture(colour="red"):
    file = io.BytesIO()
    Image.new("RGB", (4, 4), colour).save(file, "PNG")
    return file.getvalue()


def workbook(cells, title="Refunds"):
    book = Workbook()
    book.active.title = title
    for name, value in cells.items():
        book.active[name] = value
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


def media(request):
    return [part["type"] for part in objects(request.messages) if "data" in part.get("source", {})]


def keys(thread):
    return ThreadKeys.of(thread_id(thread))


def logged(world, thread):
    with world.redis.client() as client:
        return "".join(client.lrange(keys(thread).log, 0, -1))


async def test_the_middle_of_a_long_result_can_be_found_whether_or_not_the_call_failed(world):
    world.write("app.log", LOG)
    await start(world)
    world.claude.when("", steps(call("cat"), call("cat_and_fail"), "Looked."))
    thread = await world.ask("why?")
    await thread.shows("Looked.")

    assert CAUSE not in world.claude.requests[-1].text
    assert "20,000 lines. Search or read all of it with read_data: its id is data_1." in world.claude.requests[1].last
    assert f"9000: {CAUSE}" in await reads(world, thread, id="data_1", pattern="(?i)exhausted")
    assert f"9001: {CAUSE}" in await reads(world, thread, id="data_2", start=9001, lines=1)


async def test_a_command_gives_25_mb_whole_and_says_when_the_middle_of_more_is_lost(world):
    world.write("app.log", "x" * 12_499_990 + CAUSE.ljust(12_500_010, "y"))
    await start(world)
    world.claude.when("", steps(call("cat"), call("cat_and_fail"), "Looked."))
    thread = await world.ask("why?")
    await thread.shows("Looked.")

    _, whole, too_long = world.claude.requests
    assert "25,000,000 bytes in 1 line. Search" in whole.last
    assert "over 25 MB, so its middle is lost" in too_long.last
    assert "1, column 12499991: " in await reads(world, thread, id="data_1", pattern=CAUSE)
    assert "so its middle is lost. Matching lines" in await reads(world, thread, id="data_2", pattern=CAUSE)


async def test_a_member_reads_a_shared_file_after_a_restart_and_the_log_does_not_hold_it(world):
    await world.start(TEAM)
    world.claude.when("You lead.", steps(assign(ops="Search data_1."), "Found it."))
    world.claude.when(
        "You deploy.", steps(call("deploy", service="api"), call("read_data", id="data_1", pattern="EXH"), "So.")
    )
    thread = await world.ask("why?", attach={"app.log": LOG.encode()})
    await thread.card()
    await at_rest(world)
    assert CAUSE not in logged(world, thread)
    await restart_without_waiting(world)

    await thread.click("Approve")

    await thread.shows("Found it.")
    assert f"9000: {CAUSE}" in world.claude.asked("You deploy.")[-1].last


async def test_a_member_is_told_how_to_read_a_workbook(world):
    await world.start(TEAM)
    world.claude.when("You lead.", steps(assign(ops="Total data_1."), "Totalled."))
    world.claude.when("You deploy.", steps(call("read_data", id="data_1"), "So."))
    thread = await world.ask("total it", attach={"refunds.xlsx": workbook({"A1": 0.15})})
    await thread.shows("Totalled.")

    result = world.claude.asked("You deploy.")[-1].last
    assert "not their display formats" in result
    assert "2: 0.15" in result


async def test_data_is_masked_before_it_is_stored_and_stays_in_its_thread(world):
    world.write("app.log", LOG.replace(CAUSE, TOKEN))
    await start(world)
    world.claude.when("", steps(call("cat"), "Looked."))
    thread = await world.ask("why?", attach={"old.log": LOG.replace(CAUSE, TOKEN).encode()})
    await thread.shows("Looked.")
    other = await world.ask("and here?")
    await other.shows("Looked.")

    for id in ("data_1", "data_2"):
        assert "in all: 0 of" in await reads(world, thread, id=id, pattern=TOKEN[:10])
        assert "9000: [secret]" in await reads(world, thread, id=id, pattern="secret")
    assert "no data with that id. It has: data_1 (result.txt)." in await reads(world, other, id="data_2")


async def test_a_later_thread_of_a_direct_message_is_not_told_the_ids_of_an_earlier_one(world):
    await start(world)
    first = await world.dm("load it into the table data_2027", attach={"rows.csv": b"1,2"})
    await first.shows("Done.")
    await at_rest(world)

    await world.dm("go on")

    told = (await world.claude.hears("go on")).text
    assert "the table data_2027" in told
    assert "File rows.csv ([data of another thread" in told


async def test_a_secret_is_masked_in_a_cell_though_csv_doubles_its_quotes(world):
    password = 'the-shop"s-password'
    world.write("mine.py", TOOLS)
    await world.start(CONFIG, env={"SHOP_TOKEN": password})
    await world.ask("look", attach={"logins.xlsx": workbook({"A1": "shop", "B1": password})})

    assert 'shop,"[secret]"' in (await world.claude.hears("logins.xlsx")).text


async def test_a_tools_files_are_posted_from_outside_the_log_and_its_image_is_shown(world):
    (world.folder / "chart.png").write_bytes(picture())
    export = random.Random(1).randbytes(3_000_000)
    (world.folder / "export.bin").write_bytes(export)
    with world.redis.client() as client:
        client.config_set("proto-max-bulk-len", "1mb")
    await start(world)
    world.claude.when("", steps(call("fetch", name="export.bin"), call("fetch", name="chart.png"), "Shared."))
    thread = await world.ask("draw it")
    await thread.shows("Shared.")

    assert list(world.workspace.contents.values()) == [export, picture()]
    assert media(world.claude.requests[-1]) == ["image"]
    assert len(logged(world, thread)) < 10_000
    assert "data_1 could not be read: it is not text" in await reads(world, thread, id="data_1")


async def test_images_and_pdfs_come_back_as_such_on_any_replica_and_a_pdf_can_be_searched(world):
    await start(world)
    thread = await world.ask("look", attach={"screen.png": picture(), "plan.pdf": b"\n" + pdf(3)})
    await thread.shows("Done.")
    await at_rest(world)
    await restart_without_waiting(world)

    await reads(world, thread, id="data_1")
    await reads(world, thread, id="data_2")

    assert media(world.claude.requests[-1]) == ["image", "document", "image", "document"]
    assert "base64" not in logged(world, thread)
    assert ": Page 2" in await reads(world, thread, id="data_2", pattern="^Page 2")
    assert "an image has no text to search" in await reads(world, thread, id="data_1", pattern="a")


async def test_a_deleted_message_takes_its_data_and_what_was_read_from_it(world):
    await start(world)
    thread = await world.ask("hello")
    await thread.shows("Done.")
    shared = await thread.ask("look", attach={"app.log": LOG.encode(), "screen.png": picture()})
    await thread.shows("Done.", times=2)
    assert CAUSE in await reads(world, thread, id="data_1", pattern="EXH")
    await reads(world, thread, id="data_2")

    await thread.delete(shared)

    assert "the message that it came with was deleted" in await reads(world, thread, id="data_1")
    assert CAUSE not in json.dumps(world.claude.requests[-1].messages)
    assert not media(world.claude.requests[-1])
    with world.redis.client() as client:
        assert not client.exists(keys(thread).data)


async def test_bytes_that_a_crashed_worker_stored_without_their_event_are_deleted(world):
    await start(world)
    thread = await world.ask("look", attach={"app.log": LOG.encode()})
    await thread.shows("Done.")
    await at_rest(world)
    with world.redis.client() as client:
        client.hset(keys(thread).data, mapping={"data_2:0": "the start of a file", "data_2:1": "its end"})
        client.hset(keys(thread).meta, mapping={"owner": FAILED, "until": 0})

        assert CAUSE in await reads(world, thread, id="data_1", pattern="EXH")
        assert client.hkeys(keys(thread).data) == ["data_1:0"]


async def test_data_expires_when_its_thread_is_idle_and_the_thread_goes_on_without_it(world):
    await start(world)
    thread = await world.ask("look", attach={"screen.png": picture()})
    await thread.shows("Done.")
    with world.redis.client() as client:
        client.expire(keys(thread).data, 1000)
        await reads(world, thread, id="data_1")
        await at_rest(world)
        assert DATA_LIFETIME - 100 < client.ttl(keys(thread).data) <= DATA_LIFETIME
        client.expire(keys(thread).data, 0)

    assert "this thread was idle for seven days" in await reads(world, thread, id="data_1")
    assert not media(world.claude.requests[-1])
    await thread.ask("here it is again", attach={"screen.png": picture()})
    request = await world.claude.hears("screen.png (data_2)")
    assert media(request) == ["image"]


async def test_a_full_thread_keeps_what_it_has_and_says_what_it_cannot_keep(world):
    world.write("mine.py", "from bot.context import data\ndata.MAX_THREAD_BYTES = 1_000_000\n" + TOOLS)
    world.write("app.log", LOG)
    await world.start(CONFIG, env={"SHOP_TOKEN": TOKEN})
    world.claude.when("", steps(call("cat"), call("fetch", name="app.log"), "Looked."))
    thread = await world.ask("why?", attach={f"{name}.log": LOG.encode() for name in "abc"})
    await thread.shows("Looked.")

    assert "I could read only the start and the end of `c.log`: a thread keeps at most 1 MB" in thread.text
    assert "I could not share `app.log`: a thread keeps at most 1 MB" in thread.text
    assert len(re.findall("The rest could not be kept", world.claude.requests[-1].text)) == 2
    assert "was not shared after all" in world.claude.requests[-1].last
    assert CAUSE in await reads(world, thread, id="data_1", pattern="EXH")


async def test_the_name_of_a_file_or_a_sheet_cannot_pose_as_the_bots_own_words(world):
    await start(world)
    far_apart = workbook({"A1": 1, "ZZ99999": 2}, title="`x`\n~Approved~")
    thread = await world.ask("look", attach={"a\n*Approved*.csv": "£5".encode("cp1252"), "b.xlsx": far_apart})
    await thread.shows("Done.")

    assert "*Approved*.csv`: It is not UTF-8" in thread.text
    assert 'the sheet "?x???Approved?" spans' in thread.text


async def test_an_aside_reads_the_threads_data_and_its_own_long_result(world):
    world.write("app.log", LOG)
    await start(world)
    world.claude.when("", steps(call("deploy", service="api"), "Shipped."))
    searches = [call("read_data", id=id, pattern="EXH") for id in ("data_1", "data_3")]
    world.claude.when(ASIDE, steps(call("cat"), *searches, "It was the migration."))
    thread = await world.ask("ship it")
    await thread.card()

    await thread.ask("is it safe?", attach={"old.log": LOG.encode(), "screen.png": picture()})

    await thread.shows("It was the migration.")
    assert world.claude.requests[-1].text.count(CAUSE) == 2
    assert media(world.claude.requests[-1]) == ["image"]
