"""Which files and long results a thread keeps outside its log, and which it has dropped.

An agent's history holds a *reference* in place of each image or PDF. `bot/context/media.py` fills it in for a request.
"""

import re
from collections import defaultdict

from bot.thread import events as t
from bot.thread.folds.base import Fold, handles
from pipelines.engine import removal
from pipelines.engine.records import Call
from pipelines.engine.state import State
from pipelines.tools.base import Json

READ_DATA = "read_data"
DATA_ID = re.compile(r"\bdata_\d+\b")


def reference(item: t.DataKept, block_type: str) -> Json:
    return {"type": block_type, "source": {"type": "data", "id": item.id}}


def referenced_id(block: Json) -> str | None:
    source = block.get("source")
    return source["id"] if isinstance(source, dict) and source.get("type") == "data" else None


class Data(Fold):
    """An id is never used twice in a thread, so an old mention of one cannot come to mean other data."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.kept: dict[str, t.DataKept] = {}  # by id, oldest first
        self.dropped: dict[str, t.DataKept] = {}
        self.expired: set[str] = set()  # the ids of the dropped items that did not go with a deleted message
        self.has_files = False  # whether any history may hold a reference
        self._reads: dict[str, list[Call]] = defaultdict(list)  # by a message's ts, the calls that read its files

    @property
    def next_id(self) -> str:
        return f"data_{len(self.kept) + len(self.dropped) + 1}"

    @property
    def size(self) -> int:
        return sum(item.size for item in self.kept.values())

    def end_call(self, call: Call) -> None:
        if call.name != READ_DATA or call.status != "ok":
            return
        id = str(call.arguments.get("id"))
        if id in self.dropped:  # Its message was deleted between the read and the logging of the result.
            removal.remove_result(self._state, call)
        elif id in self.kept and self.kept[id].ts:
            self._reads[self.kept[id].ts].append(call)

    @handles(t.DataKept)
    def _on_kept(self, event: t.DataKept) -> None:
        self.kept[event.id] = event
        self.has_files = self.has_files or not event.is_text

    @handles(t.MessageDeleted)
    def _on_message_deleted(self, event: t.MessageDeleted) -> None:
        """What agents read from the message's files goes with it, even if the files have expired since."""
        for id in [item.id for item in self.kept.values() if item.ts == event.ts]:
            self.dropped[id] = self.kept.pop(id)
        self.expired -= {item.id for item in self.dropped.values() if item.ts == event.ts}
        for call in self._reads.pop(event.ts, []):
            removal.remove_result(self._state, call)

    @handles(t.DataExpired)
    def _on_expired(self, event: t.DataExpired) -> None:
        self.expired.update(self.kept)
        self.dropped |= self.kept
        self.kept = {}
        if self.has_files:
            removal.forget_thinking(self._state)
