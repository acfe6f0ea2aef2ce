"""The list of the tools that come with the server."""

from dataclasses import replace
from functools import partial

from bot.context.people import People
from bot.slack.client import Slack
from bot.storage.database import Database
from bot.storage.items import NoteStore
from bot.storage.schedules import ScheduleStore
from bot.tools.ask_user import ASK_USER
from bot.tools.memory import READ_RUN, SEARCH_RUNS, MemoryTools
from bot.tools.read_channel import READ_CHANNEL, read_channel
from bot.tools.read_data import ReadDataTool
from bot.tools.remember import REMEMBER, remember
from bot.tools.schedule import ScheduleTool, schedule
from bot.tools.send_file import send_file
from pipelines.tools.base import Tool


def described_builtins(timezone: str) -> dict[str, Tool]:
    """The tools by name, for checking a config. Those that need Slack or Redis cannot be run."""
    reads = READ_CHANNEL, ReadDataTool(), SEARCH_RUNS, READ_RUN
    return _by_name(ASK_USER, send_file, *reads, REMEMBER, ScheduleTool(timezone=timezone))


def builtins(timezone: str, slack: Slack, people: People, database: Database) -> dict[str, Tool]:
    """The tools by name, ready to run."""
    return described_builtins(timezone) | _by_name(
        replace(READ_CHANNEL, function=partial(read_channel, slack, people, timezone)),
        *MemoryTools(slack, people, database, timezone).tools(),
        replace(REMEMBER, function=partial(remember, NoteStore(database))),
        ScheduleTool(timezone=timezone, function=partial(schedule, ScheduleStore(database), timezone)),
    )


def _by_name(*tools: Tool) -> dict[str, Tool]:
    return {tool.name: tool for tool in tools}
