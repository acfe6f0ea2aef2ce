"""What stands in for Claude when someone tries their own config without a key: the person types each call.

Only the choice of the call is replaced. Its rules, card, preview and caps are the server's own.
"""

import json
import re
from fnmatch import fnmatchcase

from bot.config.schema import Config
from bot.sandbox.claude import Reply, Request
from bot.sandbox.local import Json
from bot.tools.tell_team import TELL_TEAM
from pipelines.engine.history import CORRECTIONS
from pipelines.engine.records import ASSIGN
from pipelines.goalkeeper import JUDGE

EXAMPLE = '@touchline TOOL {"argument": "value"}'
_BACKGROUND = re.compile(r'<message [^>]*note="[^>]*>.*?</message>', re.DOTALL)
_CALL = re.compile(r"^(?:<?@\S+)? *([\w.-]+) *(\{.*)", re.MULTILINE)  # The line may start with a mention.


def typed_reply(config: Config, request: Request) -> Reply:
    """The next reply of whichever agent is asking."""
    reply = _reply(config, request)
    reply.usage = {"input_tokens": 0, "output_tokens": 0}  # No answer may show a cost that nobody paid.
    return reply


def _reply(config: Config, request: Request) -> Reply:
    if TELL_TEAM.name in request.tools:  # An aside cannot answer a question, so it passes every message on.
        return Reply(calls=[(TELL_TEAM.name, {"withdraw": True})])
    if JUDGE in request.system:
        return Reply("verdict: pass\nThere is no model here, so nothing was checked.")

    newest = request.messages[-1]["content"]
    if typed := _typed_calls(newest):
        return _make_calls(config, request, typed)
    if count := sum(block["type"] == "tool_result" for block in newest):
        return Reply("\n\n".join(request.results[-count:]))
    return Reply(f"There is no model here, so type each call on a line of its own: `{EXAMPLE}`. {_on_offer(config)}")


def _typed_calls(content: list[Json]) -> list[tuple[str, str]]:
    """Each tool's name, and its arguments as they were typed."""
    words = "\n".join(block["text"] for block in content if block["type"] == "text")
    # A message during a run also reaches the members. They leave it to their leader, or its calls would be made twice.
    words = words.partition(CORRECTIONS)[0]
    return _CALL.findall(_BACKGROUND.sub("", words))


def _make_calls(config: Config, request: Request, typed: list[tuple[str, str]]) -> Reply:
    """Call the tools that this agent has, and assign each other call to a member that has its tool."""
    calls: list[tuple[str, Json]] = []
    assignments: dict[str, list[str]] = {}
    for tool, text in typed:
        try:
            arguments = json.loads(text)
        except json.JSONDecodeError as error:
            return Reply(f"The arguments of `{tool}` are not JSON ({error.msg}). Write `{EXAMPLE}`.")
        offered_name = tool.replace(".", "__")
        if offered_name in request.tools:
            calls.append((offered_name, arguments))
        elif member := _member_with(tool, config, request):
            assignments.setdefault(member, []).append(f"{tool} {text}")
        else:
            return Reply(f"No agent here can call `{tool}`. {_on_offer(config)}")
    for member, lines in assignments.items():
        calls.append((ASSIGN, {"member": member, "prompt": "\n".join(lines)}))
    return Reply(calls=calls)


def _member_with(tool: str, config: Config, request: Request) -> str | None:
    """The first member of the asking leader's team that has the tool, at any depth."""
    assign = next((offer for offer in request.body.get("tools", []) if offer["name"] == ASSIGN), None)
    members: list[str] = assign["input_schema"]["properties"]["member"]["enum"] if assign else []
    for member in members:
        agents = [config.agents[name] for name in config.within(member) if name in config.agents]
        if any(fnmatchcase(tool, pattern) for agent in agents for pattern in agent.all_tools()):
            return member
    return None


def _on_offer(config: Config) -> str:
    names = dict.fromkeys(f"`{tool}`" for agent in config.agents.values() for tool in agent.all_tools())
    return f"The config's agents have {', '.join(names) or 'no tools'}."
