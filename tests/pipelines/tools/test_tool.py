import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pipelines.tools.base import Capture, Tool, ToolError


def with_schema(**properties):
    return Tool(name="t", schema={"type": "object", "properties": properties, "required": list(properties)})


def test_checking_is_idempotent_even_with_a_default_that_breaks_its_schema():
    tool = with_schema(since={"type": "string", "default": None}, tags={"default": []})
    checked = tool.check({})
    assert checked == tool.check(checked) == {"since": None, "tags": []}
    checked["tags"].append("x")
    assert tool.check({})["tags"] == []


@pytest.mark.parametrize(
    "arguments", [{"n": False}, {"n": float("nan")}, {"n": 1, "x": "\ud800"}, [], {"n": "x" * 9999}]
)
def test_bad_arguments_get_a_short_error(arguments):
    with pytest.raises(ToolError, match="Invalid arguments") as raised:
        with_schema(n={"type": "number", "default": 0}).check(arguments)
    assert len(str(raised.value)) <= 300


@pytest.mark.parametrize(
    "broken",
    [{"$ref": "#/nowhere"}, {"$ref": "urn:other"}, {"$ref": "#/properties/a"}, {"type": "text"}, {"pattern": "("}, 3],
)
def test_a_broken_schema_is_a_tool_error(broken):
    with pytest.raises(ToolError, match="schema of t is broken"):
        with_schema(a=broken).check({"a": "x"})


@settings(derandomize=True, deadline=None)
@given(st.sets(st.text("a._ é", max_size=4), max_size=30))
@example({"a.b", "a__b", "a_.b", "a._b", "x" * 70, "x" * 71})
def test_names_suit_claude_and_never_collide(names):
    names |= {Tool(name=name).spec["name"] for name in names}
    spoken = {Tool(name=name).spec["name"] for name in names}
    assert len(spoken) == len(names)
    assert all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name) for name in spoken)


def test_endless_output_keeps_its_ends():
    capture = Capture(limit=2_000_000)
    for chunk in [b"head", *[b"x" * 100_000] * 100, b"tail"]:
        capture.add(chunk)
    text = capture.text()
    assert text.startswith("head") and text.endswith("tail") and "8,000,008 bytes left out" in text
    assert len(text) < 2_000_100
