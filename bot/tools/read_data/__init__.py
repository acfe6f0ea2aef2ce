"""`read_data`: reads or searches a file or a long result that the thread keeps. Every agent has it."""

import asyncio
import threading
from dataclasses import dataclass, field

from bot.context import files, media
from bot.context.data import MissingDataError, ThreadData
from bot.context.documents import Document
from bot.context.errors import UnreadableError
from bot.thread.events import DataKept
from bot.thread.folds.data import READ_DATA, reference
from bot.tools.base import takes
from bot.tools.read_data.lines import page
from pipelines.tools.base import Effect, Json, Output, Tool, ToolContext, ToolError

MAX_AT_ONCE = 2  # in the process, since each holds up to 25 MB a few times over
_DESCRIPTION = (
    "Read or search a shared file or a long result by its id, such as data_3. Every agent in the thread can, so pass "
    "the id on and never retype the contents. An image or PDF is shown as such."
)
_ARGUMENTS = {
    "id": {"type": "string"},
    "pattern": {"type": "string", "default": "", "description": "An RE2 regex to find. Start with (?i) for any case."},
    "start": {"type": "integer", "minimum": 1, "default": 1, "description": "The first line."},
    "lines": {"type": "integer", "minimum": 1, "default": 200, "description": "How many lines, or matches."},
    "column": {"type": "integer", "minimum": 1, "default": 1, "description": "Where to start in a very long line."},
}


@dataclass(frozen=True, kw_only=True)
class DataContext(ToolContext):
    """The context of a call to `read_data`."""

    data: ThreadData


@dataclass(kw_only=True, eq=False)
class ReadDataTool(Tool):
    """One instance serves all threads."""

    name: str = READ_DATA
    description: str = _DESCRIPTION
    schema: Json = field(default_factory=lambda: takes(_ARGUMENTS, required=["id"]))
    effect: Effect = "read"
    _turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(MAX_AT_ONCE))

    async def run(self, arguments: Json, context: ToolContext) -> Output:
        assert isinstance(context, DataContext), f"{self.name} runs only in a thread"
        data = context.data
        try:
            item = data.find(arguments["id"])
            async with self._turns:
                output = await _read(data, item, arguments)
            data.find(item.id)  # Its message may have been deleted meanwhile.
        except MissingDataError as error:
            raise ToolError(str(error)) from None
        except UnreadableError as error:
            raise ToolError(f"{arguments['id']} could not be read: {error}.") from None
        return output


async def _read(data: ThreadData, item: DataKept, arguments: Json) -> Output:
    heading = f"{item.id} ({item.name})."
    content = await data.read(item)
    if item.is_text:
        return _as_output(heading, item.note, await _lines_of(content, arguments))

    is_for_text = arguments["pattern"] or arguments["start"] > 1
    reading = await (files.read_as_text(item.name, content) if is_for_text else files.read(item.name, "", content))
    if not isinstance(reading, Document):
        media.remember(item, reading)
        return Output(heading, media=[reference(item, reading["type"])])
    # Text from inside a workbook or a PDF has not been masked yet, and a pattern could find out a secret in it.
    text = await asyncio.to_thread(data.secrets.mask, reading.text)
    return _as_output(heading, reading.model_note, await _lines_of(text.encode(errors="replace"), arguments))


def _as_output(heading: str, note: str, lines: str) -> Output:
    """The note comes with every read, because a member was not told it when the data was kept."""
    return Output(" ".join(filter(None, [heading, note, lines])))


async def _lines_of(content: bytes, arguments: Json) -> str:
    place = {"start": arguments["start"], "column": arguments["column"], "most": arguments["lines"]}
    if not arguments["pattern"]:
        return await asyncio.to_thread(page, content, **place)

    from bot.tools.read_data.search import search

    cancelled = threading.Event()
    try:
        return await asyncio.to_thread(search, content, arguments["pattern"], cancelled.is_set, **place)
    finally:
        cancelled.set()
