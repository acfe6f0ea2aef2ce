"""Rules that could never do their job on the tools that they are written for. `serve` and `doctor` both ask here."""

from collections.abc import Iterator, Sequence
from typing import Any

from bot.config.conditions import KIND_OF_KEYWORD, in_words
from bot.config.schema import McpTable, Rule, suggest
from pipelines.tools.base import Json, Tool
from pipelines.tools.declared import Declared, choices_of, kinds_named
from pipelines.tools.values import Path, dotted, kind_of

Faults = Iterator[str]


def rule_faults(rules: Sequence[Rule], tools: Sequence[Tool]) -> Faults:
    """What is wrong with rules, each as a sentence. A glob's rules have several tools, and may concern only some."""
    tops = [Declared.top(tool.schema) for tool in tools]
    for rule in rules:
        for name, condition in rule.when.items():
            places = [top.child(name) for top in tops if top.takes(name)]
            if not places:
                yield _typo((name,), [known for top in tops for known in top.names()], "its arguments")
            else:
                yield from _faults_in_all([list(_faults(condition, place, (name,))) for place in places])


def mcp_rule_faults(server: str, table: McpTable, tools: Sequence[Tool]) -> Iterator[tuple[str, str]]:
    """What is wrong with the rules for the tools that an MCP server lists, each with its key in the config."""
    rules_of = {tool: table.settings(tool.name.removeprefix(f"{server}.")).rules for tool in tools}
    for glob, settings in table.tools.items():
        governed = [tool for tool in tools if rules_of[tool] is settings.rules]
        if not governed:
            continue
        for fault in dict.fromkeys(rule_faults(settings.rules, governed)):
            yield f"mcp.{server}.tools.{glob}", fault


def _typo(path: Path, known: list[str], what: str) -> str:
    fix = suggest(str(path[-1]), known, f"they are {', '.join(dict.fromkeys(known)) or 'none'}")
    return f"a rule names {dotted(path)}, which is not one of {what}: {fix}"


def _faults(condition: Any, place: Declared, path: Path) -> Faults:
    if not isinstance(condition, dict):
        return
    kinds = place.kinds()
    for keyword, wanted in _wanted_kinds(condition):
        if not wanted & kinds:
            yield (
                f"a rule's {keyword} needs {in_words(wanted)}, but {dotted(path)} is {in_words(kinds)}, so the rule "
                "can never apply: change the rule, or declare the argument's type."
            )
    yield from _faults_of_keys(condition, place, path)
    for keyword in ("items", "contains"):
        yield from _faults(condition.get(keyword), place.child(None), (*path, "*"))
    for position, part in enumerate(condition.get("prefixItems", ())):
        yield from _faults(part, place.child(position), (*path, position))
    for part in (*condition.get("allOf", ()), *(condition.get(keyword) for keyword in ("not", "if"))):
        yield from _faults(part, place, path)
    for branches in (condition.get("anyOf"), condition.get("oneOf")):
        yield from _faults_in_all([list(_faults(branch, place, path)) for branch in branches or ()])


def _faults_in_all(alternatives: list[list[str]]) -> list[str]:
    """The faults of the first alternative, unless there is one that has none."""
    return alternatives[0] if alternatives and all(alternatives) else []


def _faults_of_keys(condition: Json, place: Declared, path: Path) -> Faults:
    """A misspelt key under `properties` tests nothing, so the condition would be met by any object."""
    properties = condition.get("properties", {})
    for key in dict.fromkeys([*properties, *condition.get("required", ())]):
        if place.takes(key):
            yield from _faults(properties.get(key), place.child(key), (*path, key))
        else:
            yield _typo((*path, key), place.names(), f"the keys of {dotted(path)}")
    if not place.names():  # it is a map, so any key stands for all
        yield from _faults(condition.get("additionalProperties"), place.child(""), (*path, "*"))


def _wanted_kinds(condition: Json) -> Iterator[tuple[str, set[str]]]:
    """Each keyword that can test only some types, with those types."""
    named = kinds_named(condition)
    for keyword in condition:
        if keyword in KIND_OF_KEYWORD:
            wanted = {KIND_OF_KEYWORD[keyword]}
            yield keyword, (named if wanted <= named else wanted)
    if choices := choices_of(condition):
        yield ("const" if "const" in condition else "enum"), set(map(kind_of, choices))
    if named:
        yield "type", named
