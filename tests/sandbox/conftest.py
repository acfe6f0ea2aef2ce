import shutil
from pathlib import Path

import aiohttp
import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect
from slack_sdk.web.async_client import AsyncWebClient

from bot.sandbox.page import Page
from bot.sandbox.workspace import ALERTS, ALICE, OPS
from tests.support.app import listening
from tests.support.slack import RiggedSlack

# Without these, Chromium calls home at every start.
QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]


def pytest_collection_modifyitems(items):
    """A module's tests share one Chromium, which is slow to start, and so they and their fixtures share one loop."""
    for item in filter(pytest_asyncio.is_async_test, items):
        if item.path.parent == Path(__file__).parent and {"slack", "tab", "sandbox"} & set(item.fixturenames):
            item.add_marker(pytest.mark.asyncio(loop_scope="module"), append=False)


@pytest_asyncio.fixture(loop_scope="module")
async def slack():
    slack = RiggedSlack()
    Page(slack, ["Scripted model"], {"Fire an alert": lambda user: slack.people.alert(ALERTS, "Disk full")})
    await slack.start()
    yield slack
    await slack.close()


@pytest_asyncio.fixture(loop_scope="module")
async def http():
    async with aiohttp.ClientSession() as session:
        yield session


@pytest.fixture
def client(slack, http):
    return AsyncWebClient(slack.bot_token, base_url=f"{slack.url}/api/", session=http, retry_handlers=[])


@pytest_asyncio.fixture(loop_scope="module")
async def app(request, slack, client):
    async with listening(slack, client, socket_mode=getattr(request, "param", True)) as app:
        yield app


@pytest_asyncio.fixture(loop_scope="module")
async def post(slack, client, tab):
    """Posts as the bot, in a thread that the tab has open."""
    root = slack.people.say(ALICE, OPS, "hello")["ts"]
    await tab.goto((await client.chat_getPermalink(channel=OPS, message_ts=root))["permalink"])

    async def post(*blocks, **fields):
        await client.chat_postMessage(channel=OPS, thread_ts=root, text="fallback", blocks=blocks, **fields)

    post.root = root
    return post


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    names = "chromium", "chromium-browser", "google-chrome", "/Applications/Chromium.app/Contents/MacOS/Chromium"
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("Needs Chromium: `sudo apt install chromium`, or `brew install --cask chromium`")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=path, args=QUIET)
        yield browser
        await browser.close()


@pytest_asyncio.fixture(loop_scope="module")
async def tab(browser):
    """A browser tab. An error in its script, or in that of a tab beside it, fails the test."""
    expect.set_options(timeout=20_000)
    context = await browser.new_context(viewport={"width": 1360, "height": 860})
    page = await context.new_page()
    errors = []
    context.on("weberror", lambda event: errors.append(event.error))
    yield page
    await context.close()
    assert errors == []
