"""Finds rules that can never apply to their tools, because of a misspelt name or a condition for the wrong type."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from bot.config.conditions import KIND_OF_KEYWORD, in_words
from bot.config.schema import McpTable, Rule, suggest
from pipelines.tools.base import Json, Tool
from pipelines.tools.declared import Declared, choices_of, kinds_named
from pipelines.tools.values import Path, dotted, kind_of

Faults = Iterator[str]


def rule_faults(rules: Sequence[Rule], tools: Sequence[Tool]) -> Faults:
    """What is wrong with rules, each as a sentence. A glob's rules have several tools, and may concern only some."""
    schemas = [Declared.top(tool.schema) for tool in tools]
    for rule in rules:
        for name, condition in rule.when.items():
            arguments = [schema.child(name) for schema in schemas if schema.takes(name)]
            if arguments:
                yield from _faults_in_all(_faults(condition, argument, (name,)) for argument in arguments)
            else:
                known = [known for schema in schemas for known in schema.names()]
                yield _typo((name,), known, "its arguments")


def mcp_rule_faults(server: str, table: McpTable, tools: Sequence[Tool]) -> Iterator[tuple[str, str]]:
    """What is wrong with the rules for the tools that an MCP server lists, each with its key in the config."""
    rules_of = {tool: table.settings(tool.name.removeprefix(f"{server}.")).rules for tool in tools}
    for glob, settings in table.tools.items():
        # A tool takes its rules from only one of the tables that match it.
        governed = [tool for tool in tools if rules_of[tool] is settings.rules]
        if not governed:
            continue
        for fault in dict.fromkeys(rule_faults(settings.rules, governed)):
            yield f"mcp.{server}.tools.{glob}", fault


def _typo(path: Path, known: list[str], what: str) -> str:
    listed = ", ".join(dict.fromkeys(known)) or "none"
    fix = suggest(str(path[-1]), known, f"they are {listed}")
    return f"a rule names {dotted(path)}, which is not one of {what}: {fix}"


def _faults(condition: Any, declared: Declared, path: Path) -> Faults:
    if not isinstance(condition, dict):
        return
    kinds = declared.kinds()
    for keyword, wanted in _wanted_kinds(condition):
        if not wanted & kinds:
            yield (
                f"a rule's {keyword} needs {in_words(wanted)}, but {dotted(path)} is {in_words(kinds)}, so the rule "
                "can never apply: change the rule, or declare the argument's type."
            )
    yield from _faults_of_keys(condition, declared, path)
    for keyword in ("items", "contains"):
        yield from _faults(condition.get(keyword), declared.child(None), (*path, "*"))
    for position, part in enumerate(condition.get("prefixItems", ())):
        yield from _faults(part, declared.child(position), (*path, position))
    for part in condition.get("allOf", ()):
        yield from _faults(part, declared, path)
    for keyword in ("not", "if"):
        yield from _faults(condition.get(keyword), declared, path)
    for keyword in ("anyOf", "oneOf"):
        yield from _faults_in_all(_faults(branch, declared, path) for branch in condition.get(keyword, ()))


def _faults_in_all(alternatives: Iterable[Faults]) -> list[str]:
    """The faults of the first alternative, unless there is one that has none."""
    faults = [list(alternative) for alternative in alternatives]
    return faults[0] if faults and all(faults) else []


def _faults_of_keys(condition: Json, declared: Declared, path: Path) -> Faults:
    """A misspelt key under `properties` tests nothing, so the condition would be met by any object."""
    properties = condition.get("properties", {})
    for key in dict.fromkeys([*properties, *condition.get("required", ())]):
        if declared.takes(key):
            yield from _faults(properties.get(key), declared.child(key), (*path, key))
        else:
            yield _typo((*path, key), declared.names(), f"the keys of {dotted(path)}")
    if not declared.names():  # The value is a map, so all of its keys have the same type.
        yield from _faults(condition.get("additionalProperties"), declared.child(""), (*path, "*"))


def _wanted_kinds(condition: Json) -> Iterator[tuple[str, set[str]]]:
    """Each keyword that can test only some types, with those types."""
    named = kinds_named(condition)
    for keyword in condition:
        if keyword in KIND_OF_KEYWORD:
            wanted = {KIND_OF_KEYWORD[keyword]}
            yield keyword, (named if wanted <= named else wanted)
    if choices := choices_of(condition):
        keyword = "const" if "const" in condition else "enum"
        yield keyword, {kind_of(choice) for choice in choices}
    if named:
        yield "type", named
