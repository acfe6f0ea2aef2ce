import asyncio
import subprocess
import sys
import threading
from datetime import date
from functools import partial
from typing import Annotated, Literal
from urllib.error import URLError
from uuid import UUID, uuid4

import httpx2
import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr

from pipelines import UncertainFailureError
from pipelines.tools import File, OutcomeUnknownError, Output, ToolContext, ToolError
from pipelines.tools.python import PythonTool, tool

CONTEXT = ToolContext("call-1", user="U1")


class Target(BaseModel):
    host: str
    ticket: UUID = Field(default_factory=uuid4)


async def call(function, **arguments):
    made = tool(function)
    return await made.run(made.check(arguments), CONTEXT)


async def deploy(
    service: "str",
    context: ToolContext,
    replicas: Annotated[int, Field(ge=1, description="How many.")] = 2,
    zone: Literal["eu", "us"] = Field("eu", description="Where."),
) -> "NotImported":  # noqa: F821
    """Deploy a service.

    Args:
        service: Its name.
    """
    return f"{service} {replicas} {zone} {context.user}"


async def test_a_function_describes_itself_and_gets_its_context():
    assert tool(deploy).spec == {
        "name": "deploy",
        "description": "Deploy a service.",
        "input_schema": {
            "type": "object",
            "additionalProperties": False,
            "required": ["service"],
            "properties": {
                "service": {"type": "string", "description": "Its name."},
                "replicas": {"type": "integer", "minimum": 1, "default": 2, "description": "How many."},
                "zone": {"type": "string", "enum": ["eu", "us"], "default": "eu", "description": "Where."},
            },
        },
    }
    assert await call(deploy, service="api") == Output("api 2 eu U1")


def test_the_decorator_takes_settings():
    made = tool(name="ship", effect="read", approval="ask", timeout=3)(deploy)
    assert (made.name, made.effect, made.approval, made.timeout) == ("ship", "read", "ask", 3)


def test_checking_fills_in_defaults_and_declared_types():
    assert tool(deploy).check({"service": "a", "replicas": "3"}) == {"service": "a", "replicas": 3, "zone": "eu"}


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({}, "service"),
        ({"service": "a", "replicas": 0}, "replicas"),
        ({"service": "a", "context": {"call_id": "x"}}, "context"),
        ({"service": "a", "p_zone": "us"}, "p_zone"),
    ],
)
def test_bad_arguments_are_refused_by_name(arguments, named):
    with pytest.raises(ToolError, match=named):
        tool(deploy).check(arguments)


def test_a_given_schema_narrows_the_function():
    made = PythonTool(function=deploy, schema={"properties": {"service": {"enum": ["api"]}}})
    assert made.check(made.check({"service": "api"}))["replicas"] == 2
    with pytest.raises(ToolError, match="service"):
        made.check({"service": "db"})


async def test_exactly_what_was_checked_runs():
    ran = []

    def act(
        day: date,
        /,
        targets: list[Target],
        cents: Annotated[int, AfterValidator(abs)],
        password: SecretStr,
        key: Annotated[UUID, Field(default_factory=uuid4)],
        schema: str = None,  # noqa: RUF013
    ):
        ran.extend([day, str(targets[0].ticket), cents, password.get_secret_value(), str(key), schema])

    made = tool(act)
    checked = made.check({"day": "2027-01-02", "targets": [{"host": "a"}], "cents": -500, "password": "pw"})
    assert made.check(checked) == checked
    assert checked["cents"] == 500
    await made.run(checked, CONTEXT)
    assert ran == [date(2027, 1, 2), checked["targets"][0]["ticket"], 500, "pw", checked["key"], None]


async def test_what_a_partial_binds_is_hidden_from_the_model():
    bound = partial(deploy, zone="us")
    assert "zone" not in tool(bound).schema["properties"]
    assert await call(bound, service="api") == Output("api 2 us U1")


def untyped(service): ...
def starred(*services: str): ...
def unknown(service: "Missing"): ...  # noqa: F821
def opaque(lock: threading.Event): ...


@pytest.mark.parametrize(
    ("function", "cause"),
    [(untyped, "service: str"), (starred, r"\*services"), (unknown, "Missing"), (opaque, "Event"), (3, "function")],
)
def test_a_function_that_cannot_be_a_tool_is_refused_with_the_cause(function, cause):
    with pytest.raises(ValueError, match=cause):
        tool(function)


REPORT = File(name="a.csv", content=b"1")


@pytest.mark.parametrize(
    ("result", "output"),
    [
        ("é", Output("é")),
        (None, Output("Done.")),
        ({"day": date(2027, 1, 2), "é": [1]}, Output('{"day":"2027-01-02","é":[1]}')),
        (Target(host="a", ticket=UUID(int=0)), Output(f'{{"host":"a","ticket":"{UUID(int=0)}"}}')),
        (REPORT, Output("Made a.csv", (REPORT,))),
        (Output("See", [REPORT]), Output("See", [REPORT])),
        (b"\xff", Output(r"b'\xff'")),
    ],
)
async def test_results_become_text_and_files(result, output):
    assert await call(lambda: result) == output


async def test_sync_functions_block_neither_the_loop_nor_each_other():
    everyone = threading.Barrier(50)
    assert not tool(lambda: None).interruptible and tool(deploy).interruptible
    assert len(set(await asyncio.gather(*(call(lambda: everyone.wait(10)) for _ in range(50))))) == 50


def answered(status):
    request = httpx2.Request("POST", "http://127.0.0.1/")
    return httpx2.HTTPStatusError("It failed.", request=request, response=httpx2.Response(status))


def wrapped(cause):
    error = RuntimeError("request failed")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "raised"),
    [
        (TimeoutError(), OutcomeUnknownError),
        (ConnectionResetError(), OutcomeUnknownError),
        (wrapped(BrokenPipeError()), OutcomeUnknownError),
        (ExceptionGroup("", [TimeoutError()]), OutcomeUnknownError),
        (subprocess.TimeoutExpired("pay", 1), OutcomeUnknownError),
        (subprocess.CalledProcessError(-9, "pay"), OutcomeUnknownError),
        (httpx2.ReadTimeout(""), OutcomeUnknownError),
        (httpx2.WriteError(""), OutcomeUnknownError),
        (URLError(TimeoutError()), OutcomeUnknownError),
        (answered(500), OutcomeUnknownError),
        (RuntimeError("server closed the connection unexpectedly"), OutcomeUnknownError),
        (ToolError("The lock timed out."), ToolError),
        (UncertainFailureError("It timed out, and was killed."), UncertainFailureError),
        (answered(404), UncertainFailureError),
        (subprocess.CalledProcessError(1, "pay"), UncertainFailureError),
        (ConnectionRefusedError(), UncertainFailureError),
        (KeyError("x"), UncertainFailureError),
        (StopIteration(), UncertainFailureError),
        (SystemExit(2), UncertainFailureError),
        (KeyboardInterrupt(), UncertainFailureError),
    ],
)
async def test_an_exception_ends_a_call_in_one_of_three_ways(error, raised):
    def fail():
        raise error

    with pytest.raises(raised):
        await call(fail)


async def test_an_async_tool_cannot_end_the_process():
    async def leave():
        sys.exit(3)

    with pytest.raises(UncertainFailureError, match="exit: 3"):
        await asyncio.create_task(call(leave))


def test_the_definition_follows_the_source():
    first = tool(lambda: 1)
    second = tool(lambda: 2)
    assert first.definition != second.definition
    assert tool(deploy).definition == tool(deploy, timeout=1).definition
