"""Which writes are running in this process. Other replicas ask before they offer `Run again`."""

from bot.thread.folds.writes import Attempt
from bot.thread.inputs import ThreadId
from pipelines.engine.driver import Driver


class LocalAttempts:
    """Knows each driver until its last tool call has ended, which can be long after its worker has."""

    def __init__(self) -> None:
        self.is_shutting_down = False
        self._threads: dict[Driver, ThreadId] = {}

    def add(self, thread: ThreadId, driver: Driver) -> None:
        self._threads[driver] = thread

    def remove(self, driver: Driver) -> None:
        del self._threads[driver]

    def is_running(self, thread: ThreadId, attempt: Attempt) -> bool:
        if self.is_shutting_down:  # a function that cannot be cancelled goes on until the process exits
            return True
        drivers = (driver for driver, its_thread in self._threads.items() if its_thread == thread)
        return any((attempt.call_id, attempt.number) in driver.attempts for driver in drivers)
