"""Moves the bulk of a result, which is its files and any long text, out of its event and into the thread's data."""

from bot.context import files
from bot.context.data import ThreadData, ThreadFullError, ends_of, how_to_read, is_too_long
from bot.slack.blocks import literal
from bot.thread import events as t
from bot.thread.folds.data import reference
from pipelines import events as e
from pipelines.engine.driver import Driver
from pipelines.engine.host import Result
from pipelines.tools.base import MAX_OUTPUT_BYTES, File
from pipelines.tools.results import cut

MAX_IMAGES_SHOWN = 4  # of one result; `read_data` shows the others


def move_bulk(event: Result, data: ThreadData, driver: Driver) -> None:
    """Change the event in place. `driver` is the thread's own."""
    kept = [_keep_file(file, data, driver) for file in event.files]
    made = list(zip(event.files, kept, strict=True))
    event.files = []
    if isinstance(event, e.ModelReplyEvent):
        return
    event.content = _shortened(event.content, data)
    if made:
        event.content += "\n" + cut("\n".join(_describe(file, item) for file, item in made), 10_000)
    if isinstance(event, e.ToolResultEvent):
        images = [reference(item, "image") for file, item in made if item and files.is_image(file.content)]
        event.media = [*event.media, *images[:MAX_IMAGES_SHOWN]]


def _keep_file(file: File, data: ThreadData, driver: Driver) -> t.DataKept | None:
    try:
        return data.keep(file.name, file.content, is_text=False, upload=True)
    except ThreadFullError as error:
        driver.append(t.NoticeAdded(text=f"I could not share {literal(file.name)}: {error}."))
        return None


def _describe(file: File, item: t.DataKept | None) -> str:
    if item:
        return f"[The file {file.name} has the id {item.id}.]"
    return f"[The file {file.name} was not shared after all, because this thread has no room for more data.]"


def _shortened(text: str, data: ThreadData) -> str:
    content = text.encode(errors="replace")
    if not is_too_long(content):
        return text
    loss = ""
    if len(content) > MAX_OUTPUT_BYTES:
        half = MAX_OUTPUT_BYTES // 2 - 100
        ends = content[:half].decode(errors="ignore"), content[-half:].decode(errors="ignore")
        content = "\n[… the middle of the result was not kept …]\n".join(ends).encode()
        loss = f"The result was over {MAX_OUTPUT_BYTES // 1_000_000} MB, so its middle is lost."
    try:
        item = data.keep("result.txt", content, is_text=True, note=loss)
    except ThreadFullError as error:
        return ends_of(content, f"The rest could not be kept: {error}.")
    return ends_of(content, f"{loss} {how_to_read(item)}".lstrip())
