import re

import pytest
import pytest_asyncio
from playwright.async_api import expect

from bot.sandbox.workspace import ALICE
from bot.storage.database import connect
from bot.thread.inputs import ThreadId
from tests.bench.history import Story, store_history
from tests.console.serving import serving
from tests.sandbox.conftest import browser, tab  # noqa: F401
from tests.support.commands import store_logs
from tests.support.processes import RedisServer

pytestmark = pytest.mark.asyncio(loop_scope="module")
MARKUP = '</title><img src=x onerror="alert(1)">\u202e' + "w" * 300
ODD = ThreadId("T1", "C1", "4000000000.000001")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def console(tmp_path_factory):
    redis = RedisServer()
    redis.start()
    async with connect(redis.url) as database:
        await store_history(database, 60, days=20)
    story = Story(began=float(ODD.ts))
    lead = story.ask(ALICE, MARKUP)
    story.use(lead, story.think(lead, name=MARKUP, input={MARKUP: MARKUP}), MARKUP)
    story.finish(lead, MARKUP)
    await store_logs(redis.url, {ODD: story.events})
    async with serving(redis.url, tmp_path_factory.mktemp("data")) as console:
        await console.get("/")
        yield console
    redis.close()


async def test_a_run_is_found_opened_and_read_by_keyboard_and_each_step_has_an_address(console, tab):  # noqa: F811
    async def press(key, address):
        await tab.keyboard.press(key)
        await tab.wait_for_url(re.compile(address))

    await tab.goto(console.url)
    await press("n", r"/\?page=2$")
    await tab.keyboard.type("/charged twice")
    await press("Enter", r"/\?q=charged\+twice$")
    await tab.keyboard.press("j")
    await press("Enter", "/runs/")
    await expect(tab.get_by_role("heading", level=2)).to_contain_text("was charged twice")
    await tab.keyboard.type("jjjk")
    await press("Enter", "#step-2$")

    await tab.reload()
    await expect(tab.locator("details[open]")).to_contain_text(["tokens in"])
    await tab.keyboard.press("o")
    await expect(tab.get_by_text("no free connection").first).to_be_visible()
    await press("2", "/audit$")
    await press("3", "/charts$")
    bar = tab.locator(".chart .good rect").first
    await expect(bar).to_have_css("fill", "rgb(35, 145, 107)")
    await tab.emulate_media(color_scheme="dark")
    await expect(bar).to_have_css("fill", "rgb(69, 185, 143)")


async def test_every_view_fits_a_phone_keeps_text_as_text_and_breaks_no_policy(console, tab):  # noqa: F811
    complaints = []
    tab.on("console", lambda message: complaints.append(message.text))
    await tab.set_viewport_size({"width": 380, "height": 800})
    for path in ("/", f"/runs/{ODD}", "/audit", "/charts"):
        await tab.goto(console.url + path)
        await tab.keyboard.press("o")
        assert await tab.locator("main img").count() == 0
        assert await tab.evaluate("document.documentElement.scrollWidth") == 380, path
        if path != "/charts":
            await expect(tab.locator("main")).to_contain_text('onerror="alert(1)">\\u202ewww')
    assert complaints == []
