"""What every kind of tool has in common."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, runtime_checkable

from pydantic import BaseModel, ConfigDict

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

Json = dict[str, Any]
Effect = Literal["read", "idempotent", "write"]
Approval = Literal["auto", "ask", "deny"]


class ToolError(Exception):
    """The call failed or was refused, and that is certain. The model is told the message."""


class OutcomeUnknownError(Exception):
    """The call may or may not have taken effect, as after a lost connection."""


class File(BaseModel):
    """A file for the people who asked. The model is told only its name."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    name: str
    content: bytes


@dataclass(frozen=True)
class ToolContext:
    """Who a call is for. `call_id` is the same each time that one call is tried, so it suits idempotency keys."""

    call_id: str
    user: str = ""
    channel: str = ""
    thread: str = ""


@dataclass(frozen=True)
class Output:
    text: str
    files: Sequence[File] = ()


@dataclass(kw_only=True, eq=False)
class Tool:
    """A tool with no function: its calls park until the caller supplies a result. Subclasses override `run`."""

    name: str
    description: str = ""
    schema: Json = field(default_factory=lambda: {"type": "object", "properties": {}})
    effect: Effect = "write"
    approval: Approval | None = None  # by default, every call that is not a read asks
    timeout: float = 600

    delegated: ClassVar[bool] = False  # a pipeline carries out its calls, not the agent

    async def run(self, arguments: Json, context: ToolContext) -> Output:
        """Carry out a call whose arguments came from `check`."""
        raise NotImplementedError

    def check(self, arguments: Json) -> Json:
        """The arguments that would run, defaults included, or a `ToolError`. Checking them again changes nothing."""
        properties = self.schema.get("properties", {})
        defaults = {k: p["default"] for k, p in properties.items() if isinstance(p, dict) and "default" in p}
        for error in self._validator.iter_errors({k: v for k, v in arguments.items() if (k, v) not in defaults.items()}):
            where = ".".join(map(str, error.absolute_path))
            raise ToolError(f"Invalid arguments: {where}: {error.message}" if where else f"Invalid arguments: {error.message}")
        return arguments | {k: v for k, v in defaults.items() if k not in arguments}

    def source(self) -> object:
        """What decides what a call does, such as a command line, as JSON data. It is only ever stored hashed."""
        return None

    @property
    def external(self) -> bool:
        return type(self).run is Tool.run

    @property
    def interruptible(self) -> bool:
        """Whether cancelling `run` ends the call."""
        return True

    @property
    def default_approval(self) -> Approval:
        return self.approval or ("auto" if self.effect == "read" or self.external else "ask")

    @cached_property
    def definition(self) -> str:
        """Changes whenever an approval given earlier should no longer count."""
        return digest([self.name, self.schema, self.effect, self.source()])

    @cached_property
    def spec(self) -> Json:
        """The tool as Claude is told of it, under a name that Claude accepts."""
        name = re.sub(r"[^a-zA-Z0-9_-]", "_", self.name.replace(".", "__"))
        if len(name) > 64 or name.replace("__", ".") != self.name.replace("__", "."):
            name = f"{name[:55]}_{digest(self.name)[:8]}"
        schema = {k: v for k, v in self.schema.items() if k not in ("oneOf", "anyOf", "allOf")}
        return {"name": name, "description": self.description, "input_schema": schema | {"type": "object"}}

    @cached_property
    def _validator(self) -> "Validator":
        from jsonschema import Draft202012Validator, validators
        from referencing import Registry

        # An empty registry, so that a `$ref` in someone else's schema is never fetched.
        return validators.validator_for(self.schema, Draft202012Validator)(self.schema, registry=Registry())


@runtime_checkable
class Toolset(Protocol):
    """Tools that may come and go, such as an MCP server's."""

    def tools(self) -> Sequence[Tool]:
        """The tools as of now. It is called often: return the same object for as long as nothing changes."""


@dataclass(frozen=True)
class ServerTool:
    """A tool that runs at Anthropic, so its calls cannot be held for approval."""

    name: str
    type: str


SERVER_TOOLS = {
    "web_search": ServerTool("web_search", "web_search_20260318"),
    "web_fetch": ServerTool("web_fetch", "web_fetch_20260318"),
    "code_execution": ServerTool("code_execution", "code_execution_20260521"),
}


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]
