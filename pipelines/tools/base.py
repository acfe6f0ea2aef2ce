"""What every kind of tool has in common."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, Self, runtime_checkable

from pydantic import BaseModel, ConfigDict

from pipelines.tools.declared import Declared
from pipelines.tools.schema_offer import aliases_for, offered
from pipelines.tools.schema_patterns import Dialect
from pipelines.tools.values import Path, dotted

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

Json = dict[str, Any]
Effect = Literal["read", "idempotent", "write"]
Approval = Literal["auto", "ask", "deny"]

MAX_OUTPUT_BYTES = 25_000_000  # past this, the middle of a call's output is lost
IGNORED_KEY = "the tool has no such key, and would ignore it"

_STRICT_JSON = json.JSONEncoder(allow_nan=False, ensure_ascii=False)


class ToolError(Exception):
    """The call failed or was refused, and that is certain. The model is told the message."""


class InvalidArgumentsError(ToolError):
    """The arguments were refused. `path` leads to the value at fault, and is empty if no one value is."""

    def __init__(self, message: str, path: Path = ()) -> None:
        super().__init__(message)
        self.path = path


class UncertainFailureError(Exception):
    """The call is over and it failed, but it may have had an effect first, as after a non-zero exit."""


class OutcomeUnknownError(Exception):
    """The call may or may not have taken effect, as after a lost connection."""


class File(BaseModel):
    """A file for the people who asked."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    name: str
    content: bytes


@dataclass(frozen=True)
class ToolContext:
    """Who a call is for. `call_id` is the same each time that one call is tried, so it suits idempotency keys."""

    call_id: str
    user: str = ""
    channel: str = ""
    thread: str = ""
    approvers: tuple[str, ...] = ()  # whose votes let it run; none for an automatic call


@dataclass(frozen=True)
class Output:
    """What a call gave: text for the model, and files for the people who asked."""

    text: str
    files: Sequence[File] = ()
    media: Sequence[Json] = ()  # images and PDFs for the model, as Claude's content blocks


class Capture:
    """Output that may have no end. Past `limit` bytes, its middle is left out."""

    def __init__(self, limit: int = MAX_OUTPUT_BYTES) -> None:
        self._half = limit // 2
        self._head = bytearray()
        self._tail = bytearray()
        self._dropped = 0

    def add(self, chunk: bytes) -> None:
        room = self._half - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        excess = max(0, len(self._tail) - self._half)
        del self._tail[:excess]  # A bytearray drops its start without moving the rest.
        self._dropped += excess

    def text(self) -> str:
        gap = f"\n[… {self._dropped:,} bytes left out …]\n".encode() if self._dropped else b""
        return b"".join([self._head, gap, self._tail]).decode("utf-8-sig", "replace")


class _Undeclared(dict[str, Any]):
    """The schema of a tool that was given none. Unlike a schema that lists no arguments, it takes any."""


