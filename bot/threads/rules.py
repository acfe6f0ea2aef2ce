"""Which approval a call needs, by its tool's rules."""

from bot.config.schema import Config, Rule
from pipelines.records import Call, Run
from pipelines.tools import Json, Tool

# JSON Schema lets a value of any other type pass these, so that "99999" would be under every maximum.
_TYPE_OF_KEYWORD = {
    **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"], "number"),
    **dict.fromkeys(["pattern", "minLength", "maxLength"], "string"),
    **dict.fromkeys(["items", "contains", "minItems", "maxItems"], "array"),
    **dict.fromkeys(["properties", "required", "minProperties", "maxProperties"], "object"),
}


def approval_for(run: Run, config: Config, call: Call, tool: Tool | None, arguments: Json) -> str:
    """`auto`, `ask`, `deny` or a policy's name. Until a call is first cleared, its name is only the model's for it."""
    settings = config.tool(tool.name if tool else call.name)
    for rule in settings.rules:
        if _matches(rule, arguments) and not (rule.max_per_run and _uses(rule, run, call) >= rule.max_per_run):
            return rule.approval
    return settings.approval or (tool.default_approval if tool else "ask")


def _uses(rule: Rule, run: Run, call: Call) -> int:
    """How many other calls have a claim on the rule: those that began, and earlier ones that still may.

    A call is reviewed again as it starts, so of two that race for the last use, the second is asked about.
    """
    position = run.calls.index(call)
    return sum(
        other.asked_for == call.asked_for
        and other is not call
        and bool(other.starts or (at < position and not other.status))
        and _matches(rule, other.arguments)
        for at, other in enumerate(run.calls)
    )


def _matches(rule: Rule, arguments: Json) -> bool:
    from jsonschema import Draft202012Validator

    for name, schema in rule.when.items():
        types = sorted({_TYPE_OF_KEYWORD[keyword] for keyword in schema if keyword in _TYPE_OF_KEYWORD})
        implied = {"type": types} if types else {}
        if name not in arguments or not Draft202012Validator(implied | schema).is_valid(arguments[name]):
            return False
        if rule.approval == "auto" and "pattern" in schema and str(arguments[name]).endswith("\n"):
            return False  # Python's `$` would let it through
    return True
