"""`touchline console`: serves the pages until it is interrupted."""

import asyncio
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from zoneinfo import ZoneInfo

import uvloop

from bot.config.load import load_config
from bot.config.settings import load_settings
from bot.console.indexer import indexing
from bot.console.pages import Console
from bot.console.site import Site
from bot.storage.database import OUTAGE, connect
from bot.storage.embedded import redis_url
from bot.web.local import LocalServer, cancel_on_signals, listen, open_in_browser


def main(config_path: Path | None, port: int, open_browser: bool) -> None:
    config, folder = load_config(config_path)
    settings = load_settings(folder)
    zone = ZoneInfo(config.timezone)

    async def run() -> None:
        cancel_on_signals()
        async with AsyncExitStack() as stack:
            url = await stack.enter_async_context(redis_url(settings, create=False))
            database = await stack.enter_async_context(connect(url))
            indexer = await stack.enter_async_context(indexing(database, url, settings.data_dir, zone))
            server = LocalServer()
            server.serve_pages()
            Console(database, indexer, Site(zone)).add_to(server)
            await listen(server, port, stack)
            print(f"The console is at {server.url} (Ctrl-C ends it).", flush=True)
            if open_browser:
                open_in_browser(server.url)
            with suppress(*OUTAGE):  # Each page tries again, and says what is wrong.
                await indexer.catch_up()
            await asyncio.Event().wait()

    with suppress(asyncio.CancelledError, KeyboardInterrupt):
        uvloop.run(run())
