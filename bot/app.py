"""`touchline serve`: start, answer health checks, and drain."""

import asyncio
import gc
import signal
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import aiohttp
import prometheus_client
import uvloop
from aiohttp import web
from slack_bolt.adapter.aiohttp import to_aiohttp_response, to_bolt_request
from slack_bolt.async_app import AsyncApp

from bot import observe
from bot.config.load import load_config
from bot.config.names import resolve_names
from bot.config.schema import Config
from bot.config.settings import Settings, load_settings
from bot.errors import SetupError
from bot.intake import schedules
from bot.intake.catch_up import Missed
from bot.intake.listeners import Intake
from bot.intake.sockets import Sockets
from bot.runtime import timers
from bot.runtime.pool import Workers
from bot.runtime.registry import Registry, Wrap
from bot.services import Services
from bot.slack.client import Slack
from bot.slack.tokens import check_tokens
from bot.storage import database
from bot.storage.embedded import redis_url
from bot.tools.builtins import builtins
from pipelines.models import claude
from pipelines.models.prices import known_price


def main(config_path: Path | None) -> None:
    config, folder = load_config(config_path)
    settings = load_settings(folder)
    settings.require_serving()
    observe.configure()

    async def serve() -> None:
        async with serving(config, folder, settings):
            await stop_signal()

    with suppress(KeyboardInterrupt):  # during start-up, when there is nothing to drain
        uvloop.run(serve())


async def stop_signal() -> None:
    stop = asyncio.Event()
    numbers = [signal.SIGTERM, signal.SIGINT]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # `nohup` has asked for it to be ignored
        numbers.append(signal.SIGHUP)
    for number in numbers:
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await stop.wait()


@asynccontextmanager
async def serving(
    config: Config, folder: Path, settings: Settings, wrap: Wrap = lambda tool: tool
) -> AsyncIterator[Services]:
    """The server runs while this is entered. Leaving drains it."""
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        session = await enter(
            aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar())
        )
        slack = Slack(session, settings.slack_bot_token, settings.slack_api_url)
        await check_tokens(slack, settings.slack_app_token)
        config = await resolve_names(config, slack)
        client = await enter(claude.connect(settings.anthropic_api_key, settings.anthropic_base_url or None))
        redis = await enter(database.connect(await enter(redis_url(settings, create=True))))
        await redis.require_durability(allow_volatile=settings.allow_volatile_redis)

        services = Services(config, redis, slack)
        services.registry = await enter(
            Registry(
                config,
                folder,
                model=lambda agent: claude.Claude(agent.model, agent.effort, agent.price, client),
                builtins=builtins(services),
                credentials=settings.credentials(),
                wrap=wrap,
            )
        )
        for agent in config.agents.values():
            known_price(agent.model)  # loads the price list now, and not during someone's first question
        await services.ledger.flush()
        workers = Workers(services)
        timers.register(services, workers)
        await schedules.start(services, workers)
        intake = Intake(services, workers)
        bolt = intake.bolt(settings.slack_signing_secret)
        sockets = Sockets(bolt, settings.slack_app_token) if settings.slack_app_token else None
        if sockets:
            services.replica.misses_events = sockets.may_have_missed
        await services.replica.beat()
        await enter(_listening(_web_app(services, workers, bolt, sockets), settings))

        services.spawn(services.replica.keep_listening())
        services.spawn(services.replica.keep_beating())
        services.spawn(services.ledger.keep())
        services.spawn(redis.follow())
        sources = [
            services.spawn(timers.keep_time(services)),
            services.spawn(services.queue.dispatch(workers.start_queued)),
        ]
        if sockets:
            sources += map(services.spawn, (sockets.keep(), Missed(services, sockets, intake.on_event).keep()))
        gc.freeze()  # what start-up made lives for good, and need not be scanned again
        gc.set_threshold(10_000, 2, 2)  # fewer young collections, and full ones as often, since states hold cycles
        observe.logger.info(
            "ready", mode="socket" if sockets else "http", port=settings.port, replica=services.replica.id
        )
        try:
            yield services
        finally:
            await _drain(services, workers, sources)


async def _drain(services: Services, workers: Workers, sources: list[asyncio.Task[None]]) -> None:
    observe.logger.info("draining")
    for task in sources:
        task.cancel()
    await workers.drain()
    with suppress(*database.OUTAGE):
        await services.ledger.flush()
    for task in services.background:
        task.cancel()
    if services.background:
        await asyncio.wait(services.background, timeout=2)
    await services.replica.leave()


def _web_app(services: Services, workers: Workers, bolt: AsyncApp, sockets: Sockets | None) -> web.Application:
    async def events(request: web.Request) -> web.Response:
        try:
            asked = await to_bolt_request(request)
        except (ValueError, AttributeError, TypeError):  # Bolt parses a body before it checks the signature
            return web.Response(status=400)
        return await to_aiohttp_response(await bolt.async_dispatch(asked))

    async def healthy(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def ready(_: web.Request) -> web.Response:
        fault = "draining" if workers.draining else "no socket is live" if sockets and not sockets.live else ""
        try:
            # A write, because a server that is full or has become a replica still answers PING.
            await services.database.call("SET", f"{database.SHARED}:ready", 1, "PX", 100, patience=1)
        except database.OUTAGE:
            fault = "Redis does not take writes"
        return web.Response(text=fault or "ok", status=503 if fault else 200)

    async def metrics(_: web.Request) -> web.Response:
        headers = {"Content-Type": prometheus_client.CONTENT_TYPE_LATEST}
        return web.Response(body=prometheus_client.generate_latest(), headers=headers)

    app = web.Application(client_max_size=4 << 20)
    app.add_routes([web.get("/healthz", healthy), web.get("/readyz", ready), web.get("/metrics", metrics)])
    if not sockets:
        app.router.add_post("/slack/events", events)
    return app


@asynccontextmanager
async def _listening(app: web.Application, settings: Settings) -> AsyncIterator[None]:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, settings.host, settings.port, backlog=1024).start()
        except OSError as error:
            place = f"{settings.host}:{settings.port}"
            raise SetupError(
                f"Cannot listen on {place} ({error.strerror}): set TOUCHLINE_PORT or TOUCHLINE_HOST."
            ) from None
        yield
    finally:
        await runner.cleanup()
