"""Imports go one way, so the source can be read one way."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
IO = (
    "aiohttp",
    "redis",
    "docket",
    "slack_sdk",
    "slack_bolt",
    "anthropic",
    "asyncio",
    "bot.storage.database",
    "bot.services",
)
SERVER = ("bot.app", "bot.cli", "bot.commands", "bot.sandbox")
FORBIDDEN = {
    "pipelines": ("bot", "redis", "docket", "slack_sdk", "slack_bolt"),
    "bot/intake": SERVER,
    "bot/threads": (*SERVER, "bot.intake.listeners", "bot.intake.sockets", "slack_bolt"),
    "bot/delivery": (*SERVER, "bot.intake", "bot.services", "bot.runtime.worker", "bot.thread.policy"),
    "bot/oncall": SERVER,
    "bot/config": SERVER,
    # The pure parts.
    "bot/views": (*SERVER, *IO, "bot.intake", "bot.delivery"),
    "bot/intake/parse.py": IO,
    "bot/intake/text.py": IO,
    "bot/threads/state.py": (*IO, "bot.views", "bot.delivery"),
    "bot/threads/rights.py": (*IO, "bot.delivery"),
    "bot/threads/policy.py": (*IO, "bot.delivery"),
    "pipelines/state.py": IO,
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("part", FORBIDDEN)
def test_a_part_imports_nothing_from_above_it(part):
    paths = [ROOT / part] if part.endswith(".py") else list((ROOT / part).rglob("*.py"))
    banned = tuple(f"{name}." for name in FORBIDDEN[part])

    assert paths
    assert [f"{path.name}: {name}" for path in paths for name in imports(path) if f"{name}.".startswith(banned)] == []
