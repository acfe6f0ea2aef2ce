from functools import partial

import pytest

from tests.support.commands import touchline


@pytest.fixture
def operator(world):
    """Runs a command beside the world's server, with no credential but Redis's address."""
    return partial(touchline, world.folder, env={"REDIS_URL": world.redis.url})


@pytest.fixture
def alone(tmp_path, redis_url):
    """Runs a command on a Redis that no server uses."""
    return partial(touchline, tmp_path, env={"REDIS_URL": redis_url})
