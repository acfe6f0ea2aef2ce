"""A direct message is one conversation, though each of its top-level messages begins a thread.

So a new thread there is told the last day's exchanges. They are read from the other threads' logs, which needs no call
to Slack, and which already leave out whatever was deleted.
"""

from contextlib import suppress
from dataclasses import dataclass
from operator import itemgetter

from bot.context.naming import local_time
from bot.storage.cache import StateCache
from bot.storage.catalog import Catalog
from bot.storage.database import retry_through_outage
from bot.storage.threads import ThreadStore
from bot.thread.events import SlackMsg
from bot.thread.folds.data import DATA_ID, Data
from bot.thread.inputs import ThreadId
from bot.thread.runs import all_words
from bot.thread.state import ThreadState
from pipelines.log import UnknownFormatError
from pipelines.tools.results import cut

PERIOD = 86_400  # seconds
MAX_THREADS = 20
MAX_BYTES = 8_000  # of one message
MAX_TOTAL = 40_000  # characters
_ELSEWHERE = "[data of another thread, which cannot be read here]"


@dataclass(kw_only=True, frozen=True)
class DirectHistory:
    """Reads what was said in the other threads of a direct message."""

    catalog: Catalog
    store: ThreadStore
    cache: StateCache
    timezone: str

    async def before(self, thread: ThreadId) -> list[SlackMsg]:
        """The newest messages and answers that fit, oldest first."""
        said = await retry_through_outage(lambda: self._said_elsewhere(thread))
        said.sort(key=itemgetter(0))  # the versions of a message have one time, and stay in their order
        kept = []
        room = MAX_TOTAL
        for _, msg in said[::-1]:
            room -= len(msg.content)
            if room < 0:
                break
            kept.append(msg)
        return kept[::-1]

    async def _said_elsewhere(self, thread: ThreadId) -> list[tuple[float, SlackMsg]]:
        since = float(thread.ts) - PERIOD
        others = [other for other in await self.catalog.direct_threads(thread.channel, since) if other != thread]
        said = []
        for other in others[:MAX_THREADS]:
            with suppress(UnknownFormatError):
                said += self._exchanges(await self.cache.read(self.store, other))
        return [(at, msg) for at, msg in said if at > since and float(msg.ts or 0) < float(thread.ts)]

    def _exchanges(self, state: ThreadState) -> list[tuple[float, SlackMsg]]:
        said = []
        for msg in [*state.messages, *state.held_context]:
            if isinstance(msg, SlackMsg) and msg.content and not msg.copied:
                said.append((float(msg.ts), _copy(state.data, msg.name, all_words(msg), msg.time, msg.ts)))
        for at, agent, text in state.heard.answers:
            said.append((at, _copy(state.data, f"{agent} (you)", text, local_time(at, self.timezone, seconds=True))))
        return said


def _copy(data: Data, name: str, words: str, time: str, ts: str = "") -> SlackMsg:
    # Each thread numbers its own data, so here the same id would name something else. A table may be named like one.
    ids = data.kept.keys() | data.dropped.keys()
    words = DATA_ID.sub(lambda found: _ELSEWHERE if found[0] in ids else found[0], cut(words, MAX_BYTES))
    return SlackMsg(name=name, content=words, role="context", time=time, ts=ts, copied=True)
