"""For tests of the library alone: a scripted model that enforces Claude's rules, and short ways to answer."""

from bot.sandbox.claude import Request
from pipelines import (
    Agent,
    ConfirmResult,
    Goalkeeper,
    Msg,
    TeamMember,
    TeamPipeline,
    UserConfirmResultEvent,
    log,
    tool,
)
from pipelines.testing import ScriptedModel, assign
from tests.support.claude_rules import broken_rules

PASS, FAIL = "verdict: pass", "verdict: fail\nNot yet."
GO = Msg(name="alice", content="Ship v2")


def as_sent(request):
    body = {"stream": True, "max_tokens": request.max_tokens, "tools": request.tools, "messages": request.messages}
    return Request(body | ({"system": request.system} if request.system else {}))


class StrictModel(ScriptedModel):
    async def respond(self, request, on_text):
        assert list(broken_rules(as_sent(request))) == []
        return await super().respond(request, on_text)


def agent(name, *turns, tools=()):
    return Agent(name, tools=tools, model=StrictModel(*turns))


def team(leader, *members, **options):
    return TeamPipeline(leader, [TeamMember(member, f"Knows {member.name}.") for member in members], **options)


def deep(ops):
    """`ops` in a team, under a goalkeeper, in a team, under a goalkeeper. It is assigned to once."""
    inner = team(agent("foreman", assign(ops.name, "Do it"), "Crew done.", "Again."), ops, name="crew")
    checked = Goalkeeper(inner, agent("inspector", PASS), name="checked")
    outer = team(agent("lead", assign("checked", "See to it"), "All done.", "Again."), checked, name="company")
    return Goalkeeper(outer, agent("judge", PASS, PASS), name="top")


def told(participant, turn=-1):
    """All the text and results in one of an agent's requests."""
    return as_sent(participant.model.requests[turn]).text


def results(participant, turn=-1):
    """The tool results with which one of an agent's requests ends."""
    return [b for b in participant.model.requests[turn].messages[-1]["content"] if b["type"] == "tool_result"]


async def run(pipeline, inputs=None):
    return [event async for event in pipeline.reply_stream(inputs)]


def only(kind, events):
    return [event for event in events if isinstance(event, kind)]


def decide(request, confirmed=True, **fields):
    decisions = [ConfirmResult(confirmed=confirmed, tool_call=call, **fields) for call in request.tool_calls]
    return UserConfirmResultEvent(reply_id=request.reply_id, confirm_results=decisions)


def restarted(pipeline, events=None):
    return pipeline.restored(log.decode(log.encode(pipeline.log if events is None else events)))


def after(hold, turn):
    """A turn that is given once the hold is released."""

    async def wait(_):
        await hold.wait()
        return turn

    return wait


def deployer(hold=None, **settings):
    """A write, and the list of the services for which it began."""
    ran = []

    async def deploy(service: str, replicas: int = 1) -> str:
        ran.append(service)
        if hold:
            await hold.wait()
        return f"{service} is live"

    return tool(deploy, **settings), ran


@tool(effect="read")
async def lookup(query: str) -> str:
    return f"found {query}"
