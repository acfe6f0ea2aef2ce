"""A stand-in for Claude, for tests of your own pipelines."""

import asyncio
import inspect
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from pipelines.engine.records import ASSIGN
from pipelines.models.protocol import ModelError, Request, Response
from pipelines.tools.base import Json

Turn = str | Json | list[Json] | Response | ModelError


def call(tool: str, /, **arguments: Any) -> Json:
    """A turn that calls a tool. A list of these is one turn with several calls."""
    return {"type": "tool_use", "name": tool, "input": arguments}


def assign(member: str, prompt: str) -> Json:
    return call(ASSIGN, member=member, prompt=prompt)


class ScriptedModel:
    """Gives its turns in order. A function is asked for each turn, and if it comes last, for all the rest."""

    def __init__(self, *turns: Turn | Callable[[Request], Turn | Awaitable[Turn]]) -> None:
        if any(isinstance(turn, list) and not all(isinstance(part, dict) for part in turn) for turn in turns):
            raise TypeError("A list is one turn of several calls. Give each turn as an argument of its own.")
        self.requests: list[Request] = []
        self._turns = list(turns)

    async def respond(self, request: Request, on_text: Callable[[str], None]) -> Response:
        self.requests.append(replace(request))
        if not self._turns:
            raise AssertionError(f"The script has no turn left for request {len(self.requests)}.")
        step = self._turns[0] if len(self._turns) == 1 and callable(self._turns[0]) else self._turns.pop(0)
        await asyncio.sleep(0)
        made = step(self.requests[-1]) if callable(step) else step
        turn = await made if inspect.isawaitable(made) else made
        if isinstance(turn, ModelError):
            raise turn
        response = turn if isinstance(turn, Response) else _response(turn)
        for block in response.content:
            if block["type"] == "text":
                on_text(block["text"])
        return response


def _response(turn: str | Json | list[Json]) -> Response:
    if isinstance(turn, str):
        turn = {"type": "text", "text": turn}
    blocks = turn if isinstance(turn, list) else [turn]
    content = [{"id": f"toolu_{uuid.uuid4().hex}"} | b if b["type"] == "tool_use" else b for b in blocks]
    return Response(content, "tool_use" if any(block["type"] == "tool_use" for block in content) else "end_turn")
