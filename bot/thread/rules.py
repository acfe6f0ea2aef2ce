"""Which approval a call needs, by its tool's rules."""

import json
from functools import lru_cache

from bot.config.conditions import Condition, LineBreakError, WrongTypeError, in_words
from bot.config.rule_checks import rule_faults
from bot.config.schema import Config, Rule
from pipelines.engine.records import Call, Run
from pipelines.tools.base import Json, Tool, ToolError, brief, describe, invalid
from pipelines.tools.values import Path, kind_of, walk


def approval_for(run: Run, config: Config, call: Call, tool: Tool | None, arguments: Json) -> str:
    """`auto`, `ask`, `deny` or a policy's name. Until a call is first cleared, its name is only the model's for it.

    Raises a `ToolError`, worded for the model, if a rule that the call reaches cannot be applied to it.
    """
    settings = config.tool(tool.name if tool else call.name)
    if tool and settings.rules:
        _refuse_faulty_mcp_rules(config, tool)
        arguments = tool.comparable(arguments)
    for rule in settings.rules:
        matcher = _matcher(rule.model_dump_json())
        if not matcher.matches(arguments, tool):
            continue
        if rule.max_per_run:
            claims = _claims(id(run), matcher, tool, call.asked_for)
            if claims.reach(rule.max_per_run, run, call):
                continue
        return rule.approval
    return settings.approval or (tool.default_approval if tool else "ask")


def _refuse_faulty_mcp_rules(config: Config, tool: Tool) -> None:
    """An MCP tool's schema may arrive or change after the start. A fault in its own rules then stops its calls."""
    server, _, name = tool.name.partition(".")
    table = config.mcp[server].tools.get(name) if server in config.mcp else None
    for rule in table.rules if table else ():
        if fault := _fault(_matcher(rule.model_dump_json()), tool):
            raise ToolError(f"{tool.name} cannot be used until its configuration is mended, because {fault}")


class _Matcher:
    """A rule, with its conditions compiled."""

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self._conditions = {name: Condition(schema) for name, schema in rule.when.items()}

    def matches(self, arguments: Json, tool: Tool | None) -> bool:
        # All are tested, so that whether a call is refused does not depend on the order of a rule's keys.
        results = [name in arguments and self._is_met(name, arguments[name], tool) for name in self._conditions]
        return all(results)

    def _is_met(self, name: str, value: object, tool: Tool | None) -> bool:
        try:
            return self._conditions[name].is_met_by(value)
        except WrongTypeError as error:
            if value is None and (tool is None or tool.is_left_out_by_null(name)):
                return False
            sent = in_words([kind_of(error.value)])
            problem = f"a rule cannot be applied to this value, which is {sent}. Send {in_words(error.wanted)}"
            raise invalid(_path_of(error.value, value, name), problem) from None
        except LineBreakError as error:
            # The tool may or may not drop the line break. These two have a reading that is safe either way.
            if self.rule.approval in ("deny", "auto"):
                return self.rule.approval == "deny"
            problem = "a rule cannot be applied to text that ends in a line break. Send it without one"
            raise invalid(_path_of(error.value, value, name), problem) from None
        except Exception as error:  # jsonschema fails in many ways on a `$ref` that leads nowhere
            raise ToolError(f"A rule for {name} is broken, so the call is refused: {brief(describe(error))}") from None


def _path_of(part: object, value: object, name: str) -> Path:
    return next((path for path, each in walk(value, (name,)) if each is part), (name,))


class _Claims:
    """Which of a run's calls to one tool match one rule. A call is tested again only when its arguments are replaced.

    It keeps positions and arguments but not the run, which can then be freed. Nothing that it keeps is trusted unless
    the call at that position still has those very arguments.
    """

    def __init__(self, matcher: _Matcher, tool: Tool | None, asked_for: str) -> None:
        self._matcher = matcher
        self._tool = tool
        self._asked_for = asked_for
        self._tested: dict[int, Json] = {}  # by position in the run
        self._matching: dict[int, Json] = {}

    def reach(self, most: int, run: Run, call: Call) -> bool:
        """Whether `most` other calls have a claim on the rule: those that began, and earlier ones that still may.

        A call is reviewed again as it starts, so of two that race for the last use, the second is asked about.
        """
        if len(run.calls) <= most:
            return False
        if self._known_to_reach(most, run, call):
            return True
        self._update(run)
        return self._known_to_reach(most, run, call)

    def _known_to_reach(self, most: int, run: Run, call: Call) -> bool:
        position = run.calls.index(call)
        count = 0
        for at, arguments in self._matching.items():
            if at == position or at >= len(run.calls):
                continue
            other = run.calls[at]
            if other.arguments is arguments and (other.starts or (at < position and not other.status)):
                count += 1
            if count == most:
                return True
        return False

    def _update(self, run: Run) -> None:
        for at, other in enumerate(run.calls):
            if other.status and not other.starts:  # it has ended, and can never make a claim
                self._matching.pop(at, None)
                self._tested.pop(at, None)
            elif self._tested.get(at) is not other.arguments:
                self._tested[at] = other.arguments
                if self._matches(other):
                    self._matching[at] = other.arguments
                else:
                    self._matching.pop(at, None)

    def _matches(self, other: Call) -> bool:
        if other.asked_for != self._asked_for:
            return False
        arguments, tool = other.arguments, self._tool
        try:
            if tool and other.stage == "new":  # its arguments are still as the model wrote them
                arguments = tool.check(arguments)
            return self._matcher.matches(tool.comparable(arguments) if tool else arguments, tool)
        except ToolError:  # it will be refused, unless it began under an earlier config
            return other.starts > 0


@lru_cache(maxsize=1024)
def _matcher(rule: str) -> _Matcher:
    """A `Rule` cannot be hashed, so its JSON is the key."""
    return _Matcher(Rule.model_validate(json.loads(rule)))


@lru_cache(maxsize=1024)
def _fault(matcher: _Matcher, tool: Tool) -> str | None:
    return next(rule_faults([matcher.rule], [tool]), None)


@lru_cache(maxsize=64)
def _claims(run_id: int, matcher: _Matcher, tool: Tool | None, asked_for: str) -> _Claims:
    """A `Run` is known by its id, so that the cache does not keep it alive. It is safe for an id to be reused."""
    return _Claims(matcher, tool, asked_for)
