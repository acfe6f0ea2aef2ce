"""A program as a tool. There is no shell: an argument fills its place in one word and can be nothing else."""

import asyncio
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pipelines.tools.base import Capture, Json, OutcomeUnknownError, Output, Tool, ToolContext, ToolError, invalid
from pipelines.tools.command_words import program_positions, reaches_shell, script_positions
from pipelines.tools.endings import reported_failure
from pipelines.tools.process import Child
from pipelines.tools.template import HOLE, Template, clean_environment, require_secrets, schema_of, values_of

_LOADERS = re.compile(r"PATH|(BASH_)?ENV|(DY)?LD_\w+")  # variables that choose what code runs
_NO_OUTPUT = "The command succeeded, with no output."


@dataclass(kw_only=True, eq=False)
class CommandTool(Tool):
    """A tool that runs one program, with the call's arguments in the placeholders of its words."""

    command: Sequence[str]
    args: Mapping[str, Json] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    cwd: Path | None = None
    ok_codes: Sequence[int] = (0,)  # the exit codes that are not failures

    def __post_init__(self) -> None:
        if isinstance(self.command, str) or not self.command:
            raise ValueError('command must be a list of words, such as ["kubectl", "get", "pods"].')
        require_secrets(self.env.values(), self.secrets)
        programs = program_positions(self.command)
        scripts = script_positions(self.command)
        # A secret that was pasted into a script would be code, so the interpreter reads `${VAR}` there itself.
        self._words = [Template(word, {} if at in scripts else self.secrets) for at, word in enumerate(self.command)]
        self._env = {name: Template(value, self.secrets) for name, value in self.env.items()}
        self._options_end = self.command.index("--") if "--" in self.command else len(self.command)
        self._reaches_shell = reaches_shell(self.command)
        for at, word in enumerate(self._words):
            if word.names:
                self._refuse_misplaced(at, word, programs, scripts)
        for name, value in self._env.items():
            if value.names and _LOADERS.fullmatch(name):
                raise ValueError(f"env.{name} chooses what code runs, so it cannot hold a placeholder.")
        templates = [*self._words, *self._env.values()]
        if unused := self.args.keys() - {name for template in templates for name in template.names}:
            raise ValueError(f"args.{min(unused)} is not used. Put {{{min(unused)}}} in the command.")
        self.schema = schema_of(templates, self.args)

    def _refuse_misplaced(self, at: int, word: Template, programs: set[int], scripts: set[int]) -> None:
        placeholder = f"{{{word.names[0]}}}"
        as_parameter = f'["sh", "-c", \'echo "$1"\', "sh", "{placeholder}"]'
        if at in programs:
            problem = "choose the program. Name the program, and pass the value as a positional parameter after it"
        elif at in scripts:
            problem = f"be run as code. Pass it as a positional parameter after the script, as in {as_parameter}"
        elif at < self._options_end and re.match(f"(-|--[\\w-]*){HOLE}", word.shape):
            problem = f'choose an option. Name the option, as in "--name={placeholder}"'
        elif re.search(f"://[^/?#]*{HOLE}", word.shape):
            problem = "choose the host. Put it in the URL's path or query"
        else:
            return
        raise ValueError(f"{placeholder} in {self.command[at]!r} would {problem}.")

    def check(self, arguments: Json) -> Json:
        arguments = super().check(arguments)
        self._fill(values_of(arguments))
        return arguments

    def _fill(self, values: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
        words = [_fill_word(word, values) for word in self._words]
        for at, word in enumerate(self._words):
            if at < self._options_end and word.shape.startswith(HOLE) and words[at].startswith("-"):
                raise invalid(word.names[:1], 'it would be read as an option, since the word starts with "-"')
            for name in word.names:
                if name == "call.approvers" and words[at]:  # it may be empty, which matters only if the word is too
                    continue
                if self._reaches_shell and shlex.quote(values[name]) != values[name]:
                    raise invalid([name], "a shell will read it, so it may hold only letters, digits and @%+=:,./-_")
        return words, {name: _fill_word(value, values) for name, value in self._env.items()}

    async def run(self, arguments: Json, context: ToolContext) -> Output:
        words, env = self._fill(values_of(arguments, context))
        code, text = await self._execute(words, clean_environment() | env)
        if code < 0:
            raise OutcomeUnknownError(f"The command was killed by signal {-code}.\n{text}".rstrip())
        if code not in self.ok_codes:
            raise reported_failure(self.effect, f"The command failed with exit code {code}.\n{text}".rstrip())
        if text.strip():
            return Output(text)
        # With some programs, such as `test` and `grep -q`, the code is the whole answer.
        return Output(f"The command ended with exit code {code}, and no output." if code else _NO_OUTPUT)

    async def _execute(self, words: list[str], env: dict[str, str]) -> tuple[int, str]:
        """Run a program to its end, and return its exit code and its output."""
        output = Capture()
        child = Child(on_output=output.add)
        try:
            child.start(words, env, self.cwd)
        except OSError as error:
            raise ToolError(f"Could not start {self.command[0]}: {error}") from None
        try:
            code = await child.wait()
        except asyncio.CancelledError:
            await child.end()
            raise
        if code < 0:
            # A person will be asked whether to run it again, so no part of this attempt may still be at work.
            await child.end()
        else:
            child.release()
        return code, output.text()

    @property
    def variables(self) -> Mapping[str, str]:
        return self.secrets

    def source(self) -> object:
        return [list(self.command), dict(self.env), self.cwd and str(self.cwd)]


def _fill_word(word: Template, values: Mapping[str, str]) -> str:
    for name in word.names:
        value = values[name]
        if "\0" in value:
            raise invalid([name], "it holds a NUL character")
        if "/" in word.shape and ("/" in value or value in ("", ".", "..")):
            raise invalid([name], 'it is one part of a path, so it cannot hold "/" or be empty, "." or ".."')
        if "://" in word.shape and re.search(r"[\\?#&%\s{}\[\]]", value):
            raise invalid([name], "it is one part of a URL, so it cannot hold spaces or any of \\?#&%{}[]")
    return word.fill(values)
