"""A worker's copy of its thread's inbox."""

import asyncio
from collections import deque
from collections.abc import Iterator

from pydantic import ValidationError

from bot.storage.threads import entry_id, read_entry
from bot.thread.inputs import Deletion, Input, Message, Stop
from bot.thread.versions import is_newer, version_of
from pipelines.log import UnknownFormatError


class Inbox:
    """The inputs that have not been consumed, oldest first."""

    def __init__(self) -> None:
        self.waiting: deque[Input] = deque()
        self.received = 0  # how many inputs have ever come
        self._known_ids: set[str] = set()
        self._empty = asyncio.Event()
        self._empty.set()

    def add(self, entries: list[bytes]) -> None:
        """Take the entries of the inbox in Redis. Those that are known already are passed over."""
        for entry in entries:
            if entry_id(entry) in self._known_ids:
                continue
            try:
                given = read_entry(entry)
            except ValidationError as error:
                raise UnknownFormatError("the inbox holds an input that this release does not know") from error
            self._known_ids.add(given.id)
            self.waiting.append(given)
            self.received += 1
            self._empty.clear()

    def pop(self) -> Input:
        given = self.waiting.popleft()
        if not self.waiting:
            self._empty.set()
        return given

    def newest_version(self, message: Message) -> Message | None:
        """The message with the content that it will have once the inbox is empty, or None if it will be deleted."""
        newest = message
        for given in self.waiting:
            if isinstance(given, Deletion) and given.ts == message.ts:
                return None
            if not isinstance(given, Message) or given is message or given.ts != message.ts:
                continue
            if is_newer(version_of(given), version_of(newest)):
                newest = given
        if newest is message:
            return message
        return message.model_copy(update=newest.model_dump(include={"text", "files", "too_long", "edited", "changed"}))

    def stops(self) -> Iterator[Stop]:
        return (given for given in self.waiting if isinstance(given, Stop))

    @property
    def holds_stop(self) -> bool:
        return any(self.stops())

    async def wait_until_empty(self) -> None:
        await self._empty.wait()
