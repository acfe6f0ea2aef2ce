"""The HTTP server: Slack's requests, health checks and metrics."""

import prometheus_client
from aiohttp import web
from slack_bolt.adapter.aiohttp import to_aiohttp_response, to_bolt_request
from slack_bolt.async_app import AsyncApp

from bot.intake.sockets import Sockets
from bot.runtime.pool import WorkerPool
from bot.storage import keys
from bot.storage.database import OUTAGE, Database


def web_app(database: Database, pool: WorkerPool, bolt: AsyncApp, sockets: Sockets | None) -> web.Application:
    """With `sockets`, Slack's requests are not served."""

    async def events(request: web.Request) -> web.Response:
        try:
            asked = await to_bolt_request(request)
        except (ValueError, AttributeError, TypeError):  # Bolt parses a body before it checks the signature
            return web.Response(status=400)
        return await to_aiohttp_response(await bolt.async_dispatch(asked))

    async def healthy(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def ready(_: web.Request) -> web.Response:
        fault = await _why_not_ready(database, pool, sockets)
        return web.Response(text=fault or "ok", status=503 if fault else 200)

    async def metrics(_: web.Request) -> web.Response:
        headers = {"Content-Type": prometheus_client.CONTENT_TYPE_LATEST}
        return web.Response(body=prometheus_client.generate_latest(), headers=headers)

    app = web.Application(client_max_size=4 << 20)
    app.add_routes([web.get("/healthz", healthy), web.get("/readyz", ready), web.get("/metrics", metrics)])
    if not sockets:
        app.router.add_post("/slack/events", events)
    return app


async def _why_not_ready(database: Database, pool: WorkerPool, sockets: Sockets | None) -> str:
    try:
        # This is a write, because a server that is full or has become a replica still answers PING.
        await database.call("SET", keys.READY, 1, "PX", 100, timeout=1)
    except OUTAGE:
        return "Redis does not take writes"
    if pool.is_draining:
        return "draining"
    return "no socket is live" if sockets and not sockets.live else ""
