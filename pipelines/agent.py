"""An agent: call the model, run the tools that it asks for, and go round until it answers."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import partial
from typing import Any

from pipelines import events as e
from pipelines.engine import history
from pipelines.engine.calls import plan_calls
from pipelines.engine.driver import Driver, Job, Plan
from pipelines.engine.records import Reply
from pipelines.engine.step import think
from pipelines.models.claude import DEFAULT_MODEL, Claude
from pipelines.models.protocol import Model
from pipelines.participant import Participant
from pipelines.tools.base import HasNotice, Json, Notice, ServerTool, Tool, Toolset, digest
from pipelines.tools.python import PythonTool

log = logging.getLogger(__name__)

MAX_SILENCES = 3
MAX_PAUSES = 10
AnyTool = Tool | Toolset | ServerTool | Callable[..., Any]


class Toolbox:
    """An agent's tools, under the names that the model uses."""

    def __init__(self, tools: Iterable[AnyTool]) -> None:
        self.given = [t if isinstance(t, Tool | Toolset | ServerTool) else PythonTool(function=t) for t in tools]
        self._fixed = [tool for tool in self.given if isinstance(tool, Tool)]
        self._sets = [tool for tool in self.given if not isinstance(tool, Tool | ServerTool)]
        self._with_notices = [toolset for toolset in self._sets if isinstance(toolset, HasNotice)]
        self._remote = [{"type": t.type, "name": t.name} for t in self.given if isinstance(t, ServerTool)]
        names = [tool.spec["name"] for tool in self._fixed] + [spec["name"] for spec in self._remote]
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"Two tools are named {min(twice)!r}.")
        self._offered: list[Sequence[Tool]] | None = None
        self._by_name: dict[str, Tool] = {}
        self.specs: list[Json] = []
        self.digest = ""

    def current(self) -> dict[str, Tool]:
        offered = [toolset.tools() for toolset in self._sets]
        if self._offered is None or any(now is not then for now, then in zip(offered, self._offered, strict=True)):
            self._offered = offered
            self._by_name = {tool.spec["name"]: tool for tools in (*offered, self._fixed) for tool in tools}
            self.specs = [tool.spec for tool in self._by_name.values() if not tool.fault] + self._remote
            self.digest = digest(self.specs)
            for tool in self._by_name.values():
                if tool.fault:
                    log.warning("The tool %s is left out, because its schema cannot be used", tool.name)
        return self._by_name

    def notices(self) -> list[Notice]:
        """What the agent is told of the servers behind its tools, once for each server."""
        notices = dict.fromkeys(toolset.notice() for toolset in self._with_notices)
        return [notice for notice in notices if notice]


class Agent(Participant):
    """A model with instructions and tools."""

    kind: e.Kind = "agent"

    def __init__(
        self, name: str, instructions: str = "", tools: Iterable[AnyTool] = (), model: Model | str = DEFAULT_MODEL
    ) -> None:
        super().__init__(name)
        if not isinstance(instructions, str):
            raise TypeError(f"The instructions of {name!r} must be text. Give its tools as tools=[…].")
        if isinstance(tools, str) or not isinstance(tools, Iterable):
            raise TypeError(f"The tools of {name!r} must be a list of functions or tools, as in tools=[deploy].")
        self.instructions = instructions
        self.toolbox = Toolbox(tools)
        self.model = Claude(model) if isinstance(model, str) else model

    def briefed(self, instructions: str, *tools: Tool) -> "Agent":
        twin = copy(self)
        twin.instructions = f"{self.instructions}\n\n{instructions}".strip()
        twin.toolbox = Toolbox([*self.toolbox.given, *tools])
        return twin

    def plan(self, reply: Reply, driver: Driver) -> Plan:
        tools = self.toolbox.current()
        if reply.batch:
            yield from plan_calls(reply, tools, driver, self.toolbox.notices())
        elif reply.text and not reply.pauses and not driver.state.must_read_on(reply):
            yield e.ReplyEndEvent(reply_id=reply.id)
        elif reply.silences >= MAX_SILENCES:
            yield e.ReplyEndEvent(reply_id=reply.id, ending="error", reason="Claude's replies were empty.")
        elif reply.pauses >= MAX_PAUSES:
            yield e.ReplyEndEvent(reply_id=reply.id, ending="error", reason="Claude's own tools never finished.")
        else:
            notices = [driver.host.secrets.mask(history.about_server(notice)) for notice in self.toolbox.notices()]
            system = "\n\n".join([self.instructions, *notices, driver.host.instructions]).strip()
            work = partial(think, reply, self.model, system, self.toolbox.specs, self.toolbox.digest, driver)
            # A call in flight is made again if something that it was told has been removed meanwhile.
            yield Job((reply.id, reply.steps, reply.memory.revision), work)