@dataclass(kw_only=True, eq=False)
class Tool:
    """A tool with no function: its calls park until the caller supplies a result. Subclasses override `run`."""

    name: str
    description: str = ""
    schema: Json = field(default_factory=lambda: _Undeclared(type="object", properties={}))
    effect: Effect = "write"
    approval: Approval | None = None  # by default, every call that is not a read asks
    timeout: float = 600

    delegated: ClassVar[bool] = False  # a pipeline carries out its calls, not the agent
    sequential: ClassVar[bool] = False  # the calls to such tools in one model reply go one at a time, in order
    dialect: ClassVar[Dialect] = "python"  # of the regular expressions in its schema

    async def run(self, arguments: Json, context: ToolContext) -> Output:
        """Carry out a call whose arguments came from `check`."""
        raise NotImplementedError

    def check(self, arguments: Json) -> Json:
        """The arguments that would run, defaults included, or a `ToolError`. Checking them again changes nothing."""
        arguments = self._validated(self._with_real_names(arguments))
        if isinstance(self.schema, _Undeclared):
            return arguments
        converted: Json = self._converted(arguments, self._declared, ())
        return converted

    def comparable(self, arguments: Json) -> Json:
        """Checked arguments as rules compare them. JSON has to hold a `Decimal` as text, and here it is a number."""
        return arguments

    def has_default(self, name: str) -> bool:
        return name in self._defaults

    def is_left_out_by_null(self, name: str) -> bool:
        """Whether null for this argument means the same as leaving it out."""
        if name in self._defaults:
            return self._defaults[name] is None
        return name not in self._declared.required()

    def source(self) -> object:
        """What decides what a call does, such as a command line, as JSON data. It is only ever stored hashed."""
        return None

    @property
    def variables(self) -> Mapping[str, str]:
        """The values of the `${VAR}`s that its calls use, by name. They are secrets."""
        return {}

    @property
    def has_effect(self) -> bool:
        """Whether it is a write, of either kind."""
        return self.effect != "read"

    @property
    def is_unrepeatable(self) -> bool:
        """Whether a call must never run twice. A read or an idempotent write may."""
        return self.effect == "write"

    @property
    def external(self) -> bool:
        return type(self).run is Tool.run

    @property
    def interruptible(self) -> bool:
        """Whether cancelling `run` ends the call."""
        return True

    @property
    def default_approval(self) -> Approval:
        return self.approval or ("auto" if self.effect == "read" or self.external else "ask")

    @cached_property
    def definition(self) -> str:
        """Changes whenever an approval given earlier should no longer count."""
        return digest([self.name, self.schema, self.effect, self.source()])

    @cached_property
    def spec(self) -> Json:
        """The tool as Claude is told of it, under a name that Claude accepts."""
        name = re.sub(r"[^a-zA-Z0-9_-]", "_", self.name.replace(".", "__"))
        # A name that cannot be read back gets a digest, as does one that looks as if it had one. So none collide.
        if not 0 < len(name) <= 64 or name.replace("__", ".") != self.name or re.search(r"_[0-9a-f]{16}$", name):
            name = f"{name[:47]}_{digest(self.name)}"
        schema = {"type": "object"} if self.fault else offered(self._declared.root, self._aliases)
        return {"name": name, "description": self.description, "input_schema": schema}

    @cached_property
    def fault(self) -> str | None:
        """Why the tool cannot be offered. Claude would refuse every request that held it."""
        from pipelines.tools.schema_validator import fault_of

        try:
            schema = offered(self._declared.root, self._aliases)
            _STRICT_JSON.encode([self.description, schema]).encode()
            if "object" not in self._declared.kinds():
                return "its schema does not describe an object"
            problem = fault_of(schema)
        except Exception as error:  # the schema may be a stranger's, and hold anything
            problem = describe(error)
        return brief(f"its schema is not valid: {problem}") if problem else None

    def with_host_arguments(self, schemas: Json) -> Self:
        """A copy that offers Claude these arguments too. The host must take them off before a call is checked."""
        if self.fault:
            return self
        schema = self.spec["input_schema"]
        properties = schema.get("properties", {}) | schemas
        twin = copy(self)
        twin.spec = self.spec | {"input_schema": schema | {"properties": properties}}
        return twin

    def _with_real_names(self, arguments: Json) -> Json:
        """The arguments under the schema's own names, where Claude was offered others."""
        require_json(arguments)
        try:
            aliases = self._aliases
        except Exception as broken:
            raise self._broken_schema(broken) from None
        renamed: Json = _renamed(arguments, self._declared, aliases, ()) if aliases else arguments
        return renamed

    def _validated(self, arguments: Json) -> Json:
        """The arguments and their defaults, once they have passed the schema."""
        defaults = {name: deepcopy(value) for name, value in self._defaults.items() if name not in arguments}
        error = self._first_error(arguments | defaults)
        if not error:
            return arguments | defaults
        if not defaults or self._first_error(arguments):
            raise error
        # Some default may not stand beside these arguments, as under `oneOf`. The others are still filled in.
        for name, value in defaults.items():
            if not self._first_error(arguments | {name: value}):
                return self._validated(arguments | {name: value})
        return arguments

    def _first_error(self, arguments: Json) -> InvalidArgumentsError | None:
        """A default is taken on trust: many, such as null, break their own schema."""
        try:
            for error in self._validator.iter_errors(arguments):
                path = error.absolute_path
                if not (path and self._is_default(path[0], arguments[str(path[0])])):
                    return invalid(path, error.message)
        except Exception as broken:  # jsonschema fails in many ways on a bad schema, and the schema may be a stranger's
            raise self._broken_schema(broken) from None
        return None

    def _converted(self, value: Any, place: Declared, path: Path) -> Any:
        """A valid value with 5 for each 5.0 that is declared an integer. A key that nothing declares is refused."""
        if not place.schemas or not isinstance(value, float | list | dict):
            return value
        if len(path) == 1 and self._is_default(path[0], value):
            return value
        place = place.narrowed(lambda schema: self._fits(value, schema))
        if isinstance(value, float):
            return int(value) if value.is_integer() and place.wants_integer() else value
        if isinstance(value, list):
            return [self._converted(item, place.child(at), (*path, at)) for at, item in enumerate(value)]
        for key in value:
            if not place.takes(key):
                raise invalid((*path, key), IGNORED_KEY)
        return {key: self._converted(item, place.child(key), (*path, key)) for key, item in value.items()}

    def _fits(self, value: Any, schema: Any) -> bool:
        try:
            return self._validator.evolve(schema=schema).is_valid(value)
        except Exception as broken:
            raise self._broken_schema(broken) from None

    def _broken_schema(self, error: Exception) -> ToolError:
        return ToolError(f"The schema of {self.name} is broken: {brief(describe(error))}")

    def _is_default(self, name: str | int, value: Any) -> bool:
        if not isinstance(name, str) or name not in self._defaults:
            return False
        return type(value) is type(self._defaults[name]) and bool(value == self._defaults[name])

    @cached_property
    def _defaults(self) -> Json:
        return self._declared.defaults()

    @cached_property
    def _declared(self) -> Declared:
        return Declared.top(self.schema)

    @cached_property
    def _aliases(self) -> dict[str, str]:
        return aliases_for(self._declared.root)

    @cached_property
    def _validator(self) -> "Validator":
        from pipelines.tools.schema_validator import validator_of

        return validator_of(self._declared.root, self.dialect)


