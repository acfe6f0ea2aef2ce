"""The tools that come with the server."""

import re
from functools import partial
from typing import Annotated

from pydantic import Field

from bot.intake.schedules import ScheduleTool
from bot.services import Services
from bot.tools.read_channel import read_channel
from bot.tools.remember import remember
from pipelines import File, Output, Tool, tool

MAX_FILE = 5_000_000  # characters

ASK_USER = Tool(
    name="ask_user",
    description="Ask the person who started this run a question, and wait for their answer.",
    effect="read",
    schema={
        "type": "object",
        "properties": {
            "question": {"type": "string", "pattern": r"\S", "maxLength": 8000},
            "choices": {
                "type": "array",
                "description": "Answers to offer as buttons. They can always type another.",
                "items": {"type": "string", "minLength": 1, "maxLength": 75},
                "maxItems": 10,
                "default": [],
            },
        },
        "required": ["question"],
        "additionalProperties": False,
    },
)


@tool(effect="read")  # delivery uploads it, once, so calling this again does no harm
async def send_file(
    filename: Annotated[str, Field(min_length=1, max_length=200)], content: Annotated[str, Field(max_length=MAX_FILE)]
) -> Output:
    """Share a text file in the thread, such as a CSV, a report or a script.

    Args:
        filename: Its name, with an extension.
        content: The whole text of the file, never a path.
    """
    name = re.sub(r"[^\w .()+,-]", "_", filename).strip(" .") or "file.txt"
    return Output(f"{name} is shared in the thread.", [File(name=name, content=content.encode())])


def builtins(services: Services) -> dict[str, Tool]:
    """Nothing here uses `services` until a tool is called, so the definitions need neither Slack nor Redis."""
    tools = (
        ASK_USER,
        send_file,
        tool(partial(read_channel, services), effect="read"),
        tool(partial(remember, services), effect="idempotent"),
        ScheduleTool(services=services, effect="idempotent"),
    )
    return {made.name: made for made in tools}
