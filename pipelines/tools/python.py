"""A typed Python function as a tool."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any, TypedDict, Unpack, get_type_hints, overload

import docstring_parser
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from pipelines.tools.base import (
    Approval,
    Effect,
    File,
    Json,
    OutcomeUnknownError,
    Output,
    Tool,
    ToolContext,
    ToolError,
    UncertainFailureError,
    describe,
    invalid,
)
from pipelines.tools.conversion import Converter
from pipelines.tools.failures import leaves_outcome_unknown

Function = Callable[..., Any]


@dataclass(kw_only=True, eq=False)
class PythonTool(Tool):
    """The name, description and schema come from the function unless they are given."""

    function: Function
    name: str = ""
    schema: Json = field(default_factory=dict)

    def __post_init__(self) -> None:
        inner = _innermost(self.function)
        self.name = self.name or inner.__name__
        self._is_async = inspect.iscoroutinefunction(self.function)
        self._source = [f"{inner.__module__}.{inner.__qualname__}", _source_text(inner)]
        docstring = docstring_parser.parse(inspect.getdoc(inner) or "")
        self.description = self.description or (docstring.description or "").strip()
        try:
            self._read_signature(inner)
            schema = self._model.model_json_schema(schema_generator=_Untitled)
        except (NameError, PydanticUserError) as error:
            reason = str(error).partition(". ")[0]
            raise ValueError(f"Tool {self.name} has a parameter whose type cannot be used: {reason}") from error
        del schema["title"]
        for documented in docstring.params:
            if documented.description and documented.arg_name in schema["properties"]:
                schema["properties"][documented.arg_name].setdefault("description", documented.description)
        self.schema = self.schema or schema
        self._has_own_schema = self.schema != schema
        defaults = {name: part["default"] for name, part in schema["properties"].items() if "default" in part}
        self._converter = Converter(self._model, defaults)

    def _read_signature(self, inner: Function) -> None:
        if inspect.isasyncgenfunction(inner):
            raise ValueError(f"Tool {self.name} yields. Make it return its result.")
        bound = self.function.keywords if isinstance(self.function, partial) else {}
        parameters = [p for p in inspect.signature(self.function).parameters.values() if p.name not in bound]
        for parameter in parameters:
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise ValueError(f"Tool {self.name} takes {parameter}. Name each parameter and give it a type.")
            if parameter.annotation is parameter.empty:
                raise ValueError(
                    f"Tool {self.name} needs a type for {parameter.name}, such as `{parameter.name}: str`."
                )
        # Not the function's own annotations: its return type may be imported only for type checkers.
        annotated = SimpleNamespace(__annotations__={p.name: p.annotation for p in parameters})
        hints = get_type_hints(annotated, getattr(inner, "__globals__", {}), include_extras=True)
        self._positional = [p.name for p in parameters if p.kind is p.POSITIONAL_ONLY]
        self._contexts = [name for name, hint in hints.items() if hint in (ToolContext, ToolContext | None)]
        # Fields get a prefix, since a parameter may be called `schema`, `copy` or `_id`, and a field may not.
        fields: Json = {
            f"p_{p.name}": (Annotated[hints[p.name], Field(alias=p.name)], ... if p.default is p.empty else p.default)
            for p in parameters
            if p.name not in self._contexts
        }
        self._model: type[BaseModel] = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)

    def check(self, arguments: Json) -> Json:
        arguments = self._with_real_names(arguments)
        if self._has_own_schema:
            arguments = self._validated(arguments)
        for name in arguments:
            if f"p_{name}" not in self._model.model_fields:
                raise invalid([name], "there is no such argument")
        return self._converter.convert(arguments)

    def comparable(self, arguments: Json) -> Json:
        return self._converter.with_decimals(arguments)

    async def run(self, arguments: Json, context: ToolContext) -> Output:
        values = {name.removeprefix("p_"): value for name, value in self._converter.values(arguments).items()}
        values |= dict.fromkeys(self._contexts, context)
        positional = [values.pop(name) for name in self._positional]
        call = partial(self.function, *positional, **values)
        try:
            result = call() if self._is_async else await _in_thread(call, self.name)
            return _output(await result if inspect.isawaitable(result) else result)
        except (ToolError, UncertainFailureError, OutcomeUnknownError, asyncio.CancelledError, GeneratorExit):
            raise
        except BaseException as error:  # SystemExit and KeyboardInterrupt would otherwise end the event loop
            if leaves_outcome_unknown(error):
                raise OutcomeUnknownError(describe(error)) from error
            if isinstance(error, SystemExit):
                raise UncertainFailureError(f"The tool tried to exit: {error.code}") from None
            raise UncertainFailureError(describe(error)) from error

    def source(self) -> object:
        return self._source

    @property
    def interruptible(self) -> bool:
        return self._is_async


class Settings(TypedDict, total=False):
    name: str
    description: str
    effect: Effect
    approval: Approval | None
    timeout: float


@overload
def tool(function: Function, /, **settings: Unpack[Settings]) -> PythonTool: ...
@overload
def tool(**settings: Unpack[Settings]) -> Callable[[Function], PythonTool]: ...
def tool(function: Function | None = None, /, **settings: Unpack[Settings]) -> object:
    """Make a function a tool: `@tool` or `@tool(effect="read")`."""
    return partial(tool, **settings) if function is None else PythonTool(function=function, **settings)


class _Untitled(GenerateJsonSchema):
    """Titles only repeat the names, and each request would pay for them."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def _innermost(function: Function) -> Function:
    """The function that someone wrote, behind partials, decorators and callable objects."""
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return _innermost(function.func)
    if not callable(function) or inspect.isclass(function):
        raise ValueError(f"A tool must be a function, not {function!r}.")
    return function if inspect.isroutine(function) else type(function).__call__


def _source_text(function: Function) -> str | None:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return None


async def _in_thread(call: Callable[[], object], name: str) -> object:
    """A thread for each call: in a pool, stuck calls would starve the rest and hold up the process's exit."""
    future: Future[object] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(call())
        except (StopIteration, GeneratorExit, asyncio.CancelledError) as error:  # these mean more to the loop
            future.set_exception(UncertainFailureError(describe(error)))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[work], name=f"tool {name}", daemon=True).start()
    return await asyncio.wrap_future(future)


def _output(result: Any) -> Output:
    match result:
        case Output():
            return result
        case str():
            return Output(result)
        case None:
            return Output("Done.")
        case File():
            return _output([result])
        case [File(), *_] if all(isinstance(item, File) for item in result):
            return Output("Made " + ", ".join(file.name for file in result), tuple(result))
    try:
        return Output(to_json(result, fallback=str).decode())
    except ValueError:  # the call has run, so it must not look as if it had failed
        return Output(repr(result))
