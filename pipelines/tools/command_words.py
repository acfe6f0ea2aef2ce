"""Finds the words of a command line that decide what code runs, since a model's argument must never fill one.

Wrappers such as `sudo`, and interpreters such as `python`, are read in the same way: options come first, and the first
operand is what they run. This catches common mistakes in a config. It cannot know every program that runs its
arguments, such as `psql -c`.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

# Each table maps a pattern for a program's name to a pattern for its options whose value is the next word.
_WRAPPERS = {
    "env": "-[uC]|--unset|--chdir",
    "sudo|doas": "-[ug]|--user|--group",
    "timeout": "-[sk]|--signal|--kill-after",
    "nice": "-n",
    "nohup|setsid|xargs": "",
}
_SHELLS = {
    "(a|ba|c|da|fi|k|mk|tc|z)?sh": "[-+][a-zA-Z]*[oO]|--rcfile|--init-file",
    "pwsh": "-o|-wo|-OutputFormat|-ExecutionPolicy|-WorkingDirectory",
}
_LANGUAGES = {
    r"python[\d.]*": "-[WX]",
    "node(js)?": "-r|--require|--import",
    "perl": "-I",
    "ruby": "-[CEIXr]",
    "php": "-[cd]",
    "lua": "-l",
    "[gm]?awk": "-[FWv]",
}
_WRAPPER_SETTING = re.compile(r"\w+=|[\d.]+[smhd]?$")  # as in `env NAME=value` and `timeout 5s`
_CODE_OPTION = re.compile(r"-[a-zA-Z]*[ceE]|--command|--eval")
_AWK_DATA_OPTIONS = ("-F", "-v")
_PASS_WORDS_TO_SHELL = {"ssh", "su", "runuser", "watch", "flock"}


def reaches_shell(command: Sequence[str]) -> bool:
    """Whether the command has a program that joins its words into one line for a shell."""
    return any(Path(word).name in _PASS_WORDS_TO_SHELL for word in command)


def program_positions(command: Sequence[str]) -> set[int]:
    """The positions of the words that name a program: the first, and any that a wrapper runs."""
    positions = set()
    position = 0
    while position < len(command):
        positions.add(position)
        value_options = _look_up(_WRAPPERS, command[position])
        if value_options is None:
            break
        position = _next_operand(command, position, value_options)
        while position < len(command) and _WRAPPER_SETTING.match(command[position]):
            position = _next_operand(command, position, value_options)
    return positions


def script_positions(command: Sequence[str]) -> set[int]:
    """The positions of each interpreter's options and script. It may stand anywhere, as after `kubectl exec`."""
    positions: set[int] = set()
    for start in range(len(command) - 1):
        # The word after a script is often "sh", which only becomes the script's `$0`.
        if start - 1 in positions and not command[start + 1].startswith("-"):
            continue
        value_options = _look_up(_SHELLS, command[start])
        if value_options is None and _is_run(command, start):
            value_options = _look_up(_LANGUAGES, command[start])
        if value_options is not None:
            positions |= _options_and_script(command, start, value_options)
    return positions


def _is_run(command: Sequence[str], position: int) -> bool:
    """Whether a word is used as a program. A language's name can also be a plain word, as in `kubectl get node`."""
    if position in program_positions(command) or command[position - 1] == "--":
        return True
    return bool(_CODE_OPTION.fullmatch(command[position + 1]))


def _options_and_script(command: Sequence[str], start: int, value_options: str) -> set[int]:
    script = _next_operand(command, start, value_options)
    # A script may come in several parts, as in `perl -e A -e B`.
    while script + 1 < len(command) and command[script - 1] == command[script + 1] == "-e":
        script = _next_operand(command, script, value_options)
    positions = set(range(start + 1, min(script + 1, len(command))))
    if command[start].endswith("awk"):
        return {position for position in positions if command[position - 1] not in _AWK_DATA_OPTIONS}
    return positions


def _next_operand(command: Sequence[str], after: int, value_options: str) -> int:
    """The position of the next word that is neither an option nor an option's value. It may be past the end."""
    position = after + 1
    while position < len(command) and command[position].startswith(("-", "+")):
        has_value = re.fullmatch(value_options, command[position])
        position += 2 if has_value else 1
    return position


def _look_up(table: Mapping[str, str], program: str) -> str | None:
    for name, value_options in table.items():
        if re.fullmatch(name, Path(program).name):
            return value_options
    return None
