"""What every part of a running server shares."""

import asyncio
import time
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any

from bot import observe
from bot.config.build import Crew
from bot.config.names import people_named
from bot.config.schema import Config, is_group
from bot.database import Database
from bot.delivery.quota import Quota
from bot.delivery.slack import Slack
from bot.threads.cache import Cache
from bot.threads.catalog import Catalog
from bot.threads.ledger import Ledger
from bot.threads.people import People
from bot.threads.queue import RunQueue
from bot.threads.replicas import Replica
from bot.threads.rights import Facts
from bot.threads.store import Store


@dataclass
class Services:
    config: Config
    database: Database
    slack: Slack
    crew: Crew = field(init=False)  # set once it is built, since its built-in tools use the rest

    def __post_init__(self) -> None:
        self.store, self.catalog, self.cache = Store(self.database), Catalog(self.database), Cache()
        self.ledger, self.quota = Ledger(self.database, self.config), Quota(self.database)
        self.replica = Replica(self.database)
        self.queue = RunQueue(self.database, self.config.limits.live_runs)
        self.people = People(self.slack)
        self.groups = [name for name in people_named(self.config) if is_group(name)]
        self.background: set[asyncio.Task[Any]] = set()

    def facts(self, channel: str) -> Facts:
        return Facts(self.config, channel, self.people.groups, self.crew.tool, time.time(), self.people.known)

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