def _renamed(value: Any, place: Declared, aliases: Mapping[str, str], path: Path) -> Any:
    """The value with each alias replaced, in those places where the schema lists the name that it stands for."""
    if not place.schemas or not isinstance(value, list | dict):
        return value
    if isinstance(value, list):
        return [_renamed(item, place.child(at), aliases, (*path, at)) for at, item in enumerate(value)]
    real_names = {aliases[name]: name for name in place.names() if name in aliases}
    renamed = {}
    for key, item in value.items():
        name = real_names.get(key, str(key))
        if name in renamed:
            raise invalid((*path, name), f"it is given twice, once as {aliases[name]}")
        renamed[name] = _renamed(item, place.child(name), aliases, (*path, name))
    return renamed


@runtime_checkable
class Toolset(Protocol):
    """Tools that may come and go, such as an MCP server's."""

    def tools(self) -> Sequence[Tool]:
        """The tools as of now. It is called often: return the same object for as long as nothing changes."""


@dataclass(frozen=True)
class Notice:
    """What agents are told of the server behind some of their tools. Both texts may hold the server's own words."""

    server: str
    instructions: str = ""
    outage: str = ""  # why its tools could not be listed


@runtime_checkable
class HasNotice(Protocol):
    """A toolset that has something to tell the agents that use it."""

    def notice(self) -> Notice | None:
        """The notice as of now. A change voids Claude's cache, so it should be rare."""


@dataclass(frozen=True)
class ServerTool:
    """A tool that runs at Anthropic, so its calls cannot be held for approval."""

    name: str
    type: str


SERVER_TOOLS = {
    "web_search": ServerTool("web_search", "web_search_20260318"),
    "web_fetch": ServerTool("web_fetch", "web_fetch_20260318"),
    "code_execution": ServerTool("code_execution", "code_execution_20260521"),
}


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def brief(text: str) -> str:
    """Both ends of a message that may quote a huge value."""
    return text if len(text) <= 300 else f"{text[:140]} … {text[-140:]}"


def describe(error: BaseException) -> str:
    """An exception in one phrase. Of a group, the first stands for all."""
    if isinstance(error, BaseExceptionGroup):
        return describe(error.exceptions[0])
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def invalid(path: Iterable[str | int], problem: str) -> InvalidArgumentsError:
    path = tuple(path)
    where = f"{dotted(path)}: " if path else ""
    return InvalidArgumentsError(brief(f"Invalid arguments: {where}{problem}"), path)


def require_json(arguments: object) -> None:
    """Refuse arguments that could not be stored or sent as a JSON object."""
    if not isinstance(arguments, dict):
        raise invalid((), "they must be a JSON object")
    try:
        _STRICT_JSON.encode(arguments).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise invalid((), f"they are not valid JSON: {error}") from None
