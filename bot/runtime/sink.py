"""How a worker puts something in a thread's inbox. The pool does it, and this keeps workers from importing the pool."""

from typing import Protocol

from bot.storage.threads import Claim
from bot.thread.inputs import Input, ThreadId


class InputSink(Protocol):
    """Takes inputs for any thread."""

    async def submit(self, thread: ThreadId, given: Input) -> Claim:
        """Store an input, and see that a worker takes it."""

    def forward(self, thread: ThreadId, given: Input, after: float = 0) -> None:
        """Likewise, in the background and through any outage, for whichever worker has the thread by then."""
