"""A console on a test's own Redis, in the test's process."""

import html
import re
from contextlib import asynccontextmanager
from zoneinfo import ZoneInfo

import aiohttp

from bot.console.indexer import indexing
from bot.console.pages import Console
from bot.console.site import Site
from bot.storage.database import connect
from bot.web.local import LocalServer
from tests.support.waiting import eventually

UTC = ZoneInfo("UTC")


class Served(LocalServer):
    async def get(self, path, status=200, **headers):
        """The page, once the index has caught up."""

        async def whole_page():
            async with aiohttp.request("GET", self.url + path, headers=headers) as response:
                text = await response.text()
                assert response.status == status, text
                return 'id="indexing"' not in text and text

        return await eventually(whole_page, "the index")

    async def titles(self, query=""):
        """Of the rows of a list."""
        return [html.unescape(title) for title in re.findall(r"<a data-row.*?>(.*?)</a>", await self.get(f"/{query}"))]


@asynccontextmanager
async def serving(redis_url, folder, zone=UTC):
    async with connect(redis_url) as database, indexing(database, redis_url, folder, zone) as indexer:
        server = Served()
        server.serve_pages()
        server.indexer = indexer
        Console(database, indexer, Site(zone)).add_to(server)
        await server.start()
        try:
            yield server
        finally:
            await server.close()
