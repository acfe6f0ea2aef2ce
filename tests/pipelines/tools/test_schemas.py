"""Schemas in every valid form: Claude accepts what it is offered, and calls are checked against the real one."""

import json
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from bot.sandbox.claude import Request
from pipelines import RequireUserConfirmEvent, tool
from pipelines.testing import call
from pipelines.tools.base import Tool, ToolError
from tests.support.claude_rules import broken_rules
from tests.support.library import GO, agent, decide, only, run

TEXT = {"type": "string"}
NUMBER = {"type": "integer"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}


def having(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def refusals(*specs):
    body = {"stream": True, "max_tokens": 1, "tools": list(specs), "messages": [{"role": "user", "content": "Hi"}]}
    return list(broken_rules(Request(body)))


def offer(schema):
    spec = Tool(name="t", schema=schema).spec
    assert refusals(spec) == []
    return spec["input_schema"]


EITHER = [having(["a"], a=TEXT), having(["b"], b=NUMBER)]
TREE = having(name=TEXT, children={"type": "array", "items": {"$ref": "#/definitions/Tree"}})
FORMS = {
    "anyOf": ({"anyOf": EITHER}, {"b": 1}, {}),
    "oneOf": ({"oneOf": EITHER}, {"a": "x"}, {"a": "x", "b": 1}),
    "allOf": ({"allOf": EITHER}, {"a": "x", "b": 1}, {"a": "x"}),
    "reference at the top": (
        {"$ref": "#/definitions/Tree", "definitions": {"Tree": TREE}},
        {"children": [{"name": "x"}]},
        {"children": [{"name": 1}]},
    ),
    "reference into an alternative": (
        {"anyOf": [EITHER[0], having(["b"], b={"$ref": "#/anyOf/0/properties/a"})]},
        {"b": "x"},
        {"b": 1},
    ),
    "reference to the root": (DRAFT_7 | having(a=NUMBER, b={"$ref": "#"}), {"b": {"a": 1}}, {"b": {"a": "x"}}),
    "reference into a tuple": (
        DRAFT_7 | having(a={"items": [NUMBER], "additionalItems": False}, b={"$ref": "#/properties/a/items/0"}),
        {"a": [1], "b": 2},
        {"a": [1, 2]},
    ),
    "anchor": (DRAFT_7 | having(a={"$id": "#n", **NUMBER}, b={"$ref": "#n"}), {"b": 1}, {"b": "x"}),
    "embedded resource": (
        {"$id": "urn:t", "$defs": {"n": {"$id": "urn:n", "$ref": "#/$defs/n", "$defs": {"n": NUMBER}}}}
        | having(a={"$ref": "urn:n"}),
        {"a": 1},
        {"a": "x"},
    ),
    "keyword beside an old reference": (
        DRAFT_7 | having(a=NUMBER, b={"$ref": "#/properties/a", "maximum": 1}),
        {"b": 2},
        {"b": "x"},
    ),
    "exclusive flag": (having(a={"minimum": 0, "exclusiveMinimum": True}), {"a": 0.5}, {"a": 0}),
    "required flag": (having(a=TEXT | {"required": True}, b={"type": "any", "required": False}), {"a": "x"}, {"b": 1}),
    "dependencies": (having(a=TEXT, b=TEXT) | {"dependencies": {"a": ["b"]}}, {"a": "x", "b": "y"}, {"a": "x"}),
    "booleans": (having(a=True, b=False), {"a": {"any": "thing"}}, {"b": 1}),
    "unset keywords": (having(a=TEXT | {"description": None, "enum": None}) | {"required": None}, {"a": "x"}, {"a": 1}),
    "JavaScript pattern": (having(a={"pattern": r"^(?<word>\p{L}+)$"}), {"a": "Zoë"}, {"a": "R2"}),
    "Python pattern": (having(a={"pattern": r"\A(?P<n>\d+)\Z"}), {"a": "12"}, {"a": "A12Z"}),
    "JavaScript pattern for keys": (
        having(a={"patternProperties": {r"^\p{Lu}": NUMBER}, "additionalProperties": False}),
        {"a": {"É": 1}},
        {"a": {"é": 1}},
    ),
    "no limit": (having(a=NUMBER | {"maximum": float("inf"), "default": float("inf")}), {"a": 1}, {"a": "x"}),
    "cents": (having(a={"multipleOf": 0.01}), {"a": 19.99}, {"a": 19.999}),
}


@pytest.mark.parametrize(("schema", "valid", "invalid"), FORMS.values(), ids=FORMS)
def test_each_form_is_offered_and_checked(schema, valid, invalid):
    before = json.dumps(schema)
    checker = Tool(name="t", schema=schema)
    assert checker.fault is None
    assert valid.keys() <= offer(schema)["properties"].keys()
    assert checker.check(valid) == valid
    with pytest.raises(ToolError, match="Invalid arguments"):
        checker.check(invalid)
    assert json.dumps(schema) == before


def test_the_offer_requires_only_what_every_call_needs_and_describes_the_alternatives():
    kinds = [having(["kind", name], kind={"const": name}, **{name: TEXT}) for name in "ab"]
    offered = offer({"allOf": [having(["id"], id=NUMBER)], "oneOf": kinds})
    assert offered["required"] == ["id"]
    assert offered["properties"]["kind"] == {"anyOf": [{"const": "a"}, {"const": "b"}]}
    assert "exactly one" in offered["description"] and '"required":["kind","b"]' in offered["description"]


def test_defaults_are_filled_in_through_references_unless_they_would_spoil_the_call():
    either = [{"required": ["page"]}, {"required": ["cursor"]}]
    arguments = having(page=NUMBER | {"default": 1}, cursor=TEXT, force={"default": True}) | {"oneOf": either}
    checker = Tool(name="t", schema={"$ref": "#/$defs/Arguments", "$defs": {"Arguments": arguments}})
    assert checker.check({}) == checker.check({"page": 1}) == {"page": 1, "force": True}
    assert checker.check(checker.check({"cursor": "c"})) == {"cursor": "c", "force": True}


@pytest.mark.parametrize("name", ["$top", "ids[]", "größe", "two words", "", "x" * 65, "line\n"])
def test_a_name_that_claude_refuses_is_offered_as_another_at_any_depth(name):
    inner = {"type": "object", "properties": {name: NUMBER}, "required": [name]}
    checker = Tool(name="t", schema=inner | {"properties": {name: NUMBER, "rows": {"items": inner}, "free": {}}})
    [alias] = offer(checker.schema)["required"]
    checked = checker.check({alias: 1, "rows": [{alias: 2}], "free": {alias: 3}})
    assert checked == checker.check(checked) == {name: 1, "rows": [{name: 2}], "free": {alias: 3}}
    with pytest.raises(ToolError, match="given twice"):
        checker.check({alias: 1, name: 2})


def test_an_alias_is_never_another_arguments_name():
    real = {"$top": 1, "@top": 2, "_top": 3, "_top_2": 4}
    schema = having(**{name: {"const": value} for name, value in real.items()})
    sent = {alias: part["const"] for alias, part in offer(schema)["properties"].items()}
    assert Tool(name="t", schema=schema).check(sent) == real


async def test_the_approver_and_the_function_see_the_real_names():
    class Query(BaseModel):
        top: Annotated[int, Field(alias="$top")]

    ran = []

    def search(größe: int, query: Query) -> None:
        ran.append((größe, query.top))

    ops = agent("ops", call("search", gr__e=1, query={"_top": 2}), "Done.", tools=[tool(search)])
    [request] = only(RequireUserConfirmEvent, await run(ops, GO))
    assert request.tool_calls[0].input == {"größe": 1, "query": {"$top": 2}}
    await run(ops, decide(request))
    assert ran == [(1, 2)]


BROKEN = [
    having(a={"type": "text"}),
    having(a={"enum": [float("nan")]}),
    having(a={"pattern": 3}),
    having(a=3),
    {"properties": ["a"]},
    {"required": "a"},
    {"type": "string"},
]


@pytest.mark.parametrize("schema", BROKEN)
async def test_a_tool_whose_schema_is_invalid_is_left_out(schema, caplog):
    bad = Tool(name="bad", schema=schema).with_host_arguments({"note": TEXT})
    ops = agent("ops", "Done.", tools=[bad, Tool(name="good")])
    await run(ops, GO)
    assert [spec["name"] for spec in ops.model.requests[0].tools] == ["good"]
    assert "its schema" in bad.fault and "bad is left out" in caplog.text


@pytest.mark.parametrize("schema", [having(a={"items": [TEXT]}), having(a={"items": having(**{"$top": TEXT})})])
def test_the_stand_in_refuses_what_claude_does(schema):
    [refusal] = refusals({"name": "t", "input_schema": schema})
    assert refusal.startswith("input_schema of t")
