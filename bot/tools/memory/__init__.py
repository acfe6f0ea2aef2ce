"""`search_runs` and `read_run`: the team's own earlier work in the current channel.

This file only describes them. The rest is imported when one is first called, so a server that never uses them does not
load it.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from bot.context.people import People
from bot.slack.client import Slack
from bot.storage.database import Database
from bot.tools.base import BuiltinTool, takes
from pipelines.tools.base import Json, ToolContext

if TYPE_CHECKING:
    from bot.tools.memory.reader import MemoryReader

_QUERY = "A few words that such a thread would hold, such as a service, an error or an id. Any of them may match."
_THREAD = "A thread's ts, or a link to a message in it. By default, the current thread."

SEARCH_RUNS = BuiltinTool(
    name="search_runs",
    description=(
        "Search the team's earlier threads in the current channel by the words of their requests, answers and calls. "
        "Returns the best first, each with its date, its link and what was done. Use it to learn whether something "
        "has happened before."
    ),
    schema=takes({"query": {"type": "string", "maxLength": 1000, "description": _QUERY}}, required=["query"]),
    effect="read",
)
READ_RUN = BuiltinTool(
    name="read_run",
    description=(
        "Read the timeline of one of the team's threads in the current channel: who asked, what was found, who "
        "approved what and when, and what ran. Use it for a post-mortem, or to look into a result of search_runs."
    ),
    schema=takes({"thread": {"type": ["string", "null"], "default": "", "description": _THREAD}}, required=[]),
    effect="read",
)


@dataclass
class MemoryTools:
    """What the two tools need in order to run."""

    slack: Slack
    people: People
    database: Database
    timezone: str

    def tools(self) -> list[BuiltinTool]:
        return [replace(SEARCH_RUNS, function=self._search_runs), replace(READ_RUN, function=self._read_run)]

    @cached_property
    def _reader(self) -> "MemoryReader":
        from bot.tools.memory.reader import MemoryReader

        return MemoryReader(self.slack, self.people, self.database, self.timezone)

    async def _search_runs(self, arguments: Json, context: ToolContext) -> str:
        return await self._reader.search(arguments["query"], context)

    async def _read_run(self, arguments: Json, context: ToolContext) -> str:
        return await self._reader.read(arguments["thread"] or "", context)
