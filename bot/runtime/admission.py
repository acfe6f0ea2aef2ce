"""Holds back an input that would start a run while the replica is at its limit of live runs."""

from collections.abc import Callable

from bot.runtime.inbox import Inbox
from bot.storage.queue import RunQueue
from bot.thread.inputs import Message, Place, ThreadId

QUEUED = "I am at my limit of runs, so your request is queued. It starts in turn, and you need not ask again."


class NoSlotError(Exception):
    """The first input would start a run, and the replica has no slot for one."""


class Admission:
    """One thread's dealings with the queue."""

    def __init__(
        self,
        thread: ThreadId,
        queue: RunQueue,
        inbox: Inbox,
        tell: Callable[[str, Place, str], None],
        announced: int,
    ) -> None:
        """`announced` is how many of the inputs in the inbox an earlier worker has announced as queued."""
        self._thread = thread
        self._queue = queue
        self._inbox = inbox
        self._tell = tell
        self._announced = announced
        self._received_when_refused: int | None = None
        self.queued_at = 0.0  # when the request that waits for a slot was sent; 0 if none waits

    @property
    def is_blocked(self) -> bool:
        """Whether looking at the inbox again would be of no use, since there is neither a slot nor a new input."""
        return self._received_when_refused == self._inbox.received and not self._queue.has_slot(self._thread)

    def take_slot(self, request_ts: str) -> None:
        """Take a slot for the run that the first input is about to start, or raise `NoSlotError`."""
        if self._queue.has_slot(self._thread):
            self._queue.occupy(self._thread)
            return
        self.queued_at = float(request_ts)
        self._received_when_refused = self._inbox.received
        self._announce()
        raise NoSlotError

    def unblock(self) -> None:
        """Have the inbox looked at again."""
        self.queued_at = 0.0
        self._received_when_refused = None

    def _announce(self) -> None:
        consumed = self._inbox.received - len(self._inbox.waiting)
        for position, given in enumerate(self._inbox.waiting):
            is_new = consumed + position >= self._announced
            if is_new and isinstance(given, Message) and (given.direct or position == 0):
                self._tell(given.user, Place.of_message(self._thread, given.ts), QUEUED)
        self._announced = self._inbox.received
