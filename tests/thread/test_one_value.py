"""What a rule tests, the card shows, the audit holds and the tool receives are one value, for generated tools."""

import dataclasses
import inspect
import json
import sys
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import UTC, date
from decimal import Decimal
from pathlib import Path
from random import Random
from typing import Annotated, Any

import pytest
from pydantic import AfterValidator, BaseModel, create_model

from bot.cli.audit import audit_row
from bot.config.rule_checks import rule_faults
from bot.reports.audit import trails
from bot.thread.inputs import ThreadId
from bot.views.cards import card_pieces
from pipelines import log
from pipelines.testing import call
from pipelines.tools import mcp
from pipelines.tools.command import CommandTool
from pipelines.tools.http import HttpTool
from pipelines.tools.python import PythonTool
from tests.support.conversation import A, B, Conversation
from tests.support.tool_bench import ToolBench
from tests.support.waiting import eventually

SEEDS = range(40)
THREAD = ThreadId("T1", "C1", "1.5")
ECHO = Path(__file__).parents[1] / "support/echo_mcp.py"


@dataclass
class Sample:
    """A declared type, a value that a model might send for it, and the value that everyone must then see."""

    annotation: Any
    schema: dict
    sent: Any
    value: Any
    condition: dict  # only `value` meets it
    closed: list[tuple] = field(default_factory=list)  # the paths to the objects in it that list their keys


class Samples:
    """Python tools convert more than a JSON Schema does, so they are sent looser values."""

    def __init__(self, seed, *, python):
        self.random = Random(seed)
        self.python = python

    def arguments(self):
        return self.record(depth=3, is_top=True)

    def any(self, depth):
        makers = [self.integer, self.number, self.boolean, self.text]
        if self.python:
            makers += [self.decimal, self.day, self.tidied_text]
        if depth and self.random.random() < 0.7:
            return self.random.choice([self.array, self.mapping, self.optional, self.record])(depth - 1)
        return self.random.choice(makers)()

    def loosely(self, strict, loose):
        return self.random.choice(strict + loose if self.python else strict)

    def integer(self):
        value = self.random.randint(-9999, 9999)
        sent = self.loosely([value, float(value)], [str(value)])
        return Sample(int, {"type": "integer"}, sent, value, {"minimum": value, "maximum": value})

    def number(self):
        value = self.random.randint(-9999, 9999) / 100
        sent = self.loosely([value], [str(value)])
        return Sample(float, {"type": "number"}, sent, value, {"minimum": value, "maximum": value, "multipleOf": 0.01})

    def decimal(self):
        number = self.random.randint(1, 9999) / 100
        sent = self.random.choice([number, f"{number:.2f}"])
        return Sample(Decimal, {}, sent, sent, {"minimum": number, "maximum": number})

    def boolean(self):
        value = self.random.random() < 0.5
        sent = self.loosely([value], [int(value), str(value).lower()])
        return Sample(bool, {"type": "boolean"}, sent, value, {"const": value})

    def text(self):
        value = self.random.choice(["api", " api", "", "5", "true", "null", "é 重", 'a"b', "{x}"])
        return Sample(str, {"type": "string"}, value, value, {"const": value})

    def tidied_text(self):
        annotation = Annotated[str, AfterValidator(lambda text: text.strip().lower())]
        return Sample(annotation, {}, self.random.choice(["prod", " PROD "]), "prod", {"pattern": "^prod$"})

    def day(self):
        sent = self.random.choice(["2027-01-02", "2027-01-02T00:00:00"])
        return Sample(date, {}, sent, "2027-01-02", {"const": "2027-01-02"})

    def array(self, depth):
        item = self.any(depth)
        return Sample(
            list[item.annotation],
            {"type": "array", "items": item.schema},
            [item.sent, deepcopy(item.sent)],
            [item.value, item.value],
            {"items": item.condition, "minItems": 2},
            [(1, *path) for path in item.closed],
        )

    def mapping(self, depth):
        item = self.any(depth)
        return Sample(
            dict[str, item.annotation],
            {"type": "object", "additionalProperties": item.schema},
            {"key": item.sent},
            {"key": item.value},
            {"additionalProperties": item.condition, "required": ["key"]},
            [("key", *path) for path in item.closed],
        )

    def optional(self, depth):
        item = self.any(depth)
        schema = {"anyOf": [item.schema, {"type": "null"}]}
        return dataclasses.replace(item, annotation=item.annotation | None, schema=schema)

    def record(self, depth, is_top=False):
        parts = {name: self.any(depth) for name in "abc"[: self.random.randint(1, 3)]}
        fields = [(name, part.annotation) for name, part in parts.items()]
        schemas = {name: part.schema for name, part in parts.items()}
        sent = {name: part.sent for name, part in parts.items()}
        closed = [(), *((name, *path) for name, part in parts.items() for path in part.closed)]
        if (self.python or is_top) and self.random.random() < 0.5:
            parts["z"] = default = self.integer()
            fields.append(("z", int, default.value))
            schemas["z"] = default.schema | {"default": default.value}
        if is_top or self.random.random() < 0.5:
            annotation = dataclasses.make_dataclass("Record", fields)
        else:
            annotation = create_model("Record", **{name: (kind, *(rest or [...])) for name, kind, *rest in fields})
        return Sample(
            annotation,
            {"type": "object", "properties": schemas, "required": list(sent)},
            sent,
            {name: part.value for name, part in parts.items()},
            {"properties": {name: part.condition for name, part in parts.items()}, "required": list(parts)},
            closed,
        )


