from functools import partial

import pytest

from tests.support.commands import touchline


@pytest.fixture
def operator(world):
    """Runs a command in the world's folder. It can reach Redis, Claude and the tools' bench, but not Slack."""
    env = {"REDIS_URL": world.redis.url} | world.claude.environment() | world.tools.environment()
    return partial(touchline, world.folder, env=env)
