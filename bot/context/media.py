"""Puts the images and PDFs that a thread keeps outside its log into a request to the model."""

from cachetools import TTLCache

from bot.context import files
from bot.context.data import MissingDataError, ThreadData
from bot.context.errors import UnreadableError
from bot.thread.events import DataKept
from bot.thread.folds.data import referenced_id
from pipelines.engine import history
from pipelines.tools.base import Json

CACHE_BYTES = 64_000_000
CACHE_SECONDS = 600


def size_of(block: Json) -> int:
    return len(block.get("text") or block["source"]["data"])


# Every model call sends the media of its whole history again, and shrinking one image can take half a second.
_blocks: TTLCache[tuple[str, str], Json] = TTLCache(CACHE_BYTES, CACHE_SECONDS, getsizeof=size_of)


def remember(item: DataKept, block: Json) -> None:
    """Save the next request from reading the item again."""
    _blocks[item.name, item.digest] = block


async def load_media(data: ThreadData, messages: list[Json]) -> list[Json]:
    """The messages, with each reference replaced by its image or PDF, or by the reason why it cannot be."""
    if not data.fold.has_files:
        return messages
    return [
        message | {"content": await _load_all(data, message["content"])} if message["role"] == "user" else message
        for message in messages
    ]


async def _load_all(data: ThreadData, blocks: list[Json]) -> list[Json]:
    loaded = []
    for block in blocks:
        if id := referenced_id(block):
            block = await _load(data, id)
        elif block["type"] == "tool_result" and isinstance(block["content"], list):
            block = block | {"content": await _load_all(data, block["content"])}
        loaded.append(block)
    return loaded


async def _load(data: ThreadData, id: str) -> Json:
    try:
        item = data.find(id)
        block = _blocks.get((item.name, item.digest)) or await _as_block(item, await data.read(item))
    except MissingDataError as error:
        return history.text(f"[{error}]")
    remember(item, block)
    return block


async def _as_block(item: DataKept, content: bytes) -> Json:
    try:
        reading = await files.read(item.name, "", content)
    except UnreadableError as error:
        return history.text(f"[{item.name} could not be shown: {error}]")
    assert isinstance(reading, dict), "only images and PDFs that Claude can take are referred to"
    return reading
