"""What the agents say when there is no key. Like a model, each knows only what its request holds."""

from dataclasses import replace

from bot.sandbox.claude import Reply, Request, Script
from bot.sandbox.stories import asides, incident, refunds
from bot.tools.tell_team import TELL_TEAM
from pipelines.engine.records import ASSIGN


def scripted_reply(request: Request) -> Reply:
    """The next reply of whichever agent is asking."""
    reply = _agent(request.tools)(request)
    # The reply is slow enough to follow. It uses no tokens, so that no answer shows a cost that nobody paid.
    return replace(reply, pace=reply.pace or 0.04, usage={"input_tokens": 0, "output_tokens": 0})


def _agent(tools: list[str]) -> Script:
    """An agent is known by its tools. An aside has its whole team's reads, so it is looked for first."""
    agents = {
        TELL_TEAM.name: asides.aside,
        ASSIGN: incident.lead,
        "logs": incident.investigator,
        "roll_back": incident.operator,
        "refund": refunds.billing,
    }
    return next((agent for tool, agent in agents.items() if tool in tools), incident.reviewer)
