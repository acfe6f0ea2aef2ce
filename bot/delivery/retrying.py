"""The base of the delivery jobs whose calls do no harm if they are made twice."""

import time
from abc import ABC, abstractmethod

from bot.delivery.context import DeliveryContext
from bot.slack.errors import SlackError, ThrottledError

RETRY_AFTER = 2  # seconds


class RetryingJob(ABC):
    """After a failure, it sets `_not_before`. A subclass's `due` must respect that."""

    def __init__(self, context: DeliveryContext) -> None:
        self._context = context
        self._not_before = 0.0

    async def run(self) -> None:
        try:
            await self._attempt()
        except SlackError as error:
            self._not_before = time.time() + (error.wait if isinstance(error, ThrottledError) else RETRY_AFTER)

    @abstractmethod
    async def _attempt(self) -> None: ...
