"""Arguments that are sent in another shape than the function gets: JSON text, and fields with an `AliasPath`."""

from typing import Annotated

import pytest
from pydantic import AfterValidator, AliasPath, BaseModel, BeforeValidator, ConfigDict, Field, Json

from pipelines.tools import ToolContext, ToolError
from pipelines.tools.python import tool


class Query(BaseModel):
    table: str
    limit: int = 10


class Customer(BaseModel):
    city: str = Field(validation_alias=AliasPath("address", "city"))


class ClosedCustomer(Customer):
    model_config = ConfigDict(extra="forbid")


def tool_taking(annotation):
    """A tool that returns the `repr` of what it gets."""

    async def act(x):
        return repr(x)

    act.__annotations__["x"] = annotation
    return tool(act)


@pytest.mark.parametrize(
    ("annotation", "sent", "checked", "received"),
    [
        (Json, '{"a":1}', '{"a":1}', {"a": 1}),
        (Json[str], '"5"', '"5"', "5"),
        (Json[list[int]], '[1, "2"]', "[1, 2]", [1, 2]),
        (Json[dict[str, int]], '{"n": 1, "n": 2}', '{"n": 2}', {"n": 2}),
        (Json[Query], '{"table": "a"}', '{"table": "a", "limit": 10}', Query(table="a")),
        (tuple[Json[int], str], ["5", "6"], ["5", "6"], (5, "6")),
        (
            Customer,
            {"city": "Rome", "address": {"city": "Oslo"}},
            {"city": "Oslo", "address": {"city": "Oslo"}},
            Customer(address={"city": "Oslo"}),
        ),
    ],
)
async def test_the_checked_arguments_say_what_the_function_gets(annotation, sent, checked, received):
    made = tool_taking(annotation)
    assert made.check({"x": sent}) == {"x": checked}
    assert made.check({"x": checked}) == {"x": checked}
    output = await made.run({"x": checked}, ToolContext("call"))
    assert output.text == repr(received)


@pytest.mark.parametrize(
    ("annotation", "sent", "message"),
    [
        (Json[Query], '{"table": "a", "dry_run": true}', r"x\.dry_run: the tool has no such key"),
        (Json[Annotated[int, AfterValidator(lambda dollars: dollars * 100)]], "5", "move that conversion"),
        (Annotated[list[str], BeforeValidator(lambda text: text.split(","))], "a,b", "move that conversion"),
        (Customer, {"city": "Oslo"}, r"x\.address\.city: Field required"),
        (ClosedCustomer, {"address": {"city": "Oslo"}}, "use a nested model"),
    ],
)
def test_a_call_is_refused_if_the_function_would_get_something_else(annotation, sent, message):
    with pytest.raises(ToolError, match=message):
        tool_taking(annotation).check({"x": sent})
