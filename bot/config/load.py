"""From `touchline.toml` to a `Config` that has passed every check."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from bot.config.checks import check_config, outermost
from bot.config.files import read_text
from bot.config.schema import Config, Table, describe_invalid
from bot.errors import SetupError

DEFAULT_CONFIG = Path("touchline.toml")
_BUILTIN_CONFIG = Path(__file__).with_name("builtin.toml")

_Table = TypeVar("_Table", bound=Table)


def load_config(path: Path | None) -> tuple[Config, Path]:
    """The config and its folder. With no path: `./touchline.toml`, or else the built-in team."""
    if path is None and not os.path.lexists(DEFAULT_CONFIG):
        return parse_config("", Path.cwd()), Path.cwd()
    path = path or DEFAULT_CONFIG
    text = read_text(path)
    folder = path.parent.resolve()
    try:
        return parse_config(text, folder), folder
    except SetupError as error:
        raise SetupError(f"{path}: {error}") from None


def parse_config(text: str, folder: Path) -> Config:
    """`folder` is where the config's relative paths start."""
    data = _parse_toml(text.removeprefix("\ufeff"))
    config = _validate(Config, {"entry": ""} | data)  # A missing entry is filled in or reported below.
    if not config.agents:
        builtin = parse_table(Config, read_text(_BUILTIN_CONFIG))
        config.agents = builtin.agents
        config.teams = builtin.teams | config.teams
    candidates = outermost(config)
    if not config.entry and len(candidates) == 1:
        config.entry = candidates[0]
    check_config(config)
    _read_files(config, folder)
    return config


def parse_table(table: type[_Table], text: str) -> _Table:
    """TOML as this kind of table, or a `SetupError` that names the line or the key at fault."""
    return _validate(table, _parse_toml(text))


def _parse_toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # Before Python 3.14, the error gives its line only in its message, and gives none at the end of the text.
        reason, _, place = str(error).rpartition(" (at ")
        found = re.match(r"line (\d+)", place)
        line = int(found[1]) if found else text.rstrip().count("\n") + 1
        fix = "check its keys and brackets, and that its quotes and spaces are plain ones"
        raise SetupError(f"Line {line} is not valid TOML ({reason}): {fix}.") from None


def _validate(table: type[_Table], data: dict[str, Any]) -> _Table:
    try:
        return table.model_validate(data)
    except ValidationError as errors:
        error = errors.errors()[0]
        key = _key_at(error["loc"])
        if error["type"] == "missing":
            raise SetupError(f"{key} is missing: add it.") from None
        sentence = f"{key or 'The top level'} is not valid: {describe_invalid(error)}"
        raise SetupError(sentence if sentence.endswith((".", "?")) else f"{sentence}.") from None


def _key_at(location: tuple[int | str, ...]) -> str:
    """A place in the config, written as in `tools.refund.rules[0]`."""
    parts = [f"[{part}]" if isinstance(part, int) else f".{part}" for part in location]
    return "".join(parts).removeprefix(".")


def _read_files(config: Config, folder: Path) -> None:
    for name, agent in config.agents.items():
        if agent.instructions_file:
            if agent.instructions:
                raise SetupError(f"agents.{name} has both instructions and instructions_file: keep one.")
            try:
                agent.instructions = read_text(folder / agent.instructions_file)
            except SetupError as error:
                raise SetupError(f"In agents.{name}.instructions_file, {error}") from None
        if agent.runbooks:
            agent.runbooks = (folder / agent.runbooks).resolve()
            if not agent.runbooks.is_dir():
                raise SetupError(f"agents.{name}.runbooks is not a folder: create {agent.runbooks} or mend the path.")
