"""`touchline serve`: builds every part of the server, starts it, and drains it. Nothing else wires them together."""

import asyncio
import gc
import signal
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import aiohttp
import uvloop

from bot import observe
from bot.config.clouds import cloud_secrets, connect_claude
from bot.config.load import load_config
from bot.config.schema import Config
from bot.config.settings import Settings, load_settings
from bot.context.direct import DirectHistory
from bot.context.people import People
from bot.intake.bolt import bolt_app
from bot.intake.catch_up import CatchUp
from bot.intake.events import EventListener
from bot.intake.home import AppHome
from bot.intake.interactions import InteractionListener
from bot.intake.listener import listening
from bot.intake.main_box import MainBox
from bot.intake.schedules import Scheduler
from bot.intake.sockets import Sockets
from bot.intake.submitter import Submitter
from bot.intake.web import web_app
from bot.runtime import timers
from bot.runtime.attempts import LocalAttempts
from bot.runtime.crashes import CrashGuard
from bot.runtime.factory import WorkerFactory
from bot.runtime.pool import WorkerPool
from bot.runtime.registry import Registry, Wrap
from bot.runtime.supervisor import Supervisor
from bot.runtime.tasks import BackgroundTasks
from bot.slack.client import Slack
from bot.slack.names import resolve_names
from bot.slack.tokens import check_tokens
from bot.storage.cache import StateCache
from bot.storage.caps import CapLedger
from bot.storage.catalog import Catalog
from bot.storage.database import OUTAGE, Database, connect
from bot.storage.embedded import redis_url
from bot.storage.groups import GroupLists
from bot.storage.home import HomeViewers
from bot.storage.items import NoteStore
from bot.storage.queue import RunQueue
from bot.storage.quota import Quota
from bot.storage.replicas import Replica
from bot.storage.requirements import require_features
from bot.storage.routes import Routes
from bot.storage.schedules import ScheduleStore
from bot.storage.sockets import SocketRecords
from bot.storage.spend import SpendLedger
from bot.storage.threads import ThreadStore
from bot.tools.builtins import builtins
from pipelines.models import claude
from pipelines.models.prices import known_price

if TYPE_CHECKING:
    from bot.workspaces.service import Workspaces


def main(config_path: Path | None) -> None:
    config, folder = load_config(config_path)
    settings = load_settings(folder)
    settings.require_serving(config.claude.provider)
    if any(server.auth for server in config.mcp.values()):
        settings.require_secret_key()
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
) -> AsyncIterator[None]:
    """The server runs while this is entered. Leaving drains it. `wrap` may replace any of the config's tools."""
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        workspaces = None
        if config.workspaces:
            from bot.workspaces.service import Workspaces

            workspaces = await enter(Workspaces(config, folder, settings.data_dir).running())
        # This loads the price list before anyone waits for it, and the SDK then reuses the memory that it frees.
        known_price(claude.DEFAULT_MODEL)
        client = await connect_claude(config.claude.provider, settings)
        stack.push_async_callback(client.close)
        connector = aiohttp.TCPConnector(limit=0)
        session = await enter(aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar()))
        slack = Slack(session, settings.slack_bot_token, settings.slack_api_url)
        await check_tokens(slack, settings.slack_app_token)
        config = await resolve_names(config, slack)
        database = await enter(connect(await enter(redis_url(settings, create=True))))
        await database.require_durability(allow_volatile=settings.allow_volatile_redis)
        await require_features(database)

        people = People(slack, Quota(database), GroupLists(database))
        registry = Registry(
            config,
            folder,
            model=lambda agent: claude.Claude(agent.model, agent.effort, agent.price, client),
            builtins=builtins(config.timezone, slack, people, database),
            credentials=[*settings.credentials(), *cloud_secrets(config.claude.provider)],
            wrap=wrap,
        )
        if settings.secret_key:  # the sandbox has none
            for sign_in in registry.sign_ins.values():
                sign_in.attach(database, settings.secret_key)
        await enter(registry)

        await enter(_running(config, settings, slack, people, database, registry, workspaces))
        gc.freeze()  # what start-up made lives for good, and need not be scanned again
        gc.set_threshold(10_000, 2, 2)  # fewer young collections, and full ones as often, since states hold cycles
        yield


