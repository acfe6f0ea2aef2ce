"""The library alone, with a model that costs nothing."""

import time

from pipelines import Agent, Goalkeeper, TeamMember, TeamPipeline, tool
from pipelines.models.protocol import Response
from tests.bench.rig import PROSE, scenario, since


@tool(effect="read")
async def lookup(query: str) -> str:
    """Look something up."""
    return PROSE * 25


class Instant:
    """Makes these calls, then says this. Unlike `ScriptedModel`, it keeps no copy of each request."""

    def __init__(self, text, *calls):
        self._text, self._calls, self._count = text, calls, 0

    async def respond(self, request, on_text):
        if not self._calls or request.messages[-1]["content"][0]["type"] == "tool_result":
            return Response([{"type": "text", "text": self._text}], "end_turn")
        self._count += 1
        uses = enumerate(self._calls)
        blocks = [{"type": "tool_use", "id": f"t{self._count}_{at}", "name": n, "input": i} for at, (n, i) in uses]
        return Response(blocks, "tool_use")


def checked_team(size):
    helps = Instant(PROSE, ("lookup", {"query": "x"}))
    members = [TeamMember(Agent(f"member{number}", tools=[lookup], model=helps)) for number in range(size)]
    leads = Instant(PROSE * 27, *(("TeamAssign", {"member": m.agent.name, "prompt": "Look."}) for m in members))
    return Goalkeeper(TeamPipeline(Agent("lead", model=leads), members), Agent("judge", model=Instant("verdict: pass")))


async def _per_run(pipeline, runs):
    began = time.time()
    for _ in range(runs):
        assert (await pipeline.reply("Go.")).ending == "passed"
    return {"per run, ms": since(began) / runs}


@scenario(3, "members")
async def library_team(rig, size):
    return await _per_run(checked_team(size), 20)


@scenario(50, "runs in a conversation")
async def library_long(rig, size):
    return await _per_run(checked_team(3), size)
