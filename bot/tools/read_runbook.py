"""`read_runbook`: a folder of Markdown files, as a tool. Each agent with `runbooks` gets its own."""

import os
import re
from functools import partial
from pathlib import Path

from pipelines.tools.base import Tool, ToolError, brief
from pipelines.tools.python import tool

NAME = "read_runbook"
_SUFFIXES = (".md", ".markdown")
_TITLE = re.compile(r"^(?:#{1,6} |title:)[ \t\"']*(\S.{0,200})", re.MULTILINE)
_TITLE_WITHIN = 4_000  # characters


def runbook_tool(folder: Path) -> Tool:
    return tool(partial(_read_runbook, folder.resolve()), name=NAME, effect="read")


def _read_runbook(folder: Path, name: str = "") -> str:
    """List the team's runbooks by title, or read one. Look here before you work out a procedure of your own.

    Args:
        name: A file name from the list. Leave it out to get the list.
    """
    files = _files(folder)
    if not name:
        return "\n".join(f"{name}: {_title(path)}" for name, path in files.items()) or "There are no runbooks."
    if name not in files:
        raise ToolError(f'There is no runbook "{brief(name)}". Leave the name out to get the list.')
    return _text(files[name])


def _files(folder: Path) -> dict[str, Path]:
    """By name. A model's argument only ever picks one of these, and is never made into a path."""
    files = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for path in (Path(parent, name) for name in names if not name.startswith(".")):
            target = Path(os.path.realpath(path))  # unlike `resolve`, it bears a loop of links
            if target.is_relative_to(folder) and target.suffix.lower() in _SUFFIXES and os.access(target, os.R_OK):
                files[path.relative_to(folder).as_posix()] = target
    return {name: path for name, path in sorted(files.items()) if path.is_file()}


def _title(path: Path) -> str:
    found = _TITLE.search(_text(path, _TITLE_WITHIN))
    return found[1].rstrip(" \"'") if found else path.stem


def _text(path: Path, most: int = -1) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(most)
