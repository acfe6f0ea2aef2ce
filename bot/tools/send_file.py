"""`send_file`: a model's text, shared as a file."""

import re
from typing import Annotated

from pydantic import Field

from bot.slack.text import without_hidden
from pipelines import File, Output, tool

MAX_FILE = 5_000_000  # characters
_RESERVED = re.compile(r'[/\\:*?"<>|]')  # Some file system refuses each of these in a name.
_DOTS_OF_PATH = re.compile(r"\A\.+(?=[/\\])")


@tool(effect="read")  # delivery uploads it, once, so calling this again does no harm
async def send_file(
    filename: Annotated[str, Field(min_length=1, max_length=200)], content: Annotated[str, Field(max_length=MAX_FILE)]
) -> Output:
    """Share a text file in the thread, such as a CSV, a report or a script.

    Args:
        filename: Its name, with an extension.
        content: The whole text of the file, never a path.
    """
    name = safe_file_name(filename)
    return Output(f"{name} is shared in the thread.", [File(name=name, content=content.encode())])


def safe_file_name(wanted: str) -> str:
    """A name that any file system takes, and that hides nothing."""
    name = _RESERVED.sub("_", without_hidden(_DOTS_OF_PATH.sub("", wanted)))
    return name.lstrip().rstrip(" .") or "file.txt"
