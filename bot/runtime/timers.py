"""Docket's part: the watchdog, cards' timers and retention. Redis holds these tasks by name, so the names stay."""

import asyncio
import random
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from docket import Docket, Perpetual, Retry, Worker

from bot import observe
from bot.runtime.pool import WorkerPool
from bot.storage.cache import fold_log
from bot.storage.catalog import Catalog
from bot.storage.database import OUTAGE
from bot.storage.threads import ThreadStore
from bot.thread.inputs import ThreadId
from pipelines.log import UnknownFormatError

SPARE_SWEEP_EVERY = 5  # seconds
_SECOND = timedelta(seconds=1)


def register(docket: Docket, pool: WorkerPool, store: ThreadStore, catalog: Catalog, retention: float | None) -> None:
    """`retention` is the seconds for which an idle thread is kept, if there is a limit."""

    async def watchdog(again: Perpetual = Perpetual(every=_SECOND, automatic=True)) -> None:  # noqa: B008
        # In step with Docket's polling, one replica would get every turn, even one that cannot read a thread.
        again.after(random.uniform(0.3, 0.9) * _SECOND)
        async with asyncio.timeout(3):
            await pool.sweep()

    async def wake(thread: str, _: Retry = Retry(attempts=None, delay=_SECOND)) -> None:  # noqa: B008
        await pool.wake(ThreadId.parse(thread))

    async def retire(again: Perpetual = Perpetual(every=60 * _SECOND, automatic=True)) -> None:  # noqa: B008
        if not retention:
            return
        again.after(min(retention / 2, 60) * _SECOND)
        began = time.monotonic()
        for thread in await catalog.expired(time.time() - retention):
            if time.monotonic() - began > 1:  # a long task would be taken for lost, and handed to another replica
                again.after(_SECOND)
                return
            with suppress(UnknownFormatError):
                state = (await fold_log(store, thread)).state
                if not state.live or await store.is_set_aside(thread):
                    await catalog.forget(store, thread, state)

    tasks: list[Callable[..., Any]] = [watchdog, wake, retire]
    for task in tasks:
        docket.register(task)


async def keep_running(docket: Docket, replica: str) -> None:
    """Run Docket's worker, and start it again if it ever fails."""
    while True:
        try:
            async with Worker(
                docket,
                name=replica,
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


async def keep_sweeping(pool: WorkerPool) -> None:
    """A failover can lose the watchdog's next turn, and Docket books it anew only after a minute. This bridges that."""
    while True:
        await asyncio.sleep(SPARE_SWEEP_EVERY)
        with suppress(*OUTAGE):
            await pool.sweep()
