"""The rules for trying a model call again."""

import random
import time

from pipelines.backoff import backoff
from pipelines.models.protocol import ModelError

MAX_ATTEMPTS = 5
BRIEF_OVERLOADS = 2  # so many are common, and not worth telling anyone about
OUTAGE_TIMEOUT = 600  # seconds to wait for a model that cannot be reached at all
_LONGEST_WAIT = 15  # seconds
_FINAL_FAULTS = ("fatal", "declined", "unreachable")


class Retries:
    """Counts the failures of one step. An outage is waited out, and uses up none of the attempts."""

    def __init__(self) -> None:
        self.is_outage = False  # whether the latest failure is an outage that is still worth waiting for
        self._failed_attempts = 0
        self._outage_failures = 0
        self._overloads = 0
        self._outage_began: float | None = None

    def count(self, error: ModelError) -> None:
        now = time.monotonic()
        if error.fault == "overloaded":
            self._overloads += 1
        is_down = error.fault == "unreachable" or (error.fault == "overloaded" and self._overloads > BRIEF_OVERLOADS)
        if is_down and self._outage_began is None:
            self._outage_began = now
        outage_seconds = 0 if self._outage_began is None else now - self._outage_began
        self.is_outage = is_down and outage_seconds < OUTAGE_TIMEOUT
        if self.is_outage:
            self._outage_failures += 1
        else:
            self._failed_attempts += 1

    @property
    def is_known_outage(self) -> bool:
        """Whether the latest failure belongs to an outage that has been reported already."""
        return self.is_outage and self._outage_failures > 1

    def allow_another(self, error: ModelError) -> bool:
        if self.is_outage:
            return True
        return error.fault not in _FINAL_FAULTS and self._failed_attempts < MAX_ATTEMPTS

    def seconds_to_wait(self, error: ModelError) -> float:
        """At least as long as the error asks. The random part keeps many runs from trying again all at once."""
        failures = self._failed_attempts + self._outage_failures
        delay = backoff(failures, first=error.wait, longest=_LONGEST_WAIT)
        return max(error.wait, delay * random.uniform(0.75, 1))