@asynccontextmanager
async def _running(
    config: Config,
    settings: Settings,
    slack: Slack,
    people: People,
    database: Database,
    registry: Registry,
    workspaces: "Workspaces | None",
) -> AsyncIterator[None]:
    tasks = BackgroundTasks()

    # Storage
    store = ThreadStore(database)
    catalog = Catalog(database)
    routes = Routes(database)
    cache = StateCache()
    notes = NoteStore(database)
    schedules = ScheduleStore(database)
    quota = Quota(database)
    ledger = SpendLedger(database, config)
    queue = RunQueue(database, config.limits.live_runs)
    attempts = LocalAttempts()
    replica = Replica(database, attempts.is_running)

    # Runtime
    factory = WorkerFactory(
        config=config,
        registry=registry,
        slack=slack,
        people=people,
        direct_history=DirectHistory(catalog=catalog, store=store, cache=cache, timezone=config.timezone),
        database=database,
        workspaces=workspaces,
        catalog=catalog,
        notes=notes,
        quota=quota,
        ledger=ledger,
        cap_ledger=CapLedger(database),
        queue=queue,
        replica=replica,
        tasks=tasks,
    )
    traces = None
    if settings.exports_traces:
        from bot.traces import start_exporter

        traces = start_exporter(settings, store, config.claude.provider)
    crash_guard = CrashGuard(slack, catalog, tasks)
    supervisor = Supervisor(
        store=store,
        cache=cache,
        slack=slack,
        crash_guard=crash_guard,
        factory=factory,
        attempts=attempts,
        on_lease_left=traces.on_lease_left if traces else None,
    )
    pool = WorkerPool(store, catalog, queue, replica, supervisor)

    # Intake
    submitter = Submitter(pool, store, slack, tasks, config.limits.asks_per_minute)
    home = AppHome(
        config=config,
        slack=slack,
        people=people,
        catalog=catalog,
        notes=notes,
        schedules=schedules,
        viewers=HomeViewers(database, replica.id),
        quota=quota,
    )
    events = EventListener(
        config=config,
        slack=slack,
        database=database,
        store=store,
        catalog=catalog,
        routes=routes,
        replica=replica,
        main_box=MainBox(catalog=catalog, routes=routes, submitter=submitter),
        submitter=submitter,
        home=home,
        tasks=tasks,
    )
    interactions = InteractionListener(
        slack=slack, store=store, cache=cache, tool=registry.tool, submitter=submitter, home=home, tasks=tasks
    )
    bolt = bolt_app(slack, settings.slack_signing_secret, events, interactions)
    sockets = Sockets(bolt, settings.slack_app_token) if settings.slack_app_token else None
    scheduler = Scheduler(config=config, slack=slack, schedules=schedules, pool=pool, tasks=tasks)

    # Start
    await ledger.flush()  # this reads what has been spent today
    timers.register(database.docket, pool, store, catalog, config.retention)
    await scheduler.start(database.docket)
    await replica.beat()
    async with listening(web_app(database, pool, bolt, sockets), settings):
        tasks.spawn(replica.keep_listening(pool.fetch_inputs))
        tasks.spawn(replica.keep_beating(sockets.may_have_missed if sockets else lambda: False))
        tasks.spawn(replica.keep_marking())
        tasks.spawn(ledger.keep_storing())
        tasks.spawn(database.follow())
        for name, sign_in in registry.sign_ins.items():
            tasks.spawn(sign_in.watch_for_login(registry.servers[name].try_now))
        sources_of_work = BackgroundTasks()
        sources_of_work.spawn(timers.keep_running(database.docket, replica.id))
        sources_of_work.spawn(timers.keep_sweeping(pool))
        sources_of_work.spawn(queue.dispatch(pool.start_queued))
        sources_of_work.spawn(home.keep_updating())
        if sockets:
            catch_up = CatchUp(
                config=config,
                slack=slack,
                quota=quota,
                catalog=catalog,
                records=SocketRecords(database, replica.id),
                sockets=sockets,
                tasks=tasks,
                on_event=events.on_event,
            )
            sources_of_work.spawn(sockets.keep_open())
            sources_of_work.spawn(catch_up.keep_running())
        observe.logger.info("ready", mode="socket" if sockets else "http", port=settings.port, replica=replica.id)
        try:
            yield
        finally:
            observe.logger.info("draining")
            attempts.is_shutting_down = True
            await asyncio.gather(pool.drain(), sources_of_work.cancel())
            with suppress(*OUTAGE):
                await ledger.flush()
            await asyncio.gather(tasks.cancel(), pool.tasks.cancel())
            await replica.leave()
            if traces:
                await traces.close()
