"""`remember`: keeps a note for the channel."""

from bot.storage.database import retry_through_outage
from bot.storage.items import NoteStore
from bot.storage.records import Note
from bot.tools.base import BuiltinTool, takes
from pipelines.tools.base import Json, ToolContext, digest

MAX_NOTE = 500  # characters
_NOTE = {
    "type": "string",
    "pattern": r"\S",
    "maxLength": MAX_NOTE,
    "description": "One lasting fact or preference, clear to someone who has not read this thread.",
}


class _RememberTool(BuiltinTool):
    # Stored cards hold this value. Change it only if an approval that was given earlier should no longer count.
    definition = "29a03e6748125a85"


REMEMBER = _RememberTool(
    name="remember",
    description=(
        "Keep a short note that every later run in the current channel is told. People delete notes in App Home."
    ),
    schema=takes({"note": _NOTE}, required=["note"]),
    effect="idempotent",
)


async def remember(notes: NoteStore, arguments: Json, context: ToolContext) -> str:
    text = arguments["note"]
    note = Note(id=digest(text), channel=context.channel, text=text, maker=context.user)
    await retry_through_outage(lambda: notes.put(context.channel, note))
    return "The note is kept for this channel."
