"""A team: a leader who assigns work to members, and sees only what they report."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass

from pipelines.agent import Agent
from pipelines.engine.calls import failed
from pipelines.engine.driver import Driver, Plan
from pipelines.engine.records import ASSIGN, Call, Reply
from pipelines.participant import Participant
from pipelines.tools.base import Tool


@dataclass(frozen=True)
class TeamMember:
    """A participant, and what its leader is told about it."""

    agent: Participant
    description: str = ""


class _Assign(Tool):
    delegated = True


class TeamPipeline(Participant):
    """A leader, and the members to whom it can assign work."""

    kind = "team"

    def __init__(
        self, leader: Agent, members: Sequence[TeamMember], *, reset_members: bool = True, name: str | None = None
    ) -> None:
        super().__init__(name or type(self).__name__)
        if not isinstance(leader, Agent):
            raise TypeError(f"A team's leader must be an Agent, not a {type(leader).__name__}.")
        if not members:
            raise ValueError(f"The team {self.name!r} needs at least one member.")
        self.members: dict[str, Participant] = {}
        for member in members:
            if not isinstance(member, TeamMember) or not isinstance(member.agent, Participant):
                raise TypeError(f"Give each member of {self.name!r} as TeamMember(agent, description).")
            if member.agent.name == leader.name or member.agent.name in self.members:
                raise ValueError(f"Two participants of the team {self.name!r} are named {member.agent.name!r}.")
            self.members[member.agent.name] = member.agent
        self.leader = leader.briefed("", _assign_tool(members))
        self.path = f"{self.name}/{leader.name}"
        self.resets = reset_members

    def briefed(self, instructions: str) -> "TeamPipeline":
        twin = copy(self)
        twin.leader = self.leader.briefed(instructions)
        return twin

    def plan(self, reply: Reply, driver: Driver) -> Plan:
        scope = reply.path.removesuffix(reply.name)
        busy = set()
        for call in list(reply.batch.values()):
            if call.asked_for != ASSIGN or call.stage == "done":
                continue
            if not call.member and (fault := self._fault(call)):
                yield failed(call, fault)
            elif (name := call.arguments["member"]) not in busy:  # one member's assignments run in call order
                busy.add(name)
                if call.member:
                    yield from driver.plan(self.members.get(name), call.member, scope)
                else:
                    yield driver.opening(self.members[name], "member", reply, scope, call.id)
        yield from self.leader.plan(reply, driver)

    def _fault(self, call: Call) -> str | None:
        member, prompt = call.arguments.get("member"), call.arguments.get("prompt")
        if not isinstance(member, str) or member not in self.members:
            return f"There is no member named {member!r}. The members are: {', '.join(self.members)}."
        if not isinstance(prompt, str) or not prompt.strip():
            return "An assignment needs a prompt."
        return None


def _assign_tool(members: Sequence[TeamMember]) -> Tool:
    roster = "\n".join(f"- {member.agent.name}: {member.description}" for member in members)
    return _Assign(
        name=ASSIGN,
        effect="read",
        description=(
            "Give a task to a member of your team, and get their report. A member sees only the prompt, so put in it "
            "all that they need. Tasks assigned in one turn run at the same time. A member asks for any approval "
            f"that an action needs, so do not ask for it yourself. The members:\n{roster}"
        ),
        schema={
            "type": "object",
            "properties": {
                "member": {"type": "string", "enum": [member.agent.name for member in members]},
                "prompt": {"type": "string", "description": "The task. Its first line is shown to people as a title."},
            },
            "required": ["member", "prompt"],
        },
    )
