"""The team that the server runs, and what Claude says for each of its agents."""

import json
import re
import sys
import time

from bot.context import briefing
from bot.sandbox.claude import Reply
from bot.sandbox.limits import objects
from tests.support.claude import assign, call

TOOLS = ("function", "function_auto", "command", "command_auto", "capped", "capped_auto")
MAX_HOSTS = 12  # for each account, under each capped tool
_CAPPED_SETTINGS = f"""
python = "write:deploy_hosts"
caps = [{{ sum = "hosts", by = ["account"], max = {MAX_HOSTS}, per = "24h" }}]
"""
_COMMAND = json.dumps([sys.executable, "-I", "-S", "write.py", "{service}", "{seconds}", "{version}"])
_COMMAND_SETTINGS = f"""
description = "Deploy a version of a service."
command = {_COMMAND}
args = {{ seconds = {{ type = "number" }}, version = {{ default = "latest" }} }}
env = {{ CHAOS_PORT = "${{CHAOS_PORT}}" }}
"""
CONFIG = f"""
entry = "checked"
askers = ["everyone"]
limits = {{ usd_per_day = 100000 }}
goalkeepers.checked = {{ worker = "crew", validator = "reviewer" }}
teams.crew = {{ leader = "lead", members = ["ops"] }}
agents.lead = {{ instructions = "You lead." }}
agents.reviewer = {{ instructions = "You review." }}
agents.ops = {{ description = "Deploys.", instructions = "You deploy.", tools = {json.dumps(["lookup", *TOOLS])} }}

[tools.lookup]
python = "probes:lookup"
effect = "read"

[tools.function]
python = "write:deploy"

[tools.function_auto]
python = "write:deploy"
approval = "auto"

[tools.command]
{_COMMAND_SETTINGS}

[tools.command_auto]
{_COMMAND_SETTINGS}
approval = "auto"

[tools.capped]
{_CAPPED_SETTINGS}

[tools.capped_auto]
{_CAPPED_SETTINGS}
approval = "auto"
"""


class Agents:
    """A script for Claude. It goes by the conversation alone, and never repeats a call that it can see there."""

    def __init__(self, history, dice):
        self._history = history
        self._dice = dice

    def reply(self, conversation):
        pace = self._dice.choice([0, 0.01, 0.1])  # the slowest is streamed to Slack
        if "You review." in conversation.system:
            return Reply("verdict: pass", pace=pace)
        if "You deploy." in conversation.system:
            return self._deploy(conversation)
        # A request that a restore lost can be delivered again while a later one waits at its card. It then
        # becomes an aside, which must not give the later request's answer.
        if briefing.INSTRUCTIONS in conversation.system:
            return Reply("The team is waiting for an approval.", pace=pace)
        return self._lead(conversation, pace)

    def _lead(self, conversation, pace):
        request = self._latest_request("Please do", conversation)
        request.reached_claude = min(request.reached_claude, time.time())
        assignment = f"Carry out {request.name}."
        if request.calls and assignment not in _earlier_arguments(conversation, "prompt"):
            return assign(ops=assignment)
        if f"Answer {request.name}." in conversation.text:
            return Reply("I have answered that above.")
        return Reply(f"Answer {request.name}. " + "All is well. " * 10, pace=pace)

    def _deploy(self, conversation):
        request = self._latest_request("Carry out", conversation)
        if request.name not in _earlier_arguments(conversation, "query"):
            return call("lookup", query=request.name)
        called = _earlier_arguments(conversation, "service")
        remaining = [each for each in request.calls if each.service not in called]
        if not remaining:
            request.refused_by_caps = sum("would exceed a cap" in result for result in conversation.results)
            return Reply(f"Report {request.name}.")
        now = remaining if request.in_one_reply else remaining[:1]
        return Reply(calls=[(each.tool, each.arguments) for each in now])

    def _latest_request(self, verb, conversation):
        names = re.findall(rf"{verb} (job-\d+-\d+)", conversation.text)
        requests = [self._history.requests[name] for name in names]
        return max(requests, key=lambda request: request.input.sent)


def _earlier_arguments(conversation, name):
    """The values that the agent has given to the argument `name` so far."""
    uses = [block for block in objects(conversation.messages) if block.get("type") == "tool_use"]
    return [use["input"].get(name) for use in uses]
