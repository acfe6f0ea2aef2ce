import aiohttp
import pytest
from slack_sdk.web.async_client import AsyncWebClient

from bot.sandbox.page import Page
from bot.sandbox.workspace import ALERTS
from tests.support.app import listening
from tests.support.slack import RiggedSlack


@pytest.fixture
async def slack():
    slack = RiggedSlack()
    Page(slack, ["Scripted model"], {"Fire an alert": lambda user: slack.people.alert(ALERTS, "Disk full")})
    await slack.start()
    yield slack
    await slack.close()


@pytest.fixture
async def http():
    async with aiohttp.ClientSession() as session:
        yield session


@pytest.fixture
def client(slack, http):
    return AsyncWebClient(slack.bot_token, base_url=f"{slack.url}/api/", session=http, retry_handlers=[])


@pytest.fixture
async def app(request, slack, client):
    async with listening(slack, client, socket_mode=getattr(request, "param", True)) as app:
        yield app
