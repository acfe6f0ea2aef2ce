from dataclasses import InitVar, dataclass
from enum import Enum
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_serializer, model_validator
from typing_extensions import TypedDict

from pipelines.tools import Tool, ToolContext, ToolError
from pipelines.tools.http import HttpTool
from pipelines.tools.python import tool


class Filter(BaseModel):
    table: str


@dataclass
class Plain:
    table: str


@dataclass
class Rehearsed:
    dry_run: InitVar[bool] = False


class Typed(TypedDict):
    table: str


class Aliased(BaseModel):
    model_config = ConfigDict(populate_by_name=True)
    table: str = Field(alias="tableName")


class Renaming(BaseModel):
    name: str

    @model_validator(mode="before")
    @classmethod
    def accept_table(cls, given):
        return {"name": given["table"].lower()} if "table" in given else given


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")


class Disguised(BaseModel):
    cents: int
    force: bool = Field(False, exclude=True)

    @field_serializer("cents")
    def in_dollars(self, cents):
        return cents // 100


class Size(Enum):
    SMALL = 1


def taking(annotation, received=None):
    async def act(x):
        received.append(x)

    act.__annotations__["x"] = annotation
    return tool(act)


@pytest.mark.parametrize("annotation", [Filter, Plain, Typed, Aliased, Renaming, Filter | int])
def test_a_key_that_a_function_would_not_get_is_refused(annotation):
    made = taking(list[annotation])
    checked = made.check({"x": [{"table": "orders"}]})
    assert made.check(checked) == checked
    with pytest.raises(ToolError, match=r"x\.0\.dry_run"):
        made.check({"x": [{"table": "orders", "dry_run": True}]})


def test_a_field_that_is_given_under_both_of_its_names_is_refused():
    with pytest.raises(ToolError, match=r"x\.table: "):
        taking(Aliased).check({"x": {"tableName": "test", "table": "orders"}})


@pytest.mark.parametrize(
    ("annotation", "sent", "checked", "value"),
    [
        (Open, {"any": 1}, {"any": 1}, Open(any=1)),
        (Aliased, {"table": "a"}, {"tableName": "a"}, Aliased(table="a")),
        (Disguised, {"cents": 500, "force": 1}, {"cents": 500, "force": True}, Disguised(cents=500, force=True)),
        (Rehearsed, {"dry_run": True}, {"dry_run": True}, Rehearsed()),
        (set[int], [2, "1", 2], [1, 2], {1, 2}),
        (tuple[int, bool], ["1", "no"], [1, False], (1, False)),
        (dict[int, float], {"01": 2}, {"1": 2.0}, {1: 2.0}),
        (Size, 1, 1, Size.SMALL),
        (bytes, "é", "é", "é".encode()),
    ],
)
async def test_the_checked_arguments_stand_for_what_the_function_gets(annotation, sent, checked, value):
    received = []
    made = taking(annotation, received)
    assert made.check({"x": sent}) == {"x": checked}
    await made.run({"x": checked}, ToolContext("call"))
    assert received == [value]


@pytest.mark.parametrize("sent", ["nan", "inf", "1e999"])
def test_a_float_that_no_rule_could_compare_is_refused(sent):
    with pytest.raises(ToolError, match="finite"):
        taking(float).check({"x": sent})


def test_a_validator_that_changes_its_own_result_is_refused():
    with pytest.raises(ToolError, match="move that conversion"):
        taking(Annotated[int, AfterValidator(lambda dollars: dollars * 100)]).check({"x": 5})


TABLE = {"properties": {"table": {"type": "string"}}}


def declaring(schema):
    return Tool(name="act", schema={"properties": {"x": schema}, "$defs": {"table": TABLE}})


@pytest.mark.parametrize(
    "schema",
    [
        TABLE,
        {"$ref": "#/$defs/table"},
        {"allOf": [TABLE]},
        {"anyOf": [TABLE, {"properties": {"dry_run": {}}, "required": ["other"]}]},
    ],
)
def test_a_key_that_a_schema_does_not_list_is_refused(schema):
    with pytest.raises(ToolError, match=r"x\.dry_run"):
        declaring(schema).check({"x": {"table": "orders", "dry_run": True}})


@pytest.mark.parametrize(
    "schema", [{"type": "object"}, TABLE | {"additionalProperties": True}, TABLE | {"patternProperties": {"^dry": {}}}]
)
def test_a_schema_may_take_keys_that_it_does_not_list(schema):
    arguments = {"x": {"table": "orders", "dry_run": True}}
    assert declaring(schema).check(arguments) == arguments


@pytest.mark.parametrize("arguments", [{"zone": "prod ", "ids": []}, {"zone": "prod", "ids": [1, None]}])
def test_a_value_that_http_would_alter_is_refused(arguments):
    made = HttpTool(name="act", url="http://127.0.0.1/", headers={"Zone": "{zone}"}, args={"ids": {"type": "array"}})
    with pytest.raises(ToolError, match="it goes in"):
        made.check(arguments)
