"""The keys of `touchline.test.toml`, and what its `args` match."""

from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field
from pydantic_core import to_jsonable_python

from bot.config.files import read_text
from bot.config.load import parse_table
from bot.config.schema import Table
from bot.errors import SetupError


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("it is blank")
    return text


Text = Annotated[str, AfterValidator(_not_blank)]
Arguments = Annotated[dict[str, Any], AfterValidator(to_jsonable_python)]  # a model would send a date as text


class CallPattern(Table):
    """The calls to one tool that have at least these arguments."""

    tool: Text
    args: Arguments = {}


class CallCase(CallPattern):
    """`[[calls]]`: one whole call, and the approval that it must need."""

    name: str = ""
    expect: Text  # "auto", "ask", "deny" or a policy's name


class Result(CallPattern):
    """What matching calls get in place of their tool's result."""

    text: str
    error: Annotated[bool, Field(strict=True)] = False


class RunCase(Table):
    """`[[runs]]`: a request, what the tools give, and what the team must do."""

    name: str = ""
    ask: Text
    context: list[Text] = []  # earlier messages of the thread, such as an alert
    channel: str = ""
    entry: str = ""
    results: list[Result] = []
    calls: list[CallPattern] = []
    never: list[Text] = []
    says: list[Text] = []


class Cases(Table):
    """A whole file of cases."""

    calls: list[CallCase] = []
    runs: list[RunCase] = []


def load_cases(path: Path) -> Cases:
    text = read_text(path)
    try:
        return parse_table(Cases, text)
    except SetupError as error:
        raise SetupError(f"{path}: {error}") from None


def has_at_least(value: object, wanted: object) -> bool:
    """Whether the value equals `wanted`, but for keys that a table of `wanted` leaves out, at any depth."""
    if isinstance(wanted, dict):
        return isinstance(value, dict) and all(key in value and has_at_least(value[key], wanted[key]) for key in wanted)
    if isinstance(wanted, list):
        return isinstance(value, list) and len(value) == len(wanted) and all(map(has_at_least, value, wanted))
    if isinstance(value, Decimal) and isinstance(wanted, float):
        return value == Decimal(str(wanted))
    return value == wanted and isinstance(value, bool) == isinstance(wanted, bool)  # to Python, 1 equals True
