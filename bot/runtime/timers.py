"""Docket's part: the watchdog, cards' timers and retention. Tasks are short, and their names are stored."""

import asyncio
import random
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from docket import Perpetual, Retry, Worker

from bot import observe
from bot.runtime.pool import Workers
from bot.services import Services
from bot.storage.cache import catch_up
from bot.thread.inputs import ThreadId
from pipelines.log import UnknownFormatError

_SECOND = timedelta(seconds=1)


def register(services: Services, workers: Workers) -> None:
    retention = services.config.retention

    async def watchdog(again: Perpetual = Perpetual(every=_SECOND, automatic=True)) -> None:  # noqa: B008
        # In step with Docket's polling, one replica would get every turn, even one that cannot read a thread.
        again.after(random.uniform(0.3, 0.9) * _SECOND)
        async with asyncio.timeout(3):
            await workers.sweep()

    async def wake(thread: str, _: Retry = Retry(attempts=None, delay=_SECOND)) -> None:  # noqa: B008
        await workers.wake(ThreadId.parse(thread))

    async def retire(again: Perpetual = Perpetual(every=60 * _SECOND, automatic=True)) -> None:  # noqa: B008
        if not retention:
            return
        again.after(min(retention / 2, 60) * _SECOND)
        began = time.monotonic()
        for thread in await services.catalog.expired(time.time() - retention):
            if time.monotonic() - began > 1:
                again.after(_SECOND)
                return
            with suppress(UnknownFormatError):
                state = (await catch_up(services.store, thread)).state
                if not state.live or await services.store.is_set_aside(thread):
                    await services.catalog.forget(services.store, thread, state)

    tasks: list[Callable[..., Any]] = [watchdog, wake, retire]
    for task in tasks:
        services.database.docket.register(task)


async def keep_time(services: Services) -> None:
    """Run Docket's worker, and start it again if it ever fails."""
    while True:
        try:
            async with Worker(
                services.database.docket,
                name=services.replica.id,
                redelivery_timeout=3 * _SECOND,
                reconnection_delay=_SECOND,
                minimum_check_interval=_SECOND,
            ) as worker:
                await worker.run_forever()
        except Exception as error:
            observe.logger.warning("timers failed", **observe.fault(error))
        if (task := asyncio.current_task()) and task.cancelling():
            return
        await asyncio.sleep(1)