def exactly(value):
    """Python finds 1, 1.0 and True equal, and their JSON differs."""
    return json.dumps(value, sort_keys=True)


def as_json(received, expected):
    """What a function got, as JSON data. A Decimal is written in the form that `expected` has."""
    if isinstance(received, BaseModel) or dataclasses.is_dataclass(received):
        received = vars(received)
    if isinstance(received, dict):
        return {key: as_json(part, expected[key]) for key, part in received.items()}
    if isinstance(received, list):
        return [as_json(part, other) for part, other in zip(received, expected, strict=True)]
    if isinstance(received, Decimal):
        return type(expected)(received)
    return received.isoformat() if isinstance(received, date) else received


def python_tool(sample):
    async def act(**arguments):
        return json.dumps(as_json(arguments, sample.value))

    act.__signature__ = inspect.signature(sample.annotation)
    return PythonTool(function=act)


def command_tool(sample):
    args = sample.schema["properties"]
    return CommandTool(name="act", command=["printf", "%s\\n", *(f"{name}={{{name}}}" for name in args)], args=args)


def printed(output, sample):
    """The arguments that `command_tool` printed. A command gets text as it is, and any other value as JSON."""
    texts = dict(line.split("=", 1) for line in output.splitlines())
    return {name: text if isinstance(sample.value[name], str) else json.loads(text) for name, text in texts.items()}


def shown(card):
    """The arguments, read back from the card's blocks. A name is bold, and its value comes next."""
    blocks = [block for piece in card_pieces(card, THREAD) for block in piece.blocks if block["type"] == "rich_text"]
    runs = [run for block in blocks for section in block["elements"] for run in section["elements"]]
    arguments = {}
    for label, value in zip(runs[::2], runs[1::2], strict=True):
        name = label["text"].removesuffix(": ")
        arguments[name] = value["text"]
        with suppress(ValueError):
            arguments[name] = json.loads(value["text"])
    return arguments


def audited(thread):
    [trail] = trails(event for record in thread.records for event in log.decode(record))
    return trail


async def ask(tool, sample, arguments):
    """A thread in which the call is denied, unless the rule finds exactly the sample's value."""
    settings = {"approval": "deny", "rules": [{"when": sample.condition["properties"], "approval": "finance"}]}
    server, _, name = tool.name.rpartition(".")
    tables = {"mcp": {server: {"tools": {name: settings}}}} if server else {"tools": {name: settings}}
    turn = call(tool.spec["name"], **arguments)
    thread = Conversation(turn, real=tool, approvals={"finance": {"approvers": [B]}}, **tables)
    assert not list(rule_faults(thread.config.tool(tool.name).rules, [tool]))
    await thread.say(A)
    return thread


async def check_one_value(tool, sample, received=lambda output, sample: json.loads(output)):
    thread = await ask(tool, sample, sample.sent)
    assert thread.cards, thread.told
    assert exactly(shown(thread.card)) == exactly(sample.value)
    await thread.restart()
    made = thread.card.call
    await thread.click(B)
    await eventually(lambda: made.status, lambda: "the call's result")
    assert made.status == "ok", made.result
    assert exactly(received(made.result, sample)) == exactly(sample.value)
    assert exactly(audit_row(audited(thread), THREAD, UTC)["arguments"]) == exactly(sample.value)
    await thread.close()

    for path in sample.closed:
        arguments = place = deepcopy(sample.sent)
        for key in path:
            place = place[key]
        place["dry_run"] = True
        thread = await ask(tool, sample, arguments)
        made = audited(thread).call
        assert (made.status, made.starts, thread.cards) == ("error", 0, [])
        assert "dry_run" in made.result
        await thread.close()


@pytest.mark.parametrize("seed", range(100))
async def test_a_python_tool_gets_the_one_value(seed):
    sample = Samples(seed, python=True).arguments()
    await check_one_value(python_tool(sample), sample)


@pytest.mark.parametrize("seed", SEEDS)
async def test_a_command_gets_the_one_value(seed):
    sample = Samples(seed, python=False).arguments()
    await check_one_value(command_tool(sample), sample, printed)


async def test_an_http_endpoint_gets_the_one_value():
    bench = ToolBench()
    await bench.start()
    try:
        for seed in SEEDS:
            sample = Samples(seed, python=False).arguments()
            tool = HttpTool(name="act", method="POST", url=f"{bench.url}/act", args=sample.schema["properties"])
            await check_one_value(tool, sample, lambda *_: bench.calls("act")[-1])
            await tool.close()
        assert len(bench.calls("act")) == len(SEEDS)
    finally:
        await bench.close()


async def test_an_mcp_server_gets_the_one_value(tmp_path, monkeypatch):
    monkeypatch.setattr(mcp, "WAIT_SECONDS", 60)  # a busy machine starts Python slowly
    samples = {f"act{seed}": Samples(seed, python=False).arguments() for seed in SEEDS}
    schemas = tmp_path / "schemas.json"
    schemas.write_text(json.dumps({name: sample.schema for name, sample in samples.items()}))
    async with mcp.McpServer(name="desk", command=[sys.executable, str(ECHO), str(schemas)]) as server:
        assert len(server.tools()) == len(samples)
        for tool in server.tools():
            await check_one_value(tool, samples[tool.name.removeprefix("desk.")])
