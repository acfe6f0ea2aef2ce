"""A bare Bolt app that notes what it hears, for testing the stand-in itself."""

from contextlib import asynccontextmanager

from aiohttp.test_utils import TestServer
from slack_bolt.adapter.socket_mode.aiohttp import AsyncSocketModeHandler
from slack_bolt.async_app import AsyncApp
from slack_bolt.response import BoltResponse

from tests.support.waiting import eventually


class Listener:
    def __init__(self):
        self.heard = []
        self.answer = lambda body: BoltResponse(status=200, body="")

    async def hears(self, kind):
        """Wait for an event or interaction of this type, and return the latest."""
        return await eventually(
            lambda: next((each for each in reversed(self.heard) if each["type"] == kind), None), kind
        )

    async def hear(self, body):
        self.heard.append(body.get("event", body))
        return self.answer(body)


@asynccontextmanager
async def listening(slack, client, socket_mode):
    listener = Listener()
    app = AsyncApp(client=client, signing_secret=slack.dispatcher.signing_secret, ignoring_self_events_enabled=False)
    app.use(listener.hear)
    if socket_mode:
        server = AsyncSocketModeHandler(app, slack.app_token, web_client=client, ping_interval=60)
        await server.connect_async()
        await eventually(lambda: slack.dispatcher.sockets)
        listener.socket = server.client
    else:
        server = TestServer(app.web_app())
        await server.start_server()
        slack.dispatcher.urls.append(str(server.make_url("/slack/events")))
    try:
        yield listener
    finally:
        await (server.close_async() if socket_mode else server.close())
