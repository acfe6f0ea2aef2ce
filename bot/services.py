"""What every part of a running server shares."""

import asyncio
import time
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any

from bot import observe
from bot.config.names import people_named
from bot.config.schema import Config, is_group
from bot.context.people import People
from bot.runtime.registry import Registry
from bot.slack.client import Slack
from bot.storage.cache import Cache
from bot.storage.catalog import Catalog
from bot.storage.database import Database
from bot.storage.queue import RunQueue
from bot.storage.quota import Quota
from bot.storage.replicas import Replica
from bot.storage.spend import SpendLedger
from bot.storage.threads import ThreadStore
from bot.thread.rights import Facts


@dataclass
class Services:
    config: Config
    database: Database
    slack: Slack
    registry: Registry = field(init=False)  # set once it is built, since its built-in tools use the rest

    def __post_init__(self) -> None:
        self.store, self.catalog, self.cache = ThreadStore(self.database), Catalog(self.database), Cache()
        self.ledger, self.quota = SpendLedger(self.database, self.config), Quota(self.database)
        self.replica = Replica(self.database)
        self.queue = RunQueue(self.database, self.config.limits.live_runs)
        self.people = People(self.slack)
        self.groups = [name for name in people_named(self.config) if is_group(name)]
        self.background: set[asyncio.Task[Any]] = set()

    def facts(self, channel: str) -> Facts:
        return Facts(self.config, channel, self.people.groups, self.registry.tool, time.time(), self.people.known)

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Run something that nobody waits for."""
        task = asyncio.create_task(work)
        self.background.add(task)
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self.background.discard(task)
        if not task.cancelled() and (error := task.exception()):
            observe.logger.warning("task failed", **observe.fault(error))
